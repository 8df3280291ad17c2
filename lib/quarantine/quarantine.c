#include "lib/quarantine/quarantine.h"

#include <stdatomic.h>
#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/base/metrics.h"
#include "lib/config/document.h"
#include "lib/quarantine/index.h"
#include "lib/sink/files.h"

/* Rejects leave free a tenth of their disk or this, whichever is less. */
#define RESERVED_BYTES (INT64_C(5) << 30)

/* Each of a reject's two files may waste a block. */
enum { MEASURE_PERIOD_MS = 500, OVERHEAD_BYTES = 2 * 4096 };

// clang-format off
static struct metric not_kept_metric = {"landfall_rejects_not_kept_total",
    "Refused bodies for which the quarantine had no room.", METRIC_COUNTER, {"limit"}};
// clang-format on

struct quarantine {
    struct sink *sink;
    struct reject_index *index; /* NULL if the sink keeps no files */
    int64_t client_bytes;
    _Atomic int64_t room_bytes; /* as last measured, less what has been kept since */
    struct ticker *measurer;
};

struct quarantine *quarantine_open(struct sink *sink, struct state *state, int64_t client_bytes)
{
    struct quarantine *quarantine = must_alloc(sizeof *quarantine);
    *quarantine =
        (struct quarantine){sink, sink->store ? index_open(sink, state) : NULL, client_bytes, INT64_MAX};
    return quarantine;
}

static void measure_room(void *context)
{
    struct quarantine *quarantine = context;
    struct store *store = quarantine->sink->store;
    struct disk_space space;
    if (store->driver->measure(store, &space))
        quarantine->room_bytes = space.free_bytes - MIN(space.total_bytes / 10, RESERVED_BYTES);
}

void quarantine_start(struct quarantine *quarantine)
{
    if (quarantine->index && quarantine->sink->store->driver->measure) {
        measure_room(quarantine);
        quarantine->measurer = ticker_start("reject-room", MEASURE_PERIOD_MS, measure_room, quarantine);
    }
    if (quarantine->index && quarantine->client_bytes)
        index_track_totals(quarantine->index);
}

void quarantine_close(struct quarantine *quarantine)
{
    if (!quarantine)
        return;
    ticker_stop(quarantine->measurer);
    index_close(quarantine->index);
    free(quarantine);
}

struct reject_index *quarantine_index(struct quarantine *quarantine, struct error *err)
{
    if (!quarantine->index)
        fail(err, ERROR_NOT_FOUND,
             "the quarantine is a dead-letter topic, which cannot be listed or replayed");
    return quarantine->index;
}

static struct slice write_reason(const struct reject *reject)
{
    const struct parcel *parcel = &reject->parcel;
    struct time_text time = time_format_ms(parcel->origin.time_ms);
    struct fields headers = reject->sinks.count ? (struct fields){0} : parcel->origin.headers;
    /* A release that knows none of these would replay it wrongly, and may still read any other. */
    int format = reject->sender || reject->records || headers.count ? REASON_FORMAT : 1;
    json_auto_t *reason =
        json_pack("{s:i, s:s, s:s, s:s, s:s, s:s?, s:s, s:o, s:o*, s:I, s:o, s:o}", "format", format, "id",
                  parcel->origin.id.text, "time", time.text, "client", parcel->origin.client, "table",
                  parcel->table, "schema_version", parcel->version, "zone", zone_names[parcel->zone],
                  "content_type", document_text(reject->content_type), "content_encoding",
                  reject->content_encoding ? document_text(reject->content_encoding) : NULL, "bytes",
                  (json_int_t)parcel->content.bytes.len, "detail", document_text(reject->detail), "errors",
                  reject->violations ? violations_to_json(reject->violations) : json_array());
    json_object_set_new(reason, "kept", json_string(time_format_ms(clock_latest_ms()).text));
    if (reject->is_split)
        json_object_set_new(reason, "split", json_true());
    if (reject->is_keyed)
        json_object_set_new(reason, "keyed", json_true());
    if (reject->sender)
        json_object_set_new(reason, "sender", json_string(reject->sender));
    if (reject->records)
        json_object_set_new(reason, "records", document_text(reject->records));
    if (headers.count)
        json_object_set_new(reason, "headers", document_of_fields(headers));
    if (reject->sinks.count)
        json_object_set_new(reason, "sinks", json_array());
    for (size_t i = 0; i < reject->sinks.count; i++)
        json_array_append_new(json_object_get(reason, "sinks"), json_string(reject->sinks.items[i]));
    SCOPED(buf_release) struct buf text = {0};
    document_write(&text, reason);
    buf_add_char(&text, '\n');
    return (struct slice){arena_text(reject->arena, buf_slice(&text)), text.len};
}

struct strings reason_sinks(const json_t *reason, struct arena *arena)
{
    const json_t *names = json_object_get(reason, "sinks");
    struct strings sinks = {arena_alloc(arena, (json_array_size(names) + 1) * sizeof *sinks.items)};
    for (; sinks.count < json_array_size(names); sinks.count++)
        sinks.items[sinks.count] =
            arena_text(arena, slice_of(json_string_value(json_array_get(names, sinks.count))));

