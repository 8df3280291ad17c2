/* GET /api/_overview and /api/_pulls: the figures that the console shows. Periods with no traffic are left
 * out. */
#include "handlers/handlers.h"
#include "lib/base/clock.h"
#include "lib/config/document.h"
#include "lib/decode/csv_options.h"
#include "lib/pull/pull.h"
#include "lib/state/db.h"
#include "lib/usage/figures.h"

enum { PAST_DAYS = 29, USUAL_BUCKETS = 100, MAX_BUCKETS = 100000 };

static bool add_figures(json_t *table, const char *key, struct db *db, struct usage_query query,
                        struct error *err)
{
    return json_object_set_new(table, key, usage_figures(db, &query, err)) == 0;
}

static bool add_traffic(json_t *out, const struct request *request, const char *table, bool only_own,
                        struct db *db, struct error *err)
{
    const struct client *caller = request->caller.client;
    struct usage_query months = {
        .table = table,
        .counts_refused = true,
        .client = only_own ? client_name(caller) : NULL,
        .created_ms = client_created_ms(caller),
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

/* The table's own would tell a provider when the others deliver. Without events there is nothing to go by. */
static struct punctuality own_punctuality(const struct request *request, const struct table *table,
                                          const json_t *by_client)
{
    struct usage *usage = request->app->usage;
    struct punctuality own = {0};
    struct slice last = slice_of(document_string(json_array_get(by_client, 0), "last_delivery"));
    /* That time is cut to the second, which must not make anyone late. */
    int64_t quiet_since_ms = time_parse(last, &own.last_delivery_ms)
                                 ? own.last_delivery_ms + SECOND_MS
                                 : usage_punctuality(usage, table).expected_since_ms;
    own.overdue = table->expect_every_ms && usage_keeps_events(usage) &&
                  request->time_ms - quiet_since_ms > table->expect_every_ms;
    return own;
}

/* For checking a file before it is read, and for finding a record in a refused body. */
static void add_intake(json_t *out, const struct table *table)
{
    const struct table_version *current = table_version(table, NULL, &(struct error){0});
    json_object_update_new(out, json_pack("{sI, so, sb}", "body_bytes", (json_int_t)table->body_bytes,
                                          "records", document_text(table->body.envelope.records),
                                          "record_is_list", current && schema_wants_array(current->schema)));
    if (table->body.csv && table->body.csv->charset)
        json_object_set_new(out, "csv_charset", document_text(table->body.csv->charset));
}

static json_t *describe_table(const struct request *request, const struct table *table, unsigned grants,
                              struct db *db, struct error *err)
{
    /* A provider sees its own traffic. A client that is there to read statistics sees the table's. */
    bool is_admin = client_is_admin(request->caller.client);
    bool only_own = !is_admin && ((grants & GRANT_WRITE) || !(grants & GRANT_READ));
    json_auto_t *out =
        json_pack("{ss, sb, sb, sI, so*}", "name", table->name, "may_write", grants & GRANT_WRITE, "only_own",
                  only_own, "expect_every_seconds", (json_int_t)(table->expect_every_ms / SECOND_MS), "sinks",
                  is_admin ? sink_names(table) : NULL);
    if (grants & GRANT_WRITE)
        add_intake(out, table);
    if (is_admin && table->subject)
        json_object_set_new(out, "subject", document_text(table->subject));
    if (!add_traffic(out, request, table->name, only_own, db, err))
        return NULL;
    struct punctuality state = only_own ? own_punctuality(request, table, json_object_get(out, "by_client"))
                                        : usage_punctuality(request->app->usage, table);
    json_object_set_new(out, "overdue", json_boolean(state.overdue));
    json_object_set_new(out, "last_delivery", document_time(state.last_delivery_ms));
    return json_incref(out);
}

/* What was sent to a table that has gone still counts. A provider is shown only its own. */
static bool add_deleted_tables(struct request *request, struct db *db, struct error *err)
{
    const struct client *caller = request->caller.client;
    bool only_own = !client_is_admin(caller);
    json_auto_t *busy =
        usage_figures(db,
                      &(struct usage_query){.client = only_own ? client_name(caller) : NULL,
                                            .created_ms = client_created_ms(caller),
                                            .since_ms = month_start_ms(request->time_ms, USAGE_PAST_MONTHS),
                                            .period = USAGE_ALL_TIME},
                      err);
    for (size_t i = 0; i < json_array_size(busy); i++) {
        const char *name = document_string(json_array_get(busy, i), "table");
        if (catalog_table(request->catalog, slice_of(name)))
            continue;
        json_auto_t *out = json_pack("{ss, sb, sb}", "name", name, "deleted", true, "only_own", only_own);
        if (!add_traffic(out, request, name, only_own, db, err) ||
            !reply_item(request, json_incref(out), err))
            return false;
    }
    return busy != NULL;
}

static bool add_tables(struct request *request, struct db *db, struct error *err)
{
    reply_list(request, "tables");
    for (size_t i = 0; i < request->catalog->table_count; i++) {
        const struct table *table = &request->catalog->tables[i];
        unsigned grants = client_grants(request->caller.client, slice_of(table->name));
        if (grants && !reply_item(request, describe_table(request, table, grants, db, err), err))
            return false;
    }
    return add_deleted_tables(request, db, err);
}

static json_t *describe_client(const struct app *app, const struct client *client)
{
    json_t *out = guard_describe(app->gateway->guard, client), *expected = json_array();
    const struct expectation *each;
    for (size_t i = 0; (each = client_expectation(client, i)); i++) {
        struct punctuality state = usage_client_punctuality(app->usage, client, each);
        json_array_append_new(expected,
                              json_pack("{ss?, sI, so, sb}", "table",
                                        strcmp(each->table, ANY_TABLE) ? each->table : NULL, "every_seconds",
                                        (json_int_t)(each->every_ms / SECOND_MS), "last_delivery",
                                        document_time(state.last_delivery_ms), "overdue", state.overdue));
    }
    json_object_set_new(out, "expected", expected);
    return out;
}

static bool add_clients(struct request *request, struct error *err)
{
    const struct policy_set *policies = request->catalog->policies;
    reply_list(request, "clients");
    for (size_t i = 0; i < policy_set_count(policies); i++) {
        const struct client *client = policy_set_client(policies, i);
        if ((client == request->caller.client || client_is_admin(request->caller.client)) &&
            !reply_item(request, describe_client(request->app, client), err))
            return false;
    }
    return true;
}

bool handle_overview(struct request *request, struct error *err)
{
    struct usage *usage = request->app->usage;
    usage_catch_up(usage);
    SCOPED(db_release) struct db *db = usage_figures_open(usage, err);
    json_t *updated = db ? usage_updated(db, err) : NULL;
    if (!updated)
        return false;
    const struct client *caller = request->caller.client;
    reply_json(request, 200,
               json_pack("{ss, sb, ss, so, so, sb, sb}", "client", client_name(caller), "admin",
                         client_is_admin(caller), "version", LANDFALL_VERSION, "time",
                         document_time(request->time_ms), "updated", updated, "events",
                         usage_keeps_events(usage), "fleet", request->app->gateway->state->fleet != NULL));
    return add_tables(request, db, err) && add_clients(request, err);
}

bool handle_pulls(struct request *request, struct error *err)
{
    int64_t limit = USUAL_BUCKETS;
    if (!request_query_int(request, "limit", 1, MAX_BUCKETS, &limit, err))
        return false;
    json_t *status = pulls_status(request->app->pulls, NULL, (size_t)limit, err);
    return status && reply_json(request, 200, status);
}
