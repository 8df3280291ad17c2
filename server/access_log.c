#include "server/access_log.h"

#include <stdio.h>

#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/base/metrics.h"

/* For a client that left before any reply, as nginx has it. */
enum { STATUS_CLIENT_LEFT = 499 };

static struct metric requests = {
    .name = "landfall_requests_total",
    .help = "HTTP requests, by route and status.",
    .type = METRIC_COUNTER,
    .labels = {"route", "status"},
};

static struct metric durations = {
    .name = "landfall_request_duration_seconds",
    .help = "Time from a request's headers to the end of its reply.",
    .type = METRIC_HISTOGRAM,
    .labels = {"route"},
};

static void count(const char *route, unsigned status, int64_t duration_us)
{
    /* A loop mostly answers the same thing again, so it keeps the series that it last used. */
    static _Thread_local struct {
        const char *route;
        unsigned status;
        struct series *requests, *durations;
    } last;
    if (route != last.route || status != last.status) {
        char digits[12];
        snprintf(digits, sizeof digits, "%u", status);
        last = (typeof(last)){route, status, metric_series(&requests, LABELS(route, digits)),
                              metric_series(&durations, LABELS(route))};
    }
    series_add(last.requests, 1);
    series_observe_us(last.durations, duration_us);
}

/* The route's pattern is logged and never the URL, which may hold a key. */
void access_log(const struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    const struct caller *caller = &request->caller;
    const char *route = request->route ? request->route->path : "none";
    unsigned status = request->reply.status ? request->reply.status : STATUS_CLIENT_LEFT;
    int64_t duration_us = clock_steady_us() - exchange->started_us;
    count(route, status, duration_us);
    log_event(status >= 500   ? LOG_ERROR
              : status >= 400 ? LOG_WARNING
                              : LOG_INFO,
              "request", LOG_TEXT("id", request->id.text),
              LOG_TEXT("method", request->route ? request->route->method : NULL), LOG_TEXT("route", route),
              LOG_TEXT("table", request->table ? request->table->name : NULL), LOG_NUMBER("status", status),
              LOG_TEXT("client", caller->client ? client_name(caller->client) : NULL),
              LOG_TEXT("key_id", caller->key_id),
              LOG_TEXT("address", caller->address[0] ? caller->address : NULL),
              LOG_NUMBER("bytes", exchange->received_bytes), LOG_NUMBER("accepted", request->accepted),
              LOG_NUMBER("rejected", request->rejected), LOG_NUMBER("duration_us", duration_us),
              LOG_TEXT("refusal", caller->refusal), LOG_TEXT("cause", request->cause));
}
