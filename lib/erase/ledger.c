#include "lib/erase/ledger.h"

#include "lib/base/clock.h"
#include "lib/base/digest.h"
#include "lib/config/document.h"

#define FIRST_RETRY_MS (30 * SECOND_MS)
#define COUNT_IS_KEPT_MS DAY_MS

/* `mark` is a digest of the subjects and the tables. It and `subjects` are empty once nothing is left to do.
 */
static const char *const migrations[] = {
    "CREATE TABLE erasures (id TEXT PRIMARY KEY, is_count INTEGER NOT NULL, state TEXT NOT NULL,"
    "  mark TEXT NOT NULL, subjects BLOB NOT NULL, timeout_ms INTEGER NOT NULL, attempts INTEGER NOT NULL,"
    "  due_ms INTEGER NOT NULL, round INTEGER NOT NULL, status TEXT NOT NULL, cursors TEXT NOT NULL);"
    "CREATE INDEX erasures_by_state ON erasures (state);"
    "CREATE TABLE erasure_duties (erasure TEXT, replica TEXT, round INTEGER NOT NULL, places TEXT NOT NULL,"
    "  PRIMARY KEY (erasure, replica));"
    "CREATE TABLE erasure_rejects (erasure TEXT, stem TEXT, PRIMARY KEY (erasure, stem))",
    NULL,
};

const struct db_file erasures_db = {"erasures", migrations, DB_SALVAGED,
                                    "ask again for any erasure that was not done", .is_shared = true};

#define IS_OPEN "state IN ('queued', 'running', 'failed') AND mark <> ''"

bool ledger_exists(const struct state *state)
{
    SCOPED(heap_release) char *path = must_printf("%s/%s.db", state->folder, erasures_db.name);
    return state->fleet || access(path, F_OK) == 0;
}

static char *text_of(const json_t *json)
{
    return must_have(json_dumps(json, JSON_COMPACT));
}

static json_t *json_in(const struct db_rows *rows, int column)
{
    return json_loads(db_text(rows, column), 0, NULL);
}

static bool select_id(struct db *db, const char *sql, const struct db_value *args, struct uuid *out,
                      struct error *err)
{
    SCOPED(db_rows_release) struct db_rows rows = db_query(db, sql, args);
    *out = (struct uuid){0};
    if (db_next(&rows))
        uuid_parse(slice_of(db_text(&rows, 0)), out);
    return db_rows_check(&rows, err);
}

static bool is_count(const struct erasure *erasure)
{
    return json_is_true(json_object_get(erasure->status, "dry_run"));
}

static struct digest_hex mark_of(const struct erasure *erasure)
{
    SCOPED(heap_release) char *tables = text_of(json_object_get(erasure->status, "tables"));
    return digest_to_hex(hmac_sha256(slice_of(tables), erasure->subjects));
}

static bool reopen(struct db *db, const struct uuid *id, struct erasure *erasure, struct arena *arena,
                   struct error *err)
{
    const struct erasure wanted = *erasure;
    if (!ledger_load(db, id, arena, erasure, err))
        return false;
    json_t *status = erasure->status;
    if (strcmp(document_string(status, "state"), "failed") == 0)
        json_object_update_new(status, json_pack("{s:s, s:n}", "state", "queued", "finished"));
    if (json_is_true(json_object_get(wanted.status, "block")))
        json_object_set_new(status, "block", json_true());
    SCOPED(heap_release) char *text = text_of(status);
    return db_run(
        db,
        "UPDATE erasures SET state = ?, status = ?, timeout_ms = ?, attempts = 0, due_ms = 0 WHERE id = ?",
        DB_ARGS(DB_TEXT(document_string(status, "state")), DB_TEXT(text), DB_INT(wanted.timeout_ms),
                DB_TEXT(id->text)),
        err);
}

bool ledger_find_same(struct db *db, struct erasure *erasure, struct error *err)
{
    struct digest_hex mark = mark_of(erasure);
    struct uuid same;
    if (is_count(erasure))
        return true;
    if (!select_id(db, "SELECT id FROM erasures WHERE " IS_OPEN " AND is_count = 0 AND mark = ?",
                   DB_ARGS(DB_TEXT(mark.text)), &same, err))
        return false;
    if (same.text[0])
        erasure->id = same;
    return true;
}

