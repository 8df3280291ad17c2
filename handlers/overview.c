/* GET /api/_overview: the figures that the console shows. Periods with no traffic are left out. */
#include "handlers/handlers.h"

#include "lib/base/clock.h"
#include "lib/config/document.h"
#include "lib/jobs/usage_figures.h"
#include "lib/state/db.h"

enum { PAST_DAYS = 29 };

static bool add_figures(json_t *table, const char *key, sqlite3 *db, struct usage_query query,
                        struct error *err)
{
    return json_object_set_new(table, key, usage_figures(db, &query, err)) == 0;
}

static bool add_traffic(json_t *out, const struct request *request, const struct table *table, bool only_own,
                        sqlite3 *db, struct error *err)
{
    const struct client *caller = request->caller.client;
    struct usage_query months = {
        .table = table->name,
        .client = only_own ? client_name(caller) : NULL,
        .since_ms = month_start_ms(request->time_ms, USAGE_PAST_MONTHS),
    };
    struct usage_query days = months, clients = months;
    days.period = USAGE_BY_DAY;
    days.since_ms = request->time_ms - PAST_DAYS * DAY_MS;
    clients.period = USAGE_ALL_TIME;
    clients.by_client = true;
    clients.client = client_is_admin(caller) ? NULL : client_name(caller);
    return add_figures(out, "months", db, months, err) && add_figures(out, "days", db, days, err) &&
           add_figures(out, "by_client", db, clients, err);
}

static json_t *sink_names(const struct table *table)
{
    json_t *names = json_array();
    for (size_t i = 0; i < table->sink_count; i++)
        json_array_append_new(names, json_string(table->sinks[i]->name));
    return names;
}

static json_t *describe_table(const struct request *request, const struct table *table, unsigned grants,
                              sqlite3 *db, struct error *err)
{
    /* A provider sees its own traffic. A client that is there to read statistics sees the table's. */
    bool is_admin = client_is_admin(request->caller.client);
    bool only_own = !is_admin && ((grants & GRANT_WRITE) || !(grants & GRANT_READ));
    struct punctuality state = usage_punctuality(request->app->usage, table);
    json_auto_t *out = json_pack("{ss, sb, sb, sI, sb, so*}", "name", table->name, "may_write",
                                 grants & GRANT_WRITE, "only_own", only_own, "expect_every_seconds",
                                 (json_int_t)(table->expect_every_ms / SECOND_MS), "overdue", state.overdue,
                                 "sinks", is_admin ? sink_names(table) : NULL);
    if (!add_traffic(out, request, table, only_own, db, err))
        return NULL;
    json_t *own = json_object_get(json_array_get(json_object_get(out, "by_client"), 0), "last_delivery");
    json_object_set_new(out, "last_delivery",
                        only_own ? (own ? json_incref(own) : json_null())
                                 : document_time(state.last_delivery_ms));
    return json_incref(out);
}

static json_t *describe_tables(const struct request *request, sqlite3 *db, struct error *err)
{
    json_auto_t *tables = json_array();
    for (size_t i = 0; i < request->catalog->table_count; i++) {
        const struct table *table = &request->catalog->tables[i];
        unsigned grants = client_grants(request->caller.client, slice_of(table->name));
        if (grants && json_array_append_new(tables, describe_table(request, table, grants, db, err)) != 0)
            return NULL;
    }
    return json_incref(tables);
}

static json_t *describe_clients(const struct request *request)
{
    const struct policy_set *policies = request->catalog->policies;
    json_t *clients = json_array();
    for (size_t i = 0; i < policy_set_count(policies); i++) {
        const struct client *client = policy_set_client(policies, i);
        if (client == request->caller.client || client_is_admin(request->caller.client))
            json_array_append_new(clients, guard_describe(request->app->gateway->guard, client));
    }
    return clients;
}

bool handle_overview(struct request *request, struct error *err)
{
    struct usage *usage = request->app->usage;
    usage_catch_up(usage);
    SCOPED(db_release) sqlite3 *db = usage_figures_open(usage, err);
    json_auto_t *updated = db ? usage_updated(db, err) : NULL;
    json_t *tables = updated ? describe_tables(request, db, err) : NULL;
    if (!tables)
        return false;
    const struct client *caller = request->caller.client;
    reply_header(request, "Cache-Control", "no-store");
    return reply_json(request, 200,
                      json_pack("{ss, sb, ss, so, sO, sb, so, so}", "client", client_name(caller), "admin",
                                client_is_admin(caller), "version", LANDFALL_VERSION, "time",
                                document_time(request->time_ms), "updated", updated, "events",
                                usage_keeps_events(usage), "tables", tables, "clients",
                                describe_clients(request)));
}
