#include <sys/stat.h>

#include "cli/schema.h"
#include "cli/schema_flags.h"
#include "lib/catalog/fit.h"
#include "lib/config/document.h"
#include "lib/schema/diff/diff.h"
#include "lib/sink/delta.h"
#include "lib/sink/landed.h"

static const char *const risk_names[] = {[RISK_NO] = "no", [RISK_UNKNOWN] = "unknown", [RISK_YES] = "yes"};

/* The new schema, tried on a table's landed files. */
struct trial {
    const struct schema *schema;
    const struct catalog *catalog;
    const struct table *table; /* NULL if the schemas are of no table */
    struct landed_reader landed;
    bool prints;
    size_t records, refused;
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

static bool try_record(struct landed_reader *landed, const struct record *record, struct error *err)
{
    (void)err;
    struct trial *trial = CONTAINER_OF(landed, struct trial, landed);
    if (record->index == 0)
        progress_show("Trying landed files", landed->files + 1, 0);
    trial->records++;
    SCOPED(arena_release) struct arena arena = {0};
    struct violations list = {.arena = &arena, .record = record->index};
    bool explains = json_array_size(trial->errors) < VIOLATIONS_LISTED;
    if (schema_validate(trial->schema, record->root, &trial->table->validation, explains ? &list : NULL))
        return true;
    for (size_t i = 0; i < list.count; i++)
        list.items[i].line = reader_line_of(landed->lines, record->source.ptr);
    note_refusal(trial, landed->key, &list);
    return true;
}

static bool try_landed(struct trial *trial, struct error *err)
{
    bool done = landed_read_table(&trial->landed, table_file_sink(trial->table), trial->table->name, err);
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

static void list_obstacle(json_t *rows, const char *where, const struct error *err)
{
    bool is_certain = err->kind == ERROR_INVALID || err->kind == ERROR_CONFIG;
    SCOPED(heap_release) char *change = must_printf("%s: %s", where, err->message);
    json_array_append_new(rows,
                          json_pack("{s:s, s:o, s:s, s:s}", "pointer", "", "change", document_text(change),
                                    "breaks_senders", risk_names[is_certain ? RISK_YES : RISK_UNKNOWN],
                                    "breaks_readers", risk_names[RISK_NO]));
}

static bool sink_would_take(struct sink *sink, const struct table *table, const struct proposal *proposal,
                            struct error *err)
{
    if (!sink->delta)
        return !sink->driver->would_take || sink->driver->would_take(sink, proposal, err);
    SCOPED(columns_release)
    struct columns *columns = columns_from_schema(proposal->schema, &table->columns, err);
    return columns && delta_would_take(sink_delta_table(sink, table->name), columns, true, err);
}

/* Lists what the table's own settings and sinks have against the new schema, and returns whether anything. */
static bool list_obstacles(struct call *call, const struct trial *trial, json_t *rows)
{
    size_t before = json_array_size(rows);
    struct error err;
    struct table changed = *trial->table;
    changed.versions = &(struct table_version){CURRENT_VERSION, (struct schema *)trial->schema};
    changed.version_count = 1;
    if (!table_check_fit(&changed, &err))
        list_obstacle(rows, "the table would stop", &err);

    struct proposal proposal = {changed.name, CURRENT_VERSION, trial->schema, changed.transform};
    proposal.clients.count = policy_set_count(trial->catalog->policies);
    proposal.clients.items = arena_alloc(&call->arena, proposal.clients.count * sizeof(char *));
    for (size_t i = 0; i < proposal.clients.count; i++)
        proposal.clients.items[i] = client_name(policy_set_client(trial->catalog->policies, i));
    for (size_t i = 0; i < changed.sink_count; i++)
        if (!sink_would_take(sink_direct(changed.sinks[i]), &changed, &proposal, &err))
            list_obstacle(rows, arena_printf(&call->arena, "the sink %s", changed.sinks[i]->name), &err);
    return json_array_size(rows) > before;
}

static const char *kind_of(struct arena *arena, const struct column *column)
{
    return column->is_json ? "json" : arena_text(arena, slice_of(column_type_name(column).text));
}

/* The same field, or the same part of a list or map. */
static const struct column *counterpart(const struct column *parent, const struct column *child, size_t place)
{
    for (size_t i = 0; child->name && i < parent->child_count; i++)
        if (strcmp(parent->children[i].name, child->name) == 0)
            return &parent->children[i];
    return child->name ? NULL : &parent->children[place];
}

static const char *path_of(struct arena *arena, const char *parent, const struct column *child)
{
    return child->name ? arena_printf(arena, "%s%s%s", parent, *parent ? "." : "", child->name)
                       : arena_printf(arena, "%s[]", parent);
}

/* Either column may be NULL. Returns whether one has changed its type, which no reader expects. */
static bool list_columns(struct arena *arena, const char *path, const struct column *before,
                         const struct column *after, json_t *rows)
{
    const char *was = before ? kind_of(arena, before) : NULL, *is = after ? kind_of(arena, after) : NULL;
    if (!before || !after || strcmp(was, is) != 0) {
        const char *change = !before ? "added" : !after ? "no longer filled" : "changes type";
        json_array_append_new(rows, json_pack("{s:o, s:s, s:s?, s:s?}", "column", document_text(path),
                                              "change", change, "old", was, "new", is));
        return before && after;
    }
    bool is_retyped = false;
    for (size_t i = 0; i < after->child_count; i++) {
        const struct column *child = &after->children[i];
        is_retyped |=
            list_columns(arena, path_of(arena, path, child), counterpart(before, child, i), child, rows);
    }
    for (size_t i = 0; i < before->child_count; i++)
        if (!counterpart(after, &before->children[i], i))
            list_columns(arena, path_of(arena, path, &before->children[i]), &before->children[i], NULL, rows);
    return is_retyped;
}

/* Returns whether the change breaks those whom the caller cares about. */
static bool compare_columns(struct call *call, const struct schema *before, const struct trial *trial,
                            json_t *changes, json_t *rows)
{
    const struct column_options *options =
        trial->table ? &trial->table->columns : &(struct column_options){0};
    const char *only = call_value(call, "for");
    struct error err;
    SCOPED(columns_release) struct columns *old = columns_from_schema(before, options, &err);
    SCOPED(columns_release) struct columns *new = columns_from_schema(trial->schema, options, &err);
    if (!new) {
        list_obstacle(changes, "it can have no columns", &err);
        return true;
    }
    return old && list_columns(&call->arena, "", &old->root, &new->root, rows) &&
           (!only || strcmp(only, "readers") == 0);
}

static void print_columns(const json_t *rows)
{
    putchar('\n');
    if (json_array_size(rows))
        print_table(rows, (const char *const[]){"column", "change", "old", "new", NULL});
    else
        print_line(stdout, "The columns stay as they are.");
}

static enum exit_code compare(struct call *call, const struct schema *before, struct trial *trial)
{
    static const char *const columns[] = {"breaks_senders", "breaks_readers", "pointer", "change", NULL};
    json_auto_t *rows = json_array();
    json_auto_t *errors = json_array();
    bool breaks =
        list_changes(schema_diff(before, trial->schema, &call->arena), call_value(call, "for"), rows);
    breaks |= trial->table && list_obstacles(call, trial, rows);
    bool has_columns = call_has(call, "columns") || (trial->table && table_is_typed(trial->table));
    json_auto_t *column_rows = json_array();
    breaks |= has_columns && compare_columns(call, before, trial, rows, column_rows);
    bool tries_landed = trial->table && call_has(call, "against") && table_file_sink(trial->table);
    trial->errors = errors;
    trial->prints = !call_has(call, "json");
    if (trial->prints && json_array_size(rows))
        print_table(rows, columns);
    else if (trial->prints)
        print_line(stdout, "The schemas have no differences that bear on a record.");
    if (trial->prints && has_columns)
        print_columns(column_rows);
    struct error err;
    if (tries_landed && !try_landed(trial, &err))
        return call_failed(&err);
    breaks |= trial->refused > 0;
    if (!trial->prints) {
        json_t *report = json_pack("{s:b, s:O}", "breaking", breaks, "changes", rows);
        if (has_columns)
            json_object_set(report, "columns", column_rows);
        if (tries_landed)
            json_object_set_new(report, "landed",
                                json_pack("{s:I, s:I, s:I, s:O}", "files", (json_int_t)trial->landed.files,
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
    print_schema_warnings(version);
    return version ? schema_ref(version->schema) : NULL;
}

/* The table whose schema file OLD is, if it is one's. */
static const struct table *table_of_file(struct call *call, const struct gateway *gateway,
                                         const struct catalog *catalog)
{
    struct stat given, own;
    for (size_t i = 0; i < catalog->table_count && stat(call->arguments.items[0], &given) == 0; i++) {
        const char *path =
            arena_printf(&call->arena, "%s/%s.json", gateway->settings->schemas, catalog->tables[i].name);
        if (stat(path, &own) == 0 && own.st_dev == given.st_dev && own.st_ino == given.st_ino)
            return &catalog->tables[i];
    }
    return NULL;
}

static enum exit_code run_diff(struct call *call)
{
    struct error err;
    const char *only = call_value(call, "for"), *name = call_value(call, "against");
    if (only && strcmp(only, "senders") != 0 && strcmp(only, "readers") != 0) {
        error_set(&err, ERROR_CONFIG, "--for takes senders or readers");
        return call_failed(&err);
    }
    bool has_gateway = name || (call->arguments.count == 2 && access(call->config, F_OK) == 0);
    SCOPED(gateway_release) struct gateway *gateway = has_gateway ? call_gateway(call, &err) : NULL;
    if (!gateway && name)
        return call_failed(&err);
    if (!gateway && has_gateway)
        print_line(stderr, "landfall: warning: no table's sinks were asked: %s", err.message);
    SCOPED(catalog_release) struct catalog *catalog = gateway ? gateway_catalog(gateway) : NULL;
    const struct table *table = name      ? call_table(catalog, name, &err)
                                : gateway ? table_of_file(call, gateway, catalog)
                                          : NULL;
    if (name && !table)
        return call_failed(&err);

    const struct settings *settings = table ? gateway->settings : NULL;
    const char *new_path = call->arguments.items[call->arguments.count - 1];
    SCOPED(schema_release) struct schema *before = old_schema(call, settings, table, &err);
    SCOPED(schema_release) struct schema *after = before ? call_schema(call, settings, new_path, &err) : NULL;
    if (!after)
        return call_failed(&err);
    struct landed_reader landed = {try_record, settings ? (unsigned)settings->limits.depth : 0,
                                   .skips_missing = true};
    return compare(call, before, &(struct trial){after, catalog, table, landed});
}

static const struct flag diff_flags[] = {
    {"against", "TABLE", "Also try NEW on the table's landed files. OLD may then be left out."},
    {"for", "WHOM", "Exit 1 only for what can break \"senders\", or only \"readers\"."},
    {"columns", NULL, "Also say what it does to the columns, as is done anyway for a typed table."},
    FLAGS_OF_SCHEMA_FILES,
    FLAG_JSON,
    {0},
};

const struct command schema_diff_command = {
    .name = "diff",
    .arguments = "OLD NEW",
    .min_arguments = 1,
    .max_arguments = 2,
    .summary = "List the changes between two schemas, and whom they can break.",
    .description =
        "A change breaks senders if a record that passed can now be refused, and readers if a "
        "record can now\n"
        "land that could not before. If OLD is a table's file, its settings and sinks are asked too.\n"
        "Exits 1 if any answer is yes or unknown.",
    .example = "landfall schema diff schemas/meal.json meal-new.json --against meal",
    .flags = diff_flags,
    .run = run_diff,
};
