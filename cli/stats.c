#include "cli/command.h"

#include "lib/base/clock.h"
#include "lib/base/encode.h"
#include "lib/state/db.h"
#include "lib/usage/figures.h"

static const char *const table_columns[] = {"month",    "table",     "uploads", "records", "bytes",
                                            "rejected", "downloads", "clients", NULL};
static const char *const client_columns[] = {"month", "table",    "client",    "uploads",       "records",
                                             "bytes", "rejected", "downloads", "last_delivery", NULL};

static void print_csv(const json_t *rows, const char *const *columns)
{
    SCOPED(buf_release) struct buf out = {0};
    for (const char *const *column = columns; *column; column++)
        buf_printf(&out, "%s%c", *column, column[1] ? ',' : '\n');
    for (size_t i = 0; i < json_array_size(rows); i++) {
        for (const char *const *column = columns; *column; column++) {
            const json_t *value = json_object_get(json_array_get(rows, i), *column);
            if (json_is_integer(value))
                buf_add_int(&out, json_integer_value(value));
            else
                csv_quote(&out, slice_of(json_string_value(value)));
            buf_add_char(&out, column[1] ? ',' : '\n');
        }
    }
    fputs(buf_text(&out), stdout);
}

static bool print_figures(const struct call *call, const struct usage *usage, const struct usage_query *query,
                          struct error *err)
{
    SCOPED(db_release) struct db *db = usage_figures_open(usage, err);
    json_auto_t *updated = db ? usage_updated(db, err) : NULL;
    json_auto_t *rows = updated ? usage_figures(db, query, err) : NULL;
    if (!rows)
        return false;
    const char *const *columns = query->by_client ? client_columns : table_columns;
    if (call_has(call, "json"))
        print_json(json_pack("{sO, sO}", "updated", updated, "months", rows));
    else if (call_has(call, "csv"))
        print_csv(rows, columns);
    else if (json_array_size(rows))
        print_table(rows, columns);
    else
        puts(query->table || query->client || query->since_ms ? "No traffic matches."
                                                              : "No traffic has been recorded.");
    return true;
}

static bool read_month(const struct call *call, const char *flag, int64_t *start_ms, struct error *err)
{
    const char *month = call_value(call, flag);
    if (!month)
        return true;
    SCOPED(heap_release) char *first_day = must_printf("%s-01", month);
    return (strlen(month) == strlen("2026-03") && time_parse(slice_of(first_day), start_ms)) ||
           fail(err, ERROR_CONFIG, "--%s takes a month, such as 2026-03", flag);
}

static bool read_query(const struct call *call, struct usage_query *query, struct error *err)
{
    *query = (struct usage_query){
        .table = call_value(call, "table"),
        .client = call_value(call, "client"),
        .by_client = call_has(call, "by-client") || call_has(call, "client"),
    };
    if (call->arguments.count && strcmp(call->arguments.items[0], "rebuild") != 0)
        return fail(err, ERROR_CONFIG, "the only argument is \"rebuild\"; for one table, use --table %s",
                    call->arguments.items[0]);
    if (call_has(call, "json") && call_has(call, "csv"))
        return fail(err, ERROR_CONFIG, "choose one of --json and --csv");
    if (call_has(call, "month") && call_has(call, "since"))
        return fail(err, ERROR_CONFIG, "choose one of --month and --since");
    if (!read_month(call, "since", &query->since_ms, err) ||
        !read_month(call, "month", &query->since_ms, err))
        return false;
    if (call_has(call, "month"))
        query->until_ms = month_start_ms(query->since_ms, -1);
    return true;
}

static void usage_release(struct usage **usage)
{
    usage_close(*usage);
}

static enum exit_code run_stats(struct call *call)
{
    struct error err;
    struct usage_query query;
    if (!read_query(call, &query, &err))
        return call_failed(&err);
    SCOPED(gateway_release) struct gateway *gateway = call_gateway(call, &err);
    SCOPED(usage_release) struct usage *usage = gateway ? usage_open(gateway, &err) : NULL;
    if (!usage)
        return call_failed(&err);

    bool rebuild = call->arguments.count > 0;
    struct error stale;
    progress_show(rebuild ? "Counting every event" : "Counting new events", 0, 0);
    bool is_current = usage_roll_up(usage, rebuild, &stale);
    progress_end();
    if (!print_figures(call, usage, &query, &err))
        return call_failed(&err);
    if (is_current)
        return EXIT_OK;
    error_prefix(&stale, "these figures may be out of date");
    return call_failed(&stale);
}

static const struct flag stats_flags[] = {
    {"table", "TABLE", "Only this table."},
    {"client", "CLIENT", "Only this client."},
    {"by-client", NULL, "A row for each client of a table."},
    {"month", "YYYY-MM", "Only this month."},
    {"since", "YYYY-MM", "Only this month and later ones."},
    FLAG_JSON,
    {"csv", NULL, "Print CSV."},
    {0},
};

const struct command stats_command = {
    .name = "stats",
    .arguments = "[rebuild]",
    .max_arguments = 1,
    .summary = "Show monthly uploads, rejects and downloads.",
    .description =
        "Counts the usage events that are new in the store, then prints the figures, newest first.\n"
        "\"rebuild\" counts every event afresh. Both work beside a running server.",
    .example = "landfall stats --table meal --by-client --since 2026-01 --csv",
    .flags = stats_flags,
    .run = run_stats,
};
