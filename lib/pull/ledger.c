#include "lib/pull/ledger.h"

#include "lib/base/clock.h"
#include "lib/base/digest.h"
#include "lib/config/document.h"
#include "lib/pull/pull.h"

static const char *const migrations[] = {
    "CREATE TABLE runs (job TEXT PRIMARY KEY, last_ms INTEGER NOT NULL, success_ms INTEGER, error TEXT);"
    "CREATE TABLE buckets (job TEXT, start_ms INTEGER, end_ms INTEGER NOT NULL,"
    "  state INTEGER NOT NULL DEFAULT 0, parts_delivered INTEGER NOT NULL DEFAULT 0,"
    "  parts_before INTEGER NOT NULL DEFAULT 0, landed INTEGER NOT NULL DEFAULT 0,"
    "  rejected INTEGER NOT NULL DEFAULT 0, error TEXT, PRIMARY KEY (job, start_ms)) WITHOUT ROWID;"
    "CREATE TABLE parts (job TEXT, start_ms INTEGER, number INTEGER, bytes INTEGER NOT NULL,"
    "  crc32 INTEGER NOT NULL, PRIMARY KEY (job, start_ms, number)) WITHOUT ROWID",
    /* What each job's checkpoints stand for. Digests, as a query may hold a secret. */
    "CREATE TABLE jobs (job TEXT PRIMARY KEY, target TEXT NOT NULL, source TEXT NOT NULL,"
    "  query_sha256 TEXT NOT NULL, times_sha256 TEXT NOT NULL);"
    "CREATE TABLE folders (job TEXT, start_ms INTEGER, sink TEXT, folder TEXT,"
    "  PRIMARY KEY (job, start_ms, sink, folder)) WITHOUT ROWID",
    /* For retention, which goes by when rows arrived. */
    "ALTER TABLE buckets ADD COLUMN saved_ms INTEGER",
    NULL,
};

/* How far a bucket has come: from open, through done and empty, and begun, to done with rows. */
#define PROGRESS(row) \
    "CASE WHEN " row ".state = 1 OR " row ".parts_before > 0 THEN 2 ELSE 0 END + " row ".state / 2"

/* Where two replicas had a bucket, the one that got further counts, but the parts of both are in the sinks.
 * Two manifests may run together, which then fits no spool, so that the bucket is fetched afresh. */
static bool bring_in(struct db *file, struct db *shared, struct error *err)
{
    return db_copy_table(file, shared, "buckets",
                         "ON CONFLICT (job, start_ms) DO UPDATE SET end_ms = excluded.end_ms,"
                         " state = excluded.state, parts_delivered = excluded.parts_delivered,"
                         " landed = excluded.landed, rejected = excluded.rejected, error = excluded.error,"
                         " saved_ms = excluded.saved_ms"
                         " WHERE " PROGRESS("excluded") " > " PROGRESS("buckets"),
                         err) &&
           db_copy_table(file, shared, "buckets",
                         "ON CONFLICT (job, start_ms) DO UPDATE SET parts_before = excluded.parts_before"
                         " WHERE excluded.parts_before > buckets.parts_before",
                         err) &&
           db_copy_table(file, shared, "parts", NULL, err) &&
           db_run(shared,
                  "DELETE FROM parts WHERE (job, start_ms) NOT IN"
                  " (SELECT job, start_ms FROM buckets WHERE state = 1)",
                  NULL, err) &&
           db_copy_table(file, shared, "runs",
                         "ON CONFLICT (job) DO UPDATE SET last_ms = excluded.last_ms, error = excluded.error,"
                         " success_ms = greatest(runs.success_ms, excluded.success_ms)"
                         " WHERE excluded.last_ms > runs.last_ms",
                         err) &&
           db_copy_table(file, shared, "jobs", NULL, err) &&
           db_copy_table(file, shared, "folders", NULL, err);
}

const struct db_file pull_db = {
    "pull",
    migrations,
    DB_IRREPLACEABLE,
    "restore it from a backup, or remove it and move each job's start to where that job had got to",
    .is_shared = true,
    .bring_in = bring_in};

