/* From a bucket's spool to the table's sinks. A part's id follows from its job, bucket and number, so that a
 * second delivery finds its file there, or replaces its segment. */
#include <fcntl.h>
#include <sys/param.h>

#include "lib/base/digest.h"
#include "lib/pull/bucket.h"
#include "lib/quarantine/claim.h"
#include "lib/quarantine/index.h"
#include "lib/schema/shape.h"
#include "lib/sink/delta.h"
#include "lib/sink/files.h"

const char *bucket_spool_path(const struct pull_context *context, struct span bucket, struct arena *arena)
{
    return arena_printf(arena, "%s/%lld.json", context->spool_folder, (long long)bucket.start_ms);
}

static struct uuid part_id(const struct pull_job *job, struct span bucket, size_t number)
{
    long long start_ms = bucket.start_ms;
    SCOPED(heap_release) char *seed = must_printf("pull/%s/%lld/%zu", job->first_name, start_ms, number);
    return uuid_derive(start_ms, slice_of(seed));
}

static struct parcel parcel_of(const struct pull_context *context, struct uuid id)
{
    return (struct parcel){.origin = {id, uuid_time_ms(&id), context->run->job->client},
                           .zone = ZONE_INCOMING,
                           .table = context->table->name,
                           .version = context->version->name,
                           .cancel = context->run->stop};
}

static bool withdraw(struct sink *sink, struct parcel parcel, struct error *err)
{
    sink = sink_direct(sink);
    return !sink->driver->withdraw || sink->driver->withdraw(sink, &parcel, err) ||
           fail_within(err, "sink %s", sink->name);
}

/* These remove what an earlier fetch left under an id. */
static bool withdraw_landed(const struct pull_context *context, struct parcel parcel, struct error *err)
{
    for (size_t i = 0; i < context->table->sink_count; i++)
        if (!withdraw(context->table->sinks[i], parcel, err))
            return false;
    return true;
}

static bool withdraw_rejects(const struct pull_context *context, struct parcel parcel, struct error *err);

/* The claim that leads to what a replay landed is gone before the bucket's commit. So the ledger keeps its
 * id, as a folder of a sink that cannot exist, and gives back those that it had. */
static bool note_replay(const struct pull_context *context, const char *id, struct arena *arena,
                        struct strings *others, struct error *err)
{
    return pull_ledger_note_folder(context->ledger, *context->batched, "/replays", id, arena, others, err);
}

static bool withdraw_noted_replays(const struct pull_context *context, const struct table *batches,
                                   struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct strings ids = {0};
    if (!note_replay(context, "", &arena, &ids, err))
        return false;
    for (size_t i = 0; i < ids.count; i++) {
        struct uuid id;
        for (size_t k = 0; k < batches->sink_count && uuid_parse(slice_of(ids.items[i]), &id); k++)
            if (!withdraw(batches->sinks[k], parcel_of(context, id), err))
                return false;
    }
    return true;
}

/* With what a replay landed or left of it, as the new fetch has those rows too. A replay under the part's own
 * id is replaced as the part is. The claim, which leads to the rest, goes last. */
static bool withdraw_reject(const struct pull_context *context, struct parcel parcel, struct error *err)
{
    const struct gateway *gateway = context->run->gateway;
    struct sink *sink = gateway->quarantine_sink;
    if (!withdraw(sink, parcel, err))
        return false;
    if (!sink->store)
        return true;
    SCOPED(arena_release) struct arena arena = {0};
    const char *stem =
        arena_printf(&arena, "%s/%s", files_folder(sink, &parcel, &arena), parcel.origin.id.text);
    index_note_removed(quarantine_index(gateway->quarantine, err), stem);
    struct claim claim;
    if (!claim_read(sink->store, stem, &arena, &claim, err))
        return err->kind == ERROR_NOT_FOUND;
    struct parcel replayed = parcel_of(context, claim.id);
    if (strcmp(claim.id.text, parcel.origin.id.text) != 0 &&
        ((context->batched && !note_replay(context, claim.id.text, &arena, &(struct strings){0}, err)) ||
         !withdraw_landed(context, replayed, err) || !withdraw_rejects(context, replayed, err)))
        return false;
    return store_remove(sink->store, arena_printf(&arena, "%s" REPLAYED_SUFFIX, stem), err) &&
           claim_withdraw(sink->store, stem, err);
}

