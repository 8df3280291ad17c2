#include "lib/config/document.h"
#include "lib/record/body.h"
#include "lib/record/reader.h"
#include "lib/schema/diff.h"
#include "lib/sink/files.h"
#include "server/commands/schema.h"
#include "server/commands/schema_flags.h"

static const char *const risk_names[] = {[RISK_NO] = "no", [RISK_UNKNOWN] = "unknown", [RISK_YES] = "yes"};

/* The new schema, tried on a table's landed files. */
struct trial {
    const struct schema *schema;
    const struct table *table;
    struct store *store;
    unsigned most_depth;
    bool prints;
    size_t files, records, refused;
    json_t *errors; /* the first few */
};

static void note_refusal(struct trial *trial, const char *key, const struct violations *list)
{
    trial->refused++;
    if (json_array_size(trial->errors) >= VIOLATIONS_LISTED)
        return;
    json_auto_t *errors = violations_to_json(list);
    json_t *error;
    size_t i;
    json_array_foreach (errors, i, error)
        json_object_set_new(error, "file", document_text(key));
    json_array_extend(trial->errors, errors);
    progress_end();
    if (trial->prints)
        print_violations(key, list);
}

static bool try_text(struct trial *trial, const char *key, struct slice text, struct error *err)
{
    const struct reader_options options = {.most_depth = trial->most_depth, .array_is_record = true};
    SCOPED(reader_release) struct reader *reader = reader_open(text, &options);
    struct record record;
    enum read_result result;
    for (; (result = reader_next(reader, &record, err)) == READ_RECORD; trial->records++) {
        SCOPED(arena_release) struct arena arena = {0};
        struct violations list = {.arena = &arena, .record = record.index};
        bool explains = json_array_size(trial->errors) < VIOLATIONS_LISTED;
        if (schema_validate(trial->schema, record.root, &trial->table->validation, explains ? &list : NULL))
            continue;
        for (size_t i = 0; i < list.count; i++)
            list.items[i].line = reader_line_of(reader, record.source.ptr);
        note_refusal(trial, key, &list);
    }
    return result == READ_END;
}

static bool try_file(void *context, const struct store_entry *entry, struct error *err)
{
    struct trial *trial = context;
    SCOPED(buf_release) struct buf stored = {0};
    SCOPED(buf_release) struct buf inflated = {0};
    bool is_packed = slice_ends_with(slice_of(entry->key), SLICE(".json.gz"));
    /* Downstream jobs leave markers of their own here, and may take a file away at any time. */
    if (!is_packed && !slice_ends_with(slice_of(entry->key), SLICE(".json")))
        return true;
    if (!store_read(trial->store, entry->key, (struct byte_range){0}, &stored, err))
        return err->kind == ERROR_NOT_FOUND;
    progress_show("Trying landed files", ++trial->files, 0);
    if (is_packed && !body_inflate(buf_slice(&stored), ENCODING_GZIP, SIZE_MAX / 4, &inflated, err))
        return fail_within(err, "%s", entry->key);
    const struct buf *text = is_packed ? &inflated : &stored;
    return text->len == 0 || try_text(trial, entry->key, buf_slice(text), err) ||
           fail_within(err, "%s", entry->key);
}

static bool try_landed(struct call *call, struct trial *trial, struct error *err)
{
    struct sink *sink = table_file_sink(trial->table);
    trial->store = sink->store;
    bool done = store_walk_keys(sink->store,
                                files_table_folder(sink, ZONE_INCOMING, trial->table->name, &call->arena),
                                try_file, trial, err);
    progress_end();
    if (done && trial->prints)
        print_line(stdout, "The new schema refuses %zu of the %zu records that have landed in %s.",
                   trial->refused, trial->records, trial->table->name);
    return done;
}

/* Lists the changes in `rows`, and returns whether any can break those whom the caller cares about. */
static bool list_changes(const struct schema_change *changes, const char *only, json_t *rows)
{
    bool for_senders = !only || strcmp(only, "senders") == 0,
         for_readers = !only || strcmp(only, "readers") == 0;
    bool breaks = false;
    for (const struct schema_change *change = changes; change; change = change->next) {
        breaks |= (for_senders && change->sender != RISK_NO) || (for_readers && change->reader != RISK_NO);
        json_array_append_new(
            rows, json_pack("{s:o, s:o, s:s, s:s}", "pointer", document_text(change->pointer), "change",
                            document_text(change->message), "breaks_senders", risk_names[change->sender],
                            "breaks_readers", risk_names[change->reader]));
    }
    return breaks;
}

