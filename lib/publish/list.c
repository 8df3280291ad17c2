#include "lib/publish/list.h"

#include "lib/base/clock.h"
#include "lib/config/document.h"

enum { ATTEMPTS_KEPT = 1000 };

#define AS_NAME(id, name) #name,
#define AS_COLUMN(id, name) ", " #name
#define AS_PARAMETER(id, name) ", ?"
#define AS_ASSIGNMENT(id, name) ", " #name " = excluded." #name
#define AS_VALUE(id, name) , DB_TEXT(dataset->fields[FIELD_##id])

const char *const dataset_field_names[FIELD_COUNT] = {DATASET_FIELDS(AS_NAME)};

static const char *const migrations[] = {
    "CREATE TABLE datasets ("
    "  table_name TEXT PRIMARY KEY, origin TEXT, mark TEXT, state INTEGER, columns TEXT, wanted INTEGER,"
    "  name TEXT, title TEXT, notes TEXT, license_id TEXT, owner_org TEXT, tag_string TEXT, accesslevel TEXT,"
    "  contact_name TEXT, contact_email TEXT, rights TEXT, accrualperiodicity TEXT,"
    "  package_id TEXT, resource_id TEXT, sent TEXT DEFAULT '{}', extract_columns TEXT DEFAULT '[]',"
    "  extract TEXT, route TEXT, renew_ms INTEGER DEFAULT 0, served INTEGER DEFAULT 0,"
    "  failures INTEGER, retry_ms INTEGER DEFAULT 0);"
    "CREATE TABLE attempts ("
    "  id INTEGER PRIMARY KEY, table_name TEXT, time_ms INTEGER, outcome TEXT, row_count INTEGER, message "
    "TEXT);"
    "CREATE INDEX attempts_by_table ON attempts (table_name, id);"
    "CREATE TABLE totals ("
    "  table_name TEXT, outcome TEXT, count INTEGER, last_ms INTEGER, PRIMARY KEY (table_name, outcome));"
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT)",
    "ALTER TABLE datasets DROP COLUMN extract_columns;"
    "ALTER TABLE datasets ADD COLUMN scope TEXT DEFAULT '{}';"
    "ALTER TABLE datasets ADD COLUMN epoch INTEGER DEFAULT 0;"
    "ALTER TABLE datasets ADD COLUMN version INTEGER DEFAULT 1",
    NULL,
};

#define SELECT_DATASETS \
    "SELECT table_name, origin, mark, state, columns, wanted, package_id, resource_id, sent, " \
    "scope, epoch, version," \
    " extract, route, renew_ms, served, failures, retry_ms" DATASET_FIELDS(AS_COLUMN) " FROM datasets "

#define OLD_SECRET "old_link_secret "

/* Runs `write` in the shared database with each text that `read` finds in the file. */
static bool for_each_row(struct db *file, const char *read, struct db *shared, const char *write,
                         struct error *err)
{
    SCOPED(db_rows_release) struct db_rows rows = db_query(file, read, NULL);
    while (db_next(&rows))
        if (!db_queue(shared, write, DB_ARGS(DB_TEXT(db_text(&rows, 0))), err))
            return false;
    return db_rows_check(&rows, err);
}

static bool add_attempt(struct db *db, const struct attempt_note *note, struct error *err)
{
    return db_queue(
        db, "INSERT INTO attempts (table_name, time_ms, outcome, row_count, message) VALUES (?, ?, ?, ?, ?)",
        DB_ARGS(DB_TEXT(note->table_name), DB_INT(note->time_ms), DB_TEXT(note->outcome), DB_INT(note->rows),
                DB_TEXT(note->message)),
        err);
}

#define SELECT_ATTEMPTS "SELECT table_name, time_ms, outcome, row_count, message FROM attempts"

static struct attempt_note read_attempt(const struct db_rows *row)
{
    return (struct attempt_note){db_text(row, 0), db_int(row, 1), db_text(row, 2), db_int(row, 3),
                                 db_text(row, 4)};
}

