/* Reads an ODBC result. Values are fetched as text, which is the only form that keeps every digit. */
#include "lib/source/odbc.h"

#include "lib/base/encode.h"

enum { FIRST_CELL_BYTES = 256, MAX_CELL_BYTES = 64 << 20 };

/* By the database's own name first, as drivers report the types that ODBC lacks as text. */
static enum value_type type_of(const char *name, SQLLEN sql_type)
{
    static const struct {
        const char *name;
        enum value_type type;
    } named[] = {
        {"json", VALUE_JSON},       {"jsonb", VALUE_JSON},      {"variant", VALUE_JSON},
        {"object", VALUE_JSON},     {"array", VALUE_JSON},      {"boolean", VALUE_BOOLEAN},
        {"decimal", VALUE_DECIMAL}, {"numeric", VALUE_DECIMAL}, {"datetimeoffset", VALUE_INSTANT},
    };
    for (size_t i = 0; i < COUNT_OF(named); i++)
        if (slice_equal_nocase((struct slice){name, strcspn(name, " (")}, slice_of(named[i].name)))
            return named[i].type;
    static const struct {
        SQLLEN code;
        enum value_type type;
    } standard[] = {
        {SQL_BIT, VALUE_BOOLEAN},
        {SQL_TINYINT, VALUE_INTEGER},
        {SQL_SMALLINT, VALUE_INTEGER},
        {SQL_INTEGER, VALUE_INTEGER},
        {SQL_BIGINT, VALUE_INTEGER},
        {SQL_DECIMAL, VALUE_DECIMAL},
        {SQL_NUMERIC, VALUE_DECIMAL},
        {SQL_REAL, VALUE_FLOAT},
        {SQL_FLOAT, VALUE_FLOAT},
        {SQL_DOUBLE, VALUE_FLOAT},
        {SQL_TYPE_DATE, VALUE_DATE},
        {SQL_TYPE_TIME, VALUE_TIME},
        {SQL_TYPE_TIMESTAMP, VALUE_TIMESTAMP},
        {SQL_BINARY, VALUE_BINARY},
        {SQL_VARBINARY, VALUE_BINARY},
        {SQL_LONGVARBINARY, VALUE_BINARY},
    };
    for (size_t i = 0; i < COUNT_OF(standard); i++)
        if (standard[i].code == sql_type)
            return standard[i].type;
    return VALUE_TEXT;
}

static bool describe_column(struct odbc_cursor *cursor, size_t index, struct error *err)
{
    struct odbc_connection *odbc = odbc_connection_of(cursor);
    SQLUSMALLINT number = (SQLUSMALLINT)(index + 1);
    char name[1024] = "", type_name[128] = "";
    SQLSMALLINT length, sql_type, scale, nullable;
    SQLULEN size;
    if (!odbc_check(odbc,
                    SQLDescribeCol(odbc->statement, number, (SQLCHAR *)name, sizeof name, &length, &sql_type,
                                   &size, &scale, &nullable),
                    err))
        return false;
    if ((size_t)length >= sizeof name)
        return fail(err, ERROR_INVALID, "the name of column %zu is too long; give it one with AS", index + 1);
    SQLColAttribute(odbc->statement, number, SQL_DESC_TYPE_NAME, type_name, sizeof type_name, &length, NULL);
    /* Drivers call a column NOT NULL after its table, though an outer join may fill it with NULLs. */
    struct source_column column = {arena_text(&cursor->base.arena, slice_of(name)),
                                   type_of(type_name, sql_type), true};
    cursor->base.columns[index] = column;
    cursor->cells[index].sql_type = sql_type;
    cursor->cells[index].c_type = column.type == VALUE_BINARY ? SQL_C_BINARY : SQL_C_CHAR;
    return true;
}

void odbc_set_width(struct odbc_cursor *cursor, size_t column_count)
{
    cursor_set_width(&cursor->base, column_count);
    cursor->cells = arena_alloc(&cursor->base.arena, column_count * sizeof *cursor->cells);
}

bool odbc_describe(struct odbc_cursor *cursor, struct error *err)
{
    struct odbc_connection *odbc = odbc_connection_of(cursor);
    SQLSMALLINT count = 0;
    if (!odbc_check(odbc, SQLNumResultCols(odbc->statement, &count), err))
        return false;
    odbc_set_width(cursor, (size_t)count);
    for (size_t i = 0; i < (size_t)count; i++)
        if (!describe_column(cursor, i, err))
            return false;
    return true;
}

static bool bind_cell(struct odbc_connection *odbc, size_t column, struct odbc_cell *cell, struct error *err)
{
    cell->bound = true;
    return odbc_check(odbc,
                      SQLBindCol(odbc->statement, (SQLUSMALLINT)(column + 1), cell->c_type, cell->bytes.ptr,
                                 (SQLLEN)cell->bytes.cap, &cell->length),
                      err);
}