static enum exit_code compare(struct call *call, const struct schema *before, struct trial *trial)
{
    static const char *const columns[] = {"breaks_senders", "breaks_readers", "pointer", "change", NULL};
    json_auto_t *rows = json_array();
    json_auto_t *errors = json_array();
    bool breaks =
        list_changes(schema_diff(before, trial->schema, &call->arena), call_value(call, "for"), rows);
    trial->errors = errors;
    trial->prints = !call_has(call, "json");
    if (trial->prints && json_array_size(rows))
        print_table(rows, columns);
    else if (trial->prints)
        print_line(stdout, "The schemas have no differences that bear on a record.");
    struct error err;
    if (trial->table && !try_landed(call, trial, &err))
        return call_failed(&err);
    breaks |= trial->refused > 0;
    if (!trial->prints) {
        json_t *report = json_pack("{s:b, s:O}", "breaking", breaks, "changes", rows);
        if (trial->table)
            json_object_set_new(report, "landed",
                                json_pack("{s:I, s:I, s:I, s:O}", "files", (json_int_t)trial->files,
                                          "records", (json_int_t)trial->records, "refused",
                                          (json_int_t)trial->refused, "errors", errors));
        print_json(report);
    }
    return breaks ? EXIT_FAILED : EXIT_OK;
}

static struct schema *old_schema(struct call *call, const struct settings *settings,
                                 const struct table *table, struct error *err)
{
    if (call->arguments.count == 2)
        return call_schema(call, settings, call->arguments.items[0], err);
    if (!table) {
        error_set(err, ERROR_CONFIG, "name the old and the new schema, or give --against");
        return NULL;
    }
    const struct table_version *version = table_version(table, NULL, err);
    if (!version)
        err->kind = ERROR_CONFIG;
    return version ? schema_ref(version->schema) : NULL;
}

/* Both are NULL without --against. */
static enum exit_code diff_files(struct call *call, const struct settings *settings,
                                 const struct table *table)
{
    struct error err;
    const char *new_path = call->arguments.items[call->arguments.count - 1];
    SCOPED(schema_release) struct schema *before = old_schema(call, settings, table, &err);
    SCOPED(schema_release) struct schema *after = before ? call_schema(call, settings, new_path, &err) : NULL;
    if (!after)
        return call_failed(&err);
    return compare(
        call, before,
        &(struct trial){after, table, .most_depth = settings ? (unsigned)settings->limits.depth : 0});
}

static enum exit_code run_diff(struct call *call)
{
    struct error err;
    const char *only = call_value(call, "for"), *name = call_value(call, "against");
    if (only && strcmp(only, "senders") != 0 && strcmp(only, "readers") != 0) {
        error_set(&err, ERROR_CONFIG, "--for takes senders or readers");
        return call_failed(&err);
    }
    if (!name)
        return diff_files(call, NULL, NULL);
    SCOPED(gateway_release) struct gateway *gateway = call_gateway(call, &err);
    if (!gateway)
        return call_failed(&err);
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(gateway);
    const struct table *table = call_table(catalog, name, &err);
    if (table && table_file_sink(table))
        return diff_files(call, gateway->settings, table);
    if (table)
        error_set(&err, ERROR_CONFIG, "no sink of %s keeps files, so there are none to try", table->name);
    return call_failed(&err);
}

static const struct flag diff_flags[] = {
    {"against", "TABLE", "Also try NEW on the table's landed files. OLD may then be left out."},
    {"for", "WHOM", "Exit 1 only for what can break \"senders\", or only \"readers\"."},
    FLAGS_OF_SCHEMA_FILES,
    FLAG_JSON,
    {0},
};

const struct command schema_diff_command = {
    .name = "diff",
    .arguments = "OLD NEW",
    .least_arguments = 1,
    .most_arguments = 2,
    .summary = "List the changes between two schemas, and whom they can break.",
    .description = "A change breaks senders if a record that passed can now be refused, and readers if a "
                   "record can now\n"
                   "land that could not before. Exits 1 if any answer is yes or unknown.",
    .example = "landfall schema diff schemas/meal.json meal-new.json --against meal",
    .flags = diff_flags,
    .run = run_diff,
};
