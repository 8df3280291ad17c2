#include "lib/catalog/table_settings.h"

#include <ctype.h>
#include <strings.h>

#include "lib/base/name.h"
#include "lib/base/typo.h"
#include "lib/catalog/remote_schema.h"
#include "lib/decode/csv_options.h"
#include "lib/record/transform.h"

/* "defaults" is read into this, and then the table's own entry over it. */
struct table_config {
    struct table table;
    struct strings sinks;
    json_t *dedupe, *transform, *schema, *columns, *csv;
};

static const char *const on_invalid_names[] = {
    [ON_INVALID_REJECT] = "reject", [ON_INVALID_SPLIT] = "split", NULL};

#define TABLE_OPTION(key, field, kind) OPTION_AS(key, struct table_config, field, kind)

enum { OPTIONS_OF_ONE_TABLE = 3 }; /* the first rows make no sense as defaults */

static const struct option_spec options[] = {
    {TABLE_OPTION("path", table.path, OPTION_STRING),
     .help = "Another path that takes this table's POSTs, such as `/`. Not in `defaults`."},
    {TABLE_OPTION("schema", schema, OPTION_JSON),
     .help = "A URL to take the schema from, in place of the table's file. Not in `defaults`."},
    {TABLE_OPTION("columns", columns, OPTION_OBJECT),
     .help =
         "From JSON Pointer to [the type of its column](parquet.md#changing-a-column). Not in `defaults`."},
    {TABLE_OPTION("raw", table.columns.raw, OPTION_BOOL),
     .help = "Gives a typed table the column `_raw`, with each record as JSON text."},
    {TABLE_OPTION("sinks", sinks, OPTION_STRINGS),
     .help = "Up to 8 sinks, which must all store a request. By default `landing`, or the only sink."},
    {TABLE_OPTION("records", table.body.envelope.records, OPTION_STRING),
     .help = "A JSON Pointer to the batch, or the one record, [in each value of a body](envelopes.md)."},
    {TABLE_OPTION("on_invalid", table.on_invalid, OPTION_CHOICE), .choices = on_invalid_names,
     .help = "`reject`, the default, refuses the whole request. `split` lands the good records."},
    {TABLE_OPTION("dedupe", dedupe, OPTION_JSON),
     .help = "Stands in for a missing `Idempotency-Key`: `\"body\"`, an object with `header`, or `false`."},
    {TABLE_OPTION("formats", table.validation.formats, OPTION_BOOL),
     .help = "Whether `format` is asserted. It is by default."},
    {TABLE_OPTION("naive_times", table.validation.naive_times, OPTION_BOOL),
     .help = "Lets a `date-time` go without an offset. Off by default."},
    {TABLE_OPTION("key", table.key, OPTION_STRING), .help = "A JSON Pointer to the Kafka key."},
    {TABLE_OPTION("subject", table.subject, OPTION_STRING),
     .help = "A JSON Pointer to the field that names a record's person, for `landfall erase`."},
    {TABLE_OPTION("body_bytes", table.body_bytes, OPTION_BYTES), .min = 1, .max = MAX_BODY_BYTES,
     .help = "The largest body. By default `limits.body_bytes`."},
    {TABLE_OPTION("expect_every", table.expect_every_ms, OPTION_DURATION),
     .help = "How long the table may go without a delivery before it counts as late."},
    {TABLE_OPTION("retention", table.retention_ms, OPTION_DURATION),
     .help = "How long landed data is kept, such as `400d`. By default, or with 0, for ever."},
    {TABLE_OPTION("reject_retention", table.reject_retention_ms, OPTION_DURATION),
     .help = "How long rejects are kept. By default 30 days with a `drop` or `hash`, or else for ever."},
    {TABLE_OPTION("csv", csv, OPTION_OBJECT),
     .help = "Settles what [CSV files](csv.md#settings) leave open, such as the order of day and month."},
    {TABLE_OPTION("transform", transform, OPTION_OBJECT),
     .help = "Fields to drop, hash or add before records land."},
    {0},
};
DESCRIBE_OPTIONS(options, "settings.tables.*");
DESCRIBE_OPTIONS(options + OPTIONS_OF_ONE_TABLE, "settings.defaults");

static const struct option_spec dedupe_options[] = {
    {OPTION(struct dedupe, header, OPTION_STRING), .required = true,
     .help = "The header in which senders name a delivery, such as `X-Delivery-Id`."},
    {0},
};
DESCRIBE_OPTIONS(dedupe_options, "settings.tables.*.dedupe");

static bool read_dedupe(struct dedupe *dedupe, json_t *setting, const struct option_scope *scope,
                        struct error *err)
{
    *dedupe = (struct dedupe){slice_equal(slice_of(json_string_value(setting)), SLICE("body"))};
    if (!json_is_object(setting))
        return dedupe->by_body || json_is_false(setting) ||
               option_fail(scope, "dedupe", err,
                           "must be \"body\", {\"header\": \"X-Delivery-Id\"} or false");
    struct option_scope inner = option_scope_enter(scope, "dedupe");
    if (!options_read(&inner, setting, dedupe_options, dedupe, err))
        return false;
    return (dedupe->header[0] && !strpbrk(dedupe->header, ": \t\r\n")) ||
           option_fail(&inner, "header", err, "must be a header's name, with no colon or space");
}

