#include "lib/jobs/retention.h"

#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/jobs/rejects.h"

struct retention {
    struct gateway *gateway;
    struct ticker *ticker;
    struct latch stop;
    int64_t last_pass_ms;
};

/* A reject outlives its time by a tenth at most, and never by more than an hour. 0 if no table has a time. */
static int64_t period_of(const struct catalog *catalog)
{
    int64_t period = 0;
    for (size_t i = 0; i < catalog->table_count; i++) {
        int64_t tenth = (catalog->tables[i].reject_retention_ms + 9) / 10;
        if (tenth && (!period || tenth < period))
            period = tenth;
    }
    return period < HOUR_MS ? period : HOUR_MS;
}

static void expire(struct retention *retention, const struct table *table)
{
    struct selection old = {
        .filter = {.table = table->name, .until_ms = clock_now_ms() - table->reject_retention_ms},
        .cancel = &retention->stop};
    size_t purged = 0;
    struct error err;
    if (!rejects_purge(retention->gateway, &old, false, &purged, &err) && !latch_is_set(&retention->stop))
        log_event(LOG_WARNING, "retention_failed", LOG_TEXT("table", table->name),
                  LOG_TEXT("message", err.message));
    if (purged)
        log_event(LOG_INFO, "rejects_expired", LOG_TEXT("table", table->name), LOG_NUMBER("count", purged));
}

static void pass(void *context)
{
    struct retention *retention = context;
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(retention->gateway);
    int64_t period = period_of(catalog), now = clock_steady_ms();
    if (!period || (retention->last_pass_ms && now < retention->last_pass_ms + period))
        return;
    retention->last_pass_ms = now;
    for (size_t i = 0; i < catalog->table_count; i++)
        if (catalog->tables[i].reject_retention_ms)
            expire(retention, &catalog->tables[i]);
}

struct retention *retention_start(struct gateway *gateway)
{
    if (!gateway->quarantine_sink->store)
        return NULL;
    struct retention *retention = must_alloc(sizeof *retention);
    retention->gateway = gateway;
    retention->ticker = ticker_start("retention", SECOND_MS, pass, retention);
    return retention;
}

void retention_stop(struct retention *retention)
{
    if (!retention)
        return;
    latch_set(&retention->stop);
    ticker_stop(retention->ticker);
    free(retention);
}
