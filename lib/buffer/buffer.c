#include "lib/buffer/buffer.h"

#include <fcntl.h>
#include <stdatomic.h>

#include "lib/base/clock.h"
#include "lib/base/metrics.h"
#include "lib/base/name.h"
#include "lib/base/trouble.h"
#include "lib/buffer/aside.h"
#include "lib/buffer/drain.h"
#include "lib/buffer/recovery.h"
#include "lib/delta/delta.h"
#include "lib/state/lock.h"

enum { TICK_MS = 250, SINK_AWAY_MS = 30000 };

static struct metric backlog_bytes = {
    .name = "landfall_buffer_bytes",
    .help = "Bytes in a disk buffer that its sink has not yet taken.",
    .type = METRIC_GAUGE,
    .labels = {"sink"},
};

static struct metric backlog_age = {
    .name = "landfall_buffer_age_seconds",
    .help = "How long the oldest request in a disk buffer has waited.",
    .type = METRIC_GAUGE,
    .labels = {"sink"},
};

struct buffer {
    struct sink sink;
    struct backlog_config config;
    bool gzip;
    const char *hurry_path;
    _Atomic int64_t sink_away_until_ms; /* on the steady clock */

    /* Set once it is started. */
    int lock;
    struct backlog *_Atomic backlog; /* another buffer's drain may be quarantining here meanwhile */
    struct drain *drain;
    struct ticker *ticker;
};

static const struct option_spec buffer_options[] = {
    {OPTION_AS("flush_seconds", struct buffer, config.flush_ms, OPTION_DURATION), .fallback = "10",
     .help = "The age at which a segment of the log is closed and rolled into files."},
    {OPTION_AS("file_bytes", struct buffer, config.file_bytes, OPTION_BYTES), .fallback = "64MiB", .min = 1,
     .help = "The size at which it is closed sooner. At most half of `max_bytes` is used."},
    {OPTION_AS("max_bytes", struct buffer, config.max_bytes, OPTION_BYTES), .fallback = "10GiB", .min = 1,
     .help = "The size of the log at which requests get 503."},
    {OPTION(struct buffer, gzip, OPTION_BOOL),
     .help = "Writes `<id>.json.gz`. Only for sinks that keep files of JSON Lines."},
    {0},
};
DESCRIBE_OPTIONS(buffer_options, "settings.sinks.*.buffer");

static struct buffer *buffer_of(struct sink *sink)
{
    return CONTAINER_OF(sink, struct buffer, sink);
}

static bool takes(const struct buffer *buffer, const struct parcel *parcel)
{
    return buffer->backlog && !parcel->content.path;
}

/* Asks the sink, so that a sender hears of a refusal at once. A sink that cannot say must neither fail the
 * request nor slow every one down, as outages are what the buffer is for: the drain asks again. */
static enum preparation buffer_prepare(struct sink *sink, struct delivery *delivery)
{
    struct buffer *buffer = buffer_of(sink);
    if (!sink->wrapped->driver->prepare)
        return PREPARED;
    if (!takes(buffer, delivery->parcel))
        return sink->wrapped->driver->prepare(sink->wrapped, delivery);

    bool is_away = clock_steady_ms() < buffer->sink_away_until_ms;
    bool may_wait = delivery->may_wait;
    delivery->may_wait &= !is_away;
    enum preparation preparation = sink->wrapped->driver->prepare(sink->wrapped, delivery);
    delivery->may_wait = may_wait;
    if (preparation == PREPARATION_FAILED && !is_away)
        buffer->sink_away_until_ms = clock_steady_ms() + SINK_AWAY_MS;
    return preparation == PREPARATION_MUST_WAIT && !is_away ? PREPARATION_MUST_WAIT : PREPARED;
}

static void buffer_submit(struct sink *sink, struct delivery *delivery)
{
    struct buffer *buffer = buffer_of(sink);
    if (!takes(buffer, delivery->parcel))
        sink->wrapped->driver->submit(sink->wrapped, delivery);
    else
        backlog_append(buffer->backlog, delivery);
}

