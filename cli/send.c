#include <ctype.h>

#include "cli/command.h"
#include "cli/schema_flags.h"
#include "lib/client/client.h"
#include "lib/client/file.h"
#include "lib/client/scenario.h"
#include "lib/decode/body.h"
#include "lib/decode/csv_options.h"
#include "lib/record/spelling.h"

static bool read_pointer(const json_t *text, struct arena *arena, const char **out)
{
    struct slice pointer = slice_of(json_string_value(text));
    *out = arena_text(arena, pointer);
    return pointer.len && pointer_is_valid(pointer) && pointer_length(pointer) <= ENVELOPE_MAX_STEPS;
}

/* From a table as the gateway lists it. */
static bool read_envelope(const json_t *table, struct arena *arena, struct envelope *out, struct error *err)
{
    const json_t *envelope = json_object_get(table, "envelope"),
                 *context = json_object_get(envelope, "context");
    if (!envelope)
        return true;
    out->context = (struct strings){arena_alloc(arena, ENVELOPE_MAX_VALUES * sizeof *out->context.items),
                                    json_array_size(context)};
    bool ok = out->context.count <= ENVELOPE_MAX_VALUES &&
              read_pointer(json_object_get(envelope, "records"), arena, &out->records);
    for (size_t i = 0; ok && i < out->context.count; i++)
        ok = read_pointer(json_array_get(context, i), arena, &out->context.items[i]);
    return ok || fail(err, ERROR_UNAVAILABLE, "the gateway describes the table's envelope in an unknown way");
}

/* `landfall send --simulate`. */

struct simulation {
    struct call *call;
    const struct send_client *client;
    struct strings chosen; /* scenarios; none means all */
    int64_t rounds;
    json_t *rows;
    size_t sent, failed;
};

/* People also write "missing field" and "missing_field". */
static bool names_scenario(const char *name, const struct scenario *scenario)
{
    const char *wanted = scenario->name;
    for (; *name && (*name == *wanted || (*wanted == '-' && strchr(" _", *name))); name++)
        wanted++;
    return !*name && !*wanted;
}

static bool is_chosen(const struct simulation *simulation, const struct scenario *scenario)
{
    for (size_t i = 0; i < simulation->chosen.count; i++)
        if (names_scenario(simulation->chosen.items[i], scenario))
            return true;
    return !simulation->chosen.count;
}

static bool check_scenario_names(struct strings names, struct error *err)
{
    for (size_t i = 0; i < names.count; i++) {
        SCOPED(buf_release) struct buf known = {0};
        const struct scenario *scenario = scenarios;
        for (; scenario->name && !names_scenario(names.items[i], scenario); scenario++)
            buf_printf(&known, "%s%s", known.len ? ", " : "", scenario->name);
        if (!scenario->name)
            return fail(err, ERROR_CONFIG, "there is no scenario %s; choose from %s", names.items[i],
                        buf_text(&known));
    }
    return true;
}

static bool run_scenario(struct simulation *simulation, const struct scenario *scenario,
                         struct subject subject, struct error *err)
{
    struct trial trial = {.passed = true};
    size_t sent = 0;
    for (; trial.passed && subject.round < (size_t)simulation->rounds; subject.round++) {
        progress_show(subject.table, subject.round, (uint64_t)simulation->rounds);
        if (!scenario_try(scenario, simulation->client, &subject, &trial, err))
            return false;
        sent += !trial.skipped;
    }
    bool failed = !trial.skipped && !trial.passed;
    simulation->sent += sent;
    simulation->failed += failed;
    json_array_append_new(
        simulation->rows,
        json_pack("{s:s, s:s, s:I, s:I, s:o, s:s, s:o}", "table", subject.table, "scenario", scenario->name,
                  "sent", (json_int_t)sent, "expected", (json_int_t)scenario->status, "status",
                  trial.skipped ? json_null() : json_integer(trial.status), "result",
                  trial.skipped ? "skipped"
                  : failed      ? "failed"
                                : "ok",
                  "detail", document_text(failed ? trial.detail : slice_of(trial.skipped).ptr)));
    return true;
}

static bool run_table(struct simulation *simulation, const json_t *table, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct subject subject = {
        .table = json_string_value(json_object_get(table, "name")),
        .body_bytes = json_integer_value(json_object_get(table, "body_bytes")),
    };
    struct envelope envelope = {0};
    if (!(subject.schema = send_get_schema(simulation->client, subject.table, &arena, err)) ||
        !read_envelope(table, &arena, &envelope, err))
        return fail_within(err, "%s", subject.table);
    subject.records = envelope.records;
    for (const struct scenario *scenario = scenarios; scenario->name; scenario++)
        if (is_chosen(simulation, scenario) && !run_scenario(simulation, scenario, subject, err))
            return false;
    return true;
}

