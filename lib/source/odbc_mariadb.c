/* MariaDB and MySQL give a TIMESTAMP in the session's zone, and a FLOAT to six digits. So the session is set
 * to UTC, and a query that has a FLOAT is wrapped in one that widens it. */
#include "lib/source/odbc.h"

#include <stdio.h>

/* The last two lift limits that cut a result short with no error. */
static const char session_settings[] = "SET time_zone = '+00:00', sql_select_limit = 18446744073709551615, "
                                       "group_concat_max_len = 1073741824";

/* In any other, the server sends "?" for what it cannot write. The driver lets only the login choose it. */
static bool check_charset(struct odbc_connection *odbc, struct error *err)
{
    SCOPED(buf_release) struct buf name = {0};
    if (!odbc_ask(odbc, "SELECT @@character_set_results", 0, &name, err))
        return false;
    return slice_equal(buf_slice(&name), SLICE("utf8mb4")) ||
           fail(err, ERROR_CONFIG,
                "text would come in %s, which lacks some characters; give the connection Charset=utf8mb4",
                buf_text(&name));
}

static bool is_single(const struct odbc_cursor *cursor, size_t column)
{
    return cursor->cells[column].sql_type == SQL_REAL;
}

/* The cursor describes the query itself, and then the wrapped one under the same names. */
static bool run_widened(struct odbc_cursor *cursor, const struct query *query, struct error *err)
{
    size_t count = cursor->base.rows.column_count;
    const struct source_column *columns = cursor->base.columns;
    const struct odbc_cell *cells = cursor->cells;
    SCOPED(buf_release) struct buf sql = {0};
    for (size_t i = 0; i < count; i++)
        buf_printf(&sql, "%sc%zu", i ? ", " : "WITH landfall (", i);
    buf_add_text(&sql, ") AS ");
    query_add_bracketed(&sql, query);
    for (size_t i = 0; i < count; i++)
        buf_printf(&sql, "%s c%zu%s", i ? "," : " SELECT", i, is_single(cursor, i) ? " + 0e0" : "");
    buf_add_text(&sql, " FROM landfall");
    if (!odbc_run_built(cursor, &sql, query, err) || !odbc_describe(cursor, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        cursor->base.columns[i].name = columns[i].name;
        cursor->cells[i].sql_type = cells[i].sql_type;
    }
    return true;
}

static bool mariadb_execute(struct odbc_cursor *cursor, const struct query *query, struct error *err)
{
    struct odbc_connection *odbc = odbc_connection_of(cursor);
    SQLFreeStmt(odbc->statement, SQL_CLOSE);
    if (!odbc_check(odbc, SQLPrepare(odbc->statement, (SQLCHAR *)query->sql, SQL_NTS), err) ||
        !odbc_describe(cursor, err))
        return false;
    for (size_t i = 0; i < cursor->base.rows.column_count; i++)
        if (is_single(cursor, i))
            return (run_widened(cursor, query, err) && odbc_bind(cursor, err)) ||
                   fail_within(err, "reading every digit of the FLOAT \"%s\"", cursor->base.columns[i].name);
    return odbc_execute_plainly(cursor, query, err);
}

/* Widened, 0.1 is 0.10000000149011612. The fewest digits that give the same FLOAT are what was stored. */
static void shorten_single(struct value *value, struct buf *room)
{
    char text[32];
    snprintf(text, sizeof text, "%.*s", SLICE_ARG(value->text));
    float single = (float)strtod(text, NULL);
    for (int digits = 6; digits <= 9; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, (double)single);
        if (strtof(text, NULL) == single)
            break;
    }
    room->len = 0;
    buf_add_text(room, text);
    if (!room->failed)
        value->text = buf_slice(room);
}

static enum fetch_result mariadb_fetch(struct odbc_cursor *cursor, struct error *err)
{
    enum fetch_result result = odbc_fetch(cursor, err);
    for (size_t i = 0; result == FETCH_ROW && i < cursor->base.rows.column_count; i++)
        if (is_single(cursor, i) && cursor->base.values[i].type != VALUE_NULL)
            shorten_single(&cursor->base.values[i], &cursor->cells[i].respelt);
    return result;
}

const struct odbc_dialect mariadb_dialect = {
    .products = "MariaDB MySQL",
    .relation_kinds = "TABLE,VIEW",
    .after_login = session_settings,
    .can_cancel = true,
    .open = check_charset,
    .execute = mariadb_execute,
    .fetch = mariadb_fetch,
};
