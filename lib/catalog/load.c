#include "lib/catalog/load.h"

#include <strings.h>

#include "lib/base/name.h"
#include "lib/base/typo.h"
#include "lib/catalog/fit.h"
#include "lib/catalog/hash_keys.h"
#include "lib/catalog/refused.h"
#include "lib/catalog/remote_schema.h"
#include "lib/catalog/table_settings.h"
#include "lib/config/document.h"
#include "lib/sink/delta.h"
#include "lib/sink/files.h"
#include "lib/sink/landed.h"

/* A version of a table, as a file's name or a setting announces it. */
struct candidate {
    const char *table, *version;
    const char *path; /* NULL if only the settings know of the table */
};

struct builder {
    const struct load *load;
    struct catalog *catalog;
    struct schema_loader *loader;
    struct candidate *candidates;
    size_t count;
    bool folder_failed;
};

static void add_candidate(struct builder *builder, struct candidate candidate)
{
    builder->candidates = must_realloc(builder->candidates, builder->count + 1, sizeof candidate);
    builder->candidates[builder->count++] = candidate;
}

static const char *fault_in_table_name(struct slice name)
{
    if (!name_is_valid(name))
        return "a table's name is made of " NAME_RULE;
    return slice_equal_nocase(name, SLICE("check")) ? "no table may be named \"check\": /api/check is taken"
                                                    : NULL;
}