static bool may_write(const json_t *table)
{
    const json_t *grants = json_object_get(table, "grants");
    for (size_t i = 0; i < json_array_size(grants); i++)
        if (slice_equal(slice_of(json_string_value(json_array_get(grants, i))), SLICE("write")))
            return json_is_string(json_object_get(table, "name"));
    return false;
}

static json_t *find_table(const json_t *tables, const char *name)
{
    for (size_t i = 0; i < json_array_size(tables); i++) {
        json_t *table = json_array_get(tables, i);
        if (may_write(table) && strcasecmp(json_string_value(json_object_get(table, "name")), name) == 0)
            return table;
    }
    return NULL;
}

static bool run_tables(struct simulation *simulation, struct error *err)
{
    json_auto_t *listing = send_get_tables(simulation->client, err);
    if (!listing)
        return false;
    const json_t *tables = json_object_get(listing, "tables");
    struct strings names = simulation->call->arguments;
    for (size_t i = 0; i < names.count; i++)
        if (!find_table(tables, names.items[i]))
            return fail(err, ERROR_CONFIG, "there is no table %s that this key may write to", names.items[i]);
    for (size_t i = 0; i < (names.count ? names.count : json_array_size(tables)); i++) {
        const json_t *table = names.count ? find_table(tables, names.items[i]) : json_array_get(tables, i);
        if (may_write(table) && !run_table(simulation, table, err))
            return false;
    }
    return simulation->sent || fail(err, ERROR_INVALID,
                                    "nothing was sent: this needs a table that the key may write to, with "
                                    "\"examples\" in its schema");
}

static enum exit_code send_simulate(struct call *call, const struct send_client *client)
{
    static const char *const columns[] = {"table",  "scenario", "sent",   "expected",
                                          "status", "result",   "detail", NULL};
    json_auto_t *rows = json_array();
    struct simulation simulation = {call, client, call_values(call, "scenario"), .rounds = 1, .rows = rows};
    struct error err;
    bool finished = check_scenario_names(simulation.chosen, &err) &&
                    call_int(call, "count", 1, INT32_MAX, &simulation.rounds, &err) &&
                    run_tables(&simulation, &err);
    progress_end();
    if (call_has(call, "json")) {
        for (size_t i = 0; i < json_array_size(rows); i++)
            print_json(json_incref(json_array_get(rows, i)));
    } else if (json_array_size(rows)) {
        print_table(rows, columns);
    }
    return !finished ? call_failed(&err) : simulation.failed ? EXIT_FAILED : EXIT_OK;
}

enum {
    BATCH_RECORDS = 1000,
    MAX_BATCH_RECORDS = 100000,
    BATCH_BYTES = 4 << 20,
    RETRIES = 8,
    MAX_JSON_ERRORS = 1000
};

static const char *flag_or_variable(const struct call *call, const char *flag, const char *variable)
{
    return call_has(call, flag) ? call_value(call, flag) : getenv(variable);
}

static bool read_url(struct call *call, struct send_client *client, struct error *err)
{
    struct slice url = slice_trim(slice_of(flag_or_variable(call, "url", "LANDFALL_URL")));
    while (slice_ends_with(url, SLICE("/")))
        url.len--;
    if (slice_ends_with(url, SLICE("/api")) && !slice_ends_with(url, SLICE("//api")))
        url.len -= strlen("/api");
    client->url = arena_text(&call->arena, url);
    if (strncasecmp(client->url, "http://", strlen("http://")) != 0 &&
        strncasecmp(client->url, "https://", strlen("https://")) != 0)
        return fail(err, ERROR_CONFIG,
                    "give the gateway's address, with its http:// or https://, in --url or LANDFALL_URL");
    return true;
}

static bool read_credential(struct call *call, struct send_client *client, struct error *err)
{
    SCOPED(buf_release) struct buf file = {0};
    const char *path = call_value(call, "key-file");
    if (path && !file_read(path, &file, err)) {
        err->kind = ERROR_CONFIG;
        return false;
    }
    struct slice key = path ? buf_slice(&file) : slice_of(flag_or_variable(call, "key", "LANDFALL_KEY"));
    key = slice_trim(slice_starts_with(key, BYTE_ORDER_MARK) ? slice_after(key, BYTE_ORDER_MARK.len) : key);
    if (!key.len)
        return fail(err, ERROR_CONFIG, "give your key in LANDFALL_KEY, --key-file or --key");
    for (size_t i = 0; i < key.len; i++)
        if (iscntrl((unsigned char)key.ptr[i]))
            return fail(err, ERROR_CONFIG, "the key must be one line of plain text, saved as UTF-8");
    client->credential =
        arena_printf(&call->arena, "%s %.*s",
                     call_has(call, "bearer") ? "Authorization: Bearer" : "X-API-Key:", SLICE_ARG(key));
    return true;
}

