#include "lib/pull/arrivals.h"

#include "lib/pull/pull.h"

json_t *pulls_find_late_buckets(struct state *state, const char *table, int64_t before_ms, bool only_looks,
                                struct error *err)
{
    SCOPED(heap_release) char *path = must_printf("%s/%s.db", state->folder, pull_db.name);
    json_auto_t *buckets = must_have(json_object());
    if (!state->fleet && access(path, F_OK) != 0)
        return json_incref(buckets);
    SCOPED(db_release)
    struct db *db = only_looks ? db_open_copy(state->folder, &pull_db) ?: state_look(state, &pull_db)
                               : state_connect(state, &pull_db, err);
    if (!db)
        return only_looks ? json_incref(buckets) : NULL;
    /* A job that has not run since release 0.1 has no row to say which table is its. */
    const char *sql = "SELECT start_ms, saved_ms FROM buckets LEFT JOIN jobs USING (job)"
                      " WHERE (target IS NULL OR lower(target) = lower(?1)) AND start_ms < ?2"
                      " AND (saved_ms IS NULL OR saved_ms >= ?2) AND (state = 1 OR parts_before > 0)"
                      " ORDER BY coalesce(saved_ms, 0)";
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(db, sql, DB_ARGS(DB_TEXT(table), DB_INT(before_ms)));
    while (db_next(&rows)) {
        SCOPED(heap_release) char *start = must_printf("%lld", (long long)db_int(&rows, 0));
        json_object_set_new(buckets, start, db_int(&rows, 1) ? json_true() : json_null());
    }
    return db_rows_check(&rows, err) ? json_incref(buckets) : NULL;
}
