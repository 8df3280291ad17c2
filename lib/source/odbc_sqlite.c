/* SQLite's ODBC driver holds a whole result in memory, cuts reals to 15 digits, text at a NUL and names at a
 * dot, and cannot be cancelled. So it only finds the file, and queries go through SQLite's own interface. */
#include "lib/source/odbc.h"

#include <math.h>
#include <sqlite3.h>
#include <stdio.h>

#include "lib/base/clock.h"
#include "lib/base/encode.h"

enum { STEPS_BETWEEN_LOOKS = 10000, LOCK_WAIT_MS = 20 };

static int must_give_up(void *context)
{
    const struct odbc_connection *odbc = context;
    return (odbc->base.cancel && latch_is_set(odbc->base.cancel)) || clock_steady_ms() > odbc->deadline_ms;
}

static int wait_for_lock(void *context, int tries)
{
    (void)tries;
    sqlite3_sleep(LOCK_WAIT_MS);
    return !must_give_up(context);
}

static bool fail_as_sqlite_says(struct odbc_connection *odbc, struct error *err)
{
    int code = sqlite3_errcode(odbc->sqlite);
    if (code == SQLITE_INTERRUPT && clock_steady_ms() > odbc->deadline_ms)
        return fail(err, ERROR_UNAVAILABLE, "the query is still running after its timeout");
    bool passing = code == SQLITE_INTERRUPT || code == SQLITE_BUSY || code == SQLITE_IOERR;
    return fail(err, passing ? ERROR_UNAVAILABLE : ERROR_INVALID, "%s", sqlite3_errmsg(odbc->sqlite));
}

static bool sqlite_open(struct odbc_connection *odbc, struct error *err)
{
    enum { FILE_COLUMN = 2 };
    SCOPED(buf_release) struct buf path = {0};
    if (!odbc_ask(odbc, "PRAGMA database_list", FILE_COLUMN, &path, err))
        return false;
    /* Open for writing where it may be, as a reader has to roll back what a writer that crashed has left. */
    if (sqlite3_open_v2(buf_text(&path), &odbc->sqlite, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) ||
        sqlite3_exec(odbc->sqlite, "PRAGMA query_only = ON", NULL, NULL, NULL))
        return fail_as_sqlite_says(odbc, err);
    sqlite3_progress_handler(odbc->sqlite, STEPS_BETWEEN_LOOKS, must_give_up, odbc);
    sqlite3_busy_handler(odbc->sqlite, wait_for_lock, odbc);
    odbc->base.is_loosely_typed = true;
    return true;
}

static void sqlite_close(struct odbc_connection *odbc)
{
    sqlite3_close(odbc->sqlite);
}

/* A computed column declares nothing, and counts as text. */
static enum value_type declared_type(const char *declaration)
{
    static const struct {
        const char *word;
        enum value_type type;
    } words[] = {
        {"bool", VALUE_BOOLEAN},    {"bit", VALUE_BOOLEAN},         {"int", VALUE_INTEGER},
        {"decimal", VALUE_DECIMAL}, {"numeric", VALUE_DECIMAL},     {"real", VALUE_FLOAT},
        {"float", VALUE_FLOAT},     {"double", VALUE_FLOAT},        {"datetime", VALUE_TIMESTAMP},
        {"date", VALUE_DATE},       {"timestamp", VALUE_TIMESTAMP}, {"time", VALUE_TIME},
        {"blob", VALUE_BINARY},     {"binary", VALUE_BINARY},       {"bytea", VALUE_BINARY},
        {"json", VALUE_JSON},       {"variant", VALUE_JSON},        {"object", VALUE_JSON},
        {"array", VALUE_JSON},
    };
    for (size_t i = 0; declaration && i < COUNT_OF(words); i++)
        if (strcasestr(declaration, words[i].word))
            return words[i].type;
    return VALUE_TEXT;
}

/* Comments and semicolons are none. */
static bool holds_statement(sqlite3 *db, const char *sql)
{
    sqlite3_stmt *statement = NULL;
    bool holds = sqlite3_prepare_v2(db, sql, -1, &statement, NULL) || statement;
    sqlite3_finalize(statement);
    return holds;
}

