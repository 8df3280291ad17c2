#include "lib/catalog/health.h"

#include <fcntl.h>
#include <stdatomic.h>

#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/config/document.h"

#define PROBE_LASTS_MS (2 * SECOND_MS)

struct health {
    struct gateway *gateway;
    struct ticker *ticker;
    atomic_bool can_write_state;

    pthread_mutex_t mutex; /* for the rest */
    pthread_cond_t probed;
    json_t *report;
    int64_t report_ms;
    bool probing;
};

struct probe {
    struct task task;
    struct sink *sink;
    json_t *details;
};

static void probe_sink(struct task *task)
{
    struct probe *probe = CONTAINER_OF(task, struct probe, task);
    struct error err;
    bool ok = probe->sink->driver->probe(probe->sink, probe->details, &err);
    json_object_set_new(probe->details, "ok", json_boolean(ok));
    if (!ok)
        json_object_set_new(probe->details, "error", document_text(err.message));
}

json_t *health_probe_sinks(struct gateway *gateway)
{
    size_t count = gateway->sink_count;
    SCOPED(heap_release) struct probe *probes = must_alloc(count * sizeof *probes);
    struct pool *threads = pool_new("probe", count, count);
    for (size_t i = 0; i < count; i++) {
        struct sink *sink = gateway->sinks[i];
        probes[i] = (struct probe){
            {probe_sink}, sink, json_pack("{s:s, s:s}", "name", sink->name, "type", sink_type(sink))};
        if (!pool_submit(threads, &probes[i].task))
            probe_sink(&probes[i].task);
    }
    pool_free(threads);

    json_t *sinks = json_array();
    bool all_ok = true;
    for (size_t i = 0; i < count; i++) {
        all_ok &= json_is_true(json_object_get(probes[i].details, "ok"));
        json_array_append_new(sinks, probes[i].details);
    }
    return json_pack("{s:s, s:o}", "status", all_ok ? "ok" : "failing", "sinks", sinks);
}

json_t *health_of_sinks(struct health *health)
{
    LOCKED(&health->mutex);
    if (!health->probing && (!health->report || clock_steady_ms() - health->report_ms > PROBE_LASTS_MS)) {
        health->probing = true;
        pthread_mutex_unlock(&health->mutex);
        json_t *report = health_probe_sinks(health->gateway);
        pthread_mutex_lock(&health->mutex);
        json_decref(health->report);
        health->report = report;
        health->report_ms = clock_steady_ms();
        health->probing = false;
        pthread_cond_broadcast(&health->probed);
    }
    /* While a sink hangs, later callers get the last report rather than a thread each to wait on. */
    int64_t deadline = clock_steady_ms() + SECOND_MS;
    while (health->probing && (cond_wait_until(&health->probed, &health->mutex, deadline) || !health->report))
        deadline = health->report ? deadline : clock_steady_ms() + SECOND_MS;
    return json_deep_copy(health->report);
}

static void probe_state(void *context)
{
    struct health *health = context;
    SCOPED(heap_release) char *path = must_printf("%s/.ready", health->gateway->settings->state);
    SCOPED(fd_release) int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    struct error err;
    bool writable = (fd >= 0 && fd_write(fd, SLICE("ready\n"))) ||
                    fail(&err, ERROR_UNAVAILABLE, "cannot write %s: %m", path);
    unlink(path);
    if (atomic_exchange(&health->can_write_state, writable) && !writable)
        log_event(LOG_ERROR, "not_ready", LOG_TEXT("message", err.message));
}

struct health *health_start(struct gateway *gateway)
{
    struct health *health = must_alloc(sizeof *health);
    health->gateway = gateway;
    health->can_write_state = true;
    probe_state(health);
    health->ticker = ticker_start("health", SECOND_MS, probe_state, health);
    return health;
}

void health_stop(struct health *health)
{
    if (!health)
        return;
    ticker_stop(health->ticker);
    json_decref(health->report);
    free(health);
}

bool health_can_write_state(const struct health *health)
{
    return health->can_write_state;
}
