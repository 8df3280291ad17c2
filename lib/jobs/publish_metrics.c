/* Publishing's metrics are read from its log at each scrape. They bypass the registry, whose series last
 * for ever, because one has CKAN's error text as a label. */
#include "lib/base/encode.h"
#include "lib/base/log.h"
#include "lib/jobs/ckan.h"
#include "lib/jobs/publish_private.h"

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
    /* Only the portal's words are shown, since a database's may quote a value. */
    {"landfall_publish_failing", "gauge", "1 if a dataset's last attempt failed, with what CKAN said.",
     "error",
     "SELECT outcome = 'failed', name, iif(message LIKE '" CKAN_SAYS
     "%', message, '') FROM datasets d JOIN attempts"
     " ON id = (SELECT max(id) FROM attempts WHERE table_name = d.table_name) WHERE state != ?"},
};

/* Whole characters only: a long message may have been cut inside one. */
static void add_label(struct buf *out, const char *name, const char *value)
{
    buf_printf(out, ",%s=\"", name);
    size_t length;
    for (struct slice rest = slice_of(value); rest.len && (length = utf8_char_length(rest));
         rest = slice_after(rest, length)) {
        buf_add_text(out, strchr("\"\\", rest.ptr[0]) ? "\\" : "");
        buf_add(out, (unsigned char)rest.ptr[0] < ' ' ? SLICE(" ") : (struct slice){rest.ptr, length});
    }
    buf_add_char(out, '"');
}

static bool export_figures(sqlite3 *db, struct buf *out, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(figures); i++) {
        const char *name = figures[i].name;
        buf_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, figures[i].help, name, figures[i].type);
        SCOPED(db_rows_release)
        struct db_rows rows = db_query(db, figures[i].sql, DB_ARGS(DB_INT(DATASET_REMOVED)));
        while (db_next(&rows)) {
            buf_printf(out, "%s{dataset=\"%s\"", name, db_text(&rows, 1));
            if (figures[i].label)
                add_label(out, figures[i].label, db_text(&rows, 2));
            buf_printf(out, "} %lld\n", (long long)db_int(&rows, 0));
        }
        if (!db_rows_check(&rows, err))
            return false;
    }
    return true;
}

void publisher_export_metrics(struct publisher *publisher, struct buf *out)
{
    if (!publisher->settings.portal)
        return;
    struct error err;
    SCOPED(db_release) sqlite3 *db = publisher_db(publisher, &err);
    if (!db || !export_figures(db, out, &err))
        log_event(LOG_ERROR, "publish_stalled", LOG_TEXT("message", err.message));
}
