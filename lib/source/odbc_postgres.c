/* PostgreSQL's ODBC driver holds a whole result in memory, drops time zones, turns infinity into the year
 * 9999 and knows nothing of JSON. So the query is wrapped: the server names the types and writes each value
 * as text, and the rows come from a cursor, a batch at a time. */
#include "lib/source/odbc.h"

#include <stdio.h>

enum { FIRST_BATCH_ROWS = 16, MAX_BATCH_ROWS = 8192, BATCH_BYTES = 1 << 20 };

static const char session_settings[] =
    "SET client_encoding = 'UTF8'; SET TimeZone = 'UTC'; SET DateStyle = ISO; "
    "SET IntervalStyle = iso_8601; SET extra_float_digits = 3; "
    "SET cursor_tuple_fraction = 1";

/* The column goes between `before` and `after`. */
struct conversion {
    const char *type_name;
    enum value_type type;
    const char *before, *after;
};

static const struct conversion *conversion_for(struct slice type_name)
{
    static const struct conversion known[] = {
        {"boolean", VALUE_BOOLEAN, "", "::text"},
        {"smallint", VALUE_INTEGER, "", ""},
        {"integer", VALUE_INTEGER, "", ""},
        {"bigint", VALUE_INTEGER, "", ""},
        {"numeric", VALUE_DECIMAL, "", "::text"},
        {"money", VALUE_DECIMAL, "", "::numeric::text"},
        {"real", VALUE_FLOAT, "", "::text"},
        {"double precision", VALUE_FLOAT, "", "::text"},
        {"date", VALUE_DATE, "", "::text"},
        {"time without time zone", VALUE_TIME, "", "::text"},
        {"timestamp without time zone", VALUE_TIMESTAMP, "", "::text"},
        {"timestamp with time zone", VALUE_INSTANT, "", "::text"},
        {"bytea", VALUE_BINARY, "encode(", ", 'hex')"},
        {"json", VALUE_JSON, "", "::text"},
        {"jsonb", VALUE_JSON, "", "::text"},
        {"character", VALUE_TEXT, "", ""}, /* a cast would drop its padding */
        {"inet", VALUE_TEXT, "", ""},      /* and would add "/32" */
    };
    static const struct conversion array = {NULL, VALUE_JSON, "to_json(", ")::text"};
    static const struct conversion other = {NULL, VALUE_TEXT, "", "::text"};
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (slice_equal(type_name, slice_of(known[i].type_name)))
            return &known[i];
    return slice_ends_with(type_name, SLICE("[]")) ? &array : &other;
}

/* The query as a table whose columns are c0, c1 and so on. */
static void add_subquery(struct buf *sql, const struct query *query, size_t column_count)
{
    query_add_bracketed(sql, query);
    for (size_t i = 0; i < column_count; i++)
        buf_printf(sql, "%sc%zu", i ? ", " : " AS query (", i);
    buf_add_char(sql, ')');
}

/* Leaves the statement on one row that holds each column's type. COALESCE sees through a domain. */
static bool learn_types(struct odbc_cursor *cursor, const struct query *query, struct error *err)
{
    struct odbc_connection *odbc = odbc_connection_of(cursor);
    size_t count = cursor->base.rows.column_count;
    SCOPED(buf_release) struct buf sql = {0};
    for (size_t i = 0; i < count; i++)
        buf_printf(&sql, "%s pg_typeof(COALESCE(c%zu, NULL))::text", i ? "," : "SELECT", i);
    buf_add_text(&sql, " FROM (SELECT 1) AS one LEFT JOIN (SELECT * FROM ");
    add_subquery(&sql, query, count);
    buf_add_text(&sql, " LIMIT 0) AS nothing ON true");
    return odbc_run_built(cursor, &sql, query, err) && odbc_check(odbc, SQLFetch(odbc->statement), err);
}

static bool declare_cursor(struct odbc_cursor *cursor, const struct query *query, struct error *err)
{
    size_t count = cursor->base.rows.column_count;
    SCOPED(buf_release) struct buf sql = {0};
    buf_add_text(&sql, "DECLARE landfall NO SCROLL CURSOR FOR ");
    for (size_t i = 0; i < count; i++) {
        struct odbc_cell *cell = &cursor->cells[i];
        cell->c_type = SQL_C_CHAR;
        if (!odbc_read_cell(odbc_connection_of(cursor), i, cell, err))
            return false;
        const struct conversion *conversion = conversion_for(buf_slice(&cell->bytes));
        cursor->base.columns[i].type = conversion->type;
        buf_printf(&sql, "%s %sc%zu%s", i ? "," : "SELECT", conversion->before, i, conversion->after);
    }
    buf_add_text(&sql, " FROM ");
    add_subquery(&sql, query, count);
    return odbc_run_built(cursor, &sql, query, err);
}

static bool fetch_batch(struct odbc_cursor *cursor, size_t rows, struct error *err)
{
    char sql[64];
    snprintf(sql, sizeof sql, "FETCH %zu FROM landfall", rows);
    cursor->batch_rows = rows;
    cursor->rows_read = cursor->bytes_read = 0;
    return odbc_run(odbc_connection_of(cursor), sql, NULL, err);
}

static bool postgres_execute(struct odbc_cursor *cursor, const struct query *query, struct error *err)
{
    SCOPED(buf_release) struct buf no_rows = {0};
    query_add_limited(&no_rows, query, 0);
    if (!odbc_run(odbc_connection_of(cursor), "BEGIN READ ONLY", NULL, err) ||
        !odbc_run_built(cursor, &no_rows, query, err) || !odbc_describe(cursor, err))
        return false;
    return !cursor->base.rows.column_count ||
           (learn_types(cursor, query, err) && declare_cursor(cursor, query, err) &&
            fetch_batch(cursor, FIRST_BATCH_ROWS, err) && odbc_bind(cursor, err));
}

/* About BATCH_BYTES of rows like the last ones, but growing in steps in case they were not typical. */
static size_t next_batch_rows(const struct odbc_cursor *cursor)
{
    size_t rows = BATCH_BYTES / (cursor->bytes_read / cursor->rows_read + 1) + 1;
    rows = rows < cursor->batch_rows * 4 ? rows : cursor->batch_rows * 4;
    return rows < MAX_BATCH_ROWS ? rows : MAX_BATCH_ROWS;
}

static enum fetch_result postgres_fetch(struct odbc_cursor *cursor, struct error *err)
{
    if (cursor->rows_read == cursor->batch_rows && !fetch_batch(cursor, next_batch_rows(cursor), err))
        return FETCH_FAILED;
    enum fetch_result result = odbc_fetch(cursor, err);
    cursor->rows_read += result == FETCH_ROW;
    return result;
}

static void postgres_finish(struct odbc_cursor *cursor)
{
    struct error ignored; /* whatever it is fails the next query too */
    odbc_run(odbc_connection_of(cursor), "ROLLBACK", NULL, &ignored);
}

const struct odbc_dialect postgres_dialect = {
    .products = "PostgreSQL",
    .relation_kinds = "TABLE,VIEW,MATVIEW,FOREIGN TABLE",
    .after_login = session_settings,
    .can_cancel = true,
    .execute = postgres_execute,
    .fetch = postgres_fetch,
    .finish = postgres_finish,
};
