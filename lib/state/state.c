#include "lib/state/state.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>

#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/base/thread.h"
#include "lib/config/document.h"

enum { REPLICA_FORMAT = 1, MAX_COLUMNS = 32 };

/* Marks a state folder that has been in a fleet. Its id is new each time that the folder joins one. */
#define MEMBERSHIP_FILE "fleet.json"

static bool read_or_make_id(const char *folder, const char *name, struct uuid *out, struct error *err)
{
    if (!folder_make(folder, err))
        return false;
    SCOPED(fd_release) int lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0 || flock(lock, LOCK_EX) != 0)
        return fail(err, ERROR_UNAVAILABLE, "cannot lock %s: %m", folder);
    SCOPED(heap_release) char *path = must_printf("%s/%s", folder, name);
    json_auto_t *file = document_load(path, err);
    if (file) {
        json_int_t format = json_integer_value(json_object_get(file, "format"));
        return (format == REPLICA_FORMAT && uuid_parse(slice_of(document_string(file, "id")), out)) ||
               fail(err, ERROR_CONFIG,
                    "%s is damaged, or has format version %lld where this release reads %d", path, format,
                    REPLICA_FORMAT);
    }
    *out = uuid_new(clock_now_ms());
    SCOPED(heap_release)
    char *text = must_printf("{\"format\":%d,\"id\":\"%s\"}\n", REPLICA_FORMAT, out->text);
    return err->kind == ERROR_NOT_FOUND && file_replace(path, slice_of(text), 0666, err);
}

bool state_replica_id(struct state *state, struct uuid *out, struct error *err)
{
    LOCKED(&state->mutex);
    *out = state->replica;
    if (!out->text[0] && !read_or_make_id(state->folder, "replica.json", out, err))
        return false;
    state->replica = *out;
    return true;
}

bool db_insert_rows(struct db_rows *rows, struct db *model, struct db *to, const char *table,
                    const char *on_conflict, struct error *err)
{
    SCOPED(buf_release) struct buf insert = {0};
    struct db_value row[MAX_COLUMNS + 1] = {0};
    size_t count = 0;
    SCOPED(db_rows_release)
    struct db_rows columns =
        db_query(model, "SELECT type FROM pragma_table_info(?)", DB_ARGS(DB_TEXT(table)));
    while (count < MAX_COLUMNS && db_next(&columns)) {
        const char *type = db_text(&columns, 0);
        row[count++].type = strcmp(type, "INTEGER") == 0 ? DB_INT
                            : strcmp(type, "TEXT") == 0  ? DB_TEXT
                                                         : DB_BLOB;
    }
    buf_printf(&insert, "INSERT INTO %s VALUES (", table);
    for (size_t i = 0; i < count; i++)
        buf_add_text(&insert, i + 1 < count ? "?, " : "?) ");
    buf_add_text(&insert, on_conflict ? on_conflict : "ON CONFLICT DO NOTHING");

    while (db_next(rows)) {
        for (int i = 0; i < (int)count; i++) {
            row[i].is_null = !db_text(rows, i);
            row[i].bytes = row[i].type == DB_BLOB ? db_blob(rows, i) : (struct slice){db_text(rows, i)};
            row[i].number = db_int(rows, i);
        }
        if (!db_queue(to, buf_text(&insert), row, err))
            return false;
    }
    return db_rows_check(&columns, err) && db_rows_check(rows, err);
}

/* Both have had the same migrations, so their columns agree. */
bool db_copy_table(struct db *from, struct db *to, const char *table, const char *on_conflict,
                   struct error *err)
{
    SCOPED(heap_release) char *select = must_printf("SELECT * FROM %s", table);
    SCOPED(db_rows_release) struct db_rows rows = db_query(from, select, NULL);
    return db_insert_rows(&rows, from, to, table, on_conflict, err);
}

static bool copy_tables(struct db *from, struct db *to, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows tables = db_query(from, "SELECT name FROM sqlite_schema WHERE type = 'table'", NULL);
    while (db_next(&tables))
        if (!db_copy_table(from, to, db_text(&tables, 0), NULL, err))
            return false;
    return db_rows_check(&tables, err);
}