/* A delivery that finds its id taken in the quarantine keeps a second reject under one derived from it. */
static bool withdraw_rejects(const struct pull_context *context, struct parcel parcel, struct error *err)
{
    parcel.zone = ZONE_BAD_RECORDS;
    struct parcel second = parcel;
    second.origin.id = uuid_derive(parcel.origin.time_ms, slice_of(parcel.origin.id.text));
    return withdraw_reject(context, parcel, err) && withdraw_reject(context, second, err);
}

static struct parcel part_parcel(const struct pull_context *context, struct span bucket, size_t number)
{
    struct parcel parcel = parcel_of(context, part_id(context->run->job, bucket, number));
    parcel.origin.time_ms = bucket.start_ms;
    return parcel;
}

/* A folder in which an earlier try or fetch may have put a bucket's parts, under a layout that has changed.
 */
struct old_place {
    struct sink *sink;
    const char *folder;
    struct old_place *next;
};

/* Notes where the bucket's parts go now, before any does. */
static bool find_old_places(const struct pull_context *context, struct span bucket, struct arena *arena,
                            struct old_place **out, struct error *err)
{
    struct parcel parcel = part_parcel(context, bucket, 0);
    for (size_t i = 0; i < context->table->sink_count; i++) {
        struct sink *sink = context->table->sinks[i];
        struct strings others = {0};
        if (sink->store && !pull_ledger_note_folder(context->ledger, bucket, sink->name,
                                                    files_folder(sink, &parcel, arena), arena, &others, err))
            return false;
        for (size_t k = 0; k < others.count; k++) {
            struct old_place *place = arena_alloc(arena, sizeof *place);
            *place = (struct old_place){sink, others.items[k], *out};
            *out = place;
        }
    }
    return true;
}

static bool withdraw_from(const struct old_place *places, struct parcel parcel, struct error *err)
{
    for (; places; places = places->next) {
        parcel.folder = places->folder;
        if (!withdraw(places->sink, parcel, err))
            return false;
    }
    return true;
}

static struct slice key_of_step(struct slice step, struct arena *arena)
{
    char *key = arena_alloc(arena, step.len + 1);
    size_t length = 0;
    for (size_t i = 0; i < step.len; i++)
        if (step.ptr[i] == '~' && i + 1 < step.len)
            key[length++] = step.ptr[++i] == '0' ? '~' : '/';
        else
            key[length++] = step.ptr[i];
    return (struct slice){key, length};
}

/* A pointer fit for the log. A name that the schema does not declare may be data, such as the key of a map.
 */
static const char *masked(struct slice pointer, const struct schema *schema, struct arena *arena)
{
    SCOPED(buf_release) struct buf text = {0};
    struct shape *shape = shape_of_schema(schema, arena);
    for (struct slice step; pointer_next_step(&pointer, &step);) {
        struct slice key = key_of_step(step, arena);
        int64_t index = pointer_step_index(step);
        bool is_item = index >= 0 && !(shape_types(shape) & TYPE_OBJECT);
        buf_add_char(&text, '/');
        buf_add(&text, is_item || shape_declares(shape, key) ? step : SLICE("*"));
        shape = is_item ? shape_of_item(shape, (size_t)index) : shape_of_member(shape, key);
    }
    return arena_text(arena, buf_slice(&text));
}

static bool fail_as_invalid(const struct ingest *ingest, size_t rows_before, struct error *err)
{
    const struct ingest_result *result = &ingest->result;
    if (result->violations.count) {
        const struct violation *first = &result->violations.items[0];
        fail(err, ERROR_INVALID, "row %zu: %s%s%s", rows_before + first->record + 1,
             masked(first->pointer, ingest->version->schema, ingest->arena), first->pointer.len ? ": " : "",
             first->message);
    } else {
        fail(err, ERROR_INVALID, "%s", result->error.message);
    }
    if (result->kept)
        return fail_within(err, "table %s refused rows, which are kept as %s", ingest->table->name,
                           ingest->origin.id.text);
    return fail_within(err, "table %s refused rows", ingest->table->name);
}

