#include "lib/pull/pull.h"

#include "cli/schema_flags.h"
#include "lib/base/clock.h"
#include "lib/config/document.h"
#include "lib/pull/infer.h"
#include "lib/pull/run.h"
#include "lib/usage/usage.h"

struct session {
    struct call *call;
    struct gateway *gateway;
    struct pulls *pulls;
    const char *name; /* the argument, or NULL */
};

static enum exit_code in_session(struct call *call, bool (*act)(struct session *session, struct error *err))
{
    struct error err;
    SCOPED(gateway_release) struct gateway *gateway = call_gateway(call, &err);
    struct session session = {call, gateway, gateway ? pulls_open(gateway, &err) : NULL,
                              call->arguments.count ? call->arguments.items[0] : NULL};
    bool ok = session.pulls && act(&session, &err);
    pulls_close(session.pulls);
    return ok ? EXIT_OK : call_failed(&err);
}

/* Takes the reference. */
static void print_list(const struct session *session, const char *key, json_t *list,
                       const char *const *columns)
{
    if (call_has(session->call, "json"))
        print_json(json_pack("{s:O}", key, list));
    else
        print_table(list, columns);
    json_decref(list);
}

static struct connection *connect_to(const struct session *session, const char *name, struct error *err)
{
    const struct source *source = pulls_source(session->pulls, name, err);
    return source ? source_connect(source, NULL, err) : NULL;
}

static bool test_sources(struct session *session, struct error *err)
{
    const struct settings *settings = session->gateway->settings;
    if (session->name && !pulls_source(session->pulls, session->name, err))
        return false;
    if (!json_object_size(settings->sources))
        return option_fail(&settings->scope, "sources", err, "there are none to test");
    json_t *results = json_array(), *member;
    const char *name;
    bool all_ok = true;
    json_object_foreach (settings->sources, name, member) {
        if (session->name && strcmp(name, session->name) != 0)
            continue;
        SCOPED(connection_release) struct connection *connection = connect_to(session, name, err);
        json_array_append_new(
            results, json_pack("{s:s, s:b, s:o}", "source", name, "ok", connection != NULL, "detail",
                               document_text(connection ? connection_product(connection) : err->message)));
        all_ok = all_ok && connection;
    }
    print_list(session, "sources", results, (const char *const[]){"source", "ok", "detail", NULL});
    return all_ok;
}

static bool list_tables(struct session *session, struct error *err)
{
    SCOPED(connection_release) struct connection *connection = connect_to(session, session->name, err);
    struct relations found;
    if (!connection || !connection_relations(connection, call_value(session->call, "schema"),
                                             &session->call->arena, &found, err))
        return false;
    json_t *list = json_array();
    for (size_t i = 0; i < found.count; i++)
        json_array_append_new(list,
                              json_pack("{s:o, s:o, s:s}", "schema", document_text(found.items[i].schema),
                                        "name", document_text(found.items[i].name), "kind",
                                        found.items[i].is_view ? "view" : "table"));
    print_list(session, "tables", list, (const char *const[]){"schema", "name", "kind", NULL});
    return true;
}

/* The named job, or with --query one that is made up for the named source; then as the flags amend it. */
static bool job_to_infer(struct session *session, struct pull_job *job, struct error *err)
{
    struct call *call = session->call;
    const char *query = call_value(call, "query"), *time_format = call_value(call, "time-format");
    const struct pull_job *named = query ? NULL : pulls_job(session->pulls, session->name, err);
    if (!query && !named)
        return false;
    *job = named ? *named
                 : (struct pull_job){.table = session->name,
                                     .source_name = session->name,
                                     .query = bounded_query_parse(&call->arena, query)};
    job->table = call_value(call, "table") ?: job->table;
    job->time_column = call_value(call, "time-column") ?: job->time_column;
    return !time_format || time_style_parse(time_format, &job->style, err) ||
           fail_within(err, "--time-format");
}

