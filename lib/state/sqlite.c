/* The SQLite driver, and the care of its files. */
#include <fcntl.h>
#include <sqlite3.h>
#include <stdio.h>
#include <sys/file.h>

#include "lib/base/clock.h"
#include "lib/base/file.h"
#include "lib/base/log.h"
#include "lib/base/metrics.h"
#include "lib/base/thread.h"
#include "lib/base/trouble.h"
#include "lib/state/db.h"

enum { BUSY_TIMEOUT_MS = 20000 };

/* A rollback journal, because before SQLite 3.51.3 two processes that write to a WAL database can corrupt
 * it. Truncating the journal, unlike deleting it, is a commit that FULL makes durable. */
static const char connection_settings[] = "PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL; PRAGMA "
                                          "foreign_keys = ON; PRAGMA cache_size = -8192";

// clang-format off
static struct metric replaced_metric = {"landfall_state_files_replaced_total",
    "Damaged databases under state/ that were set aside and begun again.", METRIC_COUNTER, {"file"}};
// clang-format on

/* A file that this process has opened. These last as long as it does. */
struct known_file {
    struct known_file *next;
    struct db_file file;
    _Atomic bool is_damaged, is_journal_synced;
    char path[]; /* as SQLite spells it */
};

struct connection {
    struct db db;
    sqlite3 *handle;
};

static const struct db_driver sqlite_driver;

static sqlite3 *handle(struct db *db)
{
    return CONTAINER_OF(db, struct connection, db)->handle;
}

static pthread_mutex_t known_mutex;
static struct known_file *known_files;

/* With `file`, it is added if it is new. */
static struct known_file *find_known(struct db *db, const struct db_file *file)
{
    const char *path = sqlite3_db_filename(handle(db), "main");
    LOCKED(&known_mutex);
    struct known_file *known = known_files;
    while (known && strcmp(known->path, path) != 0)
        known = known->next;
    if (known || !file)
        return known;
    known = must_alloc(sizeof *known + strlen(path) + 1);
    memcpy(known->path, path, strlen(path) + 1);
    known->file = *file;
    known->next = known_files;
    return known_files = known;
}

static bool fail_as_damaged(const char *path, const struct db_file *file, struct error *err)
{
    return fail(
        err, ERROR_UNAVAILABLE, "%s is damaged%s %s", path,
        file->when_damaged == DB_IRREPLACEABLE ? ":" : ", and is set aside when next used:", file->advice);
}

static bool met_damage(struct db *db)
{
    return sqlite3_errcode(handle(db)) == SQLITE_CORRUPT || sqlite3_errcode(handle(db)) == SQLITE_NOTADB;
}

static struct trouble_source source_of(struct db *db)
{
    return STATE_TROUBLE(basename(sqlite3_db_filename(handle(db), "main")));
}

static bool db_fail(struct db *db, struct error *err)
{
    int code = sqlite3_errcode(handle(db));
    struct known_file *known = met_damage(db) ? find_known(db, NULL) : NULL;
    if (known) {
        known->is_damaged = true;
        fail_as_damaged(known->path, &known->file, err);
        (known->file.when_damaged == DB_IRREPLACEABLE ? trouble_hold : trouble_report)(source_of(db), err);
        return false;
    }
    fail(err, ERROR_UNAVAILABLE, "%s: %s", sqlite3_db_filename(handle(db), "main"),
         sqlite3_errmsg(handle(db)));
    if (code == SQLITE_IOERR || code == SQLITE_FULL || code == SQLITE_READONLY || code == SQLITE_CANTOPEN)
        trouble_report(source_of(db), err);
    return false;
}

static bool sqlite_is_spoilt(struct db *db)
{
    int has_moved = 0;
    sqlite3_file_control(handle(db), "main", SQLITE_FCNTL_HAS_MOVED, &has_moved);
    const struct known_file *known = find_known(db, NULL);
    return has_moved || (known && known->is_damaged);
}

static bool run_script(struct db *db, const char *sql, struct error *err)
{
    return sqlite3_exec(handle(db), sql, NULL, NULL, NULL) == SQLITE_OK || db_fail(db, err);
}

static bool read_version(struct db *db, int64_t newest, int64_t *version, struct error *err)
{
    SCOPED(db_rows_release) struct db_rows rows = db_query(db, "PRAGMA user_version", NULL);
    *version = db_next(&rows) ? db_int(&rows, 0) : 0;
    if (*version < 0 || *version > newest)
        return fail(err, ERROR_CONFIG, "%s has format version %lld, and this release reads up to %lld",
                    sqlite3_db_filename(handle(db), "main"), (long long)*version, (long long)newest);
    return db_rows_check(&rows, err);
}

