/* SQLite files under state/: one for each concern, so that a long roll-up never holds up a request's key.
 * They are shared between processes. Failures are ERROR_UNAVAILABLE, and everything here blocks.
 * What the disk does wrong is reported to lib/base/trouble.h.
 * Threads: a connection serves one thread at a time. */
#pragma once

#include "lib/base/error.h"
#include "lib/base/slice.h"

struct arena;
struct db;

struct db_file {
    const char *name; /* of <folder>/<name>.db */
    /* Ends at NULL. Entry N takes the file from format version N to N + 1: add to it, and never edit it. */
    const char *const *migrations;
    enum {
        DB_IRREPLACEABLE, /* a damaged file stays, and fails until someone sees to it */
        DB_REBUILT,       /* it is set aside, and its owner fills a new one from elsewhere */
        DB_SALVAGED,      /* it is set aside, and a new one gets the rows that can still be read */
    } when_damaged;
    const char *advice; /* for the operator: the way out if it is irreplaceable, and otherwise the cost */

    /* For a fleet: see state.h and postgres.h. */
    bool is_shared, locks_rows;
    bool (*bring_in)(struct db *file, struct db *shared,
                     struct error *err); /* by default, all rows are copied */
};

static inline int64_t db_newest_version(const struct db_file *file)
{
    int64_t newest = 0;
    while (file->migrations[newest])
        newest++;
    return newest;
}

/* Opens or creates the file. One from a later release is refused, with ERROR_CONFIG. Damage that any
 * connection has met is dealt with here, so after a failure close the connection and make another.
 * Ownership: db_release() the result. */
struct db *db_connect(const char *folder, const struct db_file *file, struct error *err);

/* For looking without changing anything: the file as it lies, or a migrated copy of it in memory. NULL if it
 * is not there or cannot be used, which db_examine() reports. Ownership: db_release() the result. */
struct db *db_open_read_only(const char *folder, const struct db_file *file);
struct db *db_open_copy(const char *folder, const struct db_file *file);

/* An empty database that ends with its connection, and spills to a temporary file. */
struct db *db_open_scratch(struct error *err);

/* Reports a file from a later release and, if `reads_it_all`, a damaged one. It writes nothing. */
void db_examine(const char *folder, const struct db_file *file, bool reads_it_all, struct reporter *reporter);

struct db_value {
    enum { DB_END, DB_TEXT, DB_INT, DB_BLOB, DB_ARRAY } type; /* only a driver makes the last */
    struct slice bytes;
    int64_t number;
    bool is_null;
};

/* Values for a statement's "?"s, which are copied. A NULL text is SQL NULL. */
#define DB_TEXT(text) ((struct db_value){.type = DB_TEXT, .bytes = {(text), 0}})
#define DB_INT(value) ((struct db_value){.type = DB_INT, .number = (int64_t)(value)})
#define DB_BLOB(slice) ((struct db_value){.type = DB_BLOB, .bytes = (slice)})
#define DB_ARGS(...) ((const struct db_value[]){__VA_ARGS__, {.type = DB_END}})

/* Runs one statement to its end. `args` is DB_ARGS(...) or NULL. */
bool db_run(struct db *db, const char *sql, const struct db_value *args, struct error *err);

/*  SCOPED(db_rows_release) struct db_rows rows = db_query(db, "SELECT ...", DB_ARGS(DB_TEXT(name)));
 *  while (db_next(&rows))
 *      use(db_text(&rows, 0), db_int(&rows, 1));
 *  return db_rows_check(&rows, err); */
struct db_rows {
    struct db *db;
    void *statement; /* the driver's, like the next */
    int status;
};

/* A driver's own struct starts with this. */
struct db {
    const struct db_driver *driver;
};

struct db_driver {
    void (*prepare)(struct db_rows *rows, const char *sql);
    void (*bind)(struct db_rows *rows, const struct db_value *args);
    bool (*next)(struct db_rows *rows);
    bool (*check)(const struct db_rows *rows, struct error *err);
    void (*finish)(struct db_rows *rows);
    const char *(*text)(const struct db_rows *rows, int column);
    struct slice (*blob)(const struct db_rows *rows, int column);
    int64_t (*integer)(const struct db_rows *rows, int column);
    int64_t (*changes)(struct db *db);
    bool (*queue)(struct db *db, const char *sql, const struct db_value *args, struct error *err);
    bool (*begin)(struct db *db, struct error *err);
    bool (*end)(struct db *db, bool succeeded, struct error *err);
    /* NULL if it has no arrays. Makes one of `count` values of one type, which lie `stride` apart. */
    struct db_value (*make_array)(const struct db_value *first, size_t count, size_t stride,
                                  struct arena *arena);
    bool (*is_spoilt)(struct db *db);
    void (*close)(struct db *db);
};

struct db_rows db_query(struct db *db, const char *sql, const struct db_value *args);
void db_rows_release(struct db_rows *rows);

/* Runs it again without parsing again. */
static inline void db_rebind(struct db_rows *rows, const struct db_value *args)
{
    rows->db->driver->bind(rows, args);
}

static inline bool db_next(struct db_rows *rows)
{
    return rows->db->driver->next(rows);
}

static inline bool db_rows_check(const struct db_rows *rows, struct error *err)
{
    return rows->db->driver->check(rows, err);
}

/* Valid until the next row. db_text() is NULL for SQL NULL. */
static inline const char *db_text(const struct db_rows *rows, int column)
{
    return rows->db->driver->text(rows, column);
}

static inline struct slice db_blob(const struct db_rows *rows, int column)
{
    return rows->db->driver->blob(rows, column);
}

static inline int64_t db_int(const struct db_rows *rows, int column)
{
    return rows->db->driver->integer(rows, column);
}

/* A write transaction. db_end() commits if `succeeded` and otherwise rolls back; it is true once durable. */
static inline bool db_begin(struct db *db, struct error *err)
{
    return db->driver->begin(db, err);
}

static inline bool db_end(struct db *db, bool succeeded, struct error *err)
{
    return db->driver->end(db, succeeded, err);
}

/* db_run() within a transaction, for a statement whose result is not needed. It may wait to be sent with
 * later ones, and so may fail as late as db_end(). */
static inline bool db_queue(struct db *db, const char *sql, const struct db_value *args, struct error *err)
{
    return db->driver->queue(db, sql, args, err);
}

/* How many rows the last statement added, changed or deleted. */
static inline int64_t db_changes(struct db *db)
{
    return db->driver->changes(db);
}

/* For one who keeps a connection: whether its file has been found damaged, or been replaced. */
static inline bool db_is_spoilt(struct db *db)
{
    return db->driver->is_spoilt(db);
}

void db_release(struct db **db); /* for SCOPED(); NULL is fine */
