#include "lib/base/trouble.h"

#include <stdatomic.h>

#include "lib/base/clock.h"
#include "lib/base/thread.h"

enum { SLOW_DISK_BYTES_A_MS = 5000 };

struct trouble {
    enum trouble_part part;
    char *name, *item;
    struct error error;
    int64_t reported_ms; /* INT64_MAX for one that is held */
    struct trouble *next;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct trouble *troubles;
static _Atomic size_t trouble_count;
static LIST_HEAD(, stall) stalls;

static bool is_of(const struct trouble *trouble, enum trouble_part part, const char *name)
{
    return trouble->part == part && strcmp(trouble->name, name) == 0;
}

/* The link to that source's trouble, or else the end of the list. */
static struct trouble **find(struct trouble_source source)
{
    struct trouble **link = &troubles;
    while (*link && !(is_of(*link, source.part, source.name) &&
                      slice_equal(slice_of((*link)->item), slice_of(source.item))))
        link = &(*link)->next;
    return link;
}

static void drop(struct trouble **link)
{
    struct trouble *gone = *link;
    *link = gone->next;
    free(gone->name);
    free(gone->item);
    free(gone);
    trouble_count--;
}

static void record(struct trouble_source source, const struct error *err, int64_t reported_ms)
{
    LOCKED(&mutex);
    struct trouble **link = find(source);
    if (!*link) {
        *link = must_alloc(sizeof **link);
        **link = (struct trouble){source.part, must_strdup(source.name),
                                  source.item ? must_strdup(source.item) : NULL};
        trouble_count++;
    }
    if (reported_ms >= (*link)->reported_ms) {
        (*link)->error = *err;
        (*link)->reported_ms = reported_ms;
    }
}

void trouble_report(struct trouble_source source, const struct error *err)
{
    record(source, err, clock_steady_ms());
}

void trouble_hold(struct trouble_source source, const struct error *err)
{
    record(source, err, INT64_MAX);
}

void trouble_clear(struct trouble_source source)
{
    if (!atomic_load_explicit(&trouble_count, memory_order_relaxed))
        return;
    LOCKED(&mutex);
    struct trouble **link = find(source);
    if (*link)
        drop(link);
}

void trouble_clear_before(enum trouble_part part, const char *name, int64_t steady_ms)
{
    LOCKED(&mutex);
    for (struct trouble **link = &troubles; *link;) {
        if ((name ? is_of(*link, part, name) : (*link)->part == part) && (*link)->reported_ms < steady_ms)
            drop(link);
        else
            link = &(*link)->next;
    }
}

void trouble_each(trouble_visitor *visit, void *context)
{
    int64_t now = clock_steady_ms();
    LOCKED(&mutex);
    const struct stall *stall;
    LIST_FOREACH (stall, &stalls, link) {
        if (now < stall->due_ms)
            continue;
        struct error err;
        error_set(&err, ERROR_UNAVAILABLE, "a write to %s has not returned for %lld seconds", stall->path,
                  (long long)((now - stall->began_ms) / SECOND_MS));
        visit(context, stall->source, err.message);
    }
    for (struct trouble **link = &troubles; *link;) {
        struct trouble *trouble = *link;
        if (visit(context, (struct trouble_source){trouble->part, trouble->name, trouble->item},
                  trouble->error.message))
            link = &trouble->next;
        else
            drop(link);
    }
}

void stall_begin(struct stall *stall, struct trouble_source source, const char *path)
{
    int64_t now = clock_steady_ms();
    *stall = (struct stall){source, path, now, now + STALL_MS};
    LOCKED(&mutex);
    LIST_INSERT_HEAD(&stalls, stall, link);
}

void stall_end(struct stall *stall)
{
    LOCKED(&mutex);
    LIST_REMOVE(stall, link);
}

void stall_allow(struct stall *stall, uint64_t bytes)
{
    stall->due_ms += (int64_t)(bytes / SLOW_DISK_BYTES_A_MS);
}

bool stall_any(void)
{
    int64_t now = clock_steady_ms();
    LOCKED(&mutex);
    const struct stall *stall;
    LIST_FOREACH (stall, &stalls, link)
        if (now >= stall->due_ms)
            return true;
    return false;
}
