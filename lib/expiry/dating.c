#include "lib/expiry/dating.h"

#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/expiry/expiry.h"

#define MIN_JUMP_MS (2 * SECOND_MS)
#define DOUBTED_MS DAY_MS
#define SAVE_EVERY_MS (30 * SECOND_MS)

static const char *const migrations[] = {
    "CREATE TABLE clock (id INTEGER PRIMARY KEY, trusted_ms INTEGER NOT NULL, wall_ms INTEGER NOT NULL,"
    "  doubt_ms INTEGER NOT NULL, doubted_for_ms INTEGER NOT NULL);"
    "CREATE TABLE misdated (from_ms INTEGER PRIMARY KEY, to_ms INTEGER NOT NULL, arrived_ms INTEGER NOT "
    "NULL)",
    NULL,
};

const struct db_file expiry_db = {"expiry", migrations, DB_SALVAGED,
                                  "expiry may trust the clock as it is now", .is_shared = true};

bool dating_is_kept(const struct state *state)
{
    SCOPED(heap_release) char *path = must_printf("%s/%s.db", state->folder, expiry_db.name);
    return access(path, F_OK) == 0;
}

/* Sets *wall_ms to what the clock said when that was saved. */
static bool load(struct dating *dating, int64_t *wall_ms, struct error *err)
{
    const char *sql = dating->state->fleet
                          ? "SELECT " POSTGRES_NOW_MS ", 0, 0, 0"
                          : "SELECT trusted_ms, wall_ms, doubt_ms, doubted_for_ms FROM clock";
    SCOPED(db_rows_release) struct db_rows rows = db_query(dating->db, sql, NULL);
    dating->trusted_ms = *wall_ms = clock_read().trusted_ms;
    while (db_next(&rows)) {
        dating->trusted_ms = db_int(&rows, 0);
        *wall_ms = db_int(&rows, 1);
        dating->doubt_ms = db_int(&rows, 2);
        dating->doubted_for_ms = db_int(&rows, 3);
    }
    dating->ticked_ms = clock_steady_ms();
    return dating->is_loaded = db_rows_check(&rows, err);
}

static bool save(struct dating *dating, struct error *err)
{
    const struct misdating *behind = &dating->behind;
    /* With room for what arrives before the next save. */
    if (behind->arrived_ms && !db_run(dating->db,
                                      "INSERT INTO misdated VALUES (?1, ?2, ?3)"
                                      " ON CONFLICT (from_ms) DO UPDATE SET to_ms = ?2, arrived_ms = ?3",
                                      DB_ARGS(DB_INT(behind->from_ms), DB_INT(behind->to_ms + SAVE_EVERY_MS),
                                              DB_INT(behind->arrived_ms + SAVE_EVERY_MS)),
                                      err))
        return false;
    dating->saved_ms = clock_steady_ms();
    if (dating->state->fleet)
        return load(dating, &(int64_t){0}, err);
    return db_run(dating->db, "REPLACE INTO clock VALUES (1, ?, ?, ?, ?)",
                  DB_ARGS(DB_INT(dating->trusted_ms), DB_INT(clock_now_ms()), DB_INT(dating->doubt_ms),
                          DB_INT(dating->doubted_for_ms)),
                  err);
}

/* Only the jump that has stood for a day is then believed, and a later one begins its own day. So a gateway
 * that is stopped every night still catches up. */
