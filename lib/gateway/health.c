#include "lib/gateway/health.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/base/metrics.h"
#include "lib/base/name.h"
#include "lib/base/trouble.h"
#include "lib/config/document.h"

enum { PROBE_LASTS_MS = 2000, PROBE_OVERDUE_MS = 15000, STATE_PROBE_EVERY_MS = 2000 };

/* What the probe of the state folder reports under. */
#define STATE_FOLDER STATE_TROUBLE("folder")

static struct metric failing = {
    .name = "landfall_failing",
    .help = "1 while real writes to a sink, or to a file of the state folder, fail or hang.",
    .type = METRIC_GAUGE,
    .labels = {"part", "name"},
};

struct probe {
    struct task task;
    struct health *health;
    struct sink *sink;
    json_t *result; /* of the last that ended */
    int64_t began_ms, ended_ms;
    bool is_running;
};

struct health {
    struct gateway *gateway;
    struct pool *threads;
    struct ticker *state_prober, *watcher; /* apart, since the first hangs when its disk does */
    atomic_bool can_write_state;
    _Atomic int64_t state_probe_due_ms; /* INT64_MAX between probes */
    json_t *shown;                      /* the watcher's: what was failing at its last look */

    pthread_mutex_t mutex; /* for the probes */
    pthread_cond_t probed;
    struct probe probes[];
};

static const char *const part_names[] = {[TROUBLE_SINK] = "sink", [TROUBLE_STATE] = "state"};

static json_t *describe(struct sink *sink)
{
    return must_have(json_pack("{s:s, s:s, s:b}", "name", sink->name, "type", sink_type(sink), "ok", true));
}

static bool is_ok(const json_t *sink)
{
    return json_is_true(json_object_get(sink, "ok"));
}

static void mark_failed(json_t *sink, const char *message)
{
    json_object_set_new(sink, "ok", json_false());
    json_object_set_new(sink, "error", document_text(message));
}

static void run_probe(struct task *task)
{
    struct probe *probe = CONTAINER_OF(task, struct probe, task);
    json_t *result = describe(probe->sink);
    struct error err;
    if (!probe->sink->driver->probe(probe->sink, result, &err))
        mark_failed(result, err.message);
    LOCKED(&probe->health->mutex);
    /* An outage that is over accounts for the writes that failed before its end was seen. */
    if (is_ok(result) && probe->result && !is_ok(probe->result))
        trouble_clear_before(TROUBLE_SINK, probe->sink->name, probe->began_ms);
    json_decref(probe->result);
    probe->result = result;
    probe->ended_ms = clock_steady_ms();
    probe->is_running = false;
    pthread_cond_broadcast(&probe->health->probed);
}

/* Needs the mutex. */
static void begin_probe(struct probe *probe, int64_t now)
{
    if (probe->is_running || (probe->result && now - probe->ended_ms <= PROBE_LASTS_MS))
        return;
    probe->began_ms = now;
    probe->is_running = pool_submit(probe->health->threads, &probe->task);
}

/* Needs the mutex. Whoever began a probe waits for it. Later callers soon make do with the last result, so
 * that a sink that hangs does not cost a thread each. */
static json_t *await_probe(struct probe *probe, int64_t called_ms)
{
    struct health *health = probe->health;
    int64_t overdue_ms = probe->began_ms + PROBE_OVERDUE_MS;
    bool is_bystander = probe->result && probe->began_ms < called_ms;
    int64_t deadline = is_bystander ? MIN(overdue_ms, called_ms + SECOND_MS) : overdue_ms;
    while (probe->is_running && cond_wait_until(&health->probed, &health->mutex, deadline))
        continue;
    json_t *result = probe->result ? json_deep_copy(probe->result) : describe(probe->sink);
    int64_t waited_ms = clock_steady_ms() - probe->began_ms;
    if (!probe->result || (probe->is_running && waited_ms >= PROBE_OVERDUE_MS && is_ok(result))) {
        struct error err;
        error_set(&err, ERROR_UNAVAILABLE, "the probe has had no answer for %lld seconds",
                  (long long)(waited_ms / SECOND_MS));
        mark_failed(result, err.message);
    }
    return result;
}