static bool sqlite_execute(struct odbc_cursor *cursor, const struct query *query, struct error *err)
{
    struct odbc_connection *odbc = odbc_connection_of(cursor);
    const char *rest;
    odbc->deadline_ms = clock_steady_ms() + odbc->timeout_ms;
    if (sqlite3_prepare_v2(odbc->sqlite, query->sql, -1, &cursor->sqlite, &rest))
        return fail_as_sqlite_says(odbc, err);
    if (holds_statement(odbc->sqlite, rest))
        return fail(err, ERROR_INVALID, "the query must be one statement");
    /* SQLite would take one with no value as NULL, which no row matches. */
    if ((size_t)sqlite3_bind_parameter_count(cursor->sqlite) != query->parameter_count)
        return fail(err, ERROR_INVALID, "the query has a parameter other than $START and $END");
    for (size_t i = 0; i < query->parameter_count; i++) {
        const struct parameter *parameter = &query->parameters[i];
        int64_t number;
        if (parameter->is_integer && slice_to_int(slice_of(parameter->text), &number))
            sqlite3_bind_int64(cursor->sqlite, (int)i + 1, number);
        else
            sqlite3_bind_text(cursor->sqlite, (int)i + 1, parameter->text, -1, SQLITE_TRANSIENT);
    }

    int count = sqlite3_column_count(cursor->sqlite);
    odbc_set_width(cursor, (size_t)count);
    for (int i = 0; i < count; i++)
        cursor->base.columns[i] = (struct source_column){
            arena_text(&cursor->base.arena, slice_of(sqlite3_column_name(cursor->sqlite, i))),
            declared_type(sqlite3_column_decltype(cursor->sqlite, i)), true};
    return true;
}

/* As SQLite spells it, unless its 15 digits are too few. */
static void write_real(struct buf *out, double real)
{
    char text[32];
    sqlite3_snprintf(sizeof text, text, "%!.15g", real);
    for (int digits = 16; digits <= 17 && isfinite(real) && strtod(text, NULL) != real; digits++)
        snprintf(text, sizeof text, "%.*g", digits, real);
    buf_add_text(out, text);
}

/* A column's declared type counts only where the stored value can be of that type. */
static struct value read_value(sqlite3_stmt *statement, int column, enum value_type declared,
                               struct buf *room)
{
    room->len = 0;
    int stored = sqlite3_column_type(statement, column);
    if (stored == SQLITE_NULL)
        return (struct value){VALUE_NULL, SLICE("")};
    if (stored == SQLITE_FLOAT) {
        write_real(room, sqlite3_column_double(statement, column));
        return (struct value){VALUE_FLOAT, buf_slice(room)};
    }
    const char *start = stored == SQLITE_BLOB ? sqlite3_column_blob(statement, column)
                                              : (const char *)sqlite3_column_text(statement, column);
    struct slice bytes = {start ?: "", start ? (size_t)sqlite3_column_bytes(statement, column) : 0};
    if (stored == SQLITE_BLOB) {
        hex_encode(room, bytes);
        return (struct value){VALUE_BINARY, buf_slice(room)};
    }
    if (stored == SQLITE_INTEGER)
        return (struct value){declared == VALUE_BOOLEAN ? VALUE_BOOLEAN : VALUE_INTEGER, bytes};
    bool spelt_as_text = declared == VALUE_DATE || declared == VALUE_TIME || declared == VALUE_TIMESTAMP ||
                         declared == VALUE_JSON;
    return (struct value){spelt_as_text ? declared : VALUE_TEXT, bytes};
}

static enum fetch_result sqlite_fetch(struct odbc_cursor *cursor, struct error *err)
{
    struct odbc_connection *odbc = odbc_connection_of(cursor);
    int result = sqlite3_step(cursor->sqlite);
    if (result == SQLITE_DONE)
        return FETCH_END;
    bool ok = result == SQLITE_ROW || fail_as_sqlite_says(odbc, err);
    for (size_t i = 0; ok && i < cursor->base.rows.column_count; i++) {
        struct buf *room = &cursor->cells[i].respelt;
        cursor->base.values[i] = read_value(cursor->sqlite, (int)i, cursor->base.columns[i].type, room);
        ok = sqlite3_errcode(odbc->sqlite) == SQLITE_NOMEM ? fail_as_sqlite_says(odbc, err)
                                                           : buf_check(room, err);
    }
    return ok ? FETCH_ROW : FETCH_FAILED;
}

static void sqlite_finish(struct odbc_cursor *cursor)
{
    sqlite3_finalize(cursor->sqlite);
}

const struct odbc_dialect sqlite_dialect = {
    .products = "SQLite",
    .relation_kinds = "TABLE,VIEW",
    .open = sqlite_open,
    .close = sqlite_close,
    .execute = sqlite_execute,
    .fetch = sqlite_fetch,
    .finish = sqlite_finish,
};
