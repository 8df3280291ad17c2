/* The allow-list. A name reaches a query only after the database itself has listed it. */
#include "lib/publish/private.h"

#include "lib/base/typo.h"
#include "lib/config/document.h"
#include "lib/publish/extract.h"
#include "lib/record/transform.h"
#include "lib/schema/shape.h"

static void add_choice(json_t *choices, const char *table_name, const char *origin)
{
    json_array_append_new(choices,
                          json_pack("{so, ss}", "table_name", document_text(table_name), "origin", origin));
}

static bool allows_landed(const struct publisher *publisher, const char *table_name)
{
    for (size_t i = 0; i < publisher->settings.tables.count; i++)
        if (slice_equal_nocase(slice_of(publisher->settings.tables.items[i]), slice_of(table_name)))
            return true;
    return false;
}

/* A NULL name stands for the SQL source. */
static bool is_withdrawn(struct publisher *publisher, const char *table_name)
{
    LOCKED(&publisher->mutex);
    for (size_t i = 0; table_name && i < publisher->settings.tables.count; i++)
        if (slice_equal_nocase(slice_of(publisher->settings.tables.items[i]), slice_of(table_name)))
            return publisher->table_is_withdrawn[i];
    return publisher->source_is_withdrawn;
}

static void add_landed(struct publisher *publisher, json_t *choices)
{
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(publisher->gateway);
    for (size_t i = 0; i < catalog->table_count; i++) {
        const char *name = catalog->tables[i].name;
        if (allows_landed(publisher, name) && !is_withdrawn(publisher, name))
            add_choice(choices, name, ORIGIN_LANDED);
    }
}

static bool add_relations(struct publisher *publisher, json_t *choices, struct error *err)
{
    if (!publisher->source || is_withdrawn(publisher, NULL))
        return true;
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(connection_release)
    struct connection *connection = source_connect(publisher->source, &publisher->stop, err);
    struct relations relations;
    if (!connection ||
        !connection_relations(connection, publisher->settings.schema, &arena, &relations, err)) {
        err->kind = ERROR_UNAVAILABLE; /* whatever the cause, it takes nothing off the list */
        return false;
    }
    for (size_t i = 0; i < relations.count; i++)
        if (!allows_landed(publisher, relations.items[i].name))
            add_choice(choices, relations.items[i].name, ORIGIN_SOURCE);
    return true;
}

bool publisher_choices(struct publisher *publisher, json_t *choices, struct error *err)
{
    add_landed(publisher, choices);
    return add_relations(publisher, choices, err);
}

static bool not_allowed(struct error *err)
{
    return fail(err, ERROR_INVALID,
                "table_name: is not among what may be published (see \"publish\" in the settings)");
}

bool origin_find(struct publisher *publisher, struct dataset *dataset, struct arena *arena, struct error *err)
{
    json_auto_t *choices = json_array();
    const char *origin = allows_landed(publisher, dataset->table_name) ? ORIGIN_LANDED : ORIGIN_SOURCE;
    if (dataset->origin && strcmp(dataset->origin, origin) != 0)
        return not_allowed(err);
    if (strcmp(origin, ORIGIN_LANDED) == 0)
        add_landed(publisher, choices);
    else if (!add_relations(publisher, choices, err))
        return false;

    /* Snowflake's names are in capitals, and few type them so. A registered name never moves to another. */
    const char *found = NULL;
    size_t alike = 0;
    for (size_t i = 0; i < json_array_size(choices); i++) {
        const char *name = json_string_value(json_object_get(json_array_get(choices, i), "table_name"));
        if (strcmp(name, dataset->table_name) == 0) {
            dataset->origin = origin;
            return true;
        }
        if (!dataset->origin && slice_equal_nocase(slice_of(name), slice_of(dataset->table_name))) {
            found = name;
            alike++;
        }
    }
    if (alike != 1)
        return not_allowed(err);
    dataset->table_name = arena_text(arena, slice_of(found));
    dataset->origin = origin;
    return true;
}

struct rows *origin_query(const struct publisher *publisher, struct connection *connection,
                          const struct dataset *dataset, const char *condition, struct error *err)
{
    SCOPED(buf_release) struct buf sql = {0};
    buf_add_text(&sql, json_array_size(dataset->columns) ? "SELECT " : "SELECT *");
    for (size_t i = 0; i < json_array_size(dataset->columns); i++) {
        buf_add_text(&sql, i ? ", " : "");
        connection_quote(connection, &sql, json_string_value(json_array_get(dataset->columns, i)));
    }
    buf_add_text(&sql, " FROM ");
    if (*publisher->settings.schema) {
        connection_quote(connection, &sql, publisher->settings.schema);
        buf_add_char(&sql, '.');
    }
    connection_quote(connection, &sql, dataset->table_name);
    if (condition)
        buf_printf(&sql, " WHERE %s", condition);
    struct query query = {.sql = buf_text(&sql)};
    return buf_check(&sql, err) ? connection_query(connection, &query, err) : NULL;
}

