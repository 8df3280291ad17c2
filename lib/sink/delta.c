#include "lib/sink/delta.h"

#include "lib/sink/layout.h"

struct delta_table *sink_delta_table(struct sink *sink, const char *table)
{
    SCOPED(buf_release) struct buf folder = {0};
    layout_add_table_folder(&folder, sink_direct(sink)->layout, ZONE_INCOMING, table);
    return delta_lake_table(sink->delta, buf_text(&folder));
}

/* The log tells a repeat, so the folder of an earlier try does not matter. */
static bool add_parcel(struct delta_change *change, struct sink *sink, const struct parcel *parcel,
                       struct error *err)
{
    SCOPED(buf_release) struct buf folder = {0};
    struct memory_source lines = memory_source_of(parcel->content.bytes);
    layout_add_folder(&folder, sink->layout, parcel);
    return delta_add(change, buf_text(&folder), parcel->origin.id.text, parcel->columns, &lines.source, err);
}

enum put_result sink_delta_deliver(struct sink *sink, const struct parcel *parcel, struct error *err)
{
    struct delta_table *table = sink_delta_table(sink, parcel->table);
    SCOPED(heap_release) char *app_id = must_printf("landfall/request/%s", parcel->origin.id.text);
    SCOPED(delta_change_release) struct delta_change change = {table, app_id};
    if (!delta_begin(&change, err))
        return PUT_FAILED;
    if (change.is_done && !parcel->replace)
        return PUT_EXISTED;
    /* What may be withdrawn may also come again, which a number would forbid. Replacing lands it once too. */
    if (parcel->replace || delta_has_parts(&change)) {
        change.app_id = NULL;
        change.is_replaceable = true;
        change.is_done = false;
    }
    if (!add_parcel(&change, sink, parcel, err) || !delta_commit(&change, err))
        return PUT_FAILED;
    count_rescued(parcel->table, change.rescued);
    return PUT_CREATED;
}

bool sink_delta_withdraw(struct sink *sink, const struct parcel *parcel, struct error *err)
{
    SCOPED(delta_change_release) struct delta_change change = {sink_delta_table(sink, parcel->table)};
    if (!delta_begin(&change, err))
        return false;
    delta_withdraw(&change, parcel->origin.id.text);
    return delta_commit(&change, err);
}

struct batch {
    struct sink sink;
    const char *table;
    struct delta_change change;
};

static void batch_submit(struct sink *sink, struct delivery *delivery)
{
    const struct error *err = &delivery->error;
    if (add_parcel(&CONTAINER_OF(sink, struct batch, sink)->change, sink, delivery->parcel, &delivery->error))
        delivery_finish(sink, delivery, OUTCOME_STORED);
    else
        delivery_finish(sink, delivery,
                        err->kind == ERROR_INVALID || err->kind == ERROR_TOO_LARGE ? OUTCOME_REFUSED
                                                                                   : OUTCOME_RETRY);
}

static bool batch_withdraw(struct sink *sink, const struct parcel *parcel, struct error *err)
{
    (void)err;
    delta_withdraw(&CONTAINER_OF(sink, struct batch, sink)->change, parcel->origin.id.text);
    return true;
}

static const struct sink_driver batch_driver = {
    .name = "batch", .submit = batch_submit, .withdraw = batch_withdraw};

static void drop_change(void *change)
{
    delta_change_release(change);
}

struct sink *delta_batch_open(struct sink *sink, const char *table, const struct columns *columns,
                              struct arena *arena, struct error *err)
{
    struct batch *batch = arena_alloc(arena, sizeof *batch);
    *batch = (struct batch){{.driver = &batch_driver,
                             .name = sink->name,
                             .store = sink->store,
                             .format = sink->format,
                             .layout = sink_direct(sink)->layout,
                             .delta = sink->delta},
                            table,
                            {sink_delta_table(sink, table), .is_replaceable = true}};
    arena_defer(arena, drop_change, &batch->change);
    /* Even if every row is refused, their replays must be parts. */
    if (delta_begin(&batch->change, err) && delta_expect_parts(&batch->change, columns, err))
        return &batch->sink;
    error_prefix(err, "sink %s", sink->name);
    return NULL;
}

bool delta_batch_commit(struct sink *sink, struct error *err)
{
    struct batch *batch = CONTAINER_OF(sink, struct batch, sink);
    if (!delta_commit(&batch->change, err))
        return fail_within(err, "sink %s", sink->name);
    count_rescued(batch->table, batch->change.rescued);
    return true;
}
