/* GET /api/check, /healthz, /readyz and /metrics */
#include "handlers/handlers.h"
#include "lib/base/metrics.h"
#include "lib/gateway/health.h"
#include "lib/publish/publish.h"
#include "lib/usage/usage.h"

bool handle_check(struct request *request, struct error *err)
{
    (void)err;
    json_t *report = health_report(request->app->health);
    bool ok = strcmp(json_string_value(json_object_get(report, "status")), "ok") == 0;
    if (!client_is_admin(request->caller.client)) {
        json_object_del(report, "sinks");
        json_object_del(report, "state");
        json_object_del(report, "stopped");
    }
    return reply_json(request, ok ? 200 : 503, report);
}

bool handle_alive(struct request *request, struct error *err)
{
    (void)err;
    return reply_bytes(request, 200, "application/json", SLICE("{\"status\":\"ok\"}\n"));
}

bool handle_ready(struct request *request, struct error *err)
{
    if (latch_is_set(&request->app->stopping))
        return fail(err, ERROR_BUSY, "this replica is stopping");
    if (!health_can_write_state(request->app->health))
        return fail(err, ERROR_BUSY, "this replica cannot write its state folder");
    return handle_alive(request, err);
}

bool handle_metrics(struct request *request, struct error *err)
{
    /* One scrape must not see the gauges while another is setting them. */
    static pthread_mutex_t scraping = PTHREAD_MUTEX_INITIALIZER;
    LOCKED(&scraping);
    usage_set_gauges(request->app->usage, request->catalog);
    reply_bytes(request, 200, "text/plain; version=0.0.4; charset=utf-8", SLICE(""));
    metrics_export(&request->reply.body);
    publisher_export_metrics(request->app->publisher, &request->reply.body);
    return buf_check(&request->reply.body, err);
}
