#include "lib/state/db.h"

#include "lib/base/file.h"

enum { BUSY_TIMEOUT_MS = 20000 };

/* A rollback journal, because before SQLite 3.51.3 two processes that write to a WAL database can corrupt
 * it. Truncating the journal, unlike deleting it, is a commit that FULL makes durable. */
static const char connection_settings[] =
    "PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON";

static bool db_fail(sqlite3 *db, struct error *err)
{
    return fail(err, ERROR_UNAVAILABLE, "%s: %s", sqlite3_db_filename(db, "main"), sqlite3_errmsg(db));
}

static bool run_script(sqlite3 *db, const char *sql, struct error *err)
{
    return sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK || db_fail(db, err);
}

static bool read_version(sqlite3 *db, int64_t newest, int64_t *version, struct error *err)
{
    SCOPED(db_rows_release) struct db_rows rows = db_query(db, "PRAGMA user_version", NULL);
    *version = db_next(&rows) ? db_int(&rows, 0) : 0;
    if (*version < 0 || *version > newest)
        return fail(err, ERROR_CONFIG, "%s has format version %lld, and this release reads up to %lld",
                    sqlite3_db_filename(db, "main"), (long long)*version, (long long)newest);
    return db_rows_check(&rows, err);
}

static bool migrate(sqlite3 *db, const char *const *migrations, struct error *err)
{
    int64_t version, newest = 0;
    while (migrations[newest])
        newest++;
    if (!read_version(db, newest, &version, err))
        return false;
    if (version == newest)
        return true;
    /* Read again under the lock: another process may have got there first. */
    bool ok = db_begin(db, err) && read_version(db, newest, &version, err);
    for (; ok && version < newest; version++)
        ok = run_script(db, migrations[version], err);
    SCOPED(heap_release) char *stamp = must_printf("PRAGMA user_version = %lld", (long long)newest);
    return db_end(db, ok && run_script(db, stamp, err), err);
}

sqlite3 *db_open(const char *folder, const char *name, const char *const *migrations, struct error *err)
{
    if (!folder_make(folder, err))
        return NULL;
    SCOPED(heap_release) char *path = must_printf("%s/%s.db", folder, name);
    sqlite3 *db = NULL;
    if (sqlite3_open(path, &db) != SQLITE_OK || sqlite3_busy_timeout(db, BUSY_TIMEOUT_MS) != SQLITE_OK)
        fail(err, ERROR_UNAVAILABLE, "%s: %s", path, sqlite3_errmsg(db));
    else if (run_script(db, connection_settings, err) && migrate(db, migrations, err))
        return db;
    sqlite3_close(db);
    return NULL;
}

static int bind_value(sqlite3_stmt *statement, int position, const struct db_value *value)
{
    if (value->type == DB_INT)
        return sqlite3_bind_int64(statement, position, value->number);
    if (value->type == DB_TEXT)
        return sqlite3_bind_text(statement, position, value->bytes.ptr, -1, SQLITE_TRANSIENT);
    return sqlite3_bind_blob64(statement, position, value->bytes.ptr, value->bytes.len, SQLITE_TRANSIENT);
}

void db_rebind(struct db_rows *rows, const struct db_value *args)
{
    if (!rows->statement)
        return;
    sqlite3_reset(rows->statement);
    rows->status = SQLITE_OK;
    for (int i = 0; args && args[i].type != DB_END && rows->status == SQLITE_OK; i++)
        rows->status = bind_value(rows->statement, i + 1, &args[i]);
}

struct db_rows db_query(sqlite3 *db, const char *sql, const struct db_value *args)
{
    struct db_rows rows = {.db = db};
    rows.status = sqlite3_prepare_v2(db, sql, -1, &rows.statement, NULL);
    db_rebind(&rows, args);
    return rows;
}

bool db_next(struct db_rows *rows)
{
    if (rows->status == SQLITE_OK || rows->status == SQLITE_ROW)
        rows->status = sqlite3_step(rows->statement);
    return rows->status == SQLITE_ROW;
}

bool db_rows_check(const struct db_rows *rows, struct error *err)
{
    return rows->status == SQLITE_OK || rows->status == SQLITE_ROW || rows->status == SQLITE_DONE ||
           db_fail(rows->db, err);
}

void db_rows_release(struct db_rows *rows)
{
    sqlite3_finalize(rows->statement);
    rows->statement = NULL;
}

const char *db_text(const struct db_rows *rows, int column)
{
    return (const char *)sqlite3_column_text(rows->statement, column);
}

struct slice db_blob(const struct db_rows *rows, int column)
{
    const char *bytes = sqlite3_column_blob(rows->statement, column);
    return (struct slice){bytes ? bytes : "", (size_t)sqlite3_column_bytes(rows->statement, column)};
}

int64_t db_int(const struct db_rows *rows, int column)
{
    return sqlite3_column_int64(rows->statement, column);
}

bool db_run(sqlite3 *db, const char *sql, const struct db_value *args, struct error *err)
{
    SCOPED(db_rows_release) struct db_rows rows = db_query(db, sql, args);
    while (db_next(&rows))
        continue;
    return db_rows_check(&rows, err);
}

bool db_begin(sqlite3 *db, struct error *err)
{
    /* IMMEDIATE, because a reader that turns writer fails at once whatever the busy timeout. */
    return run_script(db, "BEGIN IMMEDIATE", err);
}

bool db_end(sqlite3 *db, bool succeeded, struct error *err)
{
    if (succeeded && run_script(db, "COMMIT", err))
        return true;
    sqlite3_exec(db, "ROLLBACK", NULL, NULL, NULL);
    return false;
}
