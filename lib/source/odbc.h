/* Shared by the files of the ODBC source. */
#pragma once

#include <sql.h>
#include <sqlext.h>

#include "lib/source/driver.h"

enum odbc_dialect { DIALECT_STANDARD, DIALECT_POSTGRES, DIALECT_SQLITE };

struct odbc_connection {
    struct connection base;
    SQLHENV environment;
    SQLHDBC link;
    SQLHSTMT statement; /* one for the connection's whole life, so that the watcher can cancel it at any time */
    bool connected;
    bool rereads_bound_columns;
    enum odbc_dialect dialect;
    struct ticker *watcher;
};

/* Where the driver leaves one column's value. */
struct odbc_cell {
    struct buf bytes, hex;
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

/* The same, in PostgreSQL's way. */
bool postgres_set_up(struct odbc_connection *odbc, struct error *err);
bool postgres_execute(struct odbc_cursor *cursor, const struct query *query, struct error *err);
enum fetch_result postgres_fetch(struct odbc_cursor *cursor, struct error *err);
void postgres_finish(struct odbc_cursor *cursor);
