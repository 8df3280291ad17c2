/* GET /metrics */
#include "handlers/handlers.h"

#include "lib/base/metrics.h"
#include "lib/publish/publish.h"
#include "lib/usage/usage.h"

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