    /* Release 0.1 named the sink behind a buffer only in these words. */
    const char *detail = document_string(reason, "detail"),
               *end = strstr(detail, " refused the records of request ");
    struct slice start = SLICE("the sink "), words = {detail, end ? (size_t)(end - detail) : 0};
    if (!names && slice_starts_with(words, start))
        sinks.items[sinks.count++] = arena_text(arena, slice_after(words, start.len));
    return sinks;
}

static bool take_room(const struct reject *reject)
{
    _Atomic int64_t *room = &reject->quarantine->room_bytes;
    int64_t bytes = (int64_t)(reject->parcel.content.bytes.len + reject->parcel.reason.len) + OVERHEAD_BYTES;
    if (atomic_fetch_sub(room, bytes) >= bytes)
        return true;
    *room += bytes;
    return false;
}

static bool charge(const struct reject *reject, int64_t sign)
{
    const struct quarantine *quarantine = reject->quarantine;
    const struct parcel *parcel = &reject->parcel;
    return !quarantine->index || !quarantine->client_bytes ||
           index_charge(quarantine->index, parcel->table, parcel->origin.client,
                        sign * (int64_t)(parcel->content.bytes.len + parcel->reason.len),
                        reject->is_repeat ? INT64_MAX : quarantine->client_bytes);
}

static void on_delivered(struct delivery *delivery)
{
    struct reject *reject = CONTAINER_OF(delivery, struct reject, delivery);
    reject->kept = delivery->outcome != OUTCOME_RETRY && delivery->outcome != OUTCOME_REFUSED;
    if (!reject->kept) {
        reject->error = delivery->error;
        if (delivery->outcome == OUTCOME_REFUSED)
            reject->error.kind = ERROR_INVALID;
        else if (reject->error.kind != ERROR_BUSY)
            reject->error.kind = ERROR_UNAVAILABLE;
        charge(reject, -1);
    } else if (delivery->outcome == OUTCOME_ALREADY_THERE ||
               (delivery->outcome == OUTCOME_BUFFERED && reject->is_repeat)) {
        charge(reject, -1);
    } else if (reject->stem) {
        index_note(reject->quarantine->index, reject->stem, reject->parcel.reason);
    }
    reject->done(reject);
}

static void note_refusal(struct delivery *delivery, size_t record, struct slice pointer, const char *keyword,
                         const char *message)
{
    (void)record, (void)pointer, (void)keyword;
    fail(&delivery->error, ERROR_UNAVAILABLE, "%s", message);
    delivery->outcome = OUTCOME_REFUSED;
}

void quarantine_keep(struct quarantine *quarantine, struct reject *reject)
{
    struct sink *sink = quarantine->sink;
    struct parcel *parcel = &reject->parcel;
    struct delivery *delivery = &reject->delivery;
    reject->quarantine = quarantine;
    reject->kept = false;
    parcel->reason = write_reason(reject);
    if (!charge(reject, 1)) {
        series_add(metric_series(&not_kept_metric, LABELS("client")), 1);
        fail(&reject->error, ERROR_THROTTLED, "this client has filled limits.quarantine_bytes (%lld)",
             (long long)quarantine->client_bytes);
        reject->done(reject);
        return;
    }
    if (!take_room(reject)) {
        charge(reject, -1);
        series_add(metric_series(&not_kept_metric, LABELS("disk")), 1);
        fail(&reject->error, ERROR_BUSY,
             "the quarantine's disk is nearly full, and the rest is for good records");
        reject->done(reject);
        return;
    }
    reject->stem = NULL;
    if (quarantine->index)
        reject->stem = arena_printf(reject->arena, "%s/%s", files_folder(sink, parcel, reject->arena),
                                    parcel->origin.id.text);
    *delivery = (struct delivery){
        .parcel = parcel, .arena = reject->arena, .done = on_delivered, .refuse = note_refusal};
    fail(&delivery->error, ERROR_UNAVAILABLE, "the sink is not ready");
    if ((sink->driver->prepare && sink->driver->prepare(sink, delivery) != PREPARED) ||
        delivery->outcome == OUTCOME_REFUSED)
        delivery_finish(sink, delivery,
                        delivery->outcome == OUTCOME_REFUSED ? OUTCOME_REFUSED : OUTCOME_RETRY);
    else
        sink->driver->submit(sink, delivery);
}

struct waiting_reject {
    struct reject reject;
    struct latch finished;
};

static void wake_waiter(struct reject *reject)
{
    latch_set(&CONTAINER_OF(reject, struct waiting_reject, reject)->finished);
}

bool quarantine_keep_now(struct quarantine *quarantine, struct reject *reject)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct waiting_reject waiting = {*reject};
    waiting.reject.arena = &arena;
    waiting.reject.done = wake_waiter;
    quarantine_keep(quarantine, &waiting.reject);
    latch_wait(&waiting.finished);
    reject->error = waiting.reject.error;
    return reject->kept = waiting.reject.kept;
}
