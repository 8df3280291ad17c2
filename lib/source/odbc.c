/* The ODBC source: connections, statements and the catalog. */
#include "lib/source/odbc.h"

#include <stdio.h>

#include "lib/base/clock.h"

enum { LOGIN_TIMEOUT_SECONDS = 15, WATCH_PERIOD_MS = 100 };

struct odbc_config {
    const char *connection;
    int64_t timeout_ms;
};

static const struct option_spec odbc_options[] = {
    {OPTION(struct odbc_config, connection, OPTION_STRING), .required = true,
     .help = "An ODBC connection string."},
    {OPTION_AS("timeout", struct odbc_config, timeout_ms, OPTION_DURATION), .fallback = "1h",
     .min = SECOND_MS, .max = 7 * DAY_MS, .help = "For one query."},
    {0},
};
DESCRIBE_OPTIONS(odbc_options, "settings.sources.*.=odbc");

/* ODBC passes small numbers as pointers. */
static SQLPOINTER as_attribute(uintptr_t number)
{
    return (SQLPOINTER)number; // NOLINT(performance-no-int-to-ptr)
}

static bool fail_as_driver_says(SQLSMALLINT kind, SQLHANDLE handle, struct error *err)
{
    char state[SQL_SQLSTATE_SIZE + 1] = "HY000", message[400] = "the driver gave no reason";
    SQLINTEGER code;
    SQLSMALLINT length;
    SQLGetDiagRec(kind, handle, 1, (SQLCHAR *)state, &code, (SQLCHAR *)message, sizeof message, &length);
    /* Later lines give details, which may quote a row. */
    size_t end = strcspn(message, "\n");
    message[end - (end && message[end - 1] == ';')] = '\0';
    return database_fail(err, state, message);
}

bool odbc_check(const struct odbc_connection *odbc, SQLRETURN result, struct error *err)
{
    if (SQL_SUCCEEDED(result))
        return true;
    fail_as_driver_says(SQL_HANDLE_STMT, odbc->statement, err);
    /* Drivers often give a lost link the catch-all SQLSTATE. */
    SQLUINTEGER dead = SQL_CD_FALSE;
    SQLGetConnectAttr(odbc->link, SQL_ATTR_CONNECTION_DEAD, &dead, 0, NULL);
    if (dead == SQL_CD_TRUE)
        err->kind = ERROR_UNAVAILABLE;
    return false;
}

bool odbc_run(struct odbc_connection *odbc, const char *sql, const struct query *query, struct error *err)
{
    SQLFreeStmt(odbc->statement, SQL_CLOSE);
    SQLFreeStmt(odbc->statement, SQL_RESET_PARAMS);
    size_t count = query ? query->parameter_count : 0;
    /* The driver reads an integer from here when the statement runs. */
    SCOPED(heap_release) int64_t *numbers = must_realloc(NULL, count + 1, sizeof *numbers);
    for (size_t i = 0; i < count; i++) {
        struct slice text = slice_of(query->parameters[i].text);
        bool is_number = query->parameters[i].is_integer && slice_to_int(text, &numbers[i]);
        SQLRETURN bound = SQLBindParameter(
            odbc->statement, (SQLUSMALLINT)(i + 1), SQL_PARAM_INPUT, is_number ? SQL_C_SBIGINT : SQL_C_CHAR,
            is_number ? SQL_BIGINT : SQL_VARCHAR, text.len, 0,
            is_number ? (SQLPOINTER)&numbers[i] : (SQLPOINTER)text.ptr, (SQLLEN)text.len + 1, NULL);
        if (!odbc_check(odbc, bound, err))
            return false;
    }
    SQLRETURN result = SQLExecDirect(odbc->statement, (SQLCHAR *)sql, SQL_NTS);
    return result == SQL_NO_DATA || odbc_check(odbc, result, err);
}

bool odbc_ask(struct odbc_connection *odbc, const char *sql, size_t column, struct buf *out,
              struct error *err)
{
    struct odbc_cell cell = {.bytes = *out, .c_type = SQL_C_CHAR};
    bool ok = odbc_run(odbc, sql, NULL, err) && odbc_check(odbc, SQLFetch(odbc->statement), err) &&
              odbc_read_cell(odbc, column, &cell, err);
    *out = cell.bytes;
    SQLFreeStmt(odbc->statement, SQL_CLOSE);
    return ok;
}

