#include "lib/source/driver.h"

#include "lib/base/encode.h"

static const struct source_driver *const drivers[] = {
#if HAVE_ODBC
    &odbc_driver,
#endif
    &snowflake_driver,
};

static const struct source_driver *choose_driver(const struct option_scope *scope, json_t *settings,
                                                 json_t **rest, struct error *err)
{
    static const char *const types[] = {"odbc", "snowflake", NULL};
    static const struct option_spec type_option[] = {
        {.name = "type", .type = OPTION_CHOICE, .choices = types, .required = true},
        {0},
    };
    int type = 0;
    if (!options_read_some(scope, settings, type_option, &type, rest, err))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(drivers); i++)
        if (strcmp(drivers[i]->name, types[type]) == 0)
            return drivers[i];
    option_fail(scope, "type", err, "this build of Landfall was made without %s", types[type]);
    return NULL;
}

static bool read_source(struct source *source, const struct settings *settings, struct error *err)
{
    struct option_scope scope = settings->scope;
    scope.arena = &source->arena;
    scope = option_scope_enter(&scope, "sources");
    json_t *member = json_object_get(settings->sources, source->name), *rest;
    if (!member)
        return option_fail(&scope, NULL, err, "there is no source named \"%s\"", source->name);
    scope = option_scope_enter(&scope, source->name);
    const struct source_driver *driver = source->driver = choose_driver(&scope, member, &rest, err);
    if (!driver)
        return false;
    void *config = arena_alloc(&source->arena, driver->config_size);
    source->config = config;
    return options_read(&scope, rest, driver->options, config, err) &&
           (!driver->check || driver->check(config, &scope, err));
}

struct source *source_open(const struct settings *settings, const char *name, struct error *err)
{
    struct source *source = must_alloc(sizeof *source);
    source->name = arena_text(&source->arena, slice_of(name));
    if (!read_source(source, settings, err))
        source_release(&source);
    return source;
}

void source_release(struct source **source)
{
    if (*source)
        arena_release(&(*source)->arena);
    free(*source);
    *source = NULL;
}

static bool may_go_on(const struct connection *connection, struct error *err)
{
    return !connection->cancel || !latch_is_set(connection->cancel) ||
           fail(err, ERROR_UNAVAILABLE, "stopped");
}

/* Once only, though a driver may run queries of its own. */
static bool name_source(const struct connection *connection, struct error *err)
{
    return !slice_starts_with(slice_of(err->message), SLICE("source ")) &&
           fail_within(err, "source %s", connection->source->name);
}

bool database_fail(struct error *err, const char *sqlstate, const char *message)
{
    /* Databases quote the value that they could not convert. */
    if (strncmp(sqlstate, "22", 2) == 0)
        return fail(err, ERROR_INVALID,
                    "the database could not convert or compute a value (SQLSTATE %s); its message may quote "
                    "a row, so run the query by hand to see it, and check the form of any time bounds",
                    sqlstate);
    /* A lost link, a deadlock, a lack of resources, a shutdown, a timeout. */
    static const char *const passing[] = {"08", "40", "53", "57", "58", "HYT"};
    enum error_kind kind = ERROR_INVALID;
    for (size_t i = 0; i < COUNT_OF(passing); i++)
        if (slice_starts_with(slice_of(sqlstate), slice_of(passing[i])))
            kind = ERROR_UNAVAILABLE;
    return fail(err, kind, "%s (SQLSTATE %s)", message, sqlstate);
}

struct connection *source_connect(const struct source *source, struct latch *cancel, struct error *err)
{
    struct connection *connection = must_alloc(source->driver->connection_size);
    *connection = (struct connection){.source = source, .cancel = cancel, .quote = '"'};
    if (!may_go_on(connection, err) || !source->driver->connect(connection, err)) {
        name_source(connection, err);
        connection_release(&connection);
    }
    return connection;
}

void connection_release(struct connection **connection)
{
    if (*connection)
        (*connection)->source->driver->disconnect(*connection);
    free(*connection);
    *connection = NULL;
}

const char *connection_product(const struct connection *connection)
{
    return connection->product;
}

bool connection_is_loosely_typed(const struct connection *connection)
{
    return connection->is_loosely_typed;
}

void connection_quote(const struct connection *connection, struct buf *sql, const char *identifier)
{
    buf_add_char(sql, connection->quote);
    for (; *identifier; identifier++) {
        if (*identifier == connection->quote)
            buf_add_char(sql, *identifier);
        buf_add_char(sql, *identifier);
    }
    buf_add_char(sql, connection->quote);
}

struct relation_list {
    const char *schema;
    struct arena *arena;
    struct buf items;
};

void relations_add(struct relation_list *list, struct slice schema, struct slice name, bool is_view)
{
    if (list->schema ? !slice_equal(schema, slice_of(list->schema))
                     : slice_equal_nocase(schema, SLICE("information_schema")))
        return;
    struct relation relation = {arena_text(list->arena, schema), arena_text(list->arena, name), is_view};
    buf_add(&list->items, (struct slice){(const char *)&relation, sizeof relation});
}

