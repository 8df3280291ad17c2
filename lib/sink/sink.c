#include "lib/sink/sink.h"

#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/base/metrics.h"
#include "lib/base/trouble.h"

const char *const zone_names[] = {
    [ZONE_INCOMING] = "incoming", [ZONE_BAD_FILES] = "bad_files", [ZONE_BAD_RECORDS] = "bad_records", NULL};

static struct metric sink_errors = {
    .name = "landfall_sink_errors_total",
    .help = "Deliveries that a sink failed or refused.",
    .type = METRIC_COUNTER,
    .labels = {"sink"},
};

void sink_set_name(struct sink *sink, const char *name)
{
    sink->name = name;
    if (sink->store)
        sink->store->sink_name = name;
    metric_series(&sink_errors, LABELS(name));
}

void sink_close(struct sink *sink)
{
    if (sink)
        sink->driver->close(sink);
}

const char *sink_type(struct sink *sink)
{
    sink = sink_direct(sink);
    return sink->store ? sink->store->driver->name : sink->driver->name;
}

/* By table, since one table's folder or topic can fail while the others work. */
static void tell_health(const struct sink *sink, const struct delivery *delivery, enum outcome outcome)
{
    const struct parcel *parcel = delivery->parcel;
    const char *item = parcel->zone == ZONE_INCOMING ? parcel->table : zone_names[parcel->zone];
    if (outcome == OUTCOME_RETRY)
        trouble_report(SINK_TROUBLE(sink->name, item), &delivery->error);
    else
        trouble_clear(SINK_TROUBLE(sink->name, item));
}

void delivery_finish(struct sink *sink, struct delivery *delivery, enum outcome outcome)
{
    if (!sink->wrapped) /* a buffer speaks for its own log */
        tell_health(sink, delivery, outcome);
    if (outcome == OUTCOME_RETRY || outcome == OUTCOME_REFUSED) {
        series_add(metric_series(&sink_errors, LABELS(sink->name)), 1);
        int64_t now = clock_steady_ms();
        if (now >= sink->next_complaint_ms) { /* an outage would otherwise fill the log */
            sink->next_complaint_ms = now + SECOND_MS;
            log_event(LOG_ERROR, "sink_failed", LOG_TEXT("sink", sink->name),
                      LOG_TEXT("message", delivery->error.message));
        }
    }
    delivery->outcome = outcome;
    delivery->done(delivery);
}