bool odbc_execute_plainly(struct odbc_cursor *cursor, const struct query *query, struct error *err)
{
    return odbc_run(odbc_connection_of(cursor), query->sql, query, err) && odbc_describe(cursor, err) &&
           odbc_bind(cursor, err);
}

static const struct odbc_dialect standard_dialect = {
    .relation_kinds = "TABLE,VIEW",
    .can_cancel = true,
    .execute = odbc_execute_plainly,
    .fetch = odbc_fetch,
};

/* What a driver must be told as it logs in, unless the operator has done so. */
static const char *keywords_for(const char *connection)
{
    static const struct {
        const char *driver, *keyword, *setting;
    } defaults[] = {
        {"sqlite", "NoCreat", ";NoCreat=1"}, /* or it makes a database that is not there */
        {"maria", "Charset", ";Charset=utf8mb4"},
        {"mysql", "Charset", ";Charset=utf8mb4"},
    };
    const char *driver = strcasestr(connection, "driver");
    for (size_t i = 0; driver && i < COUNT_OF(defaults); i++) {
        const char *name = strcasestr(driver, defaults[i].driver);
        if (name && name < driver + strcspn(driver, ";") && !strcasestr(connection, defaults[i].keyword))
            return defaults[i].setting;
    }
    return "";
}

static bool log_in(struct odbc_connection *odbc, const char *connection, struct error *err)
{
    if (!SQL_SUCCEEDED(SQLAllocHandle(SQL_HANDLE_ENV, SQL_NULL_HANDLE, &odbc->environment)) ||
        !SQL_SUCCEEDED(
            SQLSetEnvAttr(odbc->environment, SQL_ATTR_ODBC_VERSION, as_attribute(SQL_OV_ODBC3), 0)) ||
        !SQL_SUCCEEDED(SQLAllocHandle(SQL_HANDLE_DBC, odbc->environment, &odbc->link)))
        return fail(err, ERROR_UNAVAILABLE, "cannot start the ODBC driver manager");
    SQLSetConnectAttr(odbc->link, SQL_ATTR_LOGIN_TIMEOUT, as_attribute(LOGIN_TIMEOUT_SECONDS), 0);
    SCOPED(heap_release) char *whole = must_printf("%s%s", connection, keywords_for(connection));
    odbc->connected = SQL_SUCCEEDED(
        SQLDriverConnect(odbc->link, NULL, (SQLCHAR *)whole, SQL_NTS, NULL, 0, NULL, SQL_DRIVER_NOPROMPT));
    if (odbc->connected && SQL_SUCCEEDED(SQLAllocHandle(SQL_HANDLE_STMT, odbc->link, &odbc->statement)))
        return true;
    fail_as_driver_says(SQL_HANDLE_DBC, odbc->link, err);
    return fail_within(err, "cannot connect");
}

/* A driver's calls block, and only another thread can cut one short. */
static void watch_for_cancel(void *context)
{
    struct odbc_connection *odbc = context;
    if (latch_is_set(odbc->base.cancel))
        SQLCancel(odbc->statement);
}

static bool odbc_connect(struct connection *connection, struct error *err)
{
    struct odbc_connection *odbc = CONTAINER_OF(connection, struct odbc_connection, base);
    const struct odbc_config *config = connection->source->config;
    if (!log_in(odbc, config->connection, err))
        return false;
    char name[48] = "", version[40] = "", quote[8] = "";
    SQLUINTEGER extensions = 0;
    SQLGetInfo(odbc->link, SQL_DBMS_NAME, name, sizeof name, NULL);
    SQLGetInfo(odbc->link, SQL_DBMS_VER, version, sizeof version, NULL);
    SQLGetInfo(odbc->link, SQL_IDENTIFIER_QUOTE_CHAR, quote, sizeof quote, NULL);
    SQLGetInfo(odbc->link, SQL_GETDATA_EXTENSIONS, &extensions, sizeof extensions, NULL);
    snprintf(odbc->base.product, sizeof odbc->base.product, "%s %s", name, version);
    odbc->base.quote = quote[0] == '`' ? '`' : '"';
    odbc->rereads_bound_columns = extensions & SQL_GD_BOUND;
    static const struct odbc_dialect *const known[] = {&mariadb_dialect, &postgres_dialect, &sqlite_dialect};
    odbc->dialect = &standard_dialect;
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (slice_in_words(slice_of(name), known[i]->products, slice_equal))
            odbc->dialect = known[i];
    odbc->timeout_ms = config->timeout_ms;
    SQLSetStmtAttr(odbc->statement, SQL_ATTR_QUERY_TIMEOUT,
                   as_attribute((uintptr_t)(config->timeout_ms / SECOND_MS)), 0);
    if (connection->cancel && odbc->dialect->can_cancel)
        odbc->watcher = ticker_start("odbc-cancel", WATCH_PERIOD_MS, watch_for_cancel, odbc);
    return (!odbc->dialect->after_login || odbc_run(odbc, odbc->dialect->after_login, NULL, err)) &&
           (!odbc->dialect->open || odbc->dialect->open(odbc, err));
}