/* Of two datasets for one table, only one can own the package, and that one stays. */
static bool bring_in(struct db *file, struct db *shared, struct error *err)
{
    if (!for_each_row(file, "SELECT table_name FROM datasets WHERE package_id != ''", shared,
                      "DELETE FROM datasets WHERE table_name = ? AND coalesce(package_id, '') = ''", err) ||
        !db_copy_table(file, shared, "datasets", NULL, err) ||
        !db_copy_table(file, shared, "facts", NULL, err) ||
        !for_each_row(file, "SELECT value FROM facts WHERE name = 'link_secret'", shared,
                      "INSERT INTO facts VALUES ('" OLD_SECRET "' || ?1, ?1) ON CONFLICT DO NOTHING", err) ||
        !db_copy_table(
            file, shared, "totals",
            "ON CONFLICT (table_name, outcome) DO UPDATE SET count = totals.count + excluded.count,"
            " last_ms = greatest(totals.last_ms, excluded.last_ms)",
            err))
        return false;
    SCOPED(db_rows_release) struct db_rows rows = db_query(file, SELECT_ATTEMPTS " ORDER BY id", NULL);
    while (db_next(&rows)) {
        struct attempt_note note = read_attempt(&rows);
        if (!add_attempt(shared, &note, err))
            return false;
    }
    return db_rows_check(&rows, err);
}

const struct db_file publish_db = {"publish",
                                   migrations,
                                   DB_IRREPLACEABLE,
                                   "restore it from a backup, or move it away, delete the packages on the "
                                   "portal and register the datasets again under new names",
                                   .is_shared = true,
                                   .bring_in = bring_in};

static const char *text_at(const struct db_rows *row, int column, struct arena *arena)
{
    return arena_text(arena, slice_of(db_text(row, column)));
}

static json_t *json_at(const struct db_rows *row, int column, struct arena *arena)
{
    return document_keep(arena, json_loads(slice_of(db_text(row, column)).ptr, 0, NULL));
}

static void read_dataset(const struct db_rows *row, struct arena *arena, struct dataset *out)
{
    int column = 0;
    out->lease = NULL;
    out->table_name = text_at(row, column++, arena);
    out->origin = text_at(row, column++, arena);
    out->mark = text_at(row, column++, arena);
    out->state = (enum dataset_state)db_int(row, column++);
    out->columns = json_at(row, column++, arena);
    out->wanted = db_int(row, column++);
    out->package_id = text_at(row, column++, arena);
    out->resource_id = text_at(row, column++, arena);
    out->sent = json_at(row, column++, arena);
    out->scope = json_at(row, column++, arena);
    out->epoch = db_int(row, column++);
    out->version = db_int(row, column++);
    out->extract = text_at(row, column++, arena);
    out->route = text_at(row, column++, arena);
    out->renew_ms = db_int(row, column++);
    out->served = db_int(row, column++);
    out->failures = db_int(row, column++);
    out->retry_ms = db_int(row, column++);
    for (size_t i = 0; i < FIELD_COUNT; i++)
        out->fields[i] = text_at(row, column++, arena);
}

bool list_load(struct db *db, const char *table_name, struct arena *arena, struct dataset *out,
               struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(
        db,
        SELECT_DATASETS "WHERE table_name = ?1 OR lower(table_name) = lower(?1) ORDER BY table_name != ?1",
        DB_ARGS(DB_TEXT(table_name)));
    if (!db_next(&rows))
        return db_rows_check(&rows, err) && fail(err, ERROR_NOT_FOUND, NO_SUCH_DATASET);
    read_dataset(&rows, arena, out);
    return (out->columns && out->sent) || fail(err, ERROR_UNAVAILABLE, "the control list's entry is damaged");
}

static bool check_name_is_free(struct db *db, const struct dataset *dataset, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(
        db, "SELECT table_name FROM datasets WHERE name = ? AND table_name != ? AND state != ?",
        DB_ARGS(DB_TEXT(dataset->fields[FIELD_NAME]), DB_TEXT(dataset->table_name), DB_INT(DATASET_REMOVED)));
    if (db_next(&rows))
        return fail(err, ERROR_INVALID, "name: is taken by the dataset of %s", db_text(&rows, 0));
    return db_rows_check(&rows, err);
}