/* Counts a part that has been through the pipeline, and checkpoints one that was in flight. */
static bool settle_part(const struct pull_context *context, struct bucket *bucket,
                        const struct ingest *ingest, struct parcel part, struct error *err)
{
    const struct ingest_result *result = &ingest->result;
    if (result->verdict == INGEST_FAILED) {
        *err = result->error;
        return false;
    }
    bool none_good = result->verdict == INGEST_INVALID;
    if (result->verdict == INGEST_UNREADABLE ||
        (none_good && context->table->on_invalid == ON_INVALID_REJECT))
        return fail_as_invalid(ingest, bucket->rows + bucket->rejected, err);
    if (none_good && !ingest->dry_run && !result->kept)
        return fail(err, ERROR_UNAVAILABLE, "the quarantine could not keep the rows that were refused");
    if (!result->accepted && !result->partly_stored && ingest->replace &&
        !withdraw_landed(context, part, err))
        return false;
    bucket->rows += result->accepted;
    bucket->rejected += result->rejected;
    if (!bucket->part_in_flight)
        return true;
    bucket->parts_delivered++;
    return pull_ledger_save(context->ledger, bucket, err);
}

/* For the usage figures, where a bucket counts once though a takeover has replaced its parts. */
static void report_part(struct bucket *bucket, struct ingest *ingest)
{
    struct ingest_result *result = &ingest->result;
    size_t repeated = MIN(bucket->rows_reported, result->accepted);
    if (repeated) {
        result->bytes -= result->bytes * repeated / result->accepted;
        result->accepted -= repeated;
        bucket->rows_reported -= repeated;
    }
    if (!repeated || result->accepted)
        ingest_report(ingest, VIA_PULL);
}

bool part_ingest(const struct pull_context *context, struct bucket *bucket, size_t number, struct slice text,
                 bool judge_only, struct error *err)
{
    const struct pull_run *run = context->run;
    SCOPED(arena_release) struct arena arena = {0};
    struct parcel part = part_parcel(context, bucket->span, number);
    struct ingest ingest = {
        .gateway = run->gateway,
        .table = context->table,
        .version = context->version,
        .origin = part.origin,
        .body = text,
        .content_type = "application/x-ndjson",
        .records = "",
        .arena = &arena,
        .dry_run = judge_only,
        .direct = true,
        .replace = !judge_only && number < bucket->parts_before,
        .cancel = run->stop,
    };
    if (ingest.replace && !withdraw_rejects(context, part, err))
        return false;
    ingest_run(&ingest);
    bool ok = settle_part(context, bucket, &ingest, part, err);
    /* One that has landed with no checkpoint comes again, here or on another replica, and is counted then. */
    if (ok || ingest.result.verdict == INGEST_FAILED || !ingest.result.accepted)
        report_part(bucket, &ingest);
    return ok;
}

static bool read_part(const char *path, const struct bucket *bucket, size_t number, struct buf *text)
{
    uint64_t offset = 0;
    for (size_t i = 0; i < number; i++)
        offset += bucket->parts[i].bytes;
    const struct part *part = &bucket->parts[number];
    SCOPED(fd_release) int fd = open(path, O_RDONLY | O_CLOEXEC);
    text->len = 0;
    if (fd < 0 || !buf_reserve(text, part->bytes) || !fd_read_at(fd, text->ptr, part->bytes, offset))
        return false;
    text->len = part->bytes;
    return crc32_of(0, buf_slice(text)) == part->checksum;
}

/* The spool goes first, since a crash after the checkpoint would leave it for ever. */
static bool drop_spool(const struct pull_context *context, struct bucket *bucket, enum bucket_state state,
                       struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    unlink(bucket_spool_path(context, bucket->span, &arena));
    if (state == BUCKET_DONE || bucket->parts_before < bucket->part_count)
        bucket->parts_before = bucket->part_count;
    bucket->state = state;
    bucket_release(bucket);
    return pull_ledger_save(context->ledger, bucket, err);
}

bool bucket_reopen(const struct pull_context *context, struct bucket *bucket, struct error *err)
{
    return drop_spool(context, bucket, BUCKET_OPEN, err);
}

static bool touch_part(struct bucket *bucket, size_t number, struct error *err)
{
    if (!bucket_check_lease(bucket, err))
        return false;
    bucket->part_in_flight = number + 1;
    return true;
}