static bool migrate(struct db *db, const struct db_file *file, struct error *err)
{
    int64_t version, newest = db_newest_version(file);
    if (!read_version(db, newest, &version, err))
        return false;
    if (version == newest)
        return true;
    /* Read again under the lock: another process may have got there first. */
    bool ok = db_begin(db, err) && read_version(db, newest, &version, err);
    for (; ok && version < newest; version++)
        ok = run_script(db, file->migrations[version], err);
    SCOPED(heap_release) char *stamp = must_printf("PRAGMA user_version = %lld", (long long)newest);
    return db_end(db, ok && run_script(db, stamp, err), err);
}

/* Reads nothing yet. */
static struct db *open_path(const char *path, int flags, struct error *err)
{
    struct connection *connection = must_alloc(sizeof *connection);
    struct db *db = &connection->db;
    db->driver = &sqlite_driver;
    if (sqlite3_open_v2(path, &connection->handle, flags | SQLITE_OPEN_NOMUTEX, NULL) == SQLITE_OK &&
        sqlite3_busy_timeout(handle(db), BUSY_TIMEOUT_MS) == SQLITE_OK)
        return db;
    fail(err, ERROR_UNAVAILABLE, "%s: %s", path, sqlite3_errmsg(handle(db)));
    if (flags & SQLITE_OPEN_CREATE)
        trouble_report(STATE_TROUBLE(basename(path)), err);
    db_release(&db);
    return NULL;
}

/* Not SQLITE_OPEN_READONLY, under which nothing can be read until another connection has rolled back the
 * commit that a crash cut short. A file that may not be written is still opened. */
static struct db *open_to_read(const char *path, struct error *err)
{
    struct db *db = open_path(path, SQLITE_OPEN_READWRITE, err);
    if (db && !run_script(db, "PRAGMA query_only = ON", err))
        db_release(&db);
    return db;
}

/* A process that was killed at the end of a commit leaves one that can be read, and that a power cut would
 * still roll back. */
static void sync_journal(struct known_file *known)
{
    if (known->is_journal_synced)
        return;
    SCOPED(heap_release) char *path = must_printf("%s-journal", known->path);
    SCOPED(fd_release) int fd = open(path, O_RDONLY | O_CLOEXEC);
    known->is_journal_synced = fd < 0 || fdatasync(fd) == 0;
}

static struct db *open_migrated(const char *path, const struct db_file *file, struct known_file **known,
                                struct error *err)
{
    struct db *db = open_path(path, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, err);
    if (!db)
        return NULL;
    *known = find_known(db, file);
    sync_journal(*known);
    if (run_script(db, connection_settings, err) && migrate(db, file, err))
        return db;
    db_release(&db);
    return NULL;
}

/* Reads it all. A disk that fails or a lock that is held proves nothing, and so is not damage. */
static bool is_damaged(const char *path)
{
    SCOPED(db_release) struct db *db = open_to_read(path, &(struct error){0});
    if (!db)
        return false;
    SCOPED(db_rows_release) struct db_rows rows = db_query(db, "PRAGMA integrity_check(1)", NULL);
    return db_next(&rows) ? !slice_equal(db_blob(&rows, 0), SLICE("ok")) : met_damage(db);
}

/* From each end up to the damage. Returns how many rows that gave. */
static int64_t salvage_table(struct db *from, struct db *to, const char *table)
{
    int64_t before = sqlite3_total_changes(handle(to));
    for (int backwards = 0; backwards <= 1; backwards++) {
        SCOPED(heap_release)
        char *select = must_printf("SELECT * FROM %s ORDER BY rowid %s", table, backwards ? "DESC" : "ASC");
        SCOPED(db_rows_release) struct db_rows rows = db_query(from, select, NULL);
        int columns = sqlite3_column_count(rows.statement);
        SCOPED(buf_release) struct buf insert = {0};
        buf_printf(&insert, "INSERT OR IGNORE INTO %s VALUES (", table);
        for (int i = 0; i < columns; i++)
            buf_add_text(&insert, i + 1 < columns ? "?, " : "?)");
        SCOPED(db_rows_release) struct db_rows adding = db_query(to, buf_text(&insert), NULL);
        while (adding.statement && db_next(&rows)) {
            db_rebind(&adding, NULL);
            for (int i = 0; i < columns; i++)
                sqlite3_bind_value(adding.statement, i + 1, sqlite3_column_value(rows.statement, i));
            db_next(&adding);
        }
    }
    return sqlite3_total_changes(handle(to)) - before;
}

