#include "lib/sink/sink.h"

#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/base/metrics.h"
#include "lib/base/trouble.h"
#include "lib/sink/files.h"
#include "lib/sink/kafka/kafka.h"
#include "lib/sink/pinot.h"

/* Besides these, every store is a type of sink. */
static const struct sink_driver *const drivers[] = {
#if HAVE_KAFKA
    &kafka_driver,
#endif
    &pinot_driver,
};

const char *const zone_names[] = {
    [ZONE_INCOMING] = "incoming", [ZONE_BAD_FILES] = "bad_files", [ZONE_BAD_RECORDS] = "bad_records", NULL};

static struct metric sink_errors = {
    .name = "landfall_sink_errors_total",
    .help = "Deliveries that a sink failed or refused.",
    .type = METRIC_COUNTER,
    .labels = {"sink"},
};

static struct sink *open_driver(const struct sink_driver *driver, json_t *settings,
                                const struct option_scope *scope, struct error *err)
{
    void *config = arena_alloc(scope->arena, driver->config_size);
    struct sink *sink =
        options_read(scope, settings, driver->options, config, err) ? driver->open(config, scope, err) : NULL;
    if (sink)
        sink->driver = driver;
    return sink;
}

static struct sink *open_type(const char *type, json_t *settings, const struct option_scope *scope,
                              struct error *err)
{
    SCOPED(buf_release) struct buf known = {0};
    for (const struct store_driver *const *store = store_drivers; *store; store++) {
        if (strcmp((*store)->name, type) == 0)
            return files_open(*store, settings, scope, err);
        buf_printf(&known, "%s%s", known.len ? ", " : "", (*store)->name);
    }
    for (size_t i = 0; i < COUNT_OF(drivers); i++) {
        if (strcmp(drivers[i]->name, type) == 0)
            return open_driver(drivers[i], settings, scope, err);
        buf_printf(&known, ", %s", drivers[i]->name);
    }
    option_fail(scope, "type", err, "this build has no \"%s\" sink; it has %s", type, buf_text(&known));
    return NULL;
}

struct sink *sink_open(const char *name, json_t *settings, const struct option_scope *scope,
                       struct error *err)
{
    static const struct option_spec type_option[] = {
        {.name = "type", .type = OPTION_STRING, .required = true}, {0}};
    const char *type;
    json_t *rest;
    struct sink *sink = options_read_some(scope, settings, type_option, &type, &rest, err)
                            ? open_type(type, rest, scope, err)
                            : NULL;
    if (sink) {
        sink->name = name;
        if (sink->store)
            sink->store->sink_name = name;
        metric_series(&sink_errors, LABELS(name));
    }
    return sink;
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