bool list_register(struct db *db, const struct dataset *dataset, struct error *err)
{
    // clang-format off
    static const char sql[] =
        "INSERT INTO datasets (table_name, origin, mark, state, columns, wanted" DATASET_FIELDS(AS_COLUMN) ")"
        " VALUES (?, ?, ?, ?, ?, 1" DATASET_FIELDS(AS_PARAMETER) ")"
        " ON CONFLICT (table_name) DO UPDATE SET origin = excluded.origin, state = excluded.state,"
        " columns = excluded.columns, wanted = datasets.wanted + 1, version = datasets.version + 1,"
        " retry_ms = 0"
        DATASET_FIELDS(AS_ASSIGNMENT);
    // clang-format on
    SCOPED(heap_release) char *columns = must_have(json_dumps(dataset->columns, JSON_COMPACT));
    return check_name_is_free(db, dataset, err) &&
           db_run(db, sql,
                  DB_ARGS(DB_TEXT(dataset->table_name), DB_TEXT(dataset->origin), DB_TEXT(dataset->mark),
                          DB_INT(DATASET_ACTIVE), DB_TEXT(columns) DATASET_FIELDS(AS_VALUE)),
                  err);
}

static bool save_progress(struct db *db, const struct dataset *dataset, struct error *err)
{
    SCOPED(heap_release) char *sent = json_dumps(dataset->sent, JSON_COMPACT);
    SCOPED(heap_release) char *scope = json_dumps(dataset->scope, JSON_COMPACT);
    /* An edit made during a run that failed may be the cure, so it is not kept waiting. */
    return db_run(
        db,
        "UPDATE datasets SET package_id = ?, resource_id = ?, sent = ?, scope = ?, epoch = ?, extract = ?,"
        " route = ?, renew_ms = ?, served = ?, failures = ?, retry_ms ="
        " CASE WHEN wanted = ? THEN ? ELSE 0 END WHERE table_name = ?",
        DB_ARGS(DB_TEXT(dataset->package_id), DB_TEXT(dataset->resource_id), DB_TEXT(sent), DB_TEXT(scope),
                DB_INT(dataset->epoch), DB_TEXT(dataset->extract), DB_TEXT(dataset->route),
                DB_INT(dataset->renew_ms), DB_INT(dataset->served), DB_INT(dataset->failures),
                DB_INT(dataset->wanted), DB_INT(dataset->retry_ms), DB_TEXT(dataset->table_name)),
        err);
}

bool list_save_progress(struct db *db, const struct dataset *dataset, struct error *err)
{
    return db_begin(db, err) &&
           db_end(db, lease_fence(dataset->lease, db, err) && save_progress(db, dataset, err), err);
}

bool list_want(struct db *db, const char *table_name, struct error *err)
{
    return db_run(db,
                  "UPDATE datasets SET wanted = wanted + 1, retry_ms = 0 WHERE ?1 IS NULL OR table_name = ?1",
                  DB_ARGS(DB_TEXT(table_name)), err);
}

bool list_move(struct db *db, const char *table_name, enum dataset_state from, enum dataset_state to,
               struct error *err)
{
    return db_run(
        db,
        "UPDATE datasets SET state = ?, wanted = wanted + 1, retry_ms = 0 WHERE table_name = ? AND state = ?",
        DB_ARGS(DB_INT(to), DB_TEXT(table_name), DB_INT(from)), err);
}

bool list_finish_removal(struct db *db, const struct dataset *dataset, struct error *err)
{
    return db_begin(db, err) &&
           db_end(db,
                  lease_fence(dataset->lease, db, err) &&
                      list_move(db, dataset->table_name, DATASET_REMOVING, DATASET_REMOVED, err),
                  err);
}

/* A retry that is further off than any can be was planned by a clock that was ahead. */
json_t *list_due(struct db *db, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(
        db,
        "SELECT table_name FROM datasets WHERE state != ?1 AND retry_ms NOT BETWEEN ?2 + 1 AND ?2 + ?3"
        " AND (wanted > served OR renew_ms BETWEEN 1 AND ?2)",
        DB_ARGS(DB_INT(DATASET_REMOVED), DB_INT(clock_now_ms()), DB_INT(2 * LONGEST_RETRY_MS)));
    json_auto_t *names = json_array();
    while (db_next(&rows))
        json_array_append_new(names, document_text(db_text(&rows, 0)));
    return db_rows_check(&rows, err) ? json_incref(names) : NULL;
}

static bool note_attempt(struct db *db, const struct attempt_note *note, struct error *err)
{
    struct db_value table = DB_TEXT(note->table_name), outcome = DB_TEXT(note->outcome);
    return add_attempt(db, note, err) &&
           db_run(db,
                  "INSERT INTO totals VALUES (?, ?, 1, ?)"
                  " ON CONFLICT (table_name, outcome) DO UPDATE SET count = totals.count + 1, last_ms = "
                  "excluded.last_ms",
                  DB_ARGS(table, outcome, DB_INT(note->time_ms)), err) &&
           db_run(db,
                  "DELETE FROM attempts WHERE table_name = ?1 AND id <="
                  " (SELECT id FROM attempts WHERE table_name = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)",
                  DB_ARGS(table, DB_INT(ATTEMPTS_KEPT)), err);
}