static int64_t salvage(const char *path, struct db *to)
{
    struct error ignored;
    SCOPED(db_release) struct db *from = open_to_read(path, &ignored);
    /* With this, SQLite reads on in a file that is shorter than its header says. */
    if (!from || !run_script(from, "PRAGMA writable_schema = ON", &ignored) || !db_begin(to, &ignored))
        return 0;
    int64_t count = 0;
    struct db_rows tables = db_query(to, "SELECT name FROM sqlite_schema WHERE type = 'table'", NULL);
    while (db_next(&tables))
        count += salvage_table(from, to, db_text(&tables, 0));
    db_rows_release(&tables);
    return db_end(to, true, &ignored) ? count : 0;
}

/* Connections to the old file then fail at their next write, since SQLite sees that it has moved. */
static bool replace_damaged(struct known_file *known, struct error *err)
{
    SCOPED(heap_release)
    char *aside = must_printf("%s.damaged-%lld", known->path, (long long)clock_now_ms());
    if (rename(known->path, aside) != 0)
        return fail(err, ERROR_UNAVAILABLE, "%s is damaged, and cannot be set aside: %m", known->path);
    SCOPED(db_release) struct db *db = open_migrated(known->path, &known->file, &known, err);
    int64_t rows = db && known->file.when_damaged == DB_SALVAGED ? salvage(aside, db) : 0;
    SCOPED(heap_release)
    char *message = must_printf("%s was damaged, and is set aside: %s", known->path, known->file.advice);
    log_event(LOG_ERROR, "state_replaced", LOG_TEXT("file", aside), LOG_NUMBER("rows_saved", rows),
              LOG_TEXT("message", message));
    series_add(metric_series(&replaced_metric, LABELS(known->file.name)), 1);
    return db != NULL;
}

/* It looks again under a lock, since another process, or the operator, may have seen to it. */
static bool see_to_damage(const char *folder, struct known_file *known, struct error *err)
{
    SCOPED(fd_release) int lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0 || flock(lock, LOCK_EX) != 0)
        return fail(err, ERROR_UNAVAILABLE, "cannot lock %s: %m", folder);
    if (is_damaged(known->path) &&
        !(known->file.when_damaged == DB_IRREPLACEABLE ? fail_as_damaged(known->path, &known->file, err)
                                                       : replace_damaged(known, err)))
        return false;
    known->is_damaged = false;
    trouble_clear(STATE_TROUBLE(basename(known->path)));
    return true;
}

struct db *db_connect(const char *folder, const struct db_file *file, struct error *err)
{
    if (!folder_make(folder, err))
        return NULL;
    SCOPED(heap_release) char *path = must_printf("%s/%s.db", folder, file->name);
    struct known_file *known = NULL;
    struct db *db = open_migrated(path, file, &known, err);
    if (!known || !known->is_damaged)
        return db;
    db_release(&db);
    return see_to_damage(folder, known, err) ? open_migrated(path, file, &known, err) : NULL;
}

struct db *db_open_read_only(const char *folder, const struct db_file *file)
{
    SCOPED(heap_release) char *path = must_printf("%s/%s.db", folder, file->name);
    return open_to_read(path, &(struct error){0});
}

struct db *db_open_copy(const char *folder, const struct db_file *file)
{
    struct error ignored;
    SCOPED(db_release) struct db *original = db_open_read_only(folder, file);
    struct db *copy = original ? open_path(":memory:", SQLITE_OPEN_READWRITE, &ignored) : NULL;
    sqlite3_backup *backup =
        copy ? sqlite3_backup_init(handle(copy), "main", handle(original), "main") : NULL;
    bool is_whole = backup && sqlite3_backup_step(backup, -1) == SQLITE_DONE;
    sqlite3_backup_finish(backup);
    if (!is_whole || !migrate(copy, file, &ignored))
        db_release(&copy);
    return copy;
}

struct db *db_open_scratch(struct error *err)
{
    return open_path("", SQLITE_OPEN_READWRITE, err);
}

void db_examine(const char *folder, const struct db_file *file, bool reads_it_all, struct reporter *reporter)
{
    SCOPED(heap_release) char *path = must_printf("%s/%s.db", folder, file->name);
    struct error err;
    int64_t version;
    SCOPED(db_release) struct db *db = open_to_read(path, &err);
    if (db && !read_version(db, db_newest_version(file), &version, &err) && err.kind == ERROR_CONFIG) {
        report_error(reporter, "%s", err.message);
    } else if (reads_it_all && is_damaged(path)) {
        fail_as_damaged(path, file, &err);
        (file->when_damaged == DB_IRREPLACEABLE ? report_error : report_warning)(reporter, "%s", err.message);
    }
}