static bool deliver_part(const struct pull_context *context, struct bucket *bucket,
                         const struct old_place *old_places, struct buf *text, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    const char *path = bucket_spool_path(context, bucket->span, &arena);
    if (latch_is_set(context->run->stop))
        return fail(err, ERROR_UNAVAILABLE, "stopped");
    if (!read_part(path, bucket, bucket->parts_delivered, text))
        return bucket_reopen(context, bucket, err) &&
               fail(err, ERROR_UNAVAILABLE, "%s is lost or damaged", path);
    if (!touch_part(bucket, bucket->parts_delivered, err) ||
        !withdraw_from(old_places, part_parcel(context, bucket->span, bucket->parts_delivered), err))
        return false;
    /* Rows that are refused now may yet be mended at the source, so they are not sent from here again. */
    if (!part_ingest(context, bucket, bucket->parts_delivered, buf_slice(text), false, err)) {
        if (err->kind == ERROR_INVALID || err->kind == ERROR_TOO_LARGE)
            bucket_reopen(context, bucket, err);
        return false;
    }
    bucket->part_in_flight = 0;
    return true;
}

/* What an earlier try gave a Delta sink was never committed, so those sinks alone get it again. */
static bool batch_earlier_parts(const struct pull_context *context, const struct table *batches,
                                struct bucket *bucket, struct buf *text, struct error *err)
{
    for (size_t number = 0; batches->sink_count && number < bucket->parts_delivered; number++) {
        SCOPED(arena_release) struct arena arena = {0};
        const char *path = bucket_spool_path(context, bucket->span, &arena);
        if (!read_part(path, bucket, number, text))
            return bucket_reopen(context, bucket, err) &&
                   fail(err, ERROR_UNAVAILABLE, "%s is lost or damaged", path);
        struct parcel part = part_parcel(context, bucket->span, number);
        struct ingest ingest = {.gateway = context->run->gateway,
                                .table = batches,
                                .version = context->version,
                                .origin = part.origin,
                                .body = buf_slice(text),
                                .content_type = "application/x-ndjson",
                                .records = "",
                                .arena = &arena,
                                .direct = true,
                                .cancel = context->run->stop};
        for (size_t i = 0; i < batches->sink_count; i++)
            if (!withdraw(batches->sinks[i], part, err))
                return false;
        ingest_run(&ingest);
        if (ingest.result.verdict == INGEST_FAILED) {
            *err = ingest.result.error;
            return false;
        }
    }
    return true;
}

static bool deliver_parts(const struct pull_context *context, struct bucket *bucket, struct buf *text,
                          struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct old_place *old_places = NULL;
    if ((bucket->part_count || bucket->parts_before) &&
        !find_old_places(context, bucket->span, &arena, &old_places, err))
        return false;
    while (bucket->parts_delivered < bucket->part_count)
        if (!deliver_part(context, bucket, old_places, text, err))
            return false;
    for (size_t stale = bucket->part_count; stale < bucket->parts_before; stale++) {
        struct parcel part = part_parcel(context, bucket->span, stale);
        if (!touch_part(bucket, stale, err) || !withdraw_landed(context, part, err) ||
            !withdraw_from(old_places, part, err) || !withdraw_rejects(context, part, err))
            return false;
    }
    return true;
}

/* Each Delta sink gives way to a batch, so that the bucket's rows come and go in one commit. */
bool bucket_deliver(const struct pull_context *context, struct bucket *bucket, struct buf *text,
                    struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct table table = *context->table, batches = table;
    struct pull_context own = {.run = context->run,
                               .table = &table,
                               .version = context->version,
                               .ledger = context->ledger,
                               .spool_folder = context->spool_folder};
    batches.sink_count = 0;
    for (size_t i = 0; i < table.sink_count; i++) {
        if (!table.sinks[i]->delta)
            continue;
        if (!(table.sinks[i] =
                  delta_batch_open(table.sinks[i], table.name, own.version->columns, &arena, err)))
            return false;
        batches.sinks[batches.sink_count++] = table.sinks[i];
    }
    own.batched = batches.sink_count ? &bucket->span : NULL;
    if (batches.sink_count && bucket->parts_before && !withdraw_noted_replays(&own, &batches, err))
        return false;
    if (!batch_earlier_parts(&own, &batches, bucket, text, err) || !deliver_parts(&own, bucket, text, err))
        return false;
    for (size_t i = 0; i < batches.sink_count; i++)
        if (!bucket_check_lease(bucket, err) || !delta_batch_commit(batches.sinks[i], err))
            return false;
    return drop_spool(context, bucket, BUCKET_DONE, err);
}
