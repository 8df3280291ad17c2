#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/base/pool.h"
#include "lib/config/document.h"
#include "lib/quarantine/index_private.h"

/* A change that is dropped, or lost in a crash, is found again by the next refresh. */
enum { MAX_CHANGE_BYTES = 16 << 20, WRITE_PERIOD_MS = 500, REFRESHERS = 2, MAX_WAITING_REFRESHES = 1024 };

static const char *const migrations[] = {
    "CREATE TABLE rejects (stem TEXT NOT NULL UNIQUE, table_name TEXT NOT NULL, id TEXT NOT NULL,"
    "  time INTEGER NOT NULL, client TEXT NOT NULL, bytes INTEGER NOT NULL, replayed INTEGER NOT NULL "
    "DEFAULT 0,"
    "  cause TEXT NOT NULL, reason BLOB NOT NULL);"
    "CREATE INDEX by_id ON rejects (table_name, id, time, client, replayed, stem);"
    "CREATE INDEX by_cause ON rejects (table_name, replayed, cause, id, time, client);",
    /* A reason that does not say when it was kept is `undated`, and has the time when it was first seen. */
    "ALTER TABLE rejects ADD COLUMN kept INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE rejects ADD COLUMN undated INTEGER NOT NULL DEFAULT 1;"
    "UPDATE rejects SET kept = 1000 * (strftime('%s', 'now') + 1);"
    "CREATE TABLE retentions (table_name TEXT PRIMARY KEY, own INTEGER NOT NULL, hides_data INTEGER NOT "
    "NULL);"
    "CREATE TABLE surveys (time INTEGER NOT NULL)",
    NULL,
};

const struct db_file rejects_db = {"rejects", migrations, DB_REBUILT,
                                   "it is rebuilt from the quarantine's files, and nothing is lost"};

enum change_kind { CHANGE_KEPT, CHANGE_FOUND, CHANGE_REPLAYED, CHANGE_REMOVED };

struct change {
    struct change *next;
    enum change_kind kind;
    struct slice reason; /* follows the stem */
    char stem[];
};

struct total {
    int64_t bytes;
    char client[];
};

struct reject_index *index_open(struct sink *sink, struct state *state)
{
    struct reject_index *index = must_alloc(sizeof *index);
    index->sink = sink;
    index->state_folder = state->folder;
    index->tally = state->fleet ? tally_new(state) : NULL;
    index->refreshers = pool_new("refresh", REFRESHERS, MAX_WAITING_REFRESHES);
    return index;
}

bool index_charge(struct reject_index *index, const char *table, const char *client, int64_t bytes,
                  int64_t max)
{
    LOCKED(&index->mutex);
    if (index->tally) {
        if (index->tracks_totals && bytes > 0 && max != INT64_MAX &&
            bytes > max - tally_bytes(index->tally, client))
            return false;
        tally_note(index->tally, TALLY_CHANGE, table, client, bytes);
        return true;
    }
    if (!index->tracks_totals)
        return true;
    struct total *total = map_get(&index->totals, slice_of(client));
    if (!total) {
        total = must_alloc(sizeof *total + strlen(client) + 1);
        memcpy(total->client, client, strlen(client) + 1);
        map_put(&index->totals, slice_of(total->client), total);
    }
    if (bytes > 0 && bytes > max - total->bytes)
        return false;
    total->bytes += bytes;
    return true;
}

/* So that the same mistake in the third dose and the fifth counts as one cause. */
static json_t *without_positions(const char *pointer)
{
    SCOPED(buf_release) struct buf general = {0};
    struct slice rest = slice_of(pointer), segment;
    int64_t position;
    for (slice_split(&rest, '/', &segment); slice_split(&rest, '/', &segment);) {
        buf_add_char(&general, '/');
        buf_add(&general, slice_to_int(segment, &position) ? SLICE("*") : segment);
    }
    return document_text(buf_text(&general));
}

/* Likewise for "line 3, column 7: ...". */
static json_t *without_place(const char *message)
{
    const char *colon = slice_starts_with(slice_of(message), SLICE("line ")) ? strstr(message, ": ") : NULL;
    return document_text(colon ? colon + strlen(": ") : message);
}

static void add_cause(struct buf *out, const json_t *reason)
{
    const json_t *first = json_array_get(json_object_get(reason, "errors"), 0);
    const char *keyword = json_string_value(json_object_get(first, "keyword"));
    const json_t *message = first ? json_object_get(first, "message") : json_object_get(reason, "detail");
    json_auto_t *cause = json_pack(
        "{s:o, s:s, s:o}", "pointer", without_positions(json_string_value(json_object_get(first, "pointer"))),
        "keyword", keyword ? keyword : "syntax", "message", without_place(json_string_value(message)));
    document_write(out, cause);
}