static void odbc_disconnect(struct connection *connection)
{
    struct odbc_connection *odbc = CONTAINER_OF(connection, struct odbc_connection, base);
    ticker_stop(odbc->watcher);
    if (odbc->dialect && odbc->dialect->close)
        odbc->dialect->close(odbc);
    if (odbc->statement)
        SQLFreeHandle(SQL_HANDLE_STMT, odbc->statement);
    if (odbc->connected)
        SQLDisconnect(odbc->link);
    if (odbc->link)
        SQLFreeHandle(SQL_HANDLE_DBC, odbc->link);
    if (odbc->environment)
        SQLFreeHandle(SQL_HANDLE_ENV, odbc->environment);
}

static bool odbc_list(struct connection *connection, struct relation_list *list, struct error *err)
{
    enum { SCHEMA = 1, NAME, KIND };
    struct odbc_connection *odbc = CONTAINER_OF(connection, struct odbc_connection, base);
    struct odbc_cell cells[KIND + 1] = {0};
    SQLFreeStmt(odbc->statement, SQL_CLOSE);
    SQLCHAR *any = (SQLCHAR *)"%", *kinds = (SQLCHAR *)odbc->dialect->relation_kinds;
    bool ok = odbc_check(
        odbc, SQLTables(odbc->statement, NULL, 0, any, SQL_NTS, any, SQL_NTS, kinds, SQL_NTS), err);
    for (SQLRETURN result; ok && (result = SQLFetch(odbc->statement)) != SQL_NO_DATA;) {
        ok = odbc_check(odbc, result, err);
        for (size_t i = SCHEMA; ok && i <= KIND; i++) {
            cells[i].c_type = SQL_C_CHAR;
            ok = odbc_read_cell(odbc, i, &cells[i], err);
        }
        if (ok)
            relations_add(list, buf_slice(&cells[SCHEMA].bytes), buf_slice(&cells[NAME].bytes),
                          strcasestr(buf_text(&cells[KIND].bytes), "VIEW"));
    }
    for (size_t i = SCHEMA; i <= KIND; i++)
        buf_release(&cells[i].bytes);
    return ok;
}

static bool odbc_execute(struct cursor *base, const struct query *query, struct error *err)
{
    struct odbc_cursor *cursor = CONTAINER_OF(base, struct odbc_cursor, base);
    return odbc_connection_of(cursor)->dialect->execute(cursor, query, err);
}

static enum fetch_result odbc_next(struct cursor *base, struct error *err)
{
    struct odbc_cursor *cursor = CONTAINER_OF(base, struct odbc_cursor, base);
    return odbc_connection_of(cursor)->dialect->fetch(cursor, err);
}

static void odbc_finish(struct cursor *base)
{
    struct odbc_cursor *cursor = CONTAINER_OF(base, struct odbc_cursor, base);
    struct odbc_connection *odbc = odbc_connection_of(cursor);
    odbc_unbind(cursor);
    if (odbc->dialect->finish)
        odbc->dialect->finish(cursor);
}

const struct source_driver odbc_driver = {
    .name = "odbc",
    .options = odbc_options,
    .config_size = sizeof(struct odbc_config),
    .connection_size = sizeof(struct odbc_connection),
    .cursor_size = sizeof(struct odbc_cursor),
    .connect = odbc_connect,
    .disconnect = odbc_disconnect,
    .list = odbc_list,
    .execute = odbc_execute,
    .fetch = odbc_next,
    .finish = odbc_finish,
};
