#include "lib/buffer/drain.h"

#include <errno.h>

#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/base/metrics.h"
#include "lib/buffer/bundle.h"
#include "lib/buffer/relay.h"

enum { FIRST_RETRY_MS = 200, MOST_RETRY_MS = 15000, CHECKPOINT_EVERY_MS = 1000 };

static struct metric failures = {
    .name = "landfall_buffer_drain_failures_total",
    .help = "Attempts to deliver from a disk buffer that failed, and will be made again.",
    .type = METRIC_COUNTER,
    .labels = {"sink"},
};

struct drain {
    struct haul haul;
    bool has_segment;
    uint64_t saved; /* the checkpoint's offset as it is on disk */
    int64_t saved_ms;
    pthread_t thread;
};

static void put_down(struct drain *drain)
{
    struct haul *haul = &drain->haul;
    scanner_release(&haul->scanner);
    map_release(&haul->file_by_route);
    checkpoint_release(&haul->checkpoint);
    haul->file_by_route = (struct map){0};
    haul->reported = 0;
    haul->has_singles = drain->has_segment = false;
}

static bool pick_up(struct drain *drain, const struct segment *segment, struct error *err)
{
    struct haul *haul = &drain->haul;
    const char *folder = haul->config->folder;
    if (!drain->has_segment) {
        if (!checkpoint_load(folder, segment, &haul->checkpoint, err) ||
            !scanner_open(&haul->scanner, folder, segment, err)) {
            put_down(drain);
            return false;
        }
        drain->has_segment = true;
        drain->saved = haul->checkpoint.delivered;
        drain->saved_ms = clock_steady_ms();
    }
    haul->scanner.segment.size = haul->checkpoint.segment.size = segment->size;
    return true;
}

static bool save_place(struct drain *drain, struct error *err)
{
    struct haul *haul = &drain->haul;
    if (!drain->has_segment || drain->saved == haul->checkpoint.delivered)
        return true;
    if (!checkpoint_save(haul->config->folder, &haul->checkpoint, err))
        return false;
    drain->saved = haul->checkpoint.delivered;
    drain->saved_ms = clock_steady_ms();
    return true;
}

/* Sends whatever is not in a planned file. For a sink that keeps no files, that is everything. */
static bool relay_rest(struct drain *drain, struct error *err)
{
    struct haul *haul = &drain->haul;
    struct checkpoint *checkpoint = &haul->checkpoint;
    while (checkpoint->delivered < checkpoint->segment.size) {
        int64_t time_ms = 0;
        bool ok = haul_may_go_on(haul, err) && relay_some(haul, &checkpoint->delivered, &time_ms, err);
        backlog_advance(haul->backlog, checkpoint->delivered, time_ms);
        bool is_due = !ok || clock_steady_ms() - drain->saved_ms >= CHECKPOINT_EVERY_MS;
        if ((is_due && !save_place(drain, err)) || !ok)
            return false;
    }
    return true;
}

static bool remove_segment(struct drain *drain, struct error *err)
{
    const struct backlog_config *config = drain->haul.config;
    const char *path = drain->haul.scanner.path;
    if (config->receipts && !config->receipts->save(config->receipts, err))
        return false;
    if (unlink(path) < 0 && errno != ENOENT)
        return fail(err, ERROR_UNAVAILABLE, "cannot remove %s: %m", path);
    if (!folder_sync(config->folder, err))
        return false;
    put_down(drain);
    backlog_drop_front(drain->haul.backlog);
    return true;
}

static bool ship(struct drain *drain, const struct backlog_front *front, struct error *err)
{
    struct haul *haul = &drain->haul;
    if (!pick_up(drain, &front->segment, err)) {
        if (err->kind != ERROR_NOT_FOUND || !front->sealed)
            return false;
        log_event(LOG_ERROR, "buffer_segment_missing", LOG_TEXT("sink", haul->sink->name),
                  LOG_TEXT("message", err->message));
        backlog_drop_front(haul->backlog);
        return true;
    }
    bool keeps_files = haul->sink->store != NULL;
    if (keeps_files && !bundle_ship(haul, err))
        return false;
    if ((!keeps_files || haul->has_singles) && !relay_rest(drain, err))
        return false;
    backlog_advance(haul->backlog, front->segment.size, 0);
    return !front->sealed || remove_segment(drain, err);
}

static void report_failure(const struct drain *drain, const struct error *err)
{
    const char *sink = drain->haul.sink->name;
    series_add(metric_series(&failures, LABELS(sink)), 1);
    log_event(LOG_WARNING, "buffer_drain_failed", LOG_TEXT("sink", sink), LOG_TEXT("message", err->message));
}

static void *run_drain(void *argument)
{
    struct drain *drain = argument;
    struct backlog *backlog = drain->haul.backlog;
    bool eager = !drain->haul.sink->store;
    unsigned attempt = 0;
    struct error err;
    for (struct backlog_front front; backlog_await(backlog, eager, &front);) {
        if (ship(drain, &front, &err)) {
            attempt = 0;
        } else if (!latch_is_set(&drain->haul.stop)) {
            report_failure(drain, &err);
            backlog_pause(backlog, backoff_ms(attempt++, FIRST_RETRY_MS, MOST_RETRY_MS));
        }
    }
    if (!save_place(drain, &err))
        report_failure(drain, &err);
    put_down(drain);
    return NULL;
}

struct drain *drain_start(const struct backlog_config *config, struct backlog *backlog,
                          struct quarantine *quarantine, bool gzip)
{
    struct drain *drain = must_alloc(sizeof *drain);
    drain->haul = (struct haul){.config = config,
                                .backlog = backlog,
                                .sink = config->sink->wrapped,
                                .quarantine = quarantine,
                                .gzip = gzip,
                                .window = 1,
                                .scanner = SCANNER_CLOSED};
    series_add(metric_series(&failures, LABELS(config->sink->name)), 0);
    drain->thread = thread_start("drain", run_drain, drain);
    return drain;
}

void drain_stop(struct drain *drain)
{
    if (!drain)
        return;
    latch_set(&drain->haul.stop);
    backlog_dismiss(drain->haul.backlog);
    pthread_join(drain->thread, NULL);
    free(drain);
}
