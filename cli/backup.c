/* landfall backup and landfall restore */
#include "lib/backup/backup.h"
#include "cli/command.h"
#include "lib/config/document.h"
#include "lib/pull/pull.h"
#include "server/app.h"

static struct backup backup_of(const struct call *call, struct gateway *gateway)
{
    struct backup backup = {gateway, .path = call->arguments.items[0]};
    backup.databases = app_databases(&backup.database_count);
    return backup;
}

static long long number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static enum exit_code run_backup(struct call *call)
{
    struct error err;
    SCOPED(gateway_release) struct gateway *gateway = call_gateway(call, &err);
    struct backup backup = backup_of(call, gateway);
    json_auto_t *facts = gateway ? backup_make(&backup, &err) : NULL;
    if (!facts)
        return call_failed(&err);
    if (call_has(call, "json")) {
        print_json(json_incref(facts));
        return EXIT_OK;
    }
    print_line(stdout, "%s holds the state as of %s.", backup.path, document_string(facts, "time"));
    if (number_at(facts, "record_bytes"))
        printf("%lld bytes of it are records from the disk buffers, which no erasure will reach there.\n",
               number_at(facts, "record_bytes"));
    else
        puts("It holds no records.");
    return EXIT_OK;
}

static bool has_restored(const json_t *report, const struct db_file *file)
{
    const json_t *names = json_object_get(report, "databases");
    bool found = false;
    for (size_t i = 0; i < json_array_size(names); i++)
        found |= strcmp(json_string_value(json_array_get(names, i)), file->name) == 0;
    return found;
}

static const char *earliest_open_bucket(const json_t *job)
{
    const char *failed = document_string(json_array_get(json_object_get(job, "failures"), 0), "start");
    const char *missing = document_string(json_array_get(json_object_get(job, "gaps"), 0), "start");
    return !*failed || (*missing && strcmp(missing, failed) < 0) ? missing : failed;
}

/* A backup that has no checkpoints may be older than a job's first run. */
static void warn_of_pulls(const struct pulls *pulls, const struct gateway *gateway, json_t *report)
{
    if (!has_restored(report, &pull_db) &&
        (gateway->state->fleet || !json_is_true(json_object_get(report, "has_files"))))
        return;
    struct error err;
    json_t *warnings = json_object_get(report, "warnings"), *job;
    json_auto_t *status = pulls_status(pulls, NULL, 1, &err);
    size_t i;
    if (!status)
        json_array_append_new(warnings, document_text(err.message));
    json_array_foreach (json_object_get(status, "pulls"), i, job)
        if (*earliest_open_bucket(job))
            json_array_append_new(
                warnings,
                json_sprintf(
                    "Job %s has %lld buckets to take from %s on, which `landfall pull status` lists. If "
                    "one was taken after the backup, Kafka gets it twice, and its files are right only "
                    "if the source gives the same rows in the same order. Otherwise run it with --again.",
                    document_string(job, "job"), number_at(job, "missing") + number_at(job, "failed"),
                    earliest_open_bucket(job)));
}

static void print_report(const json_t *report)
{
    SCOPED(buf_release) struct buf parts = {0};
    json_t *each;
    size_t i;
    json_array_foreach (json_object_get(report, "databases"), i, each)
        buf_printf(&parts, ", %s", json_string_value(each));
    print_line(stdout, "Restored from %s: the audit trail%s%s.", document_string(report, "time"),
               buf_text(&parts),
               json_is_true(json_object_get(report, "has_files")) ? ", and this replica's files" : "");
    if (!parts.len || !json_is_true(json_object_get(report, "has_files")))
        puts("What was still there is newer than the backup, and stays as it is.");
    json_array_foreach (json_object_get(report, "backlog"), i, each)
        if (number_at(each, "delivered"))
            print_line(stdout,
                       "%lld segments of the buffer of %s have been delivered, and are not sent again.",
                       number_at(each, "delivered"), document_string(each, "sink"));
    json_array_foreach (json_object_get(report, "warnings"), i, each)
        print_line(stdout, "- %s", json_string_value(each));
}

static bool read_choice(const struct call *call, enum backlog_choice *out, struct error *err)
{
    const char *word = call_value(call, "backlog");
    *out = !word ? BACKLOG_ASK : strcmp(word, "keep") == 0 ? BACKLOG_KEEP : BACKLOG_DROP;
    return *out != BACKLOG_DROP || strcmp(word, "drop") == 0 ||
           fail(err, ERROR_CONFIG, "--backlog must be keep or drop");
}

static enum exit_code run_restore(struct call *call)
{
    struct error err;
    enum backlog_choice choice;
    SCOPED(gateway_release)
    struct gateway *gateway = read_choice(call, &choice, &err) ? call_gateway(call, &err) : NULL;
    struct pulls *pulls = gateway ? pulls_open(gateway, &err) : NULL;
    struct backup backup = backup_of(call, gateway);
    json_auto_t *report = pulls ? backup_restore(&backup, choice, &err) : NULL;
    if (report)
        warn_of_pulls(pulls, gateway, report);
    pulls_close(pulls);
    if (!report)
        return call_failed(&err);
    if (call_has(call, "json"))
        print_json(json_incref(report));
    else
        print_report(report);
    return EXIT_OK;
}

const struct command backup_command = {
    .name = "backup",
    .arguments = "FILE",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Copy the state to a file, beside a running server.",
    .description = "It holds the databases, a fleet's too, and this replica's buffers. It does not hold the\n"
                   "settings, schemas, policies or landed data.",
    .example = "landfall backup /var/backups/landfall/monday.backup",
    .flags = (const struct flag[]){FLAG_JSON, {0}},
    .run = run_backup,
};

const struct command restore_command = {
    .name = "restore",
    .arguments = "FILE",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Put back from a backup the state that has been lost.",
    .description =
        "Stop the server first. Nothing that is still there is overwritten. It says what may be lost\n"
        "or land twice, and which changes to make again.",
    .example = "landfall restore /var/backups/landfall/monday.backup",
    .flags = (const struct flag[]){{"backlog", "keep|drop",
                                    "What to do with its records, if someone has been erased since."},
                                   FLAG_JSON,
                                   {0}},
    .run = run_restore,
};
