#include "lib/usage/private.h"

#include <sys/param.h>

#include "lib/base/log.h"
#include "lib/config/document.h"
#include "lib/sink/drivers.h"

/* The queue's bound is reached only if state/ stalls. */
enum { MAX_QUEUED_EVENTS = 500000, SPOOL_PERIOD_MS = 500 };

const char *const usage_action_names[] = {[USAGE_UPLOAD] = "upload",
                                          [USAGE_PULL] = "pull",
                                          [USAGE_REPLAY] = "replay",
                                          [USAGE_DOWNLOAD] = "download"};

const char *const usage_outcome_names[] = {[USAGE_FAILED] = "failed",
                                           [USAGE_OK] = "ok",
                                           [USAGE_SPLIT] = "split",
                                           [USAGE_UNREADABLE] = "unreadable",
                                           [USAGE_INVALID] = "invalid"};

static const char *const form_names[] = {[EVENTS_JSONL] = "jsonl", [EVENTS_PARQUET] = "parquet", NULL};

static const struct option_spec usage_options[] = {
    {OPTION(struct usage_config, events, OPTION_BOOL), .fallback = "true",
     .help = "`false` records no events. The metrics still move."},
    {OPTION_AS("format", struct usage_config, form, OPTION_CHOICE), .choices = form_names,
     .fallback = "jsonl", .help = "Of new event files, whatever the sink's own. Statistics count both."},
    {OPTION(struct usage_config, sink, OPTION_STRING),
     .help = "A sink that keeps files, by default the quarantine's. Its `layout` and `buffer` are unused."},
    {OPTION(struct usage_config, path, OPTION_STRING), .fallback = "usage",
     .help = "The folder within that sink."},
    {OPTION_AS("flush_every", struct usage_config, flush_every_ms, OPTION_DURATION), .fallback = "10s",
     .min = 10, .help = "How often a busy replica writes a file."},
    {OPTION_AS("rollup_every", struct usage_config, rollup_every_ms, OPTION_DURATION), .fallback = "1m",
     .min = 10, .help = "How often new events are counted when no request asks for figures."},
    {OPTION(struct usage_config, spool_bytes, OPTION_BYTES), .fallback = "1GiB",
     .help = "Room for events that wait for the sink, at about 180 bytes each."},
    {0},
};
DESCRIBE_OPTIONS(usage_options, "settings.usage");

static bool choose_store(struct usage *usage, const struct option_scope *scope, struct error *err)
{
    if ((usage->store = gateway_store(usage->gateway, usage->config.sink)))
        return true;
    if (usage->config.sink)
        return option_fail(scope, "sink", err, "\"%s\" is not a sink that keeps files", usage->config.sink);
    struct option_scope here = *scope;
    here.folder = "."; /* the state folder has been resolved already */
    json_t *local = json_pack("{ss, ss}", "type", "local", "path", usage->gateway->settings->state);
    usage->own_sink = sink_open("usage", document_keep(&usage->arena, local), &here, err);
    usage->store = usage->own_sink ? usage->own_sink->store : NULL;
    return usage->store != NULL;
}

static bool configure(struct usage *usage, struct error *err)
{
    const struct settings *settings = usage->gateway->settings;
    struct option_scope top = settings->scope;
    top.arena = &usage->arena;
    struct option_scope scope = option_scope_enter(&top, "usage");
    if (!options_read(&scope, settings->usage, usage_options, &usage->config, err))
        return false;

    struct slice path = slice_of(usage->config.path);
    path.len -= slice_ends_with(path, SLICE("/"));
    usage->versions_folder = arena_text(&usage->arena, path);
    usage->events_folder = arena_printf(&usage->arena, "%s/v%d", usage->versions_folder, EVENTS_FORMAT);
    usage->spool_folder = arena_printf(&usage->arena, "%s/usage-spool/v%d", settings->state, EVENTS_FORMAT);
    if (!store_key_is_valid(usage->events_folder))
        return option_fail(&scope, "path", err, "must be a folder inside the sink, such as \"logs/usage\"");
    return choose_store(usage, &scope, err);
}