bool list_end_attempt(struct db *db, const struct dataset *dataset, const struct attempt_note *note,
                      struct error *err)
{
    return db_begin(db, err) && db_end(db,
                                       lease_fence(dataset->lease, db, err) &&
                                           save_progress(db, dataset, err) && note_attempt(db, note, err),
                                       err);
}

json_t *attempt_to_json(const struct attempt_note *note)
{
    return json_pack("{so, ss, ss, so, so}", "table_name", document_text(note->table_name), "time",
                     time_format(note->time_ms).text, "outcome", note->outcome, "rows",
                     note->rows < 0 ? json_null() : json_integer(note->rows), "message",
                     document_text(note->message));
}

json_t *list_attempts(struct db *db, const char *table_name, int64_t max, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(db, SELECT_ATTEMPTS " WHERE ?1 IS NULL OR table_name = ?1 ORDER BY id DESC LIMIT ?2",
                 DB_ARGS(DB_TEXT(table_name), DB_INT(max)));
    json_auto_t *attempts = json_array();
    while (db_next(&rows)) {
        struct attempt_note note = read_attempt(&rows);
        json_array_append_new(attempts, attempt_to_json(&note));
    }
    return db_rows_check(&rows, err) ? json_incref(attempts) : NULL;
}

static const char *status_of(const struct dataset *dataset)
{
    if (dataset->state == DATASET_REMOVING)
        return "removing";
    if (dataset->retry_ms)
        return "failing";
    return dataset->wanted > dataset->served ? "pending" : "current";
}

static json_t *dataset_to_json(const struct dataset *dataset, json_t *last_attempt)
{
    json_t *json =
        json_pack("{so, ss}", "table_name", document_text(dataset->table_name), "origin", dataset->origin);
    for (size_t i = 0; i < FIELD_COUNT; i++)
        json_object_set_new(json, dataset_field_names[i], document_text(dataset->fields[i]));
    json_object_update_new(json, json_pack("{sO, sI, ss?, ss?, ss, sO?}", "columns", dataset->columns,
                                           "version", (json_int_t)dataset->version, "package_id",
                                           *dataset->package_id ? dataset->package_id : NULL, "resource_id",
                                           *dataset->resource_id ? dataset->resource_id : NULL, "status",
                                           status_of(dataset), "last_attempt", last_attempt));
    return json;
}

json_t *list_datasets(struct db *db, const char *table_name, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(
        db, SELECT_DATASETS "WHERE state != ?1 AND (?2 IS NULL OR table_name = ?2) ORDER BY table_name",
        DB_ARGS(DB_INT(DATASET_REMOVED), DB_TEXT(table_name)));
    json_auto_t *datasets = json_array();
    while (db_next(&rows)) {
        struct dataset dataset;
        read_dataset(&rows, &arena, &dataset);
        json_auto_t *last = list_attempts(db, dataset.table_name, 1, err);
        if (!last)
            return NULL;
        json_array_append_new(datasets, dataset_to_json(&dataset, json_array_get(last, 0)));
    }
    return db_rows_check(&rows, err) ? json_incref(datasets) : NULL;
}

const char *list_fact(struct db *db, const char *name, struct arena *arena, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(db, "SELECT value FROM facts WHERE name = ?", DB_ARGS(DB_TEXT(name)));
    const char *value = db_next(&rows) ? text_at(&rows, 0, arena) : "";
    return db_rows_check(&rows, err) ? value : NULL;
}

bool list_set_fact(struct db *db, const char *name, const char *value, bool replace, struct error *err)
{
    return db_run(
        db,
        "INSERT INTO facts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value WHERE ? = 1",
        DB_ARGS(DB_TEXT(name), DB_TEXT(value), DB_INT(replace)), err);
}

json_t *list_old_link_secrets(struct db *db, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(db, "SELECT value FROM facts WHERE name = '" OLD_SECRET "' || value", NULL);
    json_auto_t *secrets = json_array();
    while (db_next(&rows))
        json_array_append_new(secrets, document_text(db_text(&rows, 0)));
    return db_rows_check(&rows, err) ? json_incref(secrets) : NULL;
}