static bool find_sinks(struct table *table, struct strings names, const struct load_base *base,
                       const struct option_scope *scope, struct error *err)
{
    if (names.count == 0 || names.count > TABLE_MAX_SINKS)
        return option_fail(scope, "sinks", err, "must name from 1 to %d sinks", TABLE_MAX_SINKS);
    for (table->sink_count = 0; table->sink_count < names.count; table->sink_count++) {
        const char *name = names.items[table->sink_count];
        struct sink *sink = NULL;
        struct hint hint = {slice_of(name)};
        for (size_t i = 0; !sink && i < base->sink_count; i++) {
            sink = strcmp(base->sinks[i]->name, name) == 0 ? base->sinks[i] : NULL;
            typo_consider(&hint, base->sinks[i]->name);
        }
        if (!sink)
            return option_fail(scope, "sinks", err, "there is no sink \"%s\" (a new one needs a restart)%s",
                               name, hint.text);
        for (size_t i = 0; i < table->sink_count; i++)
            if (table->sinks[i] == sink)
                return option_fail(scope, "sinks", err, "names \"%s\" twice", name);
        table->sinks[table->sink_count] = sink;
    }
    return true;
}

/* What it deletes cannot be put back, so a spelling that may be meant as longer is refused. */
static bool check_retention(const struct table *table, const json_t *setting,
                            const struct option_scope *scope, struct error *err)
{
    struct slice text = slice_trim(slice_of(json_string_value(setting)));
    if (!setting || !table->retention_ms)
        return true;
    if (!text.len || isdigit((unsigned char)text.ptr[text.len - 1]))
        return option_fail(scope, "retention", err, "needs a unit, as in \"400d\"");
    return tolower((unsigned char)text.ptr[text.len - 1]) != 'm' ||
           option_fail(
               scope, "retention", err,
               "m is minutes, and is easily meant as months: write days (\"180d\"), hours or seconds");
}

static bool read_layer(struct table_config *config, const struct load_base *base,
                       const struct option_scope *scope, json_t *object, const struct option_spec *specs,
                       struct error *err)
{
    struct table *table = &config->table;
    config->sinks = (struct strings){0};
    config->dedupe = config->transform = config->csv = NULL;
    if (!options_read(scope, object, specs, config, err) ||
        !check_retention(table, json_object_get(object, "retention"), scope, err) ||
        (config->dedupe && !read_dedupe(&table->dedupe, config->dedupe, scope, err)) ||
        (config->sinks.items && !find_sinks(table, config->sinks, base, scope, err)))
        return false;
    if (table->key && !pointer_is_valid(slice_of(table->key)))
        return option_fail(scope, "key", err, "must be a JSON Pointer, such as \"/user_id\"");
    if (table->subject &&
        (table->subject[0] != '/' || !pointer_is_valid(slice_of(table->subject)) ||
         slice_ends_with(slice_of(table->subject), SLICE("/")) || strstr(table->subject, "/*")))
        return option_fail(scope, "subject", err,
                           "must be a JSON Pointer to one field, such as \"/user_id\"");
    if (table->path &&
        (table->path[0] != '/' || strlen(table->path) > NAME_MAX_LENGTH || strpbrk(table->path, "?#% ")))
        return option_fail(scope, "path", err, "must be a plain path that starts with \"/\"");
    if (config->csv) {
        struct option_scope csv = option_scope_enter(scope, "csv");
        if (!(table->body.csv = csv_options_read(config->csv, table->body.csv, &csv, err)))
            return false;
    }
    if (!config->transform && !table->transform)
        return true;
    struct option_scope inner = option_scope_enter(scope, "transform");
    table->transform = transform_read(config->transform, table->transform, &inner, err);
    return table->transform != NULL;
}

/* Half of the steps, which leaves room for a sender's wrapping around it. */
static bool is_envelope_pointer(struct slice pointer)
{
    return pointer_is_valid(pointer) && !slice_ends_with(pointer, SLICE("/")) &&
           pointer_length(pointer) <= ENVELOPE_MAX_STEPS / 2 && !memmem(pointer.ptr, pointer.len, "/*", 2);
}

