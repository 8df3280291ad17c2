#include "lib/sink/delta.h"

#include "lib/sink/layout.h"

struct delta_table *sink_delta_table(struct sink *sink, const char *table)
{
    SCOPED(buf_release) struct buf folder = {0};
    layout_add_table_folder(&folder, sink_direct(sink)->layout, ZONE_INCOMING, table);
    return delta_lake_table(sink->delta, buf_text(&folder));
}

static struct delta_change *batched_change(const struct parcel *parcel, const struct delta_table *table)
{
    for (size_t i = 0; parcel->batch && i < parcel->batch->count; i++)
        if (parcel->batch->changes[i].table == table)
            return &parcel->batch->changes[i];
    return NULL;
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
    struct delta_change *batched = batched_change(parcel, table);
    if (batched)
        return add_parcel(batched, sink, parcel, err) ? PUT_CREATED : PUT_FAILED;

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
    SCOPED(delta_change_release) struct delta_change own = {sink_delta_table(sink, parcel->table)};
    struct delta_change *batched = batched_change(parcel, own.table);
    if (!batched && !delta_begin(&own, err))
        return false;
    delta_withdraw(batched ? batched : &own, parcel->origin.id.text);
    return batched || delta_commit(&own, err);
}

bool parcel_batch_begin(struct parcel_batch *batch, const char *table, const struct columns *columns,
                        struct sink *const *sinks, size_t count, struct error *err)
{
    *batch = (struct parcel_batch){table, must_alloc(count * sizeof *batch->changes)};
    for (size_t i = 0; i < count; i++) {
        if (!sinks[i]->delta)
            continue;
        struct delta_change *change = &batch->changes[batch->count++];
        *change = (struct delta_change){sink_delta_table(sinks[i], table), .is_replaceable = true};
        /* If every row is refused, their replays must still be parts. */
        if (!delta_begin(change, err) || !delta_expect_parts(change, columns, err))
            return fail_within(err, "sink %s", sinks[i]->name);
    }
    return true;
}

bool parcel_batch_commit(struct parcel_batch *batch, struct error *err)
{
    for (size_t i = 0; i < batch->count; i++) {
        if (!delta_commit(&batch->changes[i], err))
            return false;
        count_rescued(batch->table, batch->changes[i].rescued);
    }
    return true;
}

void parcel_batch_release(struct parcel_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        delta_change_release(&batch->changes[i]);
    free(batch->changes);
}