/* Binding saves a call for each value, but is safe only where one that did not fit can be asked for again. */
bool odbc_bind(struct odbc_cursor *cursor, struct error *err)
{
    struct odbc_connection *odbc = odbc_connection_of(cursor);
    for (size_t i = 0; odbc->rereads_bound_columns && i < cursor->base.rows.column_count; i++) {
        struct odbc_cell *cell = &cursor->cells[i];
        buf_reserve(&cell->bytes, FIRST_CELL_BYTES);
        if (!buf_check(&cell->bytes, err) || !bind_cell(odbc, i, cell, err))
            return false;
    }
    return true;
}

/* The driver ends each piece of text with a NUL. */
static size_t room_in(const struct odbc_cell *cell)
{
    return cell->bytes.cap - cell->bytes.len - (cell->c_type == SQL_C_CHAR);
}

static bool is_whole(const struct odbc_cell *cell)
{
    return cell->length == SQL_NULL_DATA || (cell->length >= 0 && (size_t)cell->length <= room_in(cell));
}

bool odbc_read_cell(struct odbc_connection *odbc, size_t column, struct odbc_cell *cell, struct error *err)
{
    struct buf *bytes = &cell->bytes;
    bytes->len = 0;
    for (size_t wanted = FIRST_CELL_BYTES; buf_reserve(bytes, wanted); wanted = bytes->len) {
        SQLRETURN result =
            SQLGetData(odbc->statement, (SQLUSMALLINT)(column + 1), cell->c_type, bytes->ptr + bytes->len,
                       (SQLLEN)(bytes->cap - bytes->len), &cell->length);
        if (result == SQL_NO_DATA)
            cell->length = 0;
        else if (!odbc_check(odbc, result, err))
            return false;
        if (is_whole(cell)) {
            bytes->len += cell->length == SQL_NULL_DATA ? 0 : (size_t)cell->length;
            return true;
        }
        bytes->len += room_in(cell);
        if (bytes->len >= MAX_CELL_BYTES)
            return fail(err, ERROR_TOO_LARGE, "a value is longer than %d MiB", MAX_CELL_BYTES >> 20);
    }
    return buf_check(bytes, err);
}

static bool take_value(struct odbc_cursor *cursor, size_t column, struct error *err)
{
    struct odbc_connection *odbc = odbc_connection_of(cursor);
    struct odbc_cell *cell = &cursor->cells[column];
    cell->bytes.len = 0;
    if (cell->bound && is_whole(cell))
        cell->bytes.len = cell->length == SQL_NULL_DATA ? 0 : (size_t)cell->length;
    else if (!odbc_read_cell(odbc, column, cell, err) || (cell->bound && !bind_cell(odbc, column, cell, err)))
        return fail_within(err, "column \"%s\"", cursor->base.columns[column].name);
    cursor->bytes_read += cell->bytes.len;

    struct value *value = &cursor->base.values[column];
    value->type = cell->length == SQL_NULL_DATA ? VALUE_NULL : cursor->base.columns[column].type;
    value->text = buf_slice(&cell->bytes);
    if (cell->c_type != SQL_C_BINARY)
        return true;
    cell->respelt.len = 0;
    hex_encode(&cell->respelt, value->text);
    value->text = buf_slice(&cell->respelt);
    return buf_check(&cell->respelt, err);
}

enum fetch_result odbc_fetch(struct odbc_cursor *cursor, struct error *err)
{
    struct odbc_connection *odbc = odbc_connection_of(cursor);
    SQLRETURN result = SQLFetch(odbc->statement);
    if (result == SQL_NO_DATA)
        return FETCH_END;
    bool ok = odbc_check(odbc, result, err);
    for (size_t i = 0; ok && i < cursor->base.rows.column_count; i++)
        ok = take_value(cursor, i, err);
    return ok ? FETCH_ROW : FETCH_FAILED;
}

void odbc_unbind(struct odbc_cursor *cursor)
{
    SQLFreeStmt(odbc_connection_of(cursor)->statement, SQL_CLOSE);
    SQLFreeStmt(odbc_connection_of(cursor)->statement, SQL_UNBIND);
    for (size_t i = 0; i < cursor->base.rows.column_count; i++) {
        buf_release(&cursor->cells[i].bytes);
        buf_release(&cursor->cells[i].respelt);
    }
}

bool odbc_run_built(struct odbc_cursor *cursor, struct buf *sql, const struct query *query, struct error *err)
{
    const char *text = buf_text(sql);
    return buf_check(sql, err) && odbc_run(odbc_connection_of(cursor), text, query, err);
}