static bool insert(struct reject_index *index, struct db_rows *statement, const struct change *change)
{
    json_auto_t *reason = json_loadb(change->reason.ptr, change->reason.len, JSON_ALLOW_NUL, NULL);
    const char *id, *time, *client, *table;
    json_int_t bytes;
    struct uuid uuid;
    int64_t time_ms, kept_ms = clock_latest_ms();
    if (json_unpack(reason, "{s:s, s:s, s:s, s:s, s:I}", "id", &id, "time", &time, "client", &client, "table",
                    &table, "bytes", &bytes) != 0 ||
        !uuid_parse(slice_of(id), &uuid) || !time_parse(slice_of(time), &time_ms)) {
        log_event(LOG_WARNING, "reject_unreadable", LOG_TEXT("file", change->stem),
                  LOG_TEXT("message", "its reason file is damaged, so it is left out"));
        return true;
    }
    SCOPED(buf_release) struct buf cause = {0};
    add_cause(&cause, reason);
    bytes += (json_int_t)change->reason.len;
    bool is_dated = time_parse(slice_of(json_string_value(json_object_get(reason, "kept"))), &kept_ms);
    db_rebind(statement, DB_ARGS(DB_TEXT(change->stem), DB_TEXT(table), DB_TEXT(uuid.text), DB_INT(time_ms),
                                 DB_TEXT(client), DB_INT(bytes), DB_TEXT(buf_text(&cause)),
                                 DB_BLOB(change->reason), DB_INT(kept_ms), DB_INT(!is_dated)));
    db_next(statement);
    if (change->kind == CHANGE_FOUND && !index->tally && db_changes(index->db))
        index_charge(index, table, client, bytes, INT64_MAX);
    return db_rows_check(statement, &(struct error){0});
}

/* Needs `db_mutex`. The query gives a table, a client and bytes. */
static bool tell_fleet(struct reject_index *index, enum tally_note note, const char *sql,
                       const struct db_value *args, struct error *err)
{
    SCOPED(db_rows_release) struct db_rows rows = db_query(index->db, sql, args);
    while (db_next(&rows))
        tally_note(index->tally, note, db_text(&rows, 0), db_text(&rows, 1), db_int(&rows, 2));
    return db_rows_check(&rows, err);
}

