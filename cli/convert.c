/* landfall convert */
#include "lib/convert/convert.h"

#include "cli/command.h"
#include "lib/pull/ledger.h"
#include "lib/pull/pull.h"

static void show_progress(uint64_t files_done, uint64_t files)
{
    progress_show("Converting", files_done, files);
}

static bool lands_in(const struct table *table, const struct sink *sink)
{
    for (size_t i = 0; i < table->sink_count; i++)
        if (table->sinks[i] == sink)
            return true;
    return false;
}

static const char *job_of(const struct settings *settings, const struct table *table)
{
    const char *name;
    json_t *job;
    json_object_foreach (settings->pulls, name, job)
        if (slice_equal_nocase(slice_of(json_string_value(json_object_get(job, "table"))),
                               slice_of(table->name)))
            return name;
    return NULL;
}

static bool find_empty(void *ledger, int64_t start_ms, bool *is_empty, struct error *err)
{
    struct bucket bucket = {.span.start_ms = start_ms};
    bool ok = pull_ledger_load(ledger, &bucket, err);
    *is_empty = bucket.state == BUCKET_DONE && !bucket.parts_before && !bucket.rows;
    bucket_release(&bucket);
    return ok;
}

static bool convert(struct gateway *gateway, struct conversion *conversion, struct error *err)
{
    const char *name = job_of(gateway->settings, conversion->table);
    if (!name)
        return convert_run(conversion, err);
    struct pulls *pulls = pulls_open(gateway, err);
    const struct pull_job *job = pulls ? pulls_job(pulls, name, err) : NULL;
    struct pull_ledger *ledger = job ? pull_ledger_open(gateway->state, job, err) : NULL;
    conversion->pull_client = job ? job->client : NULL;
    conversion->find_empty = find_empty;
    conversion->context = ledger;
    bool ok = ledger && convert_run(conversion, err);
    pull_ledger_release(&ledger);
    pulls_close(pulls);
    return ok;
}

static bool prepare(struct call *call, const struct gateway *gateway, struct conversion *conversion,
                    struct error *err)
{
    const struct table *table = conversion->table;
    if (!call_has(call, "from") || !call_has(call, "to"))
        return fail(err, ERROR_CONFIG, "name both sinks, with --from and --to");
    if (!(conversion->from = call_file_sink(call, "from", gateway, table, err)) ||
        !(conversion->to = call_file_sink(call, "to", gateway, table, err)) ||
        !call_time(call, "until", &conversion->until_ms, err))
        return false;
    if (conversion->from->delta)
        return fail(err, ERROR_CONFIG, "--from: the sink %s keeps Delta tables, not JSON Lines",
                    conversion->from->name);
    if (!sink_is_typed(conversion->to))
        return fail(err, ERROR_CONFIG, "--to: the sink %s keeps JSON Lines; give it a \"format\"",
                    conversion->to->name);
    if (conversion->from != conversion->to && lands_in(table, conversion->from) &&
        lands_in(table, conversion->to) && !call_has(call, "until"))
        return fail(
            err, ERROR_CONFIG,
            "%s lands in both sinks, so its newer records are in %s already. Give --until the time at "
            "which that began",
            table->name, conversion->to->name);
    return table_version(table, NULL, err) != NULL;
}

static enum exit_code run(struct call *call)
{
    struct error err;
    SCOPED(gateway_release) struct gateway *gateway = call_gateway(call, &err);
    SCOPED(catalog_release) struct catalog *catalog = gateway ? gateway_catalog(gateway) : NULL;
    struct conversion conversion = {catalog ? call_table(catalog, call->arguments.items[0], &err) : NULL,
                                    .until_ms = INT64_MAX, .show_progress = show_progress};
    bool ok =
        conversion.table && prepare(call, gateway, &conversion, &err) && convert(gateway, &conversion, &err);
    progress_end();
    if (!ok)
        return call_failed(&err);
    if (conversion.files_skipped)
        print_line(
            stderr,
            "landfall: warning: %lld files were left out, as their names do not end in .json or .json.gz",
            (long long)conversion.files_skipped);
    if (conversion.files_pulled)
        print_line(stderr, "landfall: %lld files were left out, as their buckets have been pulled into %s",
                   (long long)conversion.files_pulled, conversion.to->name);
    json_int_t files = (json_int_t)conversion.files, records = (json_int_t)conversion.records,
               before = (json_int_t)conversion.files_before;
    if (call_has(call, "json"))
        print_json(json_pack("{s:I, s:I, s:I}", "files", files, "records", records, "files_before", before));
    else
        print_line(stdout, "Converted %lld records from %lld files. Earlier runs had converted %lld files.",
                   records, files, before);
    return EXIT_OK;
}

static const struct flag flags[] = {
    {"from", "SINK", "The sink that has the JSON Lines. They stay as they are."},
    {"to", "SINK", "A Parquet or Delta sink."},
    {"until", "TIME", "Only the files that began to land before this."},
    FLAG_JSON,
    {0},
};

const struct command convert_command = {
    .name = "convert",
    .arguments = "TABLE",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Copy a table's JSON Lines history into a Parquet or Delta sink.",
    .description = "Each record arrives once. Run it again to go on after a failure, or to take newer files.",
    .example = "landfall convert meal --from landing --to lake",
    .flags = flags,
    .run = run,
};