/* Of a bucket: rows of it are in a sink, the quarantine or a spool. */
#define HAS_ROWS "(state = 1 OR parts_before > 0)"

struct pull_ledger {
    pthread_mutex_t mutex;
    struct db *db;
    const struct pull_job *job;
    struct state *state; /* NULL for a copy */
    _Atomic bool was_cut_off;
};

#define LEASE_PREFIX "pull/%s/"

#define BUCKET_KEY(ledger, span) DB_TEXT((ledger)->job->first_name), DB_INT((span).start_ms)

void bucket_add_part(struct bucket *bucket, struct part part)
{
    bucket->parts = must_realloc(bucket->parts, bucket->part_count + 1, sizeof part);
    bucket->parts[bucket->part_count++] = part;
}

void bucket_release(struct bucket *bucket)
{
    free(bucket->parts);
    bucket->parts = NULL;
    bucket->part_count = 0;
}

bool bucket_check_lease(struct bucket *bucket, struct error *err)
{
    bucket->has_lost_lease |= bucket->lease && lease_is_lost(bucket->lease);
    return !bucket->has_lost_lease || fail(err, ERROR_CONFLICT, "the bucket's lease has been lost");
}

struct pull_ledger *pull_ledger_open(struct state *state, const struct pull_job *job, struct error *err)
{
    struct db *db = state_connect(state, &pull_db, err);
    if (!db)
        return NULL;
    struct pull_ledger *ledger = must_alloc(sizeof *ledger);
    *ledger = (struct pull_ledger){.db = db, .job = job, .state = state};
    return ledger;
}

void pull_ledger_release(struct pull_ledger **ledger)
{
    if (*ledger)
        db_release(&(*ledger)->db);
    free(*ledger);
    *ledger = NULL;
}

bool pull_ledger_was_cut_off(const struct pull_ledger *ledger)
{
    return ledger->was_cut_off;
}

struct lease *pull_ledger_lease(struct pull_ledger *ledger, struct span bucket, struct error *err)
{
    SCOPED(heap_release)
    char *name = must_printf(LEASE_PREFIX "%s", ledger->job->first_name, time_format(bucket.start_ms).text);
    struct lease *lease = lease_take(ledger->state, name, err);
    if (!lease && err->kind == ERROR_UNAVAILABLE)
        ledger->was_cut_off = true;
    return lease;
}

static bool is_shared(const struct pull_ledger *ledger)
{
    return ledger->state && ledger->state->fleet;
}

/* A run may last for hours, and outlast a connection. Needs the mutex, like the next. */
static bool reconnect(struct pull_ledger *ledger, struct error *err)
{
    if (!is_shared(ledger) || (ledger->db && !db_is_spoilt(ledger->db)))
        return true;
    ledger->was_cut_off = true;
    return state_reconnect(ledger->state, &pull_db, &ledger->db, err);
}

/* Begins a transaction that only the bucket's holder can. */
static bool begin_as_holder(struct pull_ledger *ledger, struct bucket *bucket, struct error *err)
{
    if (!reconnect(ledger, err))
        return false;
    if (db_begin(ledger->db, err) && lease_fence(bucket->lease, ledger->db, err))
        return true;
    bucket->has_lost_lease |= err->kind == ERROR_CONFLICT;
    return db_end(ledger->db, false, err);
}

static bool check_buckets(struct pull_ledger *ledger, struct error *err)
{
    const struct pull_job *job = ledger->job;
    const struct db_value *args =
        DB_ARGS(DB_TEXT(job->first_name), DB_INT(job->start_ms), DB_INT(job->bucket_ms));
#define MISFITS \
    "FROM buckets WHERE job = ?1 AND end_ms > ?2 AND (end_ms - start_ms != ?3 OR (start_ms - ?2) % ?3 != 0)"
    if (!db_run(ledger->db, "DELETE " MISFITS " AND NOT " HAS_ROWS, args, err))
        return false;
    const char *sql = "SELECT start_ms, end_ms " MISFITS " ORDER BY 1 DESC";
    SCOPED(db_rows_release) struct db_rows rows = db_query(ledger->db, sql, args);
    if (db_next(&rows))
        return fail(
            err, ERROR_CONFIG,
            "pulls.%s: its start or bucket has changed, and rows would be taken twice; put them back, "
            "or set start to %s or later",
            job->name, time_format(db_int(&rows, 1)).text);
    return db_rows_check(&rows, err);
}