/* The mark and the rows are one commit, so they come in once. The file then takes another name: it is out of
 * date from here on, and a start without the fleet must not take it for the truth. */
static bool bring_in(struct state *state, const struct db_file *file, struct db *shared, struct error *err)
{
    SCOPED(heap_release) char *path = must_printf("%s/%s.db", state->folder, file->name);
    struct uuid membership;
    if (!read_or_make_id(state->folder, MEMBERSHIP_FILE, &membership, err))
        return false;
    if (access(path, F_OK) != 0)
        return true;
    SCOPED(db_release) struct db *own = db_connect(state->folder, file, err);
    if (!own || !db_begin(shared, err))
        return false;
    bool ok = db_run(shared, "INSERT INTO imports VALUES (?, ?) ON CONFLICT DO NOTHING",
                     DB_ARGS(DB_TEXT(file->name), DB_TEXT(membership.text)), err);
    bool is_first = ok && db_changes(shared);
    if (!db_end(shared, ok && (!is_first || (file->bring_in ?: copy_tables)(own, shared, err)), err))
        return fail_within(err, "cannot bring in %s", path);
    if (is_first)
        log_event(LOG_INFO, "state_brought_in", LOG_TEXT("file", path));
    SCOPED(heap_release) char *retired = must_printf("%s.before-fleet", path);
    return rename(path, retired) == 0 || errno == ENOENT ||
           fail(err, ERROR_UNAVAILABLE, "cannot rename %s: %m", path);
}

bool state_check_fleet(const struct state *state, struct error *err)
{
    SCOPED(heap_release) char *path = must_printf("%s/" MEMBERSHIP_FILE, state->folder);
    return state->fleet || access(path, F_OK) != 0 ||
           fail(
               err, ERROR_CONFIG,
               "this replica has been in a fleet, whose database has its keys, checkpoints and datasets: put "
               "the \"fleet\" setting back, or to go on without them delete %s",
               path);
}

bool state_probe(const struct state *state, const struct db_file *const *files, size_t count,
                 struct error *err)
{
#if HAVE_POSTGRES
    return !state->fleet || postgres_probe(state->fleet, files, count, err);
#else
    (void)state, (void)files, (void)count, (void)err;
    return true;
#endif
}

struct db *state_look(const struct state *state, const struct db_file *file)
{
#if HAVE_POSTGRES
    return state->fleet ? postgres_look(state->fleet, file) : NULL;
#else
    (void)state, (void)file;
    return NULL;
#endif
}

struct db *state_connect(struct state *state, const struct db_file *file, struct error *err)
{
    if (!file->is_shared)
        return db_connect(state->folder, file, err);
    if (!state->fleet)
        return state_check_fleet(state, err) ? db_connect(state->folder, file, err) : NULL;
    struct db *db = NULL;
#if HAVE_POSTGRES
    db = postgres_connect(state->fleet, file, err);
#endif
    if (db && !bring_in(state, file, db, err))
        db_release(&db);
    return db;
}

bool state_merge(struct state *state, const struct db_file *file, const char *folder, struct error *err)
{
    SCOPED(db_release) struct db *from = db_connect(folder, file, err);
    SCOPED(db_release) struct db *to = from ? state_connect(state, file, err) : NULL;
    return to && db_begin(to, err) && db_end(to, (file->bring_in ?: copy_tables)(from, to, err), err);
}

bool state_reconnect(struct state *state, const struct db_file *file, struct db **db, struct error *err)
{
    if (*db && db_is_spoilt(*db))
        db_release(db);
    if (!*db)
        *db = state_connect(state, file, err);
    return *db != NULL;
}

struct refusal {
    struct reporter reporter;
    struct error *err;
};

static void refuse(struct reporter *reporter, bool is_error, const char *message)
{
    (void)is_error;
    fail(CONTAINER_OF(reporter, struct refusal, reporter)->err, ERROR_CONFIG, "%s", message);
}

bool db_check_version(const char *folder, const struct db_file *file, struct error *err)
{
    struct refusal refusal = {{refuse}, err};
    db_examine(folder, file, false, &refusal.reporter);
    return !refusal.reporter.errors;
}
