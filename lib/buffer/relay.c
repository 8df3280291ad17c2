#include "lib/buffer/relay.h"

#include <stdatomic.h>
#include <sys/param.h>

#include "lib/buffer/bundle.h"

enum { MAX_WINDOW_PARCELS = 2048, MAX_WINDOW_BYTES = 4 << 20 };

struct window {
    struct arena arena;
    struct relayed *first, *last;
    size_t count;
    uint64_t bytes;
    uint64_t end; /* how far the segment was read */
    _Atomic size_t in_flight;
    struct latch landed;
};

struct relayed {
    struct delivery delivery;
    struct parcel parcel;
    struct violations violations;
    struct extent extent, content;
    struct relayed *next;
};

static void window_release(struct window *window)
{
    arena_release(&window->arena);
}

static void leave(struct window *window)
{
    if (atomic_fetch_sub(&window->in_flight, 1) == 1)
        latch_set(&window->landed);
}

static void on_done(struct delivery *delivery)
{
    leave(delivery->context);
}

static void on_refused(struct delivery *delivery, size_t record, struct slice pointer, const char *keyword,
                       const char *message)
{
    struct relayed *item = CONTAINER_OF(delivery, struct relayed, delivery);
    if (!item->violations.count)
        error_set(&delivery->error, ERROR_INVALID, "%s", message);
    item->violations.record = record;
    violations_add(&item->violations, pointer, keyword, "%s", message);
}

static void drop_columns(void *columns)
{
    columns_unref(columns);
}

static bool add_entry(struct window *window, struct flush *flush, const struct find *find, struct error *err)
{
    struct relayed *item = arena_alloc(&window->arena, sizeof *item);
    item->delivery = (struct delivery){.parcel = &item->parcel,
                                       .arena = &window->arena,
                                       .done = on_done,
                                       .context = window,
                                       .may_wait = true,
                                       .refuse = on_refused,
                                       .outcome = OUTCOME_RETRY};
    item->violations.arena = &window->arena;
    item->extent = find->extent;
    item->content = find->content;
    *(window->last ? &window->last->next : &window->first) = item;
    window->last = item;
    window->count++;
    window->bytes += extent_size(find->extent);
    if (!scanner_load(&flush->scanner, find, &window->arena, &item->parcel, err))
        return false;
    item->parcel.cancel = &flush->stop;
    if (item->parcel.zone != ZONE_INCOMING || !sink_is_typed(flush->sink))
        return true;
    struct columns *columns = flush_columns(flush, &item->parcel, err);
    arena_defer(&window->arena, drop_columns, columns);
    item->parcel.columns = columns;
    return columns != NULL;
}

static void set_behind(struct flush *flush, const char *table, uint64_t offset)
{
    json_object_set_new(flush->checkpoint.behind, table, json_integer((json_int_t)offset));
}

static bool is_behind(const struct flush *flush, const char *table)
{
    return json_object_get(flush->checkpoint.behind, table) != NULL;
}

static bool is_owed(const struct flush *flush, const struct find *find)
{
    const json_t *behind = json_object_get(flush->checkpoint.behind, find->parcel.table);
    uint64_t from = behind ? (uint64_t)json_integer_value(behind) : flush->checkpoint.delivered;
    return find->extent.start >= from && !bundle_takes(flush, &find->parcel);
}

static bool fill(struct window *window, struct flush *flush, struct error *err)
{
    while (window->count < flush->window && window->bytes < MAX_WINDOW_BYTES) {
        struct find find;
        if (!flush_next(flush, &find, err))
            return false;
        window->end = find.extent.end;
        if (find.kind == FOUND_END)
            break;
        const char *table = find.parcel.table;
        if (!is_owed(flush, &find))
            continue;
        if (!flush_is_blocked(flush, table)) {
            if (!add_entry(window, flush, &find, err))
                return false;
        } else if (!is_behind(flush, table)) {
            set_behind(flush, table, find.extent.start);
        }
    }
    return true;
}

/* Those after one that cannot be prepared are held back, to keep the order: the window ends with it. */
static void send_all(struct window *window, struct sink *sink)
{
    window->in_flight = 1;
    for (struct relayed *item = window->first; item; item = item->next) {
        if (sink->driver->prepare && sink->driver->prepare(sink, &item->delivery) != PREPARED) {
            item->next = NULL;
            window->end = item->extent.end;
            break;
        }
        if (item->violations.count) {
            item->delivery.outcome = OUTCOME_REFUSED;
            continue;
        }
        window->in_flight++;
        sink->driver->submit(sink, &item->delivery);
    }
    leave(window);
    latch_wait(&window->landed);
}

/* An entry stays owed unless this moves its table past it. False if the drain cannot go on. */
static bool settle(struct flush *flush, const struct relayed *item, int64_t *time_ms, struct error *err)
{
    const struct delivery *delivery = &item->delivery;
    const char *table = item->parcel.table;
    if (flush_is_blocked(flush, table))
        return true;
    if (delivery->outcome == OUTCOME_RETRY) {
        /* What follows a failure in its table is sent again, so go one at a time until the sink is back. */
        flush->window = 1;
        set_behind(flush, table, item->extent.start);
        return flush_block(flush, table, &delivery->error, err);
    }
    if (delivery->outcome == OUTCOME_REFUSED &&
        !flush_give_up(flush, delivery, &item->violations, item->content, err))
        return false;
    bool is_refused = delivery->outcome == OUTCOME_REFUSED;
    note_entry(flush->config, &item->parcel, is_refused ? RECEIPT_REFUSED : RECEIPT_LANDED,
               is_refused ? NULL : delivery->file);
    if (is_behind(flush, table))
        set_behind(flush, table, item->extent.end);
    *time_ms = item->parcel.origin.time_ms;
    return true;
}

bool relay_some(struct flush *flush, uint64_t *offset, int64_t *time_ms, struct error *err)
{
    SCOPED(window_release) struct window window = {0};
    struct checkpoint *checkpoint = &flush->checkpoint;
    flush->scanner.offset = *offset;
    if (!fill(&window, flush, err))
        return false;
    send_all(&window, flush->sink);
    flush->has_moved = true;
    if (window.count == flush->window)
        flush->window = MIN(2 * flush->window, MAX_WINDOW_PARCELS);
    for (const struct relayed *item = window.first; item; item = item->next) {
        if (!settle(flush, item, time_ms, err))
            return false;
        checkpoint->delivered = MAX(checkpoint->delivered, item->extent.end);
    }
    *offset = window.end;
    checkpoint->delivered = MAX(checkpoint->delivered, window.end);
    return true;
}