static bool weigh_jump(struct dating *dating, int64_t wall_ms, int64_t elapsed_ms, struct error *err)
{
    int64_t off_ms = wall_ms - dating->trusted_ms;
    if (llabs(off_ms) < MIN_JUMP_MS) {
        dating->trusted_ms = wall_ms;
        dating->doubt_ms = dating->doubted_for_ms = 0;
        return true;
    }
    if (!dating->doubt_ms || (dating->doubt_ms < 0) != (off_ms < 0)) {
        dating->doubt_ms = off_ms;
        dating->doubted_for_ms = 0;
        if (llabs(off_ms) >= HOUR_MS)
            log_event(LOG_WARNING, "expiry_doubts_clock", LOG_NUMBER("seconds", off_ms / SECOND_MS),
                      LOG_TEXT("message",
                               "the clock has jumped, or the gateway was stopped for that long; for "
                               "a day, data expires by the earlier of the two times"));
    }
    if ((dating->doubted_for_ms += elapsed_ms) < DOUBTED_MS)
        return true;
    dating->trusted_ms += llabs(off_ms) < llabs(dating->doubt_ms) ? off_ms : dating->doubt_ms;
    dating->doubt_ms = 0;
    int64_t from_ms = dating->behind.from_ms; /* those files were dated rightly after all */
    dating->behind = (struct misdating){0};
    return db_run(dating->db, "DELETE FROM misdated WHERE from_ms = ?", DB_ARGS(DB_INT(from_ms)), err);
}

bool dating_tick(struct dating *dating, struct error *err)
{
    bool ok = state_reconnect(dating->state, &expiry_db, &dating->db, err) &&
              (dating->is_loaded || load(dating, &(int64_t){0}, err));
    if (ok) {
        int64_t elapsed_ms = clock_steady_ms() - dating->ticked_ms, wall_ms = clock_now_ms();
        struct misdating *behind = &dating->behind;
        dating->ticked_ms += elapsed_ms;
        dating->trusted_ms += elapsed_ms;
        ok = dating->state->fleet || weigh_jump(dating, wall_ms, elapsed_ms, err);
        if (dating->trusted_ms - wall_ms < MIN_JUMP_MS) {
            *behind = (struct misdating){0};
        } else {
            if (!behind->arrived_ms || llabs(wall_ms - behind->to_ms - elapsed_ms) >= MIN_JUMP_MS) {
                behind->from_ms = wall_ms - elapsed_ms - MIN_JUMP_MS;
                dating->saved_ms = 0;
            }
            behind->to_ms = wall_ms;
            behind->arrived_ms = dating->trusted_ms;
        }
    }
    if (ok && (!dating->saved_ms || clock_steady_ms() - dating->saved_ms >= SAVE_EVERY_MS - 2 * SECOND_MS))
        ok = save(dating, err);
    if (!ok)
        db_release(&dating->db);
    return ok;
}

bool dating_look(struct dating *dating, struct error *err)
{
    const struct state *state = dating->state;
    int64_t wall_ms;
    dating->trusted_ms = clock_now_ms();
    dating->db = state->fleet ? state_look(state, &expiry_db) : db_open_copy(state->folder, &expiry_db);
    if (!dating->db)
        return true;
    if (!load(dating, &wall_ms, err))
        return false;
    int64_t since_ms = clock_now_ms() - wall_ms;
    if (since_ms >= 0 && since_ms <= 2 * SAVE_EVERY_MS) /* as it is while a server runs */
        dating->trusted_ms += since_ms;
    dating->is_loaded = false;
    return true;
}

int64_t dating_now_ms(const struct dating *dating)
{
    return MIN(dating->trusted_ms, clock_earliest_ms());
}

bool dating_find_misdated(struct dating *dating, int64_t before_ms, struct buf *found, struct error *err)
{
    if (!dating->db)
        return true;
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(dating->db, "SELECT * FROM misdated WHERE arrived_ms >= ?", DB_ARGS(DB_INT(before_ms)));
    while (db_next(&rows)) {
        struct misdating span = {db_int(&rows, 0), db_int(&rows, 1), db_int(&rows, 2)};
        buf_add(found, (struct slice){(const char *)&span, sizeof span});
    }
    return db_rows_check(&rows, err) && buf_check(found, err);
}

void dating_release(struct dating *dating)
{
    if (dating->db && dating->is_loaded && !dating->state->fleet) {
        dating->trusted_ms += clock_steady_ms() - dating->ticked_ms;
        save(dating, &(struct error){0});
    }
    db_release(&dating->db);
}