static bool read_client(struct call *call, struct send_client *client, struct error *err)
{
    int64_t retries = RETRIES;
    if (!read_url(call, client, err) || !read_credential(call, client, err) ||
        !call_int(call, "retries", 0, 1000, &retries, err))
        return false;
    client->retries = (unsigned)retries;
    client->ca_file = call_value(call, "ca-file");
    client->schema_version = call_value(call, "schema-version");
    client->dry_run = call_has(call, "dry-run");
    return true;
}

struct file_report {
    struct send_job job;
    json_t *errors; /* NULL unless the output is JSON */
};

static json_t *number_or_nothing(size_t number)
{
    return number ? json_integer((json_int_t)number) : NULL;
}

static void on_problem(struct send_job *job, const struct send_problem *problem)
{
    json_t *errors = CONTAINER_OF(job, struct file_report, job)->errors;
    if (errors) {
        if (json_array_size(errors) < MAX_JSON_ERRORS)
            json_array_append_new(
                errors, json_pack("{s:o*, s:o*, s:s*, s:s*, s:o}", "line", number_or_nothing(problem->line),
                                  "column", number_or_nothing(problem->column), "pointer", problem->pointer,
                                  "keyword", problem->keyword, "message", document_text(problem->message)));
        return;
    }
    SCOPED(buf_release) struct buf place = {0};
    if (problem->line)
        buf_printf(&place, ":%zu", problem->line);
    if (problem->column)
        buf_printf(&place, ":%zu", problem->column);
    if (problem->pointer && problem->pointer[0])
        buf_printf(&place, ": %s", problem->pointer);
    progress_end();
    print_line(stderr, "%s%s: %s", job->path, buf_text(&place), problem->message);
}

static void on_progress(struct send_job *job, uint64_t done, uint64_t total)
{
    progress_show(job->path, done, total);
}

static void print_summary(const struct send_job *job, json_t *errors)
{
    if (errors) {
        print_json(json_pack("{s:o, s:I, s:I, s:I, s:I, s:o, s:o*}", "file", document_text(job->path),
                             "accepted", (json_int_t)job->accepted, "rejected", (json_int_t)job->rejected,
                             "already_landed", (json_int_t)job->repeated, "requests",
                             (json_int_t)job->requests, "errors", errors, "blocked",
                             job->blocked ? json_integer((json_int_t)job->blocked) : NULL));
        return;
    }
    SCOPED(buf_release) struct buf note = {0};
    if (job->blocked)
        buf_printf(&note, ", %zu blocked", job->blocked);
    if (job->repeated)
        buf_printf(&note, " (%zu had landed in an earlier run; --again would land them twice)",
                   job->repeated);
    print_line(stdout, "%s: %zu accepted, %zu rejected%s", job->path, job->accepted, job->rejected,
               job->client->dry_run ? " (dry run: nothing was stored)" : buf_text(&note));
}

static bool read_job(struct call *call, struct send_job *job, struct error *err)
{
    if (call->arguments.count < 2)
        return fail(err, ERROR_CONFIG, "send needs a table and at least one file, or --simulate");
    if (call_has(call, "scenario") || call_has(call, "count"))
        return fail(err, ERROR_CONFIG, "--scenario and --count go with --simulate");
    if (call_has(call, "again") && call_has(call, "resume"))
        return fail(err, ERROR_CONFIG, "give --again or --resume, not both");
    int64_t records = BATCH_RECORDS;
    struct media media;
    if (!call_int(call, "batch", 1, MAX_BATCH_RECORDS, &records, err) ||
        !media_set_charset(&media, slice_of(call_value(call, "charset")), err)) {
        err->kind = ERROR_CONFIG;
        return false;
    }
    job->table = call->arguments.items[0];
    job->charset = arena_text(&call->arena, slice_of(media.charset));
    job->batch_records = (size_t)records;
    job->choice = call_has(call, "again")    ? SEND_AGAIN
                  : call_has(call, "resume") ? SEND_RESUME
                                             : SEND_IF_SURE;
    if (!(job->schema = send_get_schema(job->client, job->table, &call->arena, err)))
        return false;
    if (job->client->dry_run)
        print_warnings_of(job->schema);
    json_auto_t *overview = send_get_tables(job->client, err);
    job->sender = arena_text(&call->arena, slice_of(json_string_value(json_object_get(overview, "client"))));
    json_t *table = find_table(json_object_get(overview, "tables"), job->table),
           *csv = json_object_get(table, "csv");
    if (csv) /* the options borrow nothing from it */
        job->options.csv =
            csv_options_read(csv, NULL, &(struct option_scope){&call->arena, "the gateway", ".", "csv"}, err);
    return overview && (!csv || job->options.csv) &&
           read_envelope(table, &call->arena, &job->options.envelope, err);
}

