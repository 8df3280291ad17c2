/* landfall cat */
#include "cli/command.h"
#include "lib/audit/audit.h"
#include "lib/sink/landed.h"
#include "lib/table/rows.h"

static bool fail_to_print(struct error *err)
{
    return fail(err, ERROR_UNAVAILABLE, "cannot write to standard output: %m");
}

static bool print_record(struct landed_reader *landed, const struct record *record, struct error *err)
{
    (void)landed;
    return (fwrite(record->compact.ptr, record->compact.len, 1, stdout) == 1 && putchar('\n') != EOF) ||
           fail_to_print(err);
}

static enum exit_code run(struct call *call)
{
    struct error err;
    SCOPED(gateway_release) struct gateway *gateway = call_gateway(call, &err);
    SCOPED(catalog_release) struct catalog *catalog = gateway ? gateway_catalog(gateway) : NULL;
    const struct table *table = catalog ? call_table(catalog, call->arguments.items[0], &err) : NULL;
    struct sink *sink = table ? call_file_sink(call, "sink", gateway, table, &err) : NULL;
    /* Not by limits.depth, which may have been higher when a record landed. */
    struct landed_reader landed = {print_record, ROW_MAX_JSON_DEPTH};
    struct audit_event event = {actor_of_process(), AUDIT_TABLE_READ, sink ? table->name : NULL};
    bool ok = sink && audit_enter(gateway->audit, &event, json_pack("{ss}", "sink", sink->name), &err) &&
              landed_read_table(&landed, sink, table->name, &err) &&
              (fflush(stdout) == 0 || fail_to_print(&err));
    return ok ? EXIT_OK : call_failed(&err);
}

const struct command cat_command = {
    .name = "cat",
    .arguments = "TABLE",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Print a table's landed records as JSON Lines, whatever its format.",
    .description = "Records that are still in a disk buffer have not landed.",
    .example = "landfall cat meal | jq .carbs_g",
    .flags = (const struct flag[]){{"sink", "SINK", "Read this one, not the table's first that keeps files."},
                                   {0}},
    .run = run,
};