static bool infer(struct session *session, struct error *err)
{
    struct pull_job job;
    if (!job_to_infer(session, &job, err))
        return false;
    SCOPED(connection_release) struct connection *connection = connect_to(session, job.source_name, err);
    struct span first_bucket = {job.start_ms, job.start_ms + job.bucket_ms};
    if (!connection)
        return false;
    SCOPED(rows_release) struct rows *rows = pull_job_query(&job, connection, first_bucket, err);
    if (!rows || rows_next(rows, err) == FETCH_FAILED)
        return false;
    json_auto_t *draft =
        call_has(session->call, "pinot") ? infer_pinot(&job, rows, err) : infer_json_schema(&job, rows);
    if (!draft)
        return false;
    json_dumpf(draft, stdout, call_has(session->call, "json") ? JSON_COMPACT : JSON_INDENT(2));
    putchar('\n');
    return true;
}

struct watched_run {
    struct pull_run run;
    struct error last_failure;
};

/* A wrong query fails every bucket alike, and is shown once. */
static void show_bucket(struct pull_run *run, struct span bucket, const struct error *failure)
{
    struct watched_run *watched = CONTAINER_OF(run, struct watched_run, run);
    if (failure && strcmp(failure->message, watched->last_failure.message) != 0) {
        progress_end();
        print_line(stderr, "%s: %s", time_format(bucket.start_ms).text, failure->message);
        watched->last_failure = *failure;
    }
    progress_show("buckets", run->tally.done + run->tally.failed, run->tally.due);
}

static void print_tally(const struct session *session, const struct pull_run *run)
{
    const struct pull_tally *tally = &run->tally;
    if (call_has(session->call, "json"))
        print_json(json_pack("{s:s, s:b, s:I, s:I, s:I, s:I, s:I}", "job", run->job->name, "dry_run",
                             run->dry_run, "due", (json_int_t)tally->due, "done", (json_int_t)tally->done,
                             "failed", (json_int_t)tally->failed, "rows", (json_int_t)tally->rows, "rejected",
                             (json_int_t)tally->rejected));
    else
        print_line(stdout, "%s: %zu of %zu buckets done, %zu failed; %zu rows %s, %zu refused",
                   run->job->name, tally->done, tally->due, tally->failed, tally->rows,
                   run->dry_run ? "would land" : "landed", tally->rejected);
}

static bool run_job(struct session *session, struct error *err)
{
    struct latch never = {0}; /* a signal ends the process, which the checkpoints are made for */
    struct watched_run watched = {.run = {.gateway = session->gateway,
                                          .job = pulls_job(session->pulls, session->name, err),
                                          .wanted = ALL_TIME,
                                          .again = call_has(session->call, "again"),
                                          .dry_run = call_has(session->call, "dry-run"),
                                          .stop = &never,
                                          .on_bucket = show_bucket}};
    struct pull_run *run = &watched.run;
    if (!run->job || !call_time(session->call, "from", &run->wanted.start_ms, err) ||
        !call_time(session->call, "to", &run->wanted.end_ms, err))
        return false;
    if (run->wanted.start_ms >= run->wanted.end_ms)
        return fail(err, ERROR_CONFIG, "--to must be later than --from, as it is not itself included");
    struct usage *usage;
    if ((!run->dry_run && !gateway_prepare_to_land(session->gateway, err)) ||
        !(usage = usage_open(session->gateway, err)))
        return false;
    if (!run->dry_run)
        quarantine_start(session->gateway->quarantine);
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(session->gateway);
    const struct table *table = catalog_table(catalog, slice_of(run->job->table));
    print_schema_warnings(table ? table_version(table, NULL, err) : NULL);
    bool ok = pull_run(run, err);
    progress_end();
    usage_close(usage);
    if (ok || run->tally.due)
        print_tally(session, run);
    return ok;
}

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static void print_troubles(const json_t *job)
{
    const char *name = text_at(job, "job");
    size_t i;
    json_t *item;
    if (text_at(job, "error"))
        print_line(stdout, "%s: the last run failed: %s", name, text_at(job, "error"));
    json_array_foreach (json_object_get(job, "failures"), i, item)
        print_line(stdout, "%s: failed %s: %s", name, text_at(item, "start"), text_at(item, "error"));
    json_array_foreach (json_object_get(job, "gaps"), i, item)
        print_line(stdout, "%s: missing %s to %s", name, text_at(item, "start"), text_at(item, "end"));
}

