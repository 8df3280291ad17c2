#include "lib/state/snapshot.h"

#include <errno.h>

/* Writers wait while the file is read. */
static bool snapshot_file(const char *from, const char *to, struct error *err)
{
    SCOPED(db_release) struct db *db = db_open_scratch(err);
    return (db && db_run(db, "ATTACH ? AS original", DB_ARGS(DB_TEXT(from)), err) &&
            db_run(db, "VACUUM original INTO ?", DB_ARGS(DB_TEXT(to)), err)) ||
           fail_within(err, "cannot copy %s", from);
}

#if HAVE_POSTGRES
enum { ROWS_A_FETCH = 500 };

/* Through a cursor, so that memory does not grow with the table. */
static bool fetch_table(struct db *shared, struct db *own, const char *table, struct error *err)
{
    SCOPED(heap_release) char *empty = must_printf("DELETE FROM %s", table);
    SCOPED(heap_release) char *declare = must_printf("DECLARE rows CURSOR FOR SELECT * FROM %s", table);
    SCOPED(heap_release) char *fetch = must_printf("FETCH %d FROM rows", ROWS_A_FETCH);
    if (!db_run(own, empty, NULL, err) || !db_run(shared, declare, NULL, err))
        return false;
    do {
        SCOPED(db_rows_release) struct db_rows rows = db_query(shared, fetch, NULL);
        if (!db_insert_rows(&rows, own, own, table, NULL, err))
            return false;
    } while (db_changes(shared) == ROWS_A_FETCH);
    return db_run(shared, "CLOSE rows", NULL, err);
}

static bool fetch_tables(struct db *shared, struct db *own, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows tables = db_query(own, "SELECT name FROM sqlite_schema WHERE type = 'table'", NULL);
    while (db_next(&tables))
        if (!fetch_table(shared, own, db_text(&tables, 0), err))
            return false;
    return db_rows_check(&tables, err);
}

static bool snapshot_shared(struct state *state, const struct db_file *file, const char *folder,
                            struct error *err)
{
    SCOPED(db_release) struct db *shared = state_connect(state, file, err);
    SCOPED(db_release) struct db *own = shared ? db_connect(folder, file, err) : NULL;
    if (!own || !db_begin(own, err))
        return false;
    postgres_begin_snapshot(shared);
    return db_end(own, db_end(shared, fetch_tables(shared, own, err), err), err);
}
#endif

bool state_snapshot(struct state *state, const struct db_file *file, const char *folder, struct error *err)
{
#if HAVE_POSTGRES
    if (state->fleet && file->is_shared)
        return snapshot_shared(state, file, folder, err);
#endif
    /* In full, or SQLite could take one for a URI. */
    SCOPED(heap_release) char *path = must_printf("%s/%s.db", state->folder, file->name);
    SCOPED(heap_release) char *from = realpath(path, NULL);
    if (!from)
        return errno == ENOENT || fail(err, ERROR_UNAVAILABLE, "cannot read %s: %m", path);
    SCOPED(heap_release) char *into = realpath(folder, NULL);
    SCOPED(heap_release) char *to = must_printf("%s/%s.db", into ?: folder, file->name);
    return snapshot_file(from, to, err);
}