static bool no_such_column(const char *name, struct error *err)
{
    return fail(err, ERROR_INVALID, "columns: the table has none called \"%.100s\"", name);
}

static bool check_source_columns(struct publisher *publisher, const struct dataset *dataset,
                                 struct error *err)
{
    struct dataset whole = {.table_name = dataset->table_name};
    SCOPED(connection_release)
    struct connection *connection = source_connect(publisher->source, &publisher->stop, err);
    SCOPED(rows_release)
    struct rows *rows = connection ? origin_query(publisher, connection, &whole, "1 = 0", err) : NULL;
    for (size_t i = 0; rows && i < json_array_size(dataset->columns); i++) {
        const char *name = json_string_value(json_array_get(dataset->columns, i));
        size_t column = 0;
        while (column < rows->column_count && strcmp(rows->columns[column].name, name) != 0)
            column++;
        if (column == rows->column_count)
            return no_such_column(name, err);
    }
    return rows != NULL;
}

/* A column need not be declared: naming it is how such a member comes to be published. */
static bool check_landed_column(const struct table *table, const struct shape *shape, const char *name,
                                struct error *err)
{
    if (table_drops_column(table, slice_of(name)))
        return fail(err, ERROR_INVALID, "columns: the table's transform drops \"%.100s\"", name);
    if (shape_declares(shape, slice_of(name)) || transform_addition(table->transform, slice_of(name)) ||
        (table->transform && slice_equal(table->transform->stamp, slice_of(name))))
        return true;
    struct slice declared;
    for (size_t i = 0; (declared = shape_declared_key(shape, i)).ptr; i++)
        if (typo_of(slice_of(name), declared))
            return fail(err, ERROR_INVALID,
                        "columns: the table has none called \"%.100s\"; did you mean \"%.*s\"?", name,
                        SLICE_ARG(declared));
    return !(shape_types(shape) & TYPE_OBJECT) || !shape_forbids(shape, slice_of(name)) ||
           no_such_column(name, err);
}

static bool check_landed_columns(const struct publisher *publisher, const struct dataset *dataset,
                                 struct error *err)
{
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(publisher->gateway);
    SCOPED(arena_release) struct arena arena = {0};
    const struct table *table = catalog_table(catalog, slice_of(dataset->table_name));
    const struct table_version *version = table ? table_version(table, NULL, err) : NULL;
    if (!version)
        return !table && not_allowed(err);
    struct shape *shape = shape_of_schema(version->schema, &arena);
    for (size_t i = 0; i < json_array_size(dataset->columns); i++) {
        const char *name = json_string_value(json_array_get(dataset->columns, i));
        if (!check_landed_column(table, shape, name, err))
            return false;
    }
    return true;
}

bool origin_check_columns(struct publisher *publisher, const struct dataset *dataset, struct error *err)
{
    if (json_array_size(dataset->columns) == 0)
        return true;
    return strcmp(dataset->origin, ORIGIN_LANDED) == 0 ? check_landed_columns(publisher, dataset, err)
                                                       : check_source_columns(publisher, dataset, err);
}

static bool is_text(struct value value)
{
    if (value.type == VALUE_JSON) /* only a number starts with a minus */
        return !slice_starts_with(value.text, SLICE("-"));
    return value.type != VALUE_NULL && value.type != VALUE_BOOLEAN && value.type != VALUE_INTEGER &&
           value.type != VALUE_DECIMAL && value.type != VALUE_FLOAT;
}

bool extract_source(struct extract *extract, struct publisher *publisher, const struct dataset *dataset,
                    struct error *err)
{
    SCOPED(connection_release)
    struct connection *connection = source_connect(publisher->source, &publisher->stop, err);
    SCOPED(rows_release)
    struct rows *rows = connection ? origin_query(publisher, connection, dataset, NULL, err) : NULL;
    if (!rows || !extract_begin(extract, err))
        return false;
    for (size_t i = 0; i < rows->column_count; i++)
        extract_add_field(extract, slice_of(rows->columns[i].name), true);
    enum fetch_result result = FETCH_FAILED;
    while (extract_end_line(extract, err) && (result = rows_next(rows, err)) == FETCH_ROW)
        for (size_t i = 0; i < rows->column_count; i++) {
            struct value value = rows->values[i];
            extract_add_field(extract, value.type == VALUE_NULL ? SLICE("") : value.text, is_text(value));
        }
    return result == FETCH_END;
}