static bool version_is_valid(const char *version)
{
    size_t length = strlen(version);
    return isalnum((unsigned char)version[0]) && length <= NAME_MAX_LENGTH &&
           strcmp(version, CURRENT_VERSION) != 0 &&
           strspn(version, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-") == length;
}

static void consider_file(struct builder *builder, const char *file_name)
{
    struct arena *arena = &builder->catalog->arena;
    struct slice stem = slice_of(file_name);
    if (stem.len < strlen(".json") || strcasecmp(file_name + stem.len - strlen(".json"), ".json") != 0)
        return;
    stem.len -= strlen(".json");
    const char *path = path_join(arena, builder->load->base.settings->schemas, file_name);
    char *table = arena_text(arena, stem), *version = strchr(table, '@');
    if (version)
        *version++ = '\0';
    const char *fault = fault_in_table_name(slice_of(table));
    if (!fault && version && !version_is_valid(version))
        fault = "a version is made of letters, digits, '.', '_' and '-', and is not \"" CURRENT_VERSION "\"";
    if (fault)
        report_error(builder->load->reporter, "%s: %s", path, fault);
    else
        add_candidate(builder, (struct candidate){table, version ? version : CURRENT_VERSION, path});
}

/* A folder that cannot be read has not been emptied, so its tables stay. */
static void consider_previous_tables(struct builder *builder)
{
    const struct catalog *previous = builder->load->previous;
    struct arena *arena = &builder->catalog->arena;
    for (size_t i = 0; previous && i < previous->table_count; i++)
        for (size_t k = 0; k < previous->tables[i].version_count; k++)
            add_candidate(builder, (struct candidate){
                                       arena_text(arena, slice_of(previous->tables[i].name)),
                                       arena_text(arena, slice_of(previous->tables[i].versions[k].name))});
}

static bool has_twin(json_t *tables, const char *name)
{
    const char *other;
    json_t *entry;
    json_object_foreach (tables, other, entry)
        if (strcasecmp(other, name) == 0 && strcmp(other, name) != 0)
            return true;
    return false;
}

static bool consider_settings(struct builder *builder, struct error *err)
{
    const struct settings *settings = builder->load->settings;
    struct option_scope scope = settings->scope;
    scope.path = "tables";
    const char *name;
    json_t *entry;
    json_object_foreach (settings->tables, name, entry) {
        const char *fault = fault_in_table_name(slice_of(name));
        bool has_current = false;
        struct hint hint = {slice_of(name)};
        if (has_twin(settings->tables, name))
            fault = "differs from another entry only in letter case";
        for (size_t i = 0; i < builder->count; i++) {
            typo_consider(&hint, builder->candidates[i].table);
            if (strcasecmp(builder->candidates[i].table, name) != 0)
                continue;
            has_current |= strcmp(builder->candidates[i].version, CURRENT_VERSION) == 0 ||
                           !json_object_get(entry, "schema");
        }
        if (fault)
            return option_fail(&scope, name, err, "%s", fault);
        /* The table for which it was meant would go without. */
        if (!has_current && json_object_get(entry, "transform") && !json_object_get(entry, "schema") &&
            !builder->load->settings_in_use)
            return option_fail(&scope, name, err, "has a transform, but there is no %s/%s.json%s",
                               builder->load->base.settings->schemas, name, hint.text);
        if (!has_current)
            add_candidate(builder, (struct candidate){name, CURRENT_VERSION});
    }
    return true;
}

static int compare_candidates(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    int order = strcasecmp(a->table, b->table);
    order = order ? order : strverscmp(a->version, b->version);
    return order ? order : strcmp(a->table, b->table);
}

static struct schema *last_good_schema(const struct builder *builder, const struct candidate *candidate)
{
    const struct catalog *previous = builder->load->previous;
    const struct table *table = previous ? catalog_table(previous, slice_of(candidate->table)) : NULL;
    for (size_t i = 0; table && i < table->version_count; i++)
        if (strcmp(table->versions[i].name, candidate->version) == 0 && table->versions[i].schema)
            return schema_ref(table->versions[i].schema);
    return NULL;
}

/* A table that cannot be read just now holds up no schema: its records wait in the buffer. */
static bool delta_tables_take(const struct table *table, const struct columns *columns, struct error *err)
{
    for (size_t i = 0; i < table->sink_count; i++)
        if (table->sinks[i]->delta &&
            !delta_would_take(sink_delta_table(table->sinks[i], table->name), columns, false, err) &&
            err->kind == ERROR_INVALID)
            return false;
    return true;
}

/* Whether a Delta sink that has left the settings wrote such a folder. It may be this one, renamed. */
static bool may_have_been_delta(const struct load_base *base, struct sink *sink, const char *table)
{
    SCOPED(arena_release) struct arena arena = {0};
    const char *state = base->settings->state;
    struct strings names = delta_noted_sinks(&arena, state);
    for (size_t i = 0; sink->store && i < names.count; i++)
        if (!json_object_get(base->settings->sinks, names.items[i]) &&
            delta_find_notes(&arena, state, names.items[i],
                             files_table_folder(sink, ZONE_INCOMING, table, &arena)))
            return true;
    return false;
}

static bool avoids_delta_tables(const struct load_base *base, const struct table *table, struct error *err)
{
    for (size_t i = 0; i < table->sink_count; i++) {
        struct sink *sink = table->sinks[i];
        if (!landed_check_former_delta(sink, table->name, base->settings->state, err) ||
            (may_have_been_delta(base, sink, table->name) &&
             !landed_check_folder(sink, table->name, true, err)))
            return false;
    }
    return true;
}

static struct columns *columns_for(const struct table *table, const struct schema *schema, struct error *err)
{
    SCOPED(columns_release) struct columns *columns = columns_from_schema(schema, &table->columns, err);
    return columns && delta_tables_take(table, columns, err) ? columns_ref(columns) : NULL;
}

/* A new schema is good for a typed table only if it gives columns, and so it comes with them. */
static struct schema *load_schema(struct builder *builder, const struct table *table,
                                  const struct candidate *candidate, struct columns **columns)
{
    const struct load *load = builder->load;
    const char *path = candidate->path;
    struct schema *last_good = last_good_schema(builder, candidate);
    struct error err;
    if (table->remote && strcmp(candidate->version, CURRENT_VERSION) == 0) {
        if (path)
            report_warning(load->reporter, "%s is not used: the table's schema comes from a URL", path);
        if (!(path = remote_schema_path(table->remote, &err)))
            report_error(load->reporter, "%s", err.message);
        if (!path || access(path, F_OK) < 0)
            return last_good; /* not fetched yet */
    } else if (!path) {
        /* Unless the folder is unreadable, the file was deleted, and that retires its schema. */
        if (builder->folder_failed)
            return last_good;
        struct hint hint = {slice_of(table->name)};
        for (size_t i = 0; i < builder->count; i++)
            typo_consider(&hint, builder->candidates[i].table);
        report_error(load->reporter, "%s: tables.%s: there is no %s/%s.json%s", load->settings->scope.file,
                     table->name, load->base.settings->schemas, table->name, hint.text);
        schema_unref(last_good);
        return NULL;
    }
    if (load->keep_schemas)
        return last_good;
    struct schema *schema = schema_compile_file(builder->loader, path, &err);
    if (schema && table_is_typed(table) && !(*columns = columns_for(table, schema, &err))) {
        error_prefix(&err, "%s", path);
        schema_unref(schema);
        schema = NULL;
    }
    if (!schema) {
        report_error(load->reporter, "%s%s", err.message,
                     last_good ? " (the last good version stays in use)" : "");
        return last_good;
    }
    schema_unref(last_good);
    return schema;
}

static void drop_schema(void *schema)
{
    schema_unref(schema);
}

static void drop_columns(void *columns)
{
    columns_unref(columns);
}

/* For schemas that were kept from before, as the table's settings may have changed. */
static bool complete_columns(struct table *table, struct arena *arena, struct error *err)
{
    bool has_all_schemas = true;
    if (!table_is_typed(table))
        return true;
    count_rescued(table->name, 0); /* so that the first is seen as an increase */
    for (struct table_version *version = table->versions; version < table->versions + table->version_count;
         version++) {
        has_all_schemas &= version->schema != NULL;
        if (!version->schema || version->columns)
            continue;
        if (!(version->columns = columns_for(table, version->schema, err)))
            return false;
        arena_defer(arena, drop_columns, version->columns);
    }
    for (size_t i = 0; has_all_schemas && i < table->columns.override_count; i++) {
        const struct column_override *override = &table->columns.overrides[i];
        if (!override->is_used)
            return fail(err, ERROR_CONFIG, "columns: no column is at %s%s", override->pointer,
                        override->hint.text);
    }
    return true;
}

static struct slice folded(struct arena *arena, struct slice text)
{
    char *copy = arena_text(arena, text);
    for (char *c = copy; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    return slice_of(copy);
}

static bool index_table(struct builder *builder, struct table *table, struct error *err)
{
    struct catalog *catalog = builder->catalog;
    map_put(&catalog->by_name, folded(&catalog->arena, slice_of(table->name)), table);
    if (!table->path)
        return true;
    struct slice path = slice_of(table->path + strspn(table->path, "/"));
    while (slice_ends_with(path, SLICE("/")))
        path.len--;
    const struct table *rival = map_put(&catalog->by_path, folded(&catalog->arena, path), table);
    return !rival || fail(err, ERROR_CONFIG, "%s: tables %s and %s have the same path",
                          builder->load->settings->scope.file, rival->name, table->name);
}

static void stop_table(struct builder *builder, struct table *table, const char *reason)
{
    const struct load *load = builder->load;
    table->stopped = arena_text(&builder->catalog->arena, slice_of(reason));
    report_error(load->reporter, "%s: table %s is stopped: %s", load->settings->scope.file, table->name,
                 reason);
}

/* Returns whether the table may go on. `before` is the same table in the previous snapshot, if it had it. */
static bool stop_if_refused(struct builder *builder, struct table *table, const struct table *before)
{
    const struct refused *refused = builder->load->refused;
    table->awaits_settings = refused && (!before || before->awaits_settings);
    if (!table->awaits_settings && !(refused && refused_touches(refused, table->name)))
        return true;
    stop_table(builder, table, "the settings were refused, and they may hold a new transform for it");
    return false;
}

static bool add_table(struct builder *builder, const struct candidate *candidates, size_t count,
                      struct error *err)
{
    const struct load *load = builder->load;
    struct catalog *catalog = builder->catalog;
    struct table *table = &catalog->tables[catalog->table_count++];
    table->name = candidates[0].table;
    bool ambiguous = false;
    for (size_t i = 1; i < count && !ambiguous; i++) {
        ambiguous = strcmp(candidates[i].table, table->name) != 0;
        if (ambiguous)
            report_error(load->reporter, "%s: the names %s and %s differ only in letter case",
                         load->base.settings->schemas, table->name, candidates[i].table);
    }
    const struct table *before = load->previous ? catalog_table(load->previous, slice_of(table->name)) : NULL;
    if (ambiguous && before)
        table->name = arena_text(&catalog->arena, slice_of(before->name));
    if (!table_configure(table, load, &catalog->arena, err))
        return false;
    if (!table->sink_count) {
        fail(err, ERROR_CONFIG, "%s: tables.%s.sinks: name this table's sinks here or in \"defaults\"",
             load->settings->scope.file, table->name);
        if (!load->settings_in_use)
            return false;
        report_error(load->reporter, "%s", err->message);
    }

    table->versions = arena_alloc(&catalog->arena, count * sizeof *table->versions);
    for (size_t i = 0; i < count; i++) {
        if (i && strcmp(candidates[i].version, candidates[i - 1].version) == 0)
            continue;
        struct columns *columns = NULL;
        struct schema *schema = NULL; /* with nowhere to land, a table must accept nothing */
        if (table->sink_count)
            schema = ambiguous ? last_good_schema(builder, &candidates[i])
                               : load_schema(builder, table, &candidates[i], &columns);
        arena_defer(&catalog->arena, drop_schema, schema);
        arena_defer(&catalog->arena, drop_columns, columns);
        table->versions[table->version_count++] =
            (struct table_version){candidates[i].version, schema, columns};
    }
    struct error misfit;
    bool has_columns = complete_columns(table, &catalog->arena, &misfit);
    if (stop_if_refused(builder, table, before) &&
        !(has_columns && table_check_fit(table, &misfit) &&
          avoids_delta_tables(&load->base, table, &misfit) &&
          hash_keys_check(table, load->base.settings->state, &misfit)))
        stop_table(builder, table, misfit.message);
    return index_table(builder, table, err);
}

static bool add_tables(struct builder *builder, struct error *err)
{
    const struct load *load = builder->load;
    struct arena *arena = &builder->catalog->arena;
    struct strings names = {0};
    builder->folder_failed = !folder_list(load->base.settings->schemas, arena, &names, err);
    if (builder->folder_failed) {
        report_error(load->reporter, "%s", err->message);
        consider_previous_tables(builder);
    }
    for (size_t i = 0; i < names.count; i++)
        consider_file(builder, names.items[i]);
    if (!table_read_defaults(builder->catalog, load, err) || !consider_settings(builder, err))
        return false;
    if (!builder->count)
        return true;

    qsort(builder->candidates, builder->count, sizeof *builder->candidates, compare_candidates);
    builder->catalog->tables = arena_alloc(arena, builder->count * sizeof(struct table));
    for (size_t first = 0, end = 0; first < builder->count; first = end) {
        while (end < builder->count &&
               strcasecmp(builder->candidates[end].table, builder->candidates[first].table) == 0)
            end++;
        if (!add_table(builder, &builder->candidates[first], end - first, err))
            return false;
    }
    return true;
}

static void add_policies(struct catalog *catalog, const struct load *load)
{
    struct policy_set *previous = load->previous ? load->previous->policies : NULL;
    catalog->policies = load->keep_policies
                            ? policy_set_ref(previous)
                            : policy_set_load(load->base.settings->policies, previous, load->reporter);
    if (!load->keep_policies && !load->base.settings->tls.client_ca)
        policy_set_report_certificates(catalog->policies, load->reporter);
}

struct catalog *catalog_load(const struct load *load, struct error *err)
{
    const struct settings *fixed = load->base.settings;
    struct schema_loader_options options = {
        .mappings = fixed->mappings, .mapping_count = fixed->mapping_count, .warnings = load->reporter};
    struct catalog *catalog = catalog_ref(must_alloc(sizeof *catalog));
    document_keep(&catalog->arena, json_incref(load->settings->document));
    struct builder builder = {load, catalog, schema_loader_new(&options)};
    bool built = add_tables(&builder, err);
    schema_loader_free(builder.loader);
    free(builder.candidates);
    if (!built) {
        catalog_release(&catalog);
        return NULL;
    }
    add_policies(catalog, load);
    return catalog;
}

static void drop_catalog(void *catalog)
{
    catalog_release(&(struct catalog *){catalog});
}

struct catalog *catalog_with_new_policies(const struct load *load)
{
    struct catalog *catalog = catalog_ref(must_alloc(sizeof *catalog));
    arena_defer(&catalog->arena, drop_catalog, catalog_ref(load->previous));
    catalog->reject_retention_ms = load->previous->reject_retention_ms;
    catalog->table_count = load->previous->table_count;
    catalog->tables = arena_alloc(&catalog->arena, catalog->table_count * sizeof *catalog->tables);
    struct builder builder = {load, catalog};
    struct error ignored; /* these tables have been indexed before */
    for (size_t i = 0; i < catalog->table_count; i++) {
        catalog->tables[i] = load->previous->tables[i];
        stop_if_refused(&builder, &catalog->tables[i], &load->previous->tables[i]);
        index_table(&builder, &catalog->tables[i], &ignored);
    }
    add_policies(catalog, load);
    return catalog;
}
