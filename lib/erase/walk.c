/* A cursor is [key, time]: the files up to that key were through by then. */
#include "lib/erase/job.h"

#include "lib/base/clock.h"
#include "lib/config/document.h"

/* More than the cores, as each also waits for the store. */
enum { LOCAL_THREADS = 4, CLOUD_THREADS = 8, PAGE = 20000, MAX_FAILURES_IN_A_ROW = 32 };

struct walker {
    struct progress *progress;
    pthread_t thread;
    char *previous; /* the key before the one in hand; NULL with none in hand */
    char *key;
};

struct progress {
    const struct walk *walk;
    char *name; /* among the erasure's cursors */
    char *done_key;
    int64_t done_ms;

    pthread_mutex_t mutex; /* for the rest */
    struct walker walkers[CLOUD_THREADS];
    struct arena page;
    struct listing listing;
    size_t next;
    char *last_key; /* that was handed out */
    bool is_over, has_failed;
    unsigned failures_in_a_row;
};

static void note_failure(struct progress *progress, const struct error *err)
{
    job_failed(progress->walk->job, progress->walk->place, err);
    progress->has_failed = true;
    progress->is_over |= ++progress->failures_in_a_row >= MAX_FAILURES_IN_A_ROW;
}

static void turn_page(struct progress *progress)
{
    struct listing *listing = &progress->listing;
    SCOPED(heap_release) char *cursor = listing->cursor ? must_strdup(listing->cursor) : NULL;
    struct error err;
    progress->is_over = listing->folder && !cursor;
    arena_release(&progress->page);
    *listing = (struct listing){progress->walk->folder, cursor, PAGE};
    progress->next = 0;
    if (!progress->is_over && !store_list(progress->walk->store, listing, &progress->page, &err)) {
        note_failure(progress, &err);
        progress->is_over = true;
    }
}

static void move_cursor(struct progress *progress)
{
    struct job *job = progress->walk->job;
    const char *key = progress->last_key;
    for (size_t i = 0; i < COUNT_OF(progress->walkers); i++)
        if (progress->walkers[i].previous && strcmp(progress->walkers[i].previous, key) < 0)
            key = progress->walkers[i].previous;
    if (!job->keeps_cursors || progress->has_failed || strcmp(key, progress->done_key) < 0)
        return;
    LOCKED(&job->mutex);
    json_object_set_new(job->erasure->cursors, progress->name,
                        json_pack("[o, I]", document_text(key), (json_int_t)clock_now_ms()));
}

/* `failure` is that of the file in hand, or NULL. */
static bool take_next(struct walker *walker, const struct error *failure, struct store_entry *out)
{
    struct progress *progress = walker->progress;
    LOCKED(&progress->mutex);
    if (failure)
        note_failure(progress, failure);
    else if (walker->previous)
        progress->failures_in_a_row = 0;
    free(walker->previous);
    free(walker->key);
    walker->previous = walker->key = NULL;
    move_cursor(progress);
    while (!progress->is_over) {
        if (progress->next == progress->listing.count) {
            turn_page(progress);
            continue;
        }
        *out = progress->listing.entries[progress->next++];
        if (strcmp(out->key, progress->done_key) <= 0 && out->modified_ms < progress->done_ms)
            continue;
        walker->previous = progress->last_key;
        progress->last_key = must_strdup(out->key);
        out->key = walker->key = must_strdup(out->key);
        return true;
    }
    return false;
}

static void *work(void *argument)
{
    struct walker *walker = argument;
    const struct walk *walk = walker->progress->walk;
    struct store_entry file;
    struct error err;
    for (bool ok = true; take_next(walker, ok ? NULL : &err, &file);)
        ok = job_advance(walk->job, 0, 0, &err) &&
             (walk->visit(walk, &file, &err) || err.kind == ERROR_NOT_FOUND ||
              fail_within(&err, "%s", file.key)) &&
             job_advance(walk->job, 1, file.size, &err);
    return NULL;
}

void walk_files(const struct walk *walk)
{
    struct progress progress = {walk, must_printf("%s %s", walk->place.where, walk->folder),
                                .last_key = must_strdup("")};
    const json_t *cursor = json_object_get(walk->job->erasure->cursors, progress.name);
    progress.done_key = must_strdup(json_string_value(json_array_get(cursor, 0)) ?: "");
    progress.done_ms = json_integer_value(json_array_get(cursor, 1));
    size_t wanted = walk->store->driver->measure ? LOCAL_THREADS : CLOUD_THREADS, started = 1;
    for (size_t i = 0; i < wanted; i++)
        progress.walkers[i].progress = &progress;
    while (started < wanted &&
           thread_try_start(&progress.walkers[started].thread, "erase", work, &progress.walkers[started]))
        started++;
    work(&progress.walkers[0]);
    for (size_t i = 1; i < started; i++)
        pthread_join(progress.walkers[i].thread, NULL);
    arena_release(&progress.page);
    free(progress.name);
    free(progress.done_key);
    free(progress.last_key);
}