static bool read_envelope(struct table *table, const struct option_scope *scope, struct error *err)
{
    struct envelope *envelope = &table->body.envelope;
    struct slice records = slice_of(envelope->records);
    if (!is_envelope_pointer(records))
        return option_fail(scope, "records", err,
                           "must be a JSON Pointer such as \"/data\", with no * and at most %d steps",
                           ENVELOPE_MAX_STEPS / 2);
    *envelope = (struct envelope){records.len ? records.ptr : NULL};
    if (table->transform)
        envelope->context = table->transform->context;
    for (size_t i = 0; i < envelope->context.count; i++) {
        struct slice pointer = slice_of(envelope->context.items[i]);
        if (!is_envelope_pointer(pointer))
            return option_fail(scope, "transform.add", err,
                               "%s must lead to one value, with no * and in at most %d steps", pointer.ptr,
                               ENVELOPE_MAX_STEPS / 2);
        if (records.len && (pointer_holds(pointer, records) || pointer_holds(records, pointer)))
            return option_fail(scope, "transform.add", err,
                               "%s must lead to a value beside the records, which are at %s", pointer.ptr,
                               records.ptr);
    }
    return true;
}

static bool read_defaults(struct table_config *config, const struct load *load,
                          const struct option_scope *top, struct error *err)
{
    config->table.validation.formats = true;
    config->table.body_bytes = load->base.settings->limits.body_bytes;
    config->table.sinks[0] = load->base.default_sink;
    config->table.sink_count = config->table.sinks[0] != NULL;
    struct option_scope scope = option_scope_enter(top, "defaults");
    return read_layer(config, &load->base, &scope, load->settings->defaults, options + OPTIONS_OF_ONE_TABLE,
                      err);
}

static bool read_columns(struct table *table, json_t *settings, const struct option_scope *scope,
                         struct error *err)
{
    struct column_options *columns = &table->columns;
    columns->transform = table->transform;
    columns->naive_times = table->validation.naive_times;
    columns->overrides = arena_alloc(scope->arena, json_object_size(settings) * sizeof *columns->overrides);
    const char *pointer;
    json_t *type;
    json_object_foreach (settings, pointer, type) {
        if (!pointer_is_valid(slice_of(pointer)))
            return option_fail(scope, "columns", err, "\"%s\" is not a JSON Pointer, such as \"/eaten_at\"",
                               pointer);
        if (!json_is_string(type) || !column_type_is_known(json_string_value(type)))
            return option_fail(
                scope, "columns", err,
                "the type of %s must be one of string, json, long, integer, short, byte, double, "
                "float, decimal(p,s), boolean, date, timestamp or none",
                pointer);
        columns->overrides[columns->override_count++] =
            (struct column_override){pointer, json_string_value(type), .hint = {slice_of(pointer)}};
    }
    return true;
}

static json_t *own_entry(const struct settings *settings, const char *table)
{
    json_t *entry = json_object_get(settings->tables, table);
    const char *name;
    if (!entry) {
        json_object_foreach (settings->tables, name, entry)
            if (strcasecmp(name, table) == 0)
                return entry;
        return NULL;
    }
    return entry;
}

bool table_configure(struct table *table, const struct load *load, struct arena *arena, struct error *err)
{
    struct option_scope top = {arena, arena_text(arena, slice_of(load->settings->scope.file)),
                               arena_text(arena, slice_of(load->settings->scope.folder))};
    struct option_scope tables = option_scope_enter(&top, "tables");
    struct option_scope scope = option_scope_enter(&tables, table->name);
    struct table_config config = {*table};
    json_t *entry = own_entry(load->settings, table->name);
    if (!read_defaults(&config, load, &top, err) ||
        !read_layer(&config, &load->base, &scope, entry, options, err))
        return false;
    if (config.table.retention_ms && !table_file_sink(&config.table) &&
        json_object_get(own_entry(load->settings, table->name), "retention"))
        return option_fail(&scope, "retention", err, "needs a sink that keeps files");
    *table = config.table;
    table->subject_is_inherited = !json_object_get(entry, "subject");
    if (!read_envelope(table, &scope, err) || !read_columns(table, config.columns, &scope, err))
        return false;
    if (!config.schema)
        return true;
    struct option_scope inner = option_scope_enter(&scope, "schema");
    table->remote = remote_schema_read(config.schema, &inner, table->name, load->base.settings->state, err);
    return table->remote != NULL;
}

bool table_read_defaults(struct catalog *catalog, const struct load *load, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct option_scope top = {&arena, load->settings->scope.file, load->settings->scope.folder};
    struct table_config config = {0};
    if (!read_defaults(&config, load, &top, err))
        return false;
    catalog->reject_retention_ms = config.table.reject_retention_ms;
    return true;
}

void table_collect_transforms(json_t *entry, json_t *list)
{
    if (entry && !json_is_object(entry))
        json_array_append(list, entry);
    const char *key;
    json_t *value;
    json_object_foreach (entry, key, value) {
        const struct option_spec *known = options;
        while (known->name && strcmp(known->name, key) != 0)
            known++;
        bool has_strayed =
            !known->name && (json_is_object(value) || json_is_array(value) ||
                             slice_starts_with(slice_of(json_string_value(value)), SLICE("/")));
        if (has_strayed || strcmp(key, "transform") == 0)
            json_array_append(list, value);
    }
}