static int compare_relations(const void *left, const void *right)
{
    const struct relation *a = left, *b = right;
    return strcmp(a->schema, b->schema) ?: strcmp(a->name, b->name);
}

bool connection_relations(struct connection *connection, const char *schema, struct arena *arena,
                          struct relations *out, struct error *err)
{
    struct relation_list list = {.schema = schema, .arena = arena};
    bool ok = may_go_on(connection, err) && connection->source->driver->list(connection, &list, err) &&
              buf_check(&list.items, err);
    if (ok) {
        *out = (struct relations){arena_alloc(arena, list.items.len), list.items.len / sizeof *out->items};
        memcpy(out->items, buf_slice(&list.items).ptr, list.items.len);
        qsort(out->items, out->count, sizeof *out->items, compare_relations);
    }
    buf_release(&list.items);
    return ok || name_source(connection, err);
}

void query_add_bracketed(struct buf *sql, const struct query *query)
{
    struct slice text = slice_strip_end(slice_trim(slice_of(query->sql)), "; \t\r\n");
    buf_printf(sql, "(%.*s\n)", SLICE_ARG(text)); /* the line end closes any final comment */
}

void query_add_limited(struct buf *sql, const struct query *query, size_t max_rows)
{
    buf_add_text(sql, "SELECT * FROM ");
    query_add_bracketed(sql, query);
    buf_printf(sql, " AS query LIMIT %zu", max_rows);
}

void cursor_set_width(struct cursor *cursor, size_t column_count)
{
    cursor->columns = arena_alloc(&cursor->arena, column_count * sizeof *cursor->columns);
    cursor->values = arena_alloc(&cursor->arena, column_count * sizeof *cursor->values);
    cursor->keys = arena_alloc(&cursor->arena, column_count * sizeof *cursor->keys);
    cursor->rewritten = arena_alloc(&cursor->arena, column_count * sizeof *cursor->rewritten);
    cursor->rows = (struct rows){cursor->columns, column_count, cursor->values};
}

static bool make_keys(struct cursor *cursor, struct error *err)
{
    SCOPED(buf_release) struct buf key = {0};
    for (size_t i = 0; i < cursor->rows.column_count; i++) {
        const char *name = cursor->columns[i].name;
        if (!value_standardise(&(struct value){VALUE_TEXT, slice_of(name)}, &key))
            return fail(err, ERROR_INVALID, "the name of column %zu is not UTF-8; give it one with AS",
                        i + 1);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strcmp(cursor->columns[earlier].name, name) == 0)
                return fail(err, ERROR_INVALID, "the query has two columns named \"%s\"; rename one with AS",
                            name);
        key.len = 0;
        buf_add_char(&key, i ? ',' : '{');
        json_quote(&key, slice_of(name));
        buf_add_char(&key, ':');
        cursor->keys[i] = slice_of(arena_text(&cursor->arena, buf_slice(&key)));
    }
    return cursor->rows.column_count ? buf_check(&key, err)
                                     : fail(err, ERROR_INVALID, "the query gives no columns");
}

struct rows *connection_query(struct connection *connection, const struct query *query, struct error *err)
{
    const struct source_driver *driver = connection->source->driver;
    struct cursor *cursor = must_alloc(driver->cursor_size);
    cursor->connection = connection;
    struct rows *rows = &cursor->rows;
    if (!may_go_on(connection, err) || !driver->execute(cursor, query, err) || !make_keys(cursor, err)) {
        name_source(connection, err);
        rows_release(&rows);
    }
    return rows;
}

enum fetch_result rows_next(struct rows *rows, struct error *err)
{
    struct cursor *cursor = CONTAINER_OF(rows, struct cursor, rows);
    const struct connection *connection = cursor->connection;
    enum fetch_result result =
        may_go_on(connection, err) ? connection->source->driver->fetch(cursor, err) : FETCH_FAILED;
    for (size_t i = 0; result == FETCH_ROW && i < rows->column_count; i++) {
        bool is_utf8 =
            value_standardise(&cursor->values[i], &cursor->rewritten[i]) ||
            fail(err, ERROR_INVALID, "column \"%s\" holds text that is not UTF-8", cursor->columns[i].name);
        if (!is_utf8 || (cursor->rewritten[i].failed && !buf_check(&cursor->rewritten[i], err)))
            result = FETCH_FAILED;
    }
    if (result == FETCH_FAILED)
        name_source(connection, err);
    return result;
}

void rows_release(struct rows **rows)
{
    if (!*rows)
        return;
    struct cursor *cursor = CONTAINER_OF(*rows, struct cursor, rows);
    cursor->connection->source->driver->finish(cursor);
    for (size_t i = 0; i < cursor->rows.column_count; i++)
        buf_release(&cursor->rewritten[i]);
    arena_release(&cursor->arena);
    free(cursor);
    *rows = NULL;
}

void rows_write_json(const struct rows *rows, struct buf *out)
{
    const struct cursor *cursor = CONTAINER_OF(rows, const struct cursor, rows);
    for (size_t i = 0; i < rows->column_count; i++) {
        buf_add(out, cursor->keys[i]);
        value_write_json(out, rows->values[i]);
    }
    buf_add_char(out, '}');
}