static json_t *probe_sinks(struct health *health)
{
    json_t *sinks = must_have(json_array());
    LOCKED(&health->mutex);
    int64_t now = clock_steady_ms();
    for (size_t i = 0; i < health->gateway->sink_count; i++)
        begin_probe(&health->probes[i], now);
    for (size_t i = 0; i < health->gateway->sink_count; i++)
        json_array_append_new(sinks, await_probe(&health->probes[i], now));
    return sinks;
}

/* Whether it is about a table that no longer goes to that sink, so that no write could ever clear it. */
static bool is_obsolete(const struct catalog *catalog, struct trouble_source source)
{
    if (source.part != TROUBLE_SINK || !name_is_valid(slice_of(source.item)))
        return false;
    for (enum zone zone = ZONE_BAD_FILES; zone <= ZONE_BAD_RECORDS; zone++)
        if (strcmp(source.item, zone_names[zone]) == 0)
            return false;
    const struct table *table = catalog_table(catalog, slice_of(source.item));
    for (size_t i = 0; table && i < table->sink_count; i++)
        if (strcmp(table->sinks[i]->name, source.name) == 0)
            return false;
    return true;
}

struct gathering {
    const struct catalog *catalog;
    json_t *troubles;
};

/* Keeps the first message for each part and name. */
static bool gather_trouble(void *context, struct trouble_source source, const char *message)
{
    const struct gathering *gathering = context;
    if (is_obsolete(gathering->catalog, source))
        return false;
    json_t *part = json_object_get(gathering->troubles, part_names[source.part]);
    SCOPED(heap_release) char *text = source.item ? must_printf("%s: %s", source.item, message) : NULL;
    if (!json_object_get(part, source.name))
        json_object_set_new(part, source.name, document_text(text ? text : message));
    return true;
}

/* {"sink": {name: message}, "state": {name: message}} */
static json_t *list_troubles(struct gateway *gateway)
{
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(gateway);
    json_t *troubles = must_have(json_pack("{s:{}, s:{}}", "sink", "state"));
    trouble_each(gather_trouble, &(struct gathering){catalog, troubles});
    return troubles;
}

static json_t *list_stopped_tables(struct gateway *gateway)
{
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(gateway);
    json_t *stopped = must_have(json_array());
    for (size_t i = 0; i < catalog->table_count; i++)
        if (catalog->tables[i].stopped)
            json_array_append_new(stopped, json_pack("{s:s, s:o}", "name", catalog->tables[i].name, "error",
                                                     document_text(catalog->tables[i].stopped)));
    return stopped;
}

json_t *health_report(struct health *health)
{
    json_t *sinks = probe_sinks(health), *state = json_array(), *sink, *message;
    json_auto_t *troubles = list_troubles(health->gateway);
    const char *name;
    json_object_foreach (json_object_get(troubles, "state"), name, message)
        json_array_append_new(state, json_pack("{s:s, s:O}", "name", name, "error", message));
    json_t *stopped = list_stopped_tables(health->gateway);
    bool all_ok = !json_array_size(state) && !json_array_size(stopped);
    size_t i;
    json_array_foreach (sinks, i, sink) {
        message = json_object_get(json_object_get(troubles, "sink"), health->probes[i].sink->name);
        if (message && is_ok(sink))
            mark_failed(sink, json_string_value(message));
        all_ok &= is_ok(sink);
    }
    return json_pack("{s:s, s:o, s:o, s:o}", "status", all_ok ? "ok" : "failing", "sinks", sinks, "state",
                     state, "stopped", stopped);
}

static struct health *health_new(struct gateway *gateway)
{
    size_t count = gateway->sink_count;
    struct health *health = must_alloc(sizeof *health + count * sizeof health->probes[0]);
    health->gateway = gateway;
    health->threads = pool_new("probe", count, count);
    for (size_t i = 0; i < count; i++)
        health->probes[i] = (struct probe){{run_probe}, health, gateway->sinks[i]};
    return health;
}