static bool check_table(struct pull_ledger *ledger, struct error *err)
{
    const struct pull_job *job = ledger->job;
    const char *sql = "SELECT target FROM jobs JOIN buckets USING (job) "
                      "WHERE job = ? AND target != ? AND end_ms > ? AND " HAS_ROWS;
    const struct db_value *args =
        DB_ARGS(DB_TEXT(job->first_name), DB_TEXT(job->table), DB_INT(job->start_ms));
    SCOPED(db_rows_release) struct db_rows rows = db_query(ledger->db, sql, args);
    if (db_next(&rows))
        return fail(err, ERROR_CONFIG,
                    "pulls.%s.table: has changed from \"%s\" to \"%s\", which would lack the rows pulled so "
                    "far; put it back, or run `landfall pull forget %s` to pull them all again",
                    job->name, db_text(&rows, 0), job->table, job->name);
    return db_rows_check(&rows, err);
}

static bool is_in_use(json_t *pulls, const char *first_name)
{
    const char *name;
    json_t *member;
    json_object_foreach (pulls, name, member)
        if (strcmp(json_string_value(json_object_get(member, "renamed_from")) ?: name, first_name) == 0)
            return true;
    return false;
}

/* A job that has taken nothing yet may be an old one under a new name. Format 1 kept only the name. */
static bool check_not_renamed(struct pull_ledger *ledger, json_t *pulls, const char *query, struct error *err)
{
    const struct pull_job *job = ledger->job;
    const char *sql =
        "SELECT DISTINCT job FROM buckets LEFT JOIN jobs USING (job) WHERE end_ms > ?2 AND " HAS_ROWS
        " AND (target IS NULL OR (target = ?3 AND (source = ?4 OR query_sha256 = ?5))) "
        "AND NOT EXISTS (SELECT 1 FROM buckets WHERE job = ?1 AND (state = 2 OR " HAS_ROWS "))";
    const struct db_value *args = DB_ARGS(DB_TEXT(job->first_name), DB_INT(job->start_ms),
                                          DB_TEXT(job->table), DB_TEXT(job->source_name), DB_TEXT(query));
    SCOPED(db_rows_release) struct db_rows rows = db_query(ledger->db, sql, args);
    while (db_next(&rows)) {
        const char *old = db_text(&rows, 0);
        if (!is_in_use(pulls, old))
            return fail(
                err, ERROR_CONFIG,
                "pulls.%s: may land again what the job \"%s\" pulled, which has left the settings; if "
                "this is that job, give it \"renamed_from\": \"%s\", and if not, run `landfall pull "
                "forget %s`",
                job->name, old, old, old);
    }
    return db_rows_check(&rows, err);
}

static struct digest_hex digest_times(const struct pull_job *job)
{
    SCOPED(heap_release)
    char *text = must_printf("%s/%s", time_style_write(&job->style, DAY_MS + 1).text, job->time_column);
    return digest_to_hex(sha256(slice_of(text)));
}

/* A bucket may have been empty only for how it was asked for, or because a clock that ran ahead called it
 * over. Asking again can double nothing. */
static bool note_settings(struct pull_ledger *ledger, const char *query, struct error *err)
{
    const struct pull_job *job = ledger->job;
    struct digest_hex times = digest_times(job);
#define SETTINGS \
    DB_TEXT(job->first_name), DB_TEXT(job->table), DB_TEXT(job->source_name), DB_TEXT(query), \
        DB_TEXT(times.text)
    return db_run(
               ledger->db,
               "DELETE FROM buckets WHERE job = ?1 AND state = 2 AND NOT " HAS_ROWS
               " AND (NOT EXISTS (SELECT * FROM jobs INTERSECT VALUES (?1, ?2, ?3, ?4, ?5)) OR end_ms > ?6)",
               DB_ARGS(SETTINGS, DB_INT(clock_now_ms())), err) &&
           db_run(ledger->db,
                  "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (job) DO UPDATE SET"
                  " target = ?2, source = ?3, query_sha256 = ?4, times_sha256 = ?5",
                  DB_ARGS(SETTINGS), err);
}