static int bind_value(sqlite3_stmt *statement, int position, const struct db_value *value)
{
    if (value->is_null)
        return sqlite3_bind_null(statement, position);
    if (value->type == DB_INT)
        return sqlite3_bind_int64(statement, position, value->number);
    if (value->type == DB_TEXT)
        return sqlite3_bind_text(statement, position, value->bytes.ptr, -1, SQLITE_TRANSIENT);
    return sqlite3_bind_blob64(statement, position, value->bytes.ptr, value->bytes.len, SQLITE_TRANSIENT);
}

static void sqlite_bind(struct db_rows *rows, const struct db_value *args)
{
    if (!rows->statement)
        return;
    sqlite3_reset(rows->statement);
    rows->status = SQLITE_OK;
    for (int i = 0; args && args[i].type != DB_END && rows->status == SQLITE_OK; i++)
        rows->status = bind_value(rows->statement, i + 1, &args[i]);
}

static void sqlite_prepare(struct db_rows *rows, const char *sql)
{
    sqlite3_stmt *statement = NULL;
    rows->status = sqlite3_prepare_v2(handle(rows->db), sql, -1, &statement, NULL);
    rows->statement = statement;
}

static void note_written(struct db *db)
{
    const struct known_file *known = find_known(db, NULL);
    if (!known || !known->is_damaged)
        trouble_clear(source_of(db));
}

static bool sqlite_next(struct db_rows *rows)
{
    if (rows->status != SQLITE_OK && rows->status != SQLITE_ROW)
        return false;
    rows->status = sqlite3_step(rows->statement);
    sqlite3 *connection = handle(rows->db);
    if (rows->status == SQLITE_DONE && sqlite3_get_autocommit(connection) &&
        !sqlite3_stmt_readonly(rows->statement) && sqlite3_changes(connection))
        note_written(rows->db);
    return rows->status == SQLITE_ROW;
}

static bool sqlite_check(const struct db_rows *rows, struct error *err)
{
    return rows->status == SQLITE_OK || rows->status == SQLITE_ROW || rows->status == SQLITE_DONE ||
           db_fail(rows->db, err);
}

static void sqlite_finish(struct db_rows *rows)
{
    sqlite3_finalize(rows->statement);
}

static const char *sqlite_text(const struct db_rows *rows, int column)
{
    return (const char *)sqlite3_column_text(rows->statement, column);
}

static struct slice sqlite_blob(const struct db_rows *rows, int column)
{
    const char *bytes = sqlite3_column_blob(rows->statement, column);
    return (struct slice){bytes ? bytes : "", (size_t)sqlite3_column_bytes(rows->statement, column)};
}

static int64_t sqlite_integer(const struct db_rows *rows, int column)
{
    return sqlite3_column_int64(rows->statement, column);
}

static int64_t sqlite_changes(struct db *db)
{
    return sqlite3_changes(handle(db));
}

static bool sqlite_begin(struct db *db, struct error *err)
{
    /* IMMEDIATE, because a reader that turns writer fails at once whatever the busy timeout. */
    return run_script(db, "BEGIN IMMEDIATE", err);
}

static bool sqlite_end(struct db *db, bool succeeded, struct error *err)
{
    SCOPED(stall_end) struct stall stall;
    stall_begin(&stall, source_of(db), sqlite3_db_filename(handle(db), "main"));
    if (succeeded && run_script(db, "COMMIT", err)) {
        note_written(db);
        return true;
    }
    sqlite3_exec(handle(db), "ROLLBACK", NULL, NULL, NULL);
    return false;
}

static void sqlite_close(struct db *db)
{
    sqlite3_close(handle(db));
    free(db);
}

static const struct db_driver sqlite_driver = {
    .prepare = sqlite_prepare,
    .bind = sqlite_bind,
    .next = sqlite_next,
    .check = sqlite_check,
    .finish = sqlite_finish,
    .text = sqlite_text,
    .blob = sqlite_blob,
    .integer = sqlite_integer,
    .changes = sqlite_changes,
    .queue = db_run,
    .begin = sqlite_begin,
    .end = sqlite_end,
    .is_spoilt = sqlite_is_spoilt,
    .close = sqlite_close,
};
