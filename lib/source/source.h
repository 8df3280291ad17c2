/* SQL rows as records, from ODBC or from Snowflake's SQL API.
 * Everything but source_open() blocks. A failure that another try may mend is ERROR_UNAVAILABLE, and a
 * query or value that will fail again is ERROR_INVALID. */
#pragma once

#include "lib/base/thread.h"
#include "lib/catalog/settings.h"

/* Every value is UTF-8 text, in the form given here, whichever database it came from. */
enum value_type {
    VALUE_NULL,
    VALUE_TEXT,
    VALUE_BOOLEAN, /* true or false */
    VALUE_INTEGER, /* these three are JSON numbers, with all their digits */
    VALUE_DECIMAL,
    VALUE_FLOAT,
    VALUE_DATE,      /* 2026-01-31 */
    VALUE_TIME,      /* 08:15:00.25 */
    VALUE_TIMESTAMP, /* 2026-01-31T08:15:00.25, in no zone */
    VALUE_INSTANT,   /* the same, followed by Z or +01:00 */
    VALUE_BINARY,    /* lower-case hex */
    VALUE_JSON,      /* compact */
};

struct source_column {
    const char *name;
    enum value_type type;
    bool nullable; /* true unless the database says otherwise */
};

/* Its type is its column's, or VALUE_NULL, or VALUE_TEXT for what does not fit the column's form: NaN in a
 * column of numbers, or infinity in one of dates. SQLite types each value by itself. */
struct value {
    enum value_type type;
    struct slice text;
};

struct parameter {
    const char *text;
    bool is_integer;
};

struct query {
    const char *sql; /* one SELECT, with a ? for each parameter */
    const struct parameter *parameters;
    size_t parameter_count;
};

/* Append a query's text in brackets, and a query for its first rows. */
void query_add_bracketed(struct buf *sql, const struct query *query);
void query_add_limited(struct buf *sql, const struct query *query, size_t max_rows);

struct rows {
    const struct source_column *columns; /* no two have one name */
    size_t column_count;
    const struct value *values; /* of the current row; valid until the next */
};

enum fetch_result { FETCH_ROW, FETCH_END, FETCH_FAILED };

/* Checks that member of "sources", and touches no file or network. Errors are ERROR_CONFIG.
 * `settings` must outlive the source, and the source its connections. Threads: any, once it is open. */
struct source *source_open(const struct settings *settings, const char *name, struct error *err);
void source_release(struct source **source); /* for SCOPED(), like the two below; NULL is fine */

/* Once `cancel`, which may be NULL, is set, a call in progress fails soon, and so does every later one.
 * Threads: a connection and its rows serve one thread at a time. */
struct connection *source_connect(const struct source *source, struct latch *cancel, struct error *err);
void connection_release(struct connection **connection);

/* Such as "PostgreSQL 15.8". */
const char *connection_product(const struct connection *connection);

/* Whether a time is kept as text or a number, in any spelling from row to row, and compares as one. */
bool connection_is_loosely_typed(const struct connection *connection);

struct relation {
    const char *schema; /* "" in a database that has none */
    const char *name;
    bool is_view;
};

struct relations {
    struct relation *items;
    size_t count;
};

/* The tables and views of the schema with exactly that name, or for NULL of all but the system's, sorted
 * by schema and name. The result lives in the arena. */
bool connection_relations(struct connection *connection, const char *schema, struct arena *arena,
                          struct relations *out, struct error *err);

/* Appends one identifier, quoted for this database. */
void connection_quote(const struct connection *connection, struct buf *sql, const char *identifier);

/* Rows are fetched as they are asked for, in bounded memory. A connection has one query open at a time.
 * Ownership: rows_release() the result, read to its end or not, before the connection. */
struct rows *connection_query(struct connection *connection, const struct query *query, struct error *err);
enum fetch_result rows_next(struct rows *rows, struct error *err);
void rows_release(struct rows **rows);

/* Append a value as JSON, and the current row as a JSON object with no newline. */
void value_write_json(struct buf *out, struct value value);
void rows_write_json(const struct rows *rows, struct buf *out);