static void usage_free(struct usage *usage)
{
    usage->gateway->observer = (struct delivery_observer){0};
    sink_close(usage->own_sink);
    meters_release(usage);
    buf_release(&usage->queue);
    arena_release(&usage->arena);
    free(usage);
}

static void flush(void *context)
{
    struct usage *usage = context;
    if (spool_flush(usage, false) && usage->worker)
        worker_poke(usage);
}

static void record_delivery(void *usage, const struct ingest *ingest, enum via via)
{
    static const enum usage_action actions[] = {
        [VIA_UPLOAD] = USAGE_UPLOAD, [VIA_PULL] = USAGE_PULL, [VIA_REPLAY] = USAGE_REPLAY};
    static const enum usage_outcome outcomes[] = {
        [INGEST_FAILED] = USAGE_FAILED,         [INGEST_STORED] = USAGE_OK,
        [INGEST_BUFFERED] = USAGE_OK,           [INGEST_SPLIT] = USAGE_SPLIT,
        [INGEST_UNREADABLE] = USAGE_UNREADABLE, [INGEST_INVALID] = USAGE_INVALID,
    };
    const struct ingest_result *result = &ingest->result;
    enum usage_outcome outcome = outcomes[result->verdict];
    bool landed = outcome == USAGE_OK || outcome == USAGE_SPLIT;
    /* A pull or a replay runs under the time of its data, which may be long past. */
    int64_t time_ms = via == VIA_UPLOAD ? ingest->origin.time_ms : clock_now_ms();
    usage_record(usage, &(struct usage_event){
                            .id = ingest->origin.id,
                            .time_ms = time_ms,
                            .table = ingest->table->name,
                            .client = ingest->origin.client,
                            .action = actions[via],
                            .outcome = outcome,
                            .records = landed ? result->accepted : 0,
                            .bytes = landed ? result->bytes : 0,
                            .refused = outcome == USAGE_FAILED ? 0 : result->rejected,
                        });
    /* A part has been checkpointed, so no one will report it again. Its thread may wait. */
    if (via == VIA_PULL)
        flush(usage);
}

struct usage *usage_open(struct gateway *gateway, struct error *err)
{
    struct usage *usage = must_alloc(sizeof *usage);
    usage->gateway = gateway;
    gateway->observer = (struct delivery_observer){record_delivery, usage};
    if (configure(usage, err))
        return usage;
    usage_free(usage);
    return NULL;
}

bool usage_start(struct usage *usage, struct error *err)
{
    if (!folder_make(usage->spool_folder, err))
        return false;
    spool_count_lost(0);
    meters_watch(usage);
    worker_start(usage);
    return true;
}

void usage_close(struct usage *usage)
{
    if (!usage)
        return;
    bool served = usage->worker != NULL;
    ticker_stop(usage->flusher);
    /* First to the spool, since the worker may be waiting for a store that is down. */
    bool flushed = spool_flush(usage, true) || usage->has_spooled;
    worker_stop(usage);
    struct error err;
    if ((served || flushed) && !spool_ship(usage, &err))
        log_event(LOG_WARNING, "usage_events_spooled", LOG_TEXT("folder", usage->spool_folder),
                  LOG_TEXT("message", err.message));
    usage_free(usage);
}

bool usage_keeps_events(const struct usage *usage)
{
    return usage->config.events;
}

void usage_record(struct usage *usage, const struct usage_event *event)
{
    struct usage_event copy = *event;
    LOCKED(&usage->mutex);
    meters_count(usage, &copy);
    if (!usage->config.events)
        return;
    if (!usage->flusher)
        usage->flusher =
            ticker_start("usage-flush", MIN(usage->config.flush_every_ms, SPOOL_PERIOD_MS), flush, usage);
    if (usage->queue.len >= MAX_QUEUED_EVENTS * sizeof copy || !buf_reserve(&usage->queue, sizeof copy))
        spool_count_lost(1);
    else
        buf_add(&usage->queue, (struct slice){(const char *)&copy, sizeof copy});
}