static bool buffer_probe(struct sink *sink, json_t *details, struct error *err)
{
    struct buffer *buffer = buffer_of(sink);
    struct backlog_status status = {.accepting = true};
    struct log_size size;
    if (buffer->backlog)
        status = backlog_status(buffer->backlog);
    else if (buffer_measure(sink, ALL_SEGMENTS, &size, err))
        status.bytes = size.bytes;
    else
        return false;
    if (buffer->backlog && access(buffer->config.folder, W_OK) < 0)
        status.accepting =
            fail(&status.error, ERROR_UNAVAILABLE, "cannot write %s: %m", buffer->config.folder);
    json_object_set_new(details, "backlog",
                        json_pack("{s:I, s:I, s:I, s:b}", "bytes", (json_int_t)status.bytes, "max_bytes",
                                  (json_int_t)buffer->config.max_bytes, "age_seconds",
                                  (json_int_t)(status.age_ms / SECOND_MS), "accepting", status.accepting));
    if (!sink->wrapped->driver->probe(sink->wrapped, details, err))
        return false;
    if (!status.accepting)
        *err = status.error;
    return status.accepting && buffer_check_losses(sink, err);
}

static void buffer_close(struct sink *sink)
{
    struct buffer *buffer = buffer_of(sink);
    buffer_stop_draining(sink);
    ticker_stop(buffer->ticker);
    backlog_close(buffer->backlog);
    sink_close(sink->wrapped);
    fd_release(&buffer->lock);
    free(buffer);
}

static const struct sink_driver buffer_driver = {
    .name = "buffer",
    .close = buffer_close,
    .prepare = buffer_prepare,
    .submit = buffer_submit,
    .probe = buffer_probe,
};

static const char *logs_folder(struct arena *arena, const char *state_folder)
{
    return path_join(arena, state_folder, "buffers");
}

static bool read_settings(struct buffer *buffer, json_t *settings, const struct option_scope *scope,
                          struct error *err)
{
    if (!options_read(scope, json_is_true(settings) ? NULL : settings, buffer_options, buffer, err))
        return false;
    return !buffer->gzip || buffer->sink.format == &jsonl_format ||
           option_fail(scope, "gzip", err, "is only for a sink that keeps files of JSON Lines");
}

struct sink *buffer_open(struct sink *wrapped, json_t *settings, const struct option_scope *scope,
                         const char *state_folder, struct error *err)
{
    const char *folder = path_join(scope->arena, logs_folder(scope->arena, state_folder), wrapped->name);
    struct buffer *buffer = must_alloc(sizeof *buffer);
    *buffer = (struct buffer){
        .sink = {.driver = &buffer_driver,
                 .name = wrapped->name,
                 .store = wrapped->store,
                 .format = wrapped->format,
                 .delta = wrapped->delta,
                 .wrapped = wrapped},
        .config = {.sink = &buffer->sink,
                   .folder = folder,
                   .state_folder = arena_text(scope->arena, slice_of(state_folder))},
        .hurry_path = path_join(scope->arena, folder, "hurry"),
        .lock = -1,
    };
    if (wrapped->delta)
        delta_lake_set_notes(wrapped->delta, state_folder, wrapped->name);
    if (read_settings(buffer, settings, scope, err))
        return &buffer->sink;
    buffer_close(&buffer->sink);
    return NULL;
}

void buffer_keep_keys(struct sink *sink, struct key_keeper *keeper)
{
    buffer_of(sink)->config.keys = keeper;
}

void buffer_find_columns(struct sink *sink, struct column_finder *finder)
{
    buffer_of(sink)->config.columns = finder;
}

void buffer_give_receipts(struct sink *sink, struct receipts *receipts)
{
    buffer_of(sink)->config.receipts = receipts;
}

