/* Publishing's metrics are read from its log at each scrape, so that they cover the runs of commands. */
#include "lib/base/log.h"
#include "lib/publish/private.h"

/* Each query gives the value, the dataset's name on the portal and perhaps one more label. */
static const struct {
    const char *name, *type, *help, *label, *sql;
} figures[] = {
    {"landfall_publish_attempts_total", "counter", "Attempts to publish a dataset, by outcome.", "outcome",
     "SELECT count, name, outcome FROM datasets JOIN totals USING (table_name) WHERE state != ?"},
    {"landfall_publish_last_success_timestamp_seconds", "gauge", "When a dataset's last good attempt began.",
     NULL,
     "SELECT max(last_ms) / 1000, name FROM datasets JOIN totals USING (table_name)"
     " WHERE state != ? AND outcome != 'failed' GROUP BY name"},
    {"landfall_publish_failing", "gauge", "1 if a dataset's last attempt failed.", NULL,
     "SELECT outcome = 'failed', name FROM datasets d JOIN attempts"
     " ON id = (SELECT max(id) FROM attempts WHERE table_name = d.table_name) WHERE state != ?"},
};

static bool export_figures(struct db *db, struct buf *out, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(figures); i++) {
        const char *name = figures[i].name;
        buf_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, figures[i].help, name, figures[i].type);
        SCOPED(db_rows_release)
        struct db_rows rows = db_query(db, figures[i].sql, DB_ARGS(DB_INT(DATASET_REMOVED)));
        while (db_next(&rows)) {
            buf_printf(out, "%s{dataset=\"%s\"", name, db_text(&rows, 1));
            if (figures[i].label)
                buf_printf(out, ",%s=\"%s\"", figures[i].label, db_text(&rows, 2));
            buf_printf(out, "} %lld\n", (long long)db_int(&rows, 0));
        }
        if (!db_rows_check(&rows, err))
            return false;
    }
    return true;
}

void publisher_export_metrics(struct publisher *publisher, struct buf *out)
{
    /* A database that is away must not hold up the scrape that would show it. */
    if (!publisher->settings.portal || (publisher->gateway->state->fleet && publisher->is_stalled))
        return;
    struct error err;
    SCOPED(db_release) struct db *db = publisher_db(publisher, &err);
    if (!db || !export_figures(db, out, &err))
        log_event(LOG_ERROR, "publish_stalled", LOG_TEXT("message", err.message));
}