static bool show_status(struct session *session, struct error *err)
{
    static const char *const columns[] = {"job",  "table",    "done",     "failed",   "missing",
                                          "rows", "rejected", "last_run", "next_run", NULL};
    const struct pull_job *only = session->name ? pulls_job(session->pulls, session->name, err) : NULL;
    json_auto_t *status = only || !session->name ? pulls_status(session->pulls, only, SIZE_MAX, err) : NULL;
    if (!status)
        return false;
    json_t *jobs = json_object_get(status, "pulls");
    print_list(session, "pulls", json_incref(jobs), columns);
    for (size_t i = 0; !call_has(session->call, "json") && i < json_array_size(jobs); i++)
        print_troubles(json_array_get(jobs, i));
    return true;
}

static bool forget_job(struct session *session, struct error *err)
{
    if (!pulls_forget(session->pulls, session->name, err))
        return false;
    print_line(stdout, "%s: its checkpoints are gone, and what has landed stays", session->name);
    return true;
}

static enum exit_code pull_test(struct call *call)
{
    return in_session(call, test_sources);
}

static enum exit_code pull_tables(struct call *call)
{
    return in_session(call, list_tables);
}

static enum exit_code pull_infer(struct call *call)
{
    return in_session(call, infer);
}

static enum exit_code pull_now(struct call *call)
{
    return in_session(call, run_job);
}

static enum exit_code pull_status(struct call *call)
{
    return in_session(call, show_status);
}

static enum exit_code pull_start_over(struct call *call)
{
    return in_session(call, forget_job);
}

static const struct command test_command = {
    .name = "test",
    .arguments = "[SOURCE]",
    .max_arguments = 1,
    .summary = "Connect to a source, or to each of them.",
    .example = "landfall pull test wh",
    .flags = (const struct flag[]){FLAG_JSON, {0}},
    .run = pull_test,
};

static const struct command tables_command = {
    .name = "tables",
    .arguments = "SOURCE",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "List a source's tables and views.",
    .example = "landfall pull tables wh --schema public",
    .flags = (const struct flag[]){{"schema", "NAME", "Only this schema, spelt as the database has it."},
                                   FLAG_JSON,
                                   {0}},
    .run = pull_tables,
};

static const struct flag infer_flags[] = {
    {"pinot", NULL, "Draft a Pinot schema and table config instead."},
    {"query", "SQL", "Describe this query; the argument is then a source."},
    {"table", "NAME", "The table's name in the draft."},
    {"time-column", "NAME", "Pinot's time column, in place of the job's."},
    {"time-format", "FORMAT", "In place of the job's time_format."},
    FLAG_JSON,
    {0},
};

static const struct command infer_command = {
    .name = "infer",
    .arguments = "JOB",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Draft a JSON Schema from a query's columns.",
    .example = "landfall pull infer orders > orders.json",
    .flags = infer_flags,
    .run = pull_infer,
};

static const struct flag run_flags[] = {
    {"from", "TIME", "Only buckets that end after this time."},
    {"to", "TIME", "Only buckets that start before this time."},
    {"again", NULL, "Take finished buckets too, and replace their files and segments."},
    {"dry-run", NULL, "Fetch and validate the rows, and keep nothing."},
    FLAG_JSON,
    {0},
};

static const struct command run_command = {
    .name = "run",
    .arguments = "JOB",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Pull every complete bucket that is not done.",
    .description = "It may be interrupted at any point: the next run carries on from the checkpoints.",
    .example = "landfall pull run orders --from 2026-03-01 --to 2026-03-02 --again",
    .flags = run_flags,
    .run = pull_now,
};

static const struct command status_command = {
    .name = "status",
    .arguments = "[JOB]",
    .max_arguments = 1,
    .summary = "Show done, failed and missing buckets.",
    .example = "landfall pull status orders",
    .flags = (const struct flag[]){FLAG_JSON, {0}},
    .run = pull_status,
};

static const struct command forget_command = {
    .name = "forget",
    .arguments = "JOB",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Remove a job's checkpoints, so that it starts over.",
    .description = "What has landed stays. The job need not be in the settings any more.",
    .example = "landfall pull forget orders",
    .flags = (const struct flag[]){{0}},
    .run = pull_start_over,
};

const struct command pull_command = {
    .name = "pull",
    .summary = "Fetch rows from a SQL source in time buckets.",
    .example = "landfall pull run orders",
    .children = (const struct command *const[]){&test_command, &tables_command, &infer_command, &run_command,
                                                &status_command, &forget_command, NULL},
};