/* The one that was found may have been finished since, and then this is a new one after all. */
static bool add(struct db *db, struct erasure *erasure, struct arena *arena, struct error *err)
{
    struct uuid open, old = uuid_new(clock_earliest_ms() - COUNT_IS_KEPT_MS);
    if (!select_id(db, "SELECT id FROM erasures WHERE " IS_OPEN " AND id = ?",
                   DB_ARGS(DB_TEXT(erasure->id.text)), &open, err))
        return false;
    if (open.text[0])
        return reopen(db, &open, erasure, arena, err);
    uuid_parse(slice_of(document_string(erasure->status, "id")), &erasure->id);
    struct digest_hex mark = mark_of(erasure);
    SCOPED(heap_release) char *status = text_of(erasure->status);
    return db_run(db, "DELETE FROM erasures WHERE is_count = 1 AND id < ?", DB_ARGS(DB_TEXT(old.text)),
                  err) &&
           db_run(db, "INSERT INTO erasures VALUES (?, ?, 'queued', ?, ?, ?, 0, 0, 0, ?, '{}')",
                  DB_ARGS(DB_TEXT(erasure->id.text), DB_INT(is_count(erasure)), DB_TEXT(mark.text),
                          DB_BLOB(erasure->subjects), DB_INT(erasure->timeout_ms), DB_TEXT(status)),
                  err);
}

bool ledger_add(struct db *db, struct erasure *erasure, struct arena *arena, struct error *err)
{
    return db_begin(db, err) && db_end(db, add(db, erasure, arena, err), err);
}

static bool find_row(struct db_rows *rows, struct error *err)
{
    return db_next(rows) ||
           (db_rows_check(rows, err) && fail(err, ERROR_NOT_FOUND, "there is no such erasure"));
}

bool ledger_load(struct db *db, const struct uuid *id, struct arena *arena, struct erasure *out,
                 struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(
        db, "SELECT status, subjects, cursors, timeout_ms, attempts, round FROM erasures WHERE id = ?",
        DB_ARGS(DB_TEXT(id->text)));
    if (!find_row(&rows, err))
        return false;
    struct slice subjects = db_blob(&rows, 1);
    subjects.ptr = arena_text(arena, subjects);
    *out = (struct erasure){*id,
                            document_keep(arena, json_in(&rows, 0)),
                            subjects,
                            document_keep(arena, json_in(&rows, 2)),
                            db_int(&rows, 3),
                            db_int(&rows, 4),
                            db_int(&rows, 5)};
    return (out->status && out->cursors) || fail(err, ERROR_UNAVAILABLE, "erasure %s is damaged", id->text);
}

static bool forget_subjects(struct db *db, const struct erasure *erasure, struct error *err)
{
    const struct db_value *id = DB_ARGS(DB_TEXT(erasure->id.text));
    return db_run(db, "UPDATE erasures SET mark = '', subjects = ?, cursors = '{}' WHERE id = ?",
                  DB_ARGS(DB_BLOB(SLICE("")), id[0]), err) &&
           db_run(db, "DELETE FROM erasure_duties WHERE erasure = ?", id, err) &&
           db_run(db, "DELETE FROM erasure_rejects WHERE erasure = ?", id, err);
}

