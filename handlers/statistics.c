/* GET /api/{table}/statistics */
#include "handlers/handlers.h"

#include "lib/base/clock.h"
#include "lib/state/db.h"
#include "lib/usage/figures.h"

/* `busy` has a row for some of the months, newest first. */
static json_t *every_month(json_t *busy, int64_t now_ms)
{
    json_t *months = json_array();
    size_t next = 0;
    for (int back = 0; back <= USAGE_PAST_MONTHS; back++) {
        struct time_text month = time_format(month_start_ms(now_ms, back));
        month.text[strlen("2026-03")] = '\0';
        json_t *row = json_array_get(busy, next);
        json_object_del(row, "table");
        bool is_busy = row && strcmp(json_string_value(json_object_get(row, "month")), month.text) == 0;
        json_auto_t *quiet = json_pack("{ss, si, si, si, si, si, si}", "month", month.text, "uploads", 0,
                                       "records", 0, "bytes", 0, "rejected", 0, "downloads", 0, "clients", 0);
        json_array_append(months, is_busy ? row : quiet);
        next += is_busy;
    }
    return months;
}

static bool reply_row(void *request, json_t *row, struct error *err)
{
    json_object_del(row, "table");
    return reply_item(request, row, err);
}

bool handle_statistics(struct request *request, struct error *err)
{
    usage_catch_up(request->app->usage);
    SCOPED(db_release) struct db *db = usage_figures_open(request->app->usage, err);
    if (!db || !db_run(db, "BEGIN", NULL, err)) /* so that all the figures are of one moment */
        return false;

    struct usage_query query = {
        .table = request->table->name,
        .since_ms = month_start_ms(request->time_ms, USAGE_PAST_MONTHS),
        .until_ms = month_start_ms(request->time_ms, -1),
    };
    json_auto_t *months = usage_figures(db, &query, err);
    json_t *updated = months ? usage_updated(db, err) : NULL;
    if (!updated)
        return false;
    reply_json(request, 200,
               json_pack("{so, so}", "updated", updated, "months", every_month(months, request->time_ms)));
    reply_list(request, "by_client");
    query.by_client = true;
    query.client = client_is_admin(request->caller.client) ? NULL : client_name(request->caller.client);
    query.created_ms = client_created_ms(request->caller.client);
    return usage_each_row(db, &query, reply_row, request, err);
}
