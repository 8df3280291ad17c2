#include "lib/quarantine/tally.h"

#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/base/thread.h"
#include "lib/state/postgres.h"

static const char *const migrations[] = {
    ("CREATE TABLE reject_bytes (table_name TEXT, client TEXT, bytes INTEGER NOT NULL,"
     " PRIMARY KEY (table_name, client))"),
    "ALTER TABLE reject_bytes ADD COLUMN lowered_ms INTEGER NOT NULL DEFAULT 0",
    NULL,
};

static const struct db_file tally_db = {"reject_bytes", migrations, .is_shared = true};

#define UPSERT \
    "INSERT INTO reject_bytes VALUES (?1, ?2, greatest(?3, 0), CASE WHEN ?3 < 0 THEN ?4 ELSE 0 END)" \
    " ON CONFLICT (table_name, client) DO "

/* In the order in which they are run. ?4 is the note's time. A count leaves a figure that has been lowered
 * since it began, or it would bring back what a purge has just removed. */
static const char *const statements[] = {
    [TALLY_GUESS] = UPSERT "NOTHING",
    [TALLY_COUNT] = UPSERT "UPDATE SET bytes = ?3 WHERE reject_bytes.lowered_ms < ?4",
    [TALLY_CHANGE] = UPSERT "UPDATE SET bytes = greatest(reject_bytes.bytes + ?3, 0),"
                            " lowered_ms = greatest(reject_bytes.lowered_ms, excluded.lowered_ms)",
};

/* For each kind of note, {table: {client: bytes}}. */
struct notes {
    json_t *of[COUNT_OF(statements)];
    int64_t counted_ms; /* when the first of the counts began, by the steady clock */
};

struct reject_tally {
    struct state *state;
    struct db *db;
    struct notes sending;

    pthread_mutex_t mutex; /* for the rest */
    struct notes noted;
    json_t *totals; /* {client: bytes} */
};

static void notes_clear(struct notes *notes)
{
    for (size_t i = 0; i < COUNT_OF(notes->of); i++)
        json_decref(notes->of[i]);
    *notes = (struct notes){0};
}

static bool has_notes(const struct notes *notes)
{
    return notes->of[TALLY_GUESS] || notes->of[TALLY_COUNT] || notes->of[TALLY_CHANGE];
}

struct reject_tally *tally_new(struct state *state)
{
    struct reject_tally *tally = must_alloc(sizeof *tally);
    *tally = (struct reject_tally){state, .totals = must_have(json_object())};
    return tally;
}

void tally_free(struct reject_tally *tally)
{
    if (!tally)
        return;
    db_release(&tally->db);
    notes_clear(&tally->sending);
    notes_clear(&tally->noted);
    json_decref(tally->totals);
    free(tally);
}

static void add_to(json_t *sums, const char *client, int64_t bytes)
{
    json_object_set_new(sums, client,
                        json_integer(json_integer_value(json_object_get(sums, client)) + bytes));
}

/* Finds or makes. */
static json_t *sums_of(json_t **tables, const char *table)
{
    *tables = *tables ?: must_have(json_object());
    if (!json_object_get(*tables, table))
        json_object_set_new(*tables, table, json_object());
    return json_object_get(*tables, table);
}

void tally_note(struct reject_tally *tally, enum tally_note note, const char *table, const char *client,
                int64_t bytes)
{
    LOCKED(&tally->mutex);
    add_to(sums_of(&tally->noted.of[note], table), client, bytes);
    add_to(tally->totals, client, bytes);
}

void tally_count(struct reject_tally *tally, const char *table, json_t *sums, int64_t began_ms)
{
    LOCKED(&tally->mutex);
    tally->noted.counted_ms =
        tally->noted.of[TALLY_COUNT] ? MIN(tally->noted.counted_ms, began_ms) : began_ms;
    json_t *counted = sums_of(&tally->noted.of[TALLY_COUNT], table);
    json_object_clear(counted);
    json_object_update(counted, sums);
    json_object_del(tally->noted.of[TALLY_CHANGE], table);
}

int64_t tally_bytes(struct reject_tally *tally, const char *client)
{
    LOCKED(&tally->mutex);
    return json_integer_value(json_object_get(tally->totals, client));
}

static bool write_notes(struct db *db, enum tally_note note, json_t *tables, int64_t time_ms,
                        struct error *err)
{
    const char *table, *client;
    json_t *sums, *bytes;
    json_object_foreach (tables, table, sums) {
        if (note == TALLY_COUNT &&
            !db_queue(db, "UPDATE reject_bytes SET bytes = 0 WHERE table_name = ? AND lowered_ms < ?",
                      DB_ARGS(DB_TEXT(table), DB_INT(time_ms)), err))
            return false;
        json_object_foreach (sums, client, bytes)
            if (!db_queue(db, statements[note],
                          DB_ARGS(DB_TEXT(table), DB_TEXT(client), DB_INT(json_integer_value(bytes)),
                                  DB_INT(time_ms)),
                          err))
                return false;
    }
    return true;
}

static bool write_all(struct db *db, const struct notes *notes, struct error *err)
{
    SCOPED(db_rows_release) struct db_rows clock = db_query(db, "SELECT " POSTGRES_NOW_MS, NULL);
    if (!db_next(&clock))
        return db_rows_check(&clock, err);
    int64_t now_ms = db_int(&clock, 0), counted_ms = now_ms - (clock_steady_ms() - notes->counted_ms);
    for (enum tally_note note = TALLY_GUESS; note <= TALLY_CHANGE; note++)
        if (!write_notes(db, note, notes->of[note], note == TALLY_COUNT ? counted_ms : now_ms, err))
            return false;
    return true;
}

static bool send_notes(struct reject_tally *tally, struct error *err)
{
    if (!has_notes(&tally->sending))
        return true;
    if (!state_reconnect(tally->state, &tally_db, &tally->db, err))
        return false;
    bool ok = db_begin(tally->db, err) && write_all(tally->db, &tally->sending, err);
    if (!db_end(tally->db, ok, err))
        return false;
    notes_clear(&tally->sending);
    return true;
}

static bool read_totals(struct reject_tally *tally, struct error *err)
{
    if (!state_reconnect(tally->state, &tally_db, &tally->db, err))
        return false;
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(tally->db, "SELECT client, sum(bytes) FROM reject_bytes GROUP BY client", NULL);
    json_auto_t *totals = must_have(json_object());
    while (db_next(&rows))
        add_to(totals, db_text(&rows, 0), db_int(&rows, 1));
    if (!db_rows_check(&rows, err))
        return false;
    const char *table, *client;
    json_t *sums, *bytes;
    LOCKED(&tally->mutex);
    json_object_foreach (tally->noted.of[TALLY_CHANGE], table, sums)
        json_object_foreach (sums, client, bytes)
            add_to(totals, client, json_integer_value(bytes));
    json_decref(tally->totals);
    tally->totals = json_incref(totals);
    return true;
}

bool tally_exchange(struct reject_tally *tally, bool reads, struct error *err)
{
    if (!send_notes(tally, err)) /* those that failed last time */
        return false;
    pthread_mutex_lock(&tally->mutex);
    tally->sending = tally->noted;
    tally->noted = (struct notes){0};
    pthread_mutex_unlock(&tally->mutex);
    return send_notes(tally, err) && (!reads || read_totals(tally, err));
}
