/* Shared by the files of the ODBC source. */
#pragma once

#include <sql.h>
#include <sqlext.h>

#include "lib/source/driver.h"

struct odbc_cursor;

/* How one database's driver is made to stream exact values. */
struct odbc_dialect {
    const char *product;                   /* as SQL_DBMS_NAME gives it */
    const char *relation_kinds;            /* for SQLTables() */
    const char *after_login, *after_query; /* optional SQL */
    bool can_cancel;
    bool (*execute)(struct odbc_cursor *cursor, const struct query *query, struct error *err);
    enum fetch_result (*fetch)(struct odbc_cursor *cursor, struct error *err);
};

extern const struct odbc_dialect postgres_dialect, sqlite_dialect;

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
};

/* Where the driver leaves one column's value. */
struct odbc_cell {
    struct buf bytes, respelt;
    SQLSMALLINT c_type;
    SQLLEN length;
    bool bound;
};

struct odbc_cursor {
    struct cursor base;
    struct odbc_cell *cells;
    size_t batch_rows, rows_read, bytes_read; /* PostgreSQL: of the FETCH that is being read */
};

static inline struct odbc_connection *odbc_connection_of(const struct odbc_cursor *cursor)
{
    return CONTAINER_OF(cursor->base.connection, struct odbc_connection, base);
}

/* True if a call on the connection's statement succeeded, and otherwise the driver's own complaint. */
bool odbc_check(const struct odbc_connection *odbc, SQLRETURN result, struct error *err);

/* Ends the statement's earlier result, then runs `sql` with the parameters of `query`, which may be NULL. */
bool odbc_run(struct odbc_connection *odbc, const char *sql, const struct query *query, struct error *err);

/* Reads a column of the current row, from 0, into cell->bytes, however long it is. */
bool odbc_read_cell(struct odbc_connection *odbc, size_t column, struct odbc_cell *cell, struct error *err);

/* The steps of a query: describe the statement's result, bind it, read each row, and let go. */
bool odbc_describe(struct odbc_cursor *cursor, struct error *err);
bool odbc_bind(struct odbc_cursor *cursor, struct error *err);
enum fetch_result odbc_fetch(struct odbc_cursor *cursor, struct error *err);
void odbc_unbind(struct odbc_cursor *cursor);

/* For dialects that wrap a query: append it in brackets, run what was built, and describe it unrun. */
void odbc_add_subquery(struct buf *sql, const struct query *query);
bool odbc_run_built(struct odbc_cursor *cursor, struct buf *sql, const struct query *query,
                    struct error *err);
bool odbc_describe_query(struct odbc_cursor *cursor, const struct query *query, struct error *err);