bool ledger_save(struct db *db, const struct lease *lease, const struct erasure *erasure, struct error *err)
{
    SCOPED(heap_release) char *status = text_of(erasure->status);
    SCOPED(heap_release) char *cursors = text_of(erasure->cursors);
    const char *state = document_string(erasure->status, "state");
    bool has_failed = strcmp(state, "failed") == 0;
    bool is_over = strcmp(state, "done") == 0 || (has_failed && is_count(erasure));
    int64_t due_ms =
        has_failed ? clock_now_ms() + backoff_ms((unsigned)erasure->attempts, FIRST_RETRY_MS, DAY_MS) : 0;
    if (!db_begin(db, err))
        return false;
    bool ok =
        lease_fence(lease, db, err) &&
        db_run(db,
               "UPDATE erasures SET state = ?, status = ?, cursors = ?, attempts = ?, due_ms = ?, round = ?"
               " WHERE id = ?",
               DB_ARGS(DB_TEXT(state), DB_TEXT(status), DB_TEXT(cursors), DB_INT(erasure->attempts),
                       DB_INT(due_ms), DB_INT(erasure->round), DB_TEXT(erasure->id.text)),
               err) &&
        (!is_over || forget_subjects(db, erasure, err));
    return db_end(db, ok, err);
}

bool ledger_next_due(struct db *db, struct uuid *out, struct error *err)
{
    return select_id(db,
                     "SELECT id FROM erasures WHERE " IS_OPEN " AND due_ms <= ? ORDER BY is_count DESC, id",
                     DB_ARGS(DB_INT(clock_now_ms())), out, err);
}

bool ledger_next_duty(struct db *db, const struct uuid *replica, struct uuid *out, struct error *err)
{
    return select_id(db,
                     "SELECT id FROM erasures WHERE state = 'running' AND round > coalesce((SELECT round FROM"
                     " erasure_duties WHERE erasure = erasures.id AND replica = ?), 0) ORDER BY id",
                     DB_ARGS(DB_TEXT(replica->text)), out, err);
}

bool ledger_hasten(struct db *db, struct error *err)
{
    return db_run(db, "UPDATE erasures SET due_ms = 0 WHERE state = 'failed' AND due_ms > 0", NULL, err);
}

json_t *ledger_status(struct db *db, const struct uuid *id, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(db, "SELECT status FROM erasures WHERE id = ?", DB_ARGS(DB_TEXT(id->text)));
    if (!find_row(&rows, err))
        return NULL;
    return json_in(&rows, 0) ?: fail_null(err, ERROR_UNAVAILABLE, "erasure %s is damaged", id->text);
}

json_t *ledger_list(struct db *db, int64_t max, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(
        db, "SELECT status FROM erasures WHERE is_count = 0 ORDER BY id DESC LIMIT ?", DB_ARGS(DB_INT(max)));
    json_auto_t *list = json_array();
    while (db_next(&rows))
        json_array_append_new(list, json_in(&rows, 0));
    return db_rows_check(&rows, err) ? json_incref(list) : NULL;
}

bool ledger_read_duty(struct db *db, const struct erasure *erasure, const char *replica, json_t **places,
                      struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(db, "SELECT places FROM erasure_duties WHERE erasure = ? AND replica = ? AND round >= ?",
                 DB_ARGS(DB_TEXT(erasure->id.text), DB_TEXT(replica), DB_INT(erasure->round)));
    *places = db_next(&rows) ? json_in(&rows, 0) : NULL;
    return db_rows_check(&rows, err);
}

bool ledger_note_duty(struct db *db, const struct erasure *erasure, const char *replica, const json_t *places,
                      struct error *err)
{
    SCOPED(heap_release) char *text = text_of(places);
    return db_run(db,
                  "INSERT INTO erasure_duties VALUES (?1, ?2, ?3, ?4)"
                  " ON CONFLICT (erasure, replica) DO UPDATE SET round = ?3, places = ?4",
                  DB_ARGS(DB_TEXT(erasure->id.text), DB_TEXT(replica), DB_INT(erasure->round), DB_TEXT(text)),
                  err);
}

bool ledger_note_reject(struct db *db, const struct erasure *erasure, const char *stem, struct error *err)
{
    return db_run(db, "INSERT INTO erasure_rejects VALUES (?, ?) ON CONFLICT DO NOTHING",
                  DB_ARGS(DB_TEXT(erasure->id.text), DB_TEXT(stem)), err);
}

struct db_rows ledger_rejects(struct db *db, const struct erasure *erasure)
{
    return db_query(db, "SELECT stem FROM erasure_rejects WHERE erasure = ?",
                    DB_ARGS(DB_TEXT(erasure->id.text)));
}