json_t *health_probe_sinks(struct gateway *gateway)
{
    struct health *health = health_new(gateway);
    json_decref(probe_sinks(health));
    /* A probe cannot be left behind, so say what the wait is for. */
    for (struct probe *probe = health->probes; probe < health->probes + gateway->sink_count; probe++) {
        LOCKED(&health->mutex);
        if (probe->is_running)
            log_event(LOG_WARNING, "probe_overdue", LOG_TEXT("sink", probe->sink->name),
                      LOG_TEXT("message", "still waiting for a sink to answer"));
        while (probe->is_running)
            pthread_cond_wait(&health->probed, &health->mutex);
        probe->ended_ms = INT64_MAX; /* so that the report takes this result */
    }
    json_t *report = health_report(health);
    health_stop(health);
    return report;
}

static bool write_state(const char *folder, struct error *err)
{
    SCOPED(heap_release) char *path = must_printf("%s/.ready", folder);
    SCOPED(stall_end) struct stall stall;
    stall_begin(&stall, STATE_FOLDER, folder);
    SCOPED(fd_release) int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0640);
    bool written = (fd >= 0 && fd_write(fd, SLICE("ready\n")) && fdatasync(fd) == 0) ||
                   fail(err, ERROR_UNAVAILABLE, "cannot write %s: %m", path);
    unlink(path);
    return written;
}

static void probe_state(void *context)
{
    struct health *health = context;
    struct error err;
    int64_t began_ms = clock_steady_ms();
    health->state_probe_due_ms = began_ms + STALL_MS;
    bool writable = write_state(health->gateway->settings->state, &err);
    health->state_probe_due_ms = INT64_MAX;
    if (writable && !health->can_write_state) /* as for a sink whose outage is over */
        trouble_clear_before(TROUBLE_STATE, NULL, began_ms);
    if (writable)
        trouble_clear(STATE_FOLDER);
    else
        trouble_report(STATE_FOLDER, &err);
    if (atomic_exchange(&health->can_write_state, writable) && !writable)
        log_event(LOG_ERROR, "not_ready", LOG_TEXT("message", err.message));
}

/* Sets the gauge, and logs, for all that is in `these` and not in `those`. */
static void show_changes(json_t *these, const json_t *those, bool is_failing)
{
    const char *part, *name;
    json_t *names, *message;
    json_object_foreach (these, part, names) {
        json_object_foreach (names, name, message) {
            if (json_object_get(json_object_get(those, part), name))
                continue;
            series_set(metric_series(&failing, LABELS(part, name)), is_failing);
            log_event(is_failing ? LOG_ERROR : LOG_INFO, is_failing ? "failing" : "recovered",
                      LOG_TEXT(part, name),
                      LOG_TEXT("message", is_failing ? json_string_value(message) : NULL));
        }
    }
}

static void watch_troubles(void *context)
{
    struct health *health = context;
    json_t *troubles = list_troubles(health->gateway);
    show_changes(troubles, health->shown, true);
    show_changes(health->shown, troubles, false);
    json_decref(health->shown);
    health->shown = troubles;
}

struct health *health_start(struct gateway *gateway)
{
    struct health *health = health_new(gateway);
    for (size_t i = 0; i < gateway->sink_count; i++)
        metric_series(&failing, LABELS("sink", gateway->sinks[i]->name));
    health->can_write_state = true;
    probe_state(health);
    health->state_prober = ticker_start("state-probe", STATE_PROBE_EVERY_MS, probe_state, health);
    health->watcher = ticker_start("health", SECOND_MS / 2, watch_troubles, health);
    return health;
}

void health_stop(struct health *health)
{
    if (!health)
        return;
    ticker_stop(health->state_prober);
    pool_free(health->threads);
    ticker_stop(health->watcher);
    for (size_t i = 0; i < health->gateway->sink_count; i++)
        json_decref(health->probes[i].result);
    json_decref(health->shown);
    free(health);
}

bool health_can_write_state(const struct health *health)
{
    return health->can_write_state && clock_steady_ms() < health->state_probe_due_ms;
}
