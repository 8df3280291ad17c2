/* SQLite's ODBC driver holds the whole result of a query with parameters in memory, cuts reals to 15 digits
 * and calls every computed column text. So the rows go to a temporary table, which is on disk, and are read
 * from there with each value's storage class in front of it. */
#include "lib/source/odbc.h"

static bool fill_table(struct odbc_cursor *cursor, const struct query *query, struct error *err)
{
    SCOPED(buf_release) struct buf create = {0}, insert = {0};
    for (size_t i = 0; i < cursor->base.rows.column_count; i++)
        buf_printf(&create, "%sc%zu", i ? ", " : "CREATE TEMP TABLE landfall_rows (", i);
    buf_add_char(&create, ')');
    buf_add_text(&insert, "INSERT INTO temp.landfall_rows SELECT * FROM ");
    odbc_add_subquery(&insert, query);
    return odbc_run_built(cursor, &create, NULL, err) && odbc_run_built(cursor, &insert, query, err);
}

static bool read_table(struct odbc_cursor *cursor, struct error *err)
{
    SCOPED(buf_release) struct buf sql = {0};
    for (size_t i = 0; i < cursor->base.rows.column_count; i++) {
        cursor->cells[i].c_type = SQL_C_CHAR;
        buf_printf(
            &sql,
            "%2$s CASE typeof(c%1$zu) WHEN 'text' THEN 't' || c%1$zu WHEN 'integer' THEN 'i' || c%1$zu "
            "WHEN 'real' THEN 'r' || quote(c%1$zu) WHEN 'blob' THEN 'b' || hex(c%1$zu) END",
            i, i ? "," : "SELECT");
    }
    buf_add_text(&sql, " FROM temp.landfall_rows");
    return odbc_run_built(cursor, &sql, NULL, err);
}

static bool sqlite_execute(struct odbc_cursor *cursor, const struct query *query, struct error *err)
{
    return odbc_describe_query(cursor, query, err) && fill_table(cursor, query, err) &&
           read_table(cursor, err) && odbc_bind(cursor, err);
}

/* quote() writes 21 digits where 15 are too few, and 17 always do. */
static void shorten_real(struct slice *text, struct buf *room)
{
    double real = strtod(text->ptr, NULL);
    for (int digits = 16; text->len > 22 && digits <= 17; digits++) {
        room->len = 0;
        buf_printf(room, "%.*g", digits, real);
        if (strtod(buf_text(room), NULL) == real)
            *text = buf_slice(room);
    }
}

/* A column's declared type counts only where the stored value can be of that type. */
static void untag(struct value *value, struct buf *room)
{
    if (value->type == VALUE_NULL)
        return;
    enum value_type declared = value->type;
    bool spelt_as_text = declared == VALUE_DATE || declared == VALUE_TIME || declared == VALUE_TIMESTAMP ||
                         declared == VALUE_JSON;
    char tag = value->text.ptr[0];
    value->text = slice_after(value->text, 1);
    value->type = tag == 't'   ? (spelt_as_text ? declared : VALUE_TEXT)
                  : tag == 'b' ? VALUE_BINARY
                  : tag == 'r' ? VALUE_FLOAT
                               : (declared == VALUE_BOOLEAN ? VALUE_BOOLEAN : VALUE_INTEGER);
    if (tag == 'r')
        shorten_real(&value->text, room);
}

static enum fetch_result sqlite_fetch(struct odbc_cursor *cursor, struct error *err)
{
    enum fetch_result result = odbc_fetch(cursor, err);
    for (size_t i = 0; result == FETCH_ROW && i < cursor->base.rows.column_count; i++)
        untag(&cursor->base.values[i], &cursor->cells[i].respelt);
    return result;
}

/* No cancelling: the driver is not safe to call from two threads. */
const struct odbc_dialect sqlite_dialect = {
    .product = "SQLite",
    .relation_kinds = "TABLE,VIEW",
    .after_query = "DROP TABLE IF EXISTS temp.landfall_rows",
    .execute = sqlite_execute,
    .fetch = sqlite_fetch,
};