bool pull_ledger_adopt(struct pull_ledger *ledger, json_t *pulls, bool dry_run, struct error *err)
{
    struct digest_hex query = digest_to_hex(sha256(slice_of(ledger->job->query.sql)));
    LOCKED(&ledger->mutex);
    bool ok = db_begin(ledger->db, err) && check_buckets(ledger, err) && check_table(ledger, err) &&
              check_not_renamed(ledger, pulls, query.text, err) && note_settings(ledger, query.text, err);
    return db_end(ledger->db, ok && !dry_run, err) || (ok && dry_run);
}

bool pull_ledger_check(struct db *copy, const struct pull_job *job, json_t *pulls, struct error *err)
{
    return pull_ledger_adopt(&(struct pull_ledger){.db = copy, .job = job}, pulls, true, err);
}

bool pull_ledger_has_rows(struct pull_ledger *ledger, bool *has_rows, struct error *err)
{
    LOCKED(&ledger->mutex);
    if (!reconnect(ledger, err))
        return false;
    const struct db_value *args = DB_ARGS(DB_TEXT(ledger->job->first_name));
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(ledger->db, "SELECT 1 FROM buckets WHERE job = ? AND " HAS_ROWS " LIMIT 1", args);
    *has_rows = db_next(&rows);
    return db_rows_check(&rows, err);
}

bool pull_ledger_reopen_empty(struct pull_ledger *ledger, struct error *err)
{
    LOCKED(&ledger->mutex);
    return reconnect(ledger, err) &&
           db_run(ledger->db, "DELETE FROM buckets WHERE job = ? AND state = 2 AND NOT " HAS_ROWS,
                  DB_ARGS(DB_TEXT(ledger->job->first_name)), err);
}

static bool check_no_bucket_held(struct db *db, const char *first_name, struct error *err)
{
    SCOPED(heap_release) char *prefix = must_printf(LEASE_PREFIX, first_name);
    const char *sql =
        "SELECT 1 FROM leases WHERE starts_with(name, ?) AND " SESSION_IS_ALIVE("leases.session");
    SCOPED(db_rows_release) struct db_rows rows = db_query(db, sql, DB_ARGS(DB_TEXT(prefix)));
    return db_next(&rows) ? fail(err, ERROR_CONFLICT, "another replica is pulling %s", first_name)
                          : db_rows_check(&rows, err);
}

bool pull_ledger_forget(struct state *state, const char *first_name, struct error *err)
{
    static const char *const tables[] = {"parts", "folders", "buckets", "runs", "jobs"};
    SCOPED(db_release) struct db *db = state_connect(state, &pull_db, err);
    struct uuid session; /* with which the table of leases is made */
    if (!db || (state->fleet && !session_id(state, &session, err)))
        return false;
    bool ok = db_begin(db, err) && (!state->fleet || check_no_bucket_held(db, first_name, err)),
         found = false;
    for (size_t i = 0; ok && i < COUNT_OF(tables); i++) {
        SCOPED(heap_release) char *sql = must_printf("DELETE FROM %s WHERE job = ?", tables[i]);
        ok = db_run(db, sql, DB_ARGS(DB_TEXT(first_name)), err);
        found |= db_changes(db) > 0;
    }
    return db_end(db, ok, err) &&
           (found ||
            fail(err, ERROR_NOT_FOUND, "there are no checkpoints of a job named \"%s\"", first_name));
}