static bool apply(struct reject_index *index, const struct change *changes, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows adding =
        db_query(index->db,
                 "INSERT OR IGNORE INTO rejects (stem, table_name, id, time, client, bytes, cause, reason,"
                 " kept, undated) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                 NULL);
    for (const struct change *change = changes; change; change = change->next) {
        index->removals += change->kind == CHANGE_REMOVED;
        if (change->kind == CHANGE_REMOVED && index->tally &&
            !tell_fleet(index, TALLY_CHANGE, "SELECT table_name, client, -bytes FROM rejects WHERE stem = ?",
                        DB_ARGS(DB_TEXT(change->stem)), err))
            return false;
        if (change->kind == CHANGE_KEPT || change->kind == CHANGE_FOUND) {
            if (!insert(index, &adding, change))
                return db_rows_check(&adding, err);
        } else if (!db_run(index->db,
                           change->kind == CHANGE_REMOVED ? "DELETE FROM rejects WHERE stem = ?"
                                                          : "UPDATE rejects SET replayed = 1 WHERE stem = ?",
                           DB_ARGS(DB_TEXT(change->stem)), err)) {
            return false;
        }
    }
    return true;
}

/* Oldest first. */
static struct change *take_changes(struct reject_index *index)
{
    LOCKED(&index->mutex);
    struct change *ordered = NULL;
    while (index->changes) {
        struct change *change = index->changes;
        index->changes = change->next;
        change->next = ordered;
        ordered = change;
    }
    index->change_bytes = 0;
    return ordered;
}

struct db *index_settle(struct reject_index *index, struct error *err)
{
    struct change *changes = take_changes(index);
    if (index->db && db_is_spoilt(index->db)) {
        db_release(&index->db);
        index->totals_read_at = 0;
    }
    if (!index->db)
        index->db = db_connect(index->state_folder, &rejects_db, err);
    bool settled =
        index->db &&
        (!changes || db_end(index->db, db_begin(index->db, err) && apply(index, changes, err), err));
    for (struct change *next; changes; changes = next) {
        next = changes->next;
        free(changes);
    }
    return settled ? index->db : NULL;
}

bool index_exists(const struct reject_index *index)
{
    SCOPED(heap_release) char *path = must_printf("%s/%s.db", index->state_folder, rejects_db.name);
    return access(path, F_OK) == 0;
}

bool index_flush(struct reject_index *index, struct error *err)
{
    LOCKED(&index->db_mutex);
    return index_settle(index, err) != NULL;
}

bool index_remember_retention(struct reject_index *index, const char *table, struct table_retention retention,
                              struct error *err)
{
    struct table_retention known;
    if (!index_recall_retention(index, table, &known, err))
        return false;
    if (known.own_ms == retention.own_ms && known.hides_data == retention.hides_data)
        return true;
    LOCKED(&index->db_mutex);
    struct db *db = index_settle(index, err);
    return db && db_run(db, "REPLACE INTO retentions VALUES (?, ?, ?)",
                        DB_ARGS(DB_TEXT(table), DB_INT(retention.own_ms), DB_INT(retention.hides_data)), err);
}

static void free_values(struct map *map)
{
    size_t position = 0;
    for (const struct map_entry *entry; (entry = map_next(map, &position));)
        free(entry->value);
    map_release(map);
}

static bool read_totals(struct reject_index *index, struct error *err)
{
    LOCKED(&index->db_mutex);
    struct db *db = index_settle(index, err);
    if (!db)
        return false;
    struct db_rows version = db_query(db, "PRAGMA data_version", NULL);
    int64_t now = (db_next(&version) ? db_int(&version, 0) : 0) + index->removals;
    db_rows_release(&version);
    if (now == index->totals_read_at)
        return true;
    index->totals_read_at = now;
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(db, "SELECT client, sum(bytes) FROM rejects GROUP BY client", NULL);
    bool more = db_next(&rows);
    pthread_mutex_lock(&index->mutex);
    free_values(&index->totals);
    pthread_mutex_unlock(&index->mutex);
    for (; more; more = db_next(&rows))
        index_charge(index, NULL, db_text(&rows, 0), db_int(&rows, 1), INT64_MAX);
    return db_rows_check(&rows, err);
}

bool index_share_count(struct reject_index *index, const char *table, int64_t began_ms, struct error *err)
{
    if (!index->tally)
        return true;
    LOCKED(&index->db_mutex);
    if (!index_settle(index, err))
        return false;
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(index->db, "SELECT client, sum(bytes) FROM rejects WHERE table_name = ? GROUP BY 1",
                 DB_ARGS(DB_TEXT(table)));
    json_auto_t *sums = json_object();
    while (db_next(&rows))
        json_object_set_new(sums, db_text(&rows, 0), json_integer(db_int(&rows, 1)));
    if (!db_rows_check(&rows, err))
        return false;
    tally_count(index->tally, table, sums, began_ms);
    /* At once, since a count that waits undoes what other replicas keep or remove meanwhile. */
    pthread_mutex_lock(&index->mutex);
    if (index->writer)
        ticker_poke(index->writer);
    pthread_mutex_unlock(&index->mutex);
    return true;
}

/* So that a replica which joins a fleet brings in what it knows. */
static void share_guess(struct reject_index *index)
{
    struct error err;
    LOCKED(&index->db_mutex);
    if (index_exists(index) && index_settle(index, &err))
        tell_fleet(index, TALLY_GUESS, "SELECT table_name, client, sum(bytes) FROM rejects GROUP BY 1, 2",
                   NULL, &err);
}

/* Totals are read again only when something has been removed, here or by another process. */
static void write_changes(void *context)
{
    struct reject_index *index = context;
    pthread_mutex_lock(&index->mutex);
    bool has_changes = index->changes, tracks_totals = index->tracks_totals;
    pthread_mutex_unlock(&index->mutex);
    struct error err;
    bool written = tracks_totals && !index->tally && (has_changes || index_exists(index))
                       ? read_totals(index, &err)
                       : !has_changes || index_flush(index, &err);
    if (!written && has_changes)
        log_event(LOG_WARNING, "reject_index_failed", LOG_TEXT("message", err.message));
    if (index->tally) /* an outage is reported where it is met */
        tally_exchange(index->tally, tracks_totals && !index->closing, &err);
}

static void start_writer(struct reject_index *index)
{
    if (!index->writer)
        index->writer = ticker_start("rejects", WRITE_PERIOD_MS, write_changes, index);
}

void index_track_totals(struct reject_index *index)
{
    if (index->tally)
        share_guess(index);
    pthread_mutex_lock(&index->mutex);
    index->tracks_totals = true;
    pthread_mutex_unlock(&index->mutex);
    write_changes(index);
    LOCKED(&index->mutex);
    start_writer(index);
}

static void note(struct reject_index *index, enum change_kind kind, const char *stem, struct slice reason)
{
    size_t stem_size = strlen(stem) + 1;
    LOCKED(&index->mutex);
    if (kind == CHANGE_KEPT && index->change_bytes >= MAX_CHANGE_BYTES)
        return;
    struct change *change = must_alloc(sizeof *change + stem_size + reason.len);
    memcpy(change->stem, stem, stem_size);
    change->reason = (struct slice){memcpy(change->stem + stem_size, reason.ptr, reason.len), reason.len};
    change->kind = kind;
    change->next = index->changes;
    index->changes = change;
    index->change_bytes += sizeof *change + stem_size + reason.len;
    start_writer(index);
}

void index_note(struct reject_index *index, const char *stem, struct slice reason)
{
    note(index, CHANGE_KEPT, stem, reason);
}

void index_note_found(struct reject_index *index, const char *stem, struct slice reason)
{
    note(index, CHANGE_FOUND, stem, reason);
}

void index_note_replayed(struct reject_index *index, const char *stem)
{
    note(index, CHANGE_REPLAYED, stem, SLICE(""));
}

void index_note_removed(struct reject_index *index, const char *stem)
{
    note(index, CHANGE_REMOVED, stem, SLICE(""));
}

void index_close(struct reject_index *index)
{
    if (!index)
        return;
    index->closing = true;
    pool_free(index->refreshers);
    ticker_stop(index->writer);
    write_changes(index);
    tally_free(index->tally);
    db_release(&index->db);
    free_values(&index->totals);
    free_values(&index->refreshes);
    free(index);
}
