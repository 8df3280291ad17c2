/* Shared by the files of the ODBC source. */
#pragma once

#include <sql.h>
#include <sqlext.h>

#include "lib/source/driver.h"

struct odbc_connection;
struct odbc_cursor;

/* How one database's driver is made to stream exact values. */
struct odbc_dialect {
    const char *products;       /* as SQL_DBMS_NAME gives them, between spaces */
    const char *relation_kinds; /* for SQLTables() */
    const char *after_login;    /* optional SQL */
    bool can_cancel;            /* by SQLCancel(), from another thread */
    bool (*execute)(struct odbc_cursor *cursor, const struct query *query, struct error *err);
    enum fetch_result (*fetch)(struct odbc_cursor *cursor, struct error *err);

    /* Optional. */
    bool (*open)(struct odbc_connection *odbc, struct error *err);
    void (*close)(struct odbc_connection *odbc);
    void (*finish)(struct odbc_cursor *cursor);
};

extern const struct odbc_dialect mariadb_dialect, postgres_dialect, sqlite_dialect;

struct odbc_connection {
    struct connection base;
    SQLHENV environment;
    SQLHDBC link;
    SQLHSTMT
    statement; /* one for the connection's whole life, so that the watcher can cancel it at any time */
    bool connected;
    bool rereads_bound_columns;
    const struct odbc_dialect *dialect;
    struct ticker *watcher;
    int64_t timeout_ms;
    struct sqlite3 *sqlite; /* SQLite: the file, opened directly */
    int64_t deadline_ms;    /* SQLite: of the running query */
};

/* Where the driver leaves one column's value. */
struct odbc_cell {
    struct buf bytes, respelt;
    SQLSMALLINT sql_type, c_type;
    SQLLEN length;
    bool bound;
};

struct odbc_cursor {
    struct cursor base;
    struct odbc_cell *cells;
    size_t batch_rows, rows_read, bytes_read; /* PostgreSQL: of the FETCH that is being read */
    struct sqlite3_stmt *sqlite;
};

static inline struct odbc_connection *odbc_connection_of(const struct odbc_cursor *cursor)
{
    return CONTAINER_OF(cursor->base.connection, struct odbc_connection, base);
}

/* True if a call on the connection's statement succeeded, and otherwise the driver's own complaint. */
bool odbc_check(const struct odbc_connection *odbc, SQLRETURN result, struct error *err);

/* Ends the statement's earlier result, then runs `sql` with the parameters of `query`, which may be NULL. */
bool odbc_run(struct odbc_connection *odbc, const char *sql, const struct query *query, struct error *err);

/* Runs `sql`, and replaces `out` with one column of its first row. */
bool odbc_ask(struct odbc_connection *odbc, const char *sql, size_t column, struct buf *out,
              struct error *err);

/* Reads a column of the current row, from 0, into cell->bytes, however long it is. */
bool odbc_read_cell(struct odbc_connection *odbc, size_t column, struct odbc_cell *cell, struct error *err);

bool odbc_execute_plainly(struct odbc_cursor *cursor, const struct query *query, struct error *err);

/* The steps of a query: describe the statement's result, bind it, read each row, and let go. */
void odbc_set_width(struct odbc_cursor *cursor, size_t column_count);
bool odbc_describe(struct odbc_cursor *cursor, struct error *err);
bool odbc_bind(struct odbc_cursor *cursor, struct error *err);
enum fetch_result odbc_fetch(struct odbc_cursor *cursor, struct error *err);
void odbc_unbind(struct odbc_cursor *cursor);

/* For dialects that wrap a query. */
bool odbc_run_built(struct odbc_cursor *cursor, struct buf *sql, const struct query *query,
                    struct error *err);