static bool read_bucket(struct pull_ledger *ledger, struct bucket *bucket, struct error *err)
{
    const char *sql =
        "SELECT state, parts_delivered, parts_before, landed, rejected, bytes, crc32 FROM buckets "
        "LEFT JOIN parts USING (job, start_ms) WHERE job = ? AND start_ms = ? ORDER BY number";
    const struct db_value *args = DB_ARGS(BUCKET_KEY(ledger, bucket->span));
    SCOPED(db_rows_release) struct db_rows rows = db_query(ledger->db, sql, args);
    while (db_next(&rows)) {
        bucket->state = (enum bucket_state)db_int(&rows, 0);
        bucket->parts_delivered = (size_t)db_int(&rows, 1);
        bucket->parts_before = (size_t)db_int(&rows, 2);
        bucket->rows = (size_t)db_int(&rows, 3);
        bucket->rejected = (size_t)db_int(&rows, 4);
        if (db_int(&rows, 5))
            bucket_add_part(bucket, (struct part){(size_t)db_int(&rows, 5), (uint32_t)db_int(&rows, 6)});
    }
    return db_rows_check(&rows, err);
}

bool pull_ledger_load(struct pull_ledger *ledger, struct bucket *bucket, struct error *err)
{
    LOCKED(&ledger->mutex);
    bucket_release(bucket);
    *bucket = (struct bucket){.span = bucket->span, .lease = bucket->lease};
    if (!bucket->lease)
        return reconnect(ledger, err) && read_bucket(ledger, bucket, err);
    return begin_as_holder(ledger, bucket, err) && db_end(ledger->db, read_bucket(ledger, bucket, err), err);
}

/* A manifest is written once, with the checkpoint that comes before any of its parts is delivered. */
static bool save_manifest(struct pull_ledger *ledger, const struct bucket *bucket, struct error *err)
{
    bool spooled = bucket->state == BUCKET_SPOOLED;
    if (spooled && bucket->parts_delivered && !bucket->has_new_manifest)
        return true;
    bool ok = db_queue(ledger->db, "DELETE FROM parts WHERE job = ? AND start_ms = ?",
                       DB_ARGS(BUCKET_KEY(ledger, bucket->span)), err);
    for (size_t i = 0; ok && spooled && i < bucket->part_count; i++)
        ok = db_queue(ledger->db, "INSERT INTO parts VALUES (?, ?, ?, ?, ?)",
                      DB_ARGS(BUCKET_KEY(ledger, bucket->span), DB_INT(i), DB_INT(bucket->parts[i].bytes),
                              DB_INT(bucket->parts[i].checksum)),
                      err);
    return ok;
}

bool pull_ledger_save(struct pull_ledger *ledger, struct bucket *bucket, struct error *err)
{
    LOCKED(&ledger->mutex);
    if (!begin_as_holder(ledger, bucket, err))
        return false;
    bool ok =
        db_queue(ledger->db,
                 "INSERT INTO buckets VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, NULL, ?9)"
                 " ON CONFLICT (job, start_ms) DO UPDATE SET end_ms = ?3, state = ?4, parts_delivered = ?5,"
                 " parts_before = ?6, landed = ?7, rejected = ?8, error = NULL, saved_ms = ?9",
                 DB_ARGS(BUCKET_KEY(ledger, bucket->span), DB_INT(bucket->span.end_ms), DB_INT(bucket->state),
                         DB_INT(bucket->parts_delivered), DB_INT(bucket->parts_before), DB_INT(bucket->rows),
                         DB_INT(bucket->rejected), DB_INT(clock_latest_ms())),
                 err) &&
        save_manifest(ledger, bucket, err);
    return db_end(ledger->db, ok, err);
}

bool pull_ledger_note_folder(struct pull_ledger *ledger, struct span bucket, const char *sink,
                             const char *folder, struct arena *arena, struct strings *others,
                             struct error *err)
{
    LOCKED(&ledger->mutex);
    const struct db_value *args = DB_ARGS(BUCKET_KEY(ledger, bucket), DB_TEXT(sink), DB_TEXT(folder));
    if (!reconnect(ledger, err) ||
        !db_run(ledger->db, "INSERT INTO folders VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", args, err))
        return false;
    const char *sql = "SELECT folder, count(*) OVER () FROM folders "
                      "WHERE job = ? AND start_ms = ? AND sink = ? AND folder != ?";
    SCOPED(db_rows_release) struct db_rows rows = db_query(ledger->db, sql, args);
    for (*others = (struct strings){0}; db_next(&rows); others->count++) {
        if (!others->items)
            others->items = arena_alloc(arena, (size_t)db_int(&rows, 1) * sizeof *others->items);
        others->items[others->count] = arena_text(arena, db_blob(&rows, 0));
    }
    return db_rows_check(&rows, err);
}

