/* A dataset's scope: what its extract shows, to whom, and from where. It is kept as JSON beside the extract.
 *   audience  "" for anyone, and otherwise the organisation's
 *   columns   their names; empty for all of a SQL table
 *   hidden    the table's rules, such as "drop /email"
 *   store     the sink that holds the extract */
#include "lib/publish/private.h"

#include "lib/config/document.h"
#include "lib/record/transform.h"
#include "lib/schema/shape.h"

bool table_drops_column(const struct table *table, struct slice name)
{
    SCOPED(buf_release) struct buf pointer = {0};
    pointer_add_key(&pointer, name);
    return pointer.failed || transform_drops(table->transform, buf_slice(&pointer));
}

static void add_column(json_t *columns, const struct table *table, struct slice name)
{
    if (!table_drops_column(table, name))
        json_array_append_new(columns, json_stringn(name.ptr, name.len));
}

static bool list_columns(json_t *columns, const struct dataset *dataset, const struct table *table,
                         struct error *err)
{
    const struct table_version *version = table_version(table, NULL, err);
    if (!version)
        return false;
    SCOPED(arena_release) struct arena arena = {0};
    struct shape *shape = shape_of_schema(version->schema, &arena);
    struct slice name;
    if (json_array_size(dataset->columns))
        for (size_t i = 0; i < json_array_size(dataset->columns); i++)
            add_column(columns, table, slice_of(json_string_value(json_array_get(dataset->columns, i))));
    else if (shape_types(shape) & TYPE_OBJECT)
        for (size_t i = 0; (name = shape_declared_key(shape, i)).ptr; i++)
            add_column(columns, table, name);
    else
        add_column(columns, table, WHOLE_RECORD);
    if (json_array_size(columns) > EXTRACT_MAX_COLUMNS)
        return fail(err, ERROR_INVALID, "columns: the schema declares more than %d: choose some",
                    EXTRACT_MAX_COLUMNS);
    return json_array_size(columns) ||
           fail(err, ERROR_INVALID,
                "columns: the table has none that its schema declares and that it keeps: name some");
}

static json_t *hiding_rules(const struct transform *transform)
{
    json_t *rules = json_array();
    for (size_t i = 0; transform && i < transform->rule_count; i++) {
        const struct transform_rule *rule = &transform->rules[i];
        if (rule->action != TRANSFORM_KEEP)
            json_array_append_new(
                rules,
                json_sprintf("%s %s", rule->action == TRANSFORM_DROP ? "drop" : "hash", rule->pointer));
    }
    return rules;
}

bool scope_of(struct publisher *publisher, const struct dataset *dataset, struct arena *arena, json_t **out,
              struct error *err)
{
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(publisher->gateway);
    bool is_landed = strcmp(dataset->origin, ORIGIN_LANDED) == 0;
    const struct table *table = is_landed ? catalog_table(catalog, slice_of(dataset->table_name)) : NULL;
    const char *audience = dataset_is_public(dataset)
                               ? ""
                               : arena_printf(arena, "members of %s", dataset->fields[FIELD_OWNER_ORG]);
    *out = document_keep(
        arena, json_pack("{ss, sO, so, ss?}", "audience", audience, "columns", dataset->columns, "hidden",
                         hiding_rules(table ? table->transform : NULL), "store", publisher->settings.store));
    if (!table)
        return true;
    json_auto_t *columns = json_array();
    bool has_columns = list_columns(columns, dataset, table, err);
    /* A schema that is broken for the while takes no column away. */
    bool is_unknown = !has_columns && err->kind != ERROR_INVALID;
    json_t *known =
        json_array_size(dataset->columns) ? dataset->columns : json_object_get(dataset->scope, "columns");
    json_object_set(*out, "columns", has_columns ? columns : is_unknown && known ? known : json_null());
    return has_columns;
}

static bool includes(const json_t *whole, const json_t *part)
{
    for (size_t i = 0; i < json_array_size(part); i++) {
        size_t j = 0;
        while (j < json_array_size(whole) && !json_equal(json_array_get(part, i), json_array_get(whole, j)))
            j++;
        if (j == json_array_size(whole))
            return false;
    }
    return true;
}

/* An empty list is every column, and null is none. */
static bool columns_cover(const json_t *allowed, const json_t *shown)
{
    if (!json_is_array(allowed))
        return json_is_null(shown);
    return json_array_size(allowed) == 0 || (json_array_size(shown) && includes(allowed, shown));
}

bool scope_covers(const json_t *scope, const json_t *earlier)
{
    const char *audience = document_string(scope, "audience");
    return json_object_size(earlier) &&
           (!*audience || strcmp(audience, document_string(earlier, "audience")) == 0) &&
           columns_cover(json_object_get(scope, "columns"), json_object_get(earlier, "columns")) &&
           includes(json_object_get(earlier, "hidden"), json_object_get(scope, "hidden")) &&
           json_equal(json_object_get(scope, "store"), json_object_get(earlier, "store"));
}

/* The list is read as it lies, with only the columns that every version has. */
void publisher_check(struct publisher *publisher, bool connects, struct reporter *reporter)
{
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(publisher->gateway);
    const struct gateway *gateway = publisher->gateway;
    if (!publisher->settings.portal)
        return;
    if (gateway->state->fleet && !gateway->settings->public_url && !publisher->settings.upload &&
        !publisher->store->driver->sign)
        report_warning(reporter,
                       "published links will lead to one replica: set public_url to the load balancer");
    SCOPED(db_release) struct db *db = db_open_read_only(gateway->settings->state, &publish_db);
    const char *sql = db ? "SELECT table_name, columns, user_version FROM datasets, pragma_user_version"
                           " WHERE state = ? AND origin = ?"
                         : "SELECT table_name, columns, 0 FROM datasets WHERE state = ? AND origin = ?";
    if (!db && !(connects && (db = state_look(gateway->state, &publish_db))))
        return;
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(db, sql, DB_ARGS(DB_INT(DATASET_ACTIVE), DB_TEXT(ORIGIN_LANDED)));
    while (db_next(&rows)) {
        const struct table *table = catalog_table(catalog, slice_of(db_text(&rows, 0)));
        json_auto_t *chosen = json_loads(slice_of(db_text(&rows, 1)).ptr, 0, NULL), *columns = json_array();
        struct error err;
        if (!table)
            continue;
        if (!list_columns(columns, &(struct dataset){.columns = chosen}, table, &err)) {
            if (err.kind == ERROR_INVALID)
                report_error(reporter,
                             "the dataset of %s: %s, with `landfall publish add %s --columns NAMES`",
                             table->name, err.message, table->name);
        } else if (db_int(&rows, 2) == 1 && json_array_size(chosen) == 0) {
            report_warning(
                reporter,
                "the dataset of %s will have only the properties that its schema declares: declare "
                "any other that should stay public, or name it in --columns",
                table->name);
        }
    }
}