/* On a thread of its own, as the drain may be stuck in the very outage that these gauges are to show. */
static void tick(void *context)
{
    struct buffer *buffer = context;
    if (unlink(buffer->hurry_path) == 0)
        backlog_hurry(buffer->backlog);
    struct backlog_status status = backlog_status(buffer->backlog);
    series_set(metric_series(&backlog_bytes, LABELS(buffer->sink.name)), (int64_t)status.bytes);
    series_set(metric_series(&backlog_age, LABELS(buffer->sink.name)), status.age_ms / SECOND_MS);
    struct trouble_source source = SINK_TROUBLE(buffer->sink.name, "the backlog");
    if (status.accepting && buffer_check_losses(&buffer->sink, &status.error))
        trouble_clear(source);
    else
        trouble_report(source, &status.error);
}

bool buffer_start(struct sink *sink, struct quarantine *quarantine, struct error *err)
{
    struct buffer *buffer = buffer_of(sink);
    SCOPED(arena_release) struct arena arena = {0};
    buffer->lock = lock_take(buffer->config.state_folder, arena_printf(&arena, "buffer-%s", sink->name), err);
    if (buffer->lock < 0 && err->kind == ERROR_CONFLICT)
        return fail(
            err, ERROR_CONFLICT,
            "the disk buffer in %s is in use by another process: each server needs its own state folder",
            buffer->config.folder);
    struct segments found;
    if (buffer->lock < 0 || !recover_log(&buffer->config, &arena, &found, err))
        return false;
    buffer->backlog = backlog_start(&buffer->config, found);
    tick(buffer);
    buffer->ticker = ticker_start("buffer-watch", TICK_MS, tick, buffer);
    if (sink->delta)
        delta_lake_start(sink->delta);
    buffer->drain = drain_start(&buffer->config, buffer->backlog, quarantine, buffer->gzip);
    return true;
}

void buffer_stop_draining(struct sink *sink)
{
    struct buffer *buffer = buffer_of(sink);
    drain_stop(buffer->drain);
    buffer->drain = NULL;
}

int64_t buffer_flush_ms(struct sink *sink)
{
    return buffer_of(sink)->config.flush_ms;
}

bool buffer_hurry(struct sink *sink, struct error *err)
{
    const char *path = buffer_of(sink)->hurry_path;
    SCOPED(fd_release) int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    return fd >= 0 || fail(err, ERROR_UNAVAILABLE, "cannot write %s: %m", path);
}

bool buffer_measure(struct sink *sink, uint64_t last_segment, struct log_size *out, struct error *err)
{
    return measure_log(buffer_of(sink)->config.folder, last_segment, out, err);
}

bool buffer_first_arrival(struct sink *sink, const char *table, int64_t *time_ms, struct error *err)
{
    return find_first_arrival(buffer_of(sink)->config.folder, table, time_ms, err);
}

bool buffer_check_losses(struct sink *sink, struct error *err)
{
    return aside_check(buffer_of(sink)->config.folder, err);
}

static bool is_buffered(const char *name, struct sink *const *sinks, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (sinks[i]->wrapped && strcmp(sinks[i]->name, name) == 0)
            return true;
    return false;
}

bool buffer_check_orphans(const char *state_folder, struct sink *const *sinks, size_t count,
                          struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    const char *parent = logs_folder(&arena, state_folder);
    struct strings names;
    if (!folder_list(parent, &arena, &names, err))
        return err->kind == ERROR_NOT_FOUND;
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i], *folder = path_join(&arena, parent, name);
        if (!name_is_valid(slice_of(name)) || is_buffered(name, sinks, count))
            continue;
        struct log_size size;
        if (!measure_log(folder, ALL_SEGMENTS, &size, err))
            return false;
        if (size.bytes)
            return fail(
                err, ERROR_CONFIG,
                "%s holds a backlog of %llu bytes, but the settings have no buffered sink named %s: put "
                "it back and run `landfall drain`, or delete that folder to give the records up",
                folder, (unsigned long long)size.bytes, name);
    }
    return true;
}