bool pull_ledger_note_failure(struct pull_ledger *ledger, struct bucket *bucket, const char *message,
                              struct error *err)
{
    LOCKED(&ledger->mutex);
    const char *sql = "INSERT INTO buckets (job, start_ms, end_ms, error) VALUES (?, ?, ?, ?) "
                      "ON CONFLICT (job, start_ms) DO UPDATE SET error = excluded.error";
    const struct db_value *args =
        DB_ARGS(BUCKET_KEY(ledger, bucket->span), DB_INT(bucket->span.end_ms), DB_TEXT(message));
    return begin_as_holder(ledger, bucket, err) &&
           db_end(ledger->db, db_queue(ledger->db, sql, args, err), err);
}

bool pull_ledger_note_run(struct pull_ledger *ledger, int64_t time_ms, const char *failure, struct error *err)
{
    LOCKED(&ledger->mutex);
    return reconnect(ledger, err) &&
           db_run(ledger->db,
                  "INSERT INTO runs VALUES (?1, ?2, CASE WHEN ?3 IS NULL THEN ?2 END, ?3)"
                  " ON CONFLICT (job) DO UPDATE SET last_ms = ?2, error = ?3,"
                  " success_ms = coalesce(excluded.success_ms, runs.success_ms)",
                  DB_ARGS(DB_TEXT(ledger->job->first_name), DB_INT(time_ms), DB_TEXT(failure)), err);
}

static void add_gap(struct spans *gaps, int64_t start_ms, int64_t end_ms)
{
    if (start_ms >= end_ms)
        return;
    gaps->items = must_realloc(gaps->items, gaps->count + 1, sizeof *gaps->items);
    gaps->items[gaps->count++] = (struct span){start_ms, end_ms};
}

/* What lies between the buckets that are done, and if asked those that have failed. */
static bool find_gaps(struct pull_ledger *ledger, struct span within, bool without_failed, struct spans *out,
                      struct error *err)
{
    const char *sql = "SELECT start_ms, end_ms FROM buckets WHERE job = ? AND start_ms >= ? AND "
                      "start_ms < ? AND (state = 2 OR (? = 1 AND error IS NOT NULL)) ORDER BY 1";
    const struct db_value *args =
        DB_ARGS(BUCKET_KEY(ledger, within), DB_INT(within.end_ms), DB_INT(without_failed));
    SCOPED(db_rows_release) struct db_rows rows = db_query(ledger->db, sql, args);
    for (; db_next(&rows); within.start_ms = db_int(&rows, 1))
        add_gap(out, within.start_ms, db_int(&rows, 0));
    add_gap(out, within.start_ms, within.end_ms);
    return db_rows_check(&rows, err);
}

bool pull_ledger_gaps(struct pull_ledger *ledger, struct span within, struct spans *out, struct error *err)
{
    LOCKED(&ledger->mutex);
    return reconnect(ledger, err) && find_gaps(ledger, within, false, out, err);
}

static json_t *time_or_null(int64_t time_ms)
{
    return time_ms ? json_string(time_format(time_ms).text) : json_null();
}

static json_t *list_span(json_t *list, int64_t start_ms, int64_t end_ms)
{
    json_t *item =
        json_pack("{s:s, s:s}", "start", time_format(start_ms).text, "end", time_format(end_ms).text);
    json_array_append_new(list, item);
    return item;
}

static bool describe_runs(struct pull_ledger *ledger, json_t *status, struct error *err)
{
    const char *sql = "SELECT max(last_ms), max(success_ms), max(error) FROM runs WHERE job = ?";
    const struct db_value *args = DB_ARGS(DB_TEXT(ledger->job->first_name));
    SCOPED(db_rows_release) struct db_rows rows = db_query(ledger->db, sql, args);
    if (db_next(&rows))
        json_object_update_new(
            status, json_pack("{s:o, s:o, s:o}", "last_run", time_or_null(db_int(&rows, 0)), "last_success",
                              time_or_null(db_int(&rows, 1)), "error", document_text(db_text(&rows, 2))));
    return db_rows_check(&rows, err);
}