/* Counts each request that a sink refused after all as a problem. */
static bool await_landing(const struct send_job *job, size_t *problems, struct error *err)
{
    if ((job->has_skipped && !send_find_buffered(job->client, job->table, job->awaited, err)) ||
        !buf_check(job->awaited, err))
        return false;
    const struct uuid *ids = (const void *)job->awaited->ptr;
    for (size_t i = 0, count = job->awaited->len / sizeof *ids; i < count; i++) {
        bool has_landed = false;
        progress_show("landing", i, count);
        bool is_known = send_await(job->client, job->table, &ids[i], &has_landed, err);
        progress_end();
        if (!is_known)
            return false;
        if (!has_landed)
            print_line(stderr, "request %s was accepted, and then refused by its destination", ids[i].text);
        *problems += !has_landed;
    }
    return true;
}

static enum exit_code run_send(struct call *call)
{
    struct error err;
    struct send_client client = {0};
    if (!read_client(call, &client, &err))
        return call_failed(&err);
    if (call_has(call, "simulate"))
        return send_simulate(call, &client);

    struct send_job job = {
        .client = &client, .batch_bytes = BATCH_BYTES, .on_problem = on_problem, .on_progress = on_progress};
    if (!read_job(call, &job, &err))
        return call_failed(&err);
    SCOPED(buf_release) struct buf awaited = {0};
    job.awaited = call_has(call, "wait") && !client.dry_run ? &awaited : NULL;
    size_t problems = 0;
    for (size_t i = 1; i < call->arguments.count; i++) {
        struct file_report report = {job, call_has(call, "json") ? json_array() : NULL};
        report.job.path = call->arguments.items[i];
        bool finished = send_file(&report.job, &err);
        progress_end();
        print_summary(&report.job, report.errors);
        fflush(stdout); /* in a log that takes both streams, it belongs before the next file's errors */
        if (!finished)
            return call_failed(&err);
        problems += report.job.problems;
        job.has_skipped |= report.job.has_skipped;
    }
    if (job.awaited && !await_landing(&job, &problems, &err))
        return call_failed(&err);
    return problems ? EXIT_FAILED : EXIT_OK;
}

static const struct flag send_flags[] = {
    {"url", "URL", "The gateway's address. Default: LANDFALL_URL."},
    {"key-file", "FILE", "Read the API key from a file. Default: LANDFALL_KEY."},
    {"key", "KEY", "The API key itself, which other users of this machine can then see."},
    {"bearer", NULL, "The key is a JWT: send it as a bearer token."},
    {"ca-file", "FILE", "Trust this certificate authority."},
    {"batch", "N", "Records in a request. Default: 1000."},
    {"retries", "N", "Further tries of each request. Default: 8."},
    {"charset", "NAME", "The files' charset, such as utf-16 or windows-1252. Default: utf-8."},
    {"schema-version", "NAME", "Send to this version of the table's schema."},
    {"dry-run", NULL, "Have the gateway judge the records and store nothing."},
    {"again", NULL, "Land all of a file, even what an earlier run has landed."},
    {"resume", NULL, "Where send cannot tell, send all that is not known to have landed."},
    {"wait", NULL, "Return only once all has left the gateway's buffers and landed."},
    {"simulate", NULL, "Send test traffic, made from the tables' examples, and check each status."},
    {"scenario", "NAME",
     "Simulate only this: valid, malformed, missing-field, wrong-type, too-large, wrong-key."},
    {"count", "N", "Requests for each simulated scenario. Default: 1."},
    FLAG_JSON,
    {0},
};

const struct command send_command = {
    .name = "send",
    .arguments = "TABLE FILE...",
    .max_arguments = ANY_NUMBER,
    .summary = "Send files to a gateway, as a provider.",
    .description =
        "A file is JSON, JSON Lines, XML or CSV, of any size, and may be .gz or .zst; - is standard input.\n"
        "It needs no gateway folder. Mend a file and run it again: only what has not landed goes.\n"
        "With --simulate the arguments are tables, and none means all that the key may write to.",
    .example = "LANDFALL_KEY=... landfall send --url https://ingest.example meal meals.jsonl",
    .flags = send_flags,
    .run = run_send,
};