static bool describe_done(struct pull_ledger *ledger, json_t *status, struct error *err)
{
    const char *sql = "SELECT count(*), sum(landed), sum(rejected) FROM buckets WHERE job = ? AND state = 2";
    const struct db_value *args = DB_ARGS(DB_TEXT(ledger->job->first_name));
    SCOPED(db_rows_release) struct db_rows rows = db_query(ledger->db, sql, args);
    if (db_next(&rows))
        json_object_update_new(status, json_pack("{s:I, s:I, s:I}", "done", (json_int_t)db_int(&rows, 0),
                                                 "rows", (json_int_t)db_int(&rows, 1), "rejected",
                                                 (json_int_t)db_int(&rows, 2)));
    return db_rows_check(&rows, err);
}

static bool describe_failed(struct pull_ledger *ledger, struct span ripe, size_t max, json_t *status,
                            struct error *err)
{
    const char *sql = "SELECT start_ms, end_ms, error, count(*) OVER () FROM buckets WHERE job = ? "
                      "AND start_ms >= ? AND state != 2 AND error IS NOT NULL ORDER BY 1";
    const struct db_value *args = DB_ARGS(BUCKET_KEY(ledger, ripe));
    SCOPED(db_rows_release) struct db_rows rows = db_query(ledger->db, sql, args);
    json_t *list = json_array();
    json_int_t count = 0;
    while (db_next(&rows))
        if ((size_t)(db_int(&rows, 3) - count++) <= max)
            json_object_set_new(list_span(list, db_int(&rows, 0), db_int(&rows, 1)), "error",
                                document_text(db_text(&rows, 2)));
    json_object_update_new(status, json_pack("{s:I, s:o}", "failed", count, "failures", list));
    return db_rows_check(&rows, err);
}

static bool describe_missing(struct pull_ledger *ledger, struct span ripe, size_t max, json_t *status,
                             struct error *err)
{
    struct spans gaps = {0};
    bool ok = find_gaps(ledger, ripe, true, &gaps, err);
    json_t *list = json_array();
    json_int_t count = 0;
    for (size_t i = 0; i < gaps.count; i++) {
        count += (gaps.items[i].end_ms - gaps.items[i].start_ms) / ledger->job->bucket_ms;
        if (gaps.count - i <= max)
            list_span(list, gaps.items[i].start_ms, gaps.items[i].end_ms);
    }
    free(gaps.items);
    json_object_update_new(status, json_pack("{s:I, s:I, s:o}", "missing", count, "gap_count",
                                             (json_int_t)gaps.count, "gaps", list));
    return ok;
}

json_t *pull_ledger_status(struct pull_ledger *ledger, int64_t now_ms, size_t max_listed, struct error *err)
{
    const struct pull_job *job = ledger->job;
    int64_t next_ms = 0;
    if (job->schedule)
        cron_next(&job->cron, now_ms, &next_ms);
    json_auto_t *status =
        json_pack("{s:s, s:s, s:s, s:s?, s:o}", "job", job->name, "table", job->table, "source",
                  job->source_name, "schedule", job->schedule, "next_run", time_or_null(next_ms));
    struct span ripe = pull_job_ripe(job, ALL_TIME, now_ms);
    LOCKED(&ledger->mutex);
    /* One transaction, so that the counts add up while a run moves them. */
    bool ok = (is_shared(ledger) ? db_begin(ledger->db, err) : db_run(ledger->db, "BEGIN", NULL, err)) &&
              describe_runs(ledger, status, err) && describe_done(ledger, status, err) &&
              describe_failed(ledger, ripe, max_listed, status, err) &&
              describe_missing(ledger, ripe, max_listed, status, err);
    return db_end(ledger->db, ok, err) ? json_incref(status) : NULL;
}
