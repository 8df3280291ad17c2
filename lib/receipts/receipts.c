/* Notes are saved in rounds. In a fleet each server counts its rounds in the database, even empty ones. Once
 * a count has gone up by two, a whole round began after the first look, so all that its replica had
 * acknowledged by then is saved. That is how a 404 is made sure, with no clock and no call to a replica. */
#include "lib/receipts/receipts.h"

#include <stdatomic.h>
#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/base/digest.h"
#include "lib/base/log.h"
#include "lib/base/thread.h"
#include "lib/config/document.h"
#include "lib/receipts/journal.h"
#include "lib/receipts/packs.h"
#include "lib/state/folder_format.h"

enum { ROUND_MS = 1000, FLEET_ROUND_MS = 250, POLL_MS = 50, BULK_BYTES = 256 << 10 };

/* A replica that has finished no round for this long is down. No one waits longer for the connection. */
enum { SILENCE_MS = 3000 };

struct receipts {
    struct state *state;
    const struct receipt_settings *settings;
    char *folder, *running_path;
    struct journal *journal;
    struct ticker *ticker;
    _Atomic bool is_stranger; /* it serves, and its fleet has yet to hear of that */

    pthread_mutex_t mutex; /* for the rest, and held while the database is used */
    struct db *db;
    bool is_serving, is_failing, was_used;
    int64_t next_expiry_ms; /* on the steady clock */
    int64_t lost_power_ms;  /* when a start found that, until the gap is saved */
};

static bool connect_db(struct receipts *receipts, struct error *err)
{
    receipts->was_used = true;
    return state_reconnect(receipts->state, &receipts_db, &receipts->db, err);
}

/* So that a database which hangs does not gather every thread that asks. */
static bool lock_db(struct receipts *receipts, struct error *err)
{
    struct timespec deadline = {.tv_sec = (clock_now_ms() + SILENCE_MS) / SECOND_MS + 1};
    if (pthread_mutex_timedlock(&receipts->mutex, &deadline) != 0)
        return fail(err, ERROR_UNAVAILABLE, "the database of receipts does not answer");
    if (connect_db(receipts, err))
        return true;
    pthread_mutex_unlock(&receipts->mutex);
    return false;
}

static bool unlock_db(struct receipts *receipts, bool result)
{
    pthread_mutex_unlock(&receipts->mutex);
    return result;
}

static bool save_notes(void *context, struct slice notes, struct error *err)
{
    struct receipts *receipts = context;
    struct uuid replica = {0};
    return (!receipts->state->fleet || state_replica_id(receipts->state, &replica, err)) &&
           connect_db(receipts, err) && db_begin(receipts->db, err) &&
           db_end(receipts->db, packs_add(receipts->db, replica.text, notes, err), err);
}

/* Needs the mutex. A command also reads what a running server has yet to save. */
static bool save_journal(struct receipts *receipts, struct error *err)
{
    return journal_empty(receipts->journal, !receipts->is_serving && !receipts->state->fleet, save_notes,
                         receipts, err);
}

/* The journal has no syncs of its own, so a power cut takes its last notes. Buffers have theirs again from
 * their logs. Of other requests, no one can say any more that there was none. */
static bool save_gap(struct receipts *receipts, struct error *err)
{
    if (!receipts->lost_power_ms)
        return true;
    struct uuid replica = {0};
    if ((receipts->state->fleet && !state_replica_id(receipts->state, &replica, err)) ||
        !connect_db(receipts, err) ||
        !db_run(receipts->db,
                "INSERT INTO receipt_gaps SELECT coalesce(max(at_minute) - 10, 0) * 60000, ?1"
                " FROM receipt_sizes WHERE writer = ?2 AND at_minute * 60000 < ?1",
                DB_ARGS(DB_INT(receipts->lost_power_ms), DB_TEXT(replica.text)), err))
        return false;
    receipts->lost_power_ms = 0;
    return true;
}

static bool count_round(struct receipts *receipts, struct error *err)
{
    struct uuid replica;
    return !receipts->state->fleet ||
           (state_replica_id(receipts->state, &replica, err) &&
            db_run(receipts->db,
                   "INSERT INTO receipt_rounds VALUES (?, 0, " POSTGRES_NOW_MS ") ON CONFLICT (replica)"
                   " DO UPDATE SET round = receipt_rounds.round + 1, seen_ms = excluded.seen_ms",
                   DB_ARGS(DB_TEXT(replica.text)), err));
}

static bool expire(struct receipts *receipts, struct error *err)
{
    bool has_more = false;
    if (clock_steady_ms() < receipts->next_expiry_ms)
        return true;
    bool ok = connect_db(receipts, err) && packs_expire(receipts->db, receipts->settings, &has_more, err);
    if (!has_more)
        receipts->next_expiry_ms = clock_steady_ms() + MIN(receipts->settings->keep_ms, MINUTE_MS);
    return ok;
}

static void run_round(void *context)
{
    struct receipts *receipts = context;
    const bool in_fleet = receipts->state->fleet;
    struct error err;
    LOCKED(&receipts->mutex);
    receipts->was_used = false;
    /* Connecting comes first, so that an outage does not leave a file for each round. */
    bool ok = (!(in_fleet || receipts->is_failing) || connect_db(receipts, &err)) &&
              save_gap(receipts, &err) && save_journal(receipts, &err) && count_round(receipts, &err) &&
              expire(receipts, &err);
    if (!ok && !receipts->is_failing)
        log_event(LOG_WARNING, "receipts_delayed", LOG_TEXT("message", err.message));
    receipts->is_failing = !ok;
    receipts->is_stranger = receipts->is_stranger && !ok;
    if (!ok)
        journal_sync(receipts->journal);
    if (!receipts->was_used)
        db_release(&receipts->db);
}

struct receipts *receipts_open(struct state *state, const struct receipt_settings *settings)
{
    struct receipts *receipts = must_alloc(sizeof *receipts);
    *receipts = (struct receipts){state, settings, must_printf("%s/receipts", state->folder),
                                  must_printf("%s/receipts/running", state->folder)};
    receipts->journal = journal_open(receipts->folder, settings->max_bytes);
    return receipts;
}

/* A server leaves the id of the machine's boot in a file until it stops. So another id there means that the
 * machine went down under it, and not just the process. */
static void mark_running(struct receipts *receipts)
{
    SCOPED(buf_release) struct buf now = {0}, then = {0};
    struct error ignored;
    file_read("/proc/sys/kernel/random/boot_id", &now, &ignored);
    if (file_read(receipts->running_path, &then, &ignored) && !slice_equal(buf_slice(&now), buf_slice(&then)))
        receipts->lost_power_ms = clock_latest_ms();
    if (folder_format_make(receipts->folder, JOURNAL_FORMAT, &ignored))
        file_replace(receipts->running_path, buf_slice(&now), 0666, &ignored);
}

bool receipts_note_loss(struct receipts *receipts, struct error *err)
{
    return folder_format_make(receipts->folder, JOURNAL_FORMAT, err) &&
           file_replace(receipts->running_path, SLICE("restored\n"), 0666, err);
}

bool receipts_start(struct receipts *receipts, struct error *err)
{
    if (!folder_format_check(receipts->folder, JOURNAL_FORMAT, err) && err->kind == ERROR_CONFIG)
        return false;
    receipts->is_serving = true;
    receipts->is_stranger = receipts->state->fleet;
    receipts->next_expiry_ms = clock_steady_ms() + MIN(receipts->settings->keep_ms, MINUTE_MS);
    mark_running(receipts);
    if (receipts->state->fleet || receipts->lost_power_ms)
        run_round(receipts); /* others must know of this replica before it acknowledges anything */
    receipts->ticker = ticker_start("receipts-save", receipts->state->fleet ? FLEET_ROUND_MS : ROUND_MS,
                                    run_round, receipts);
    return true;
}

void receipts_close(struct receipts *receipts)
{
    if (!receipts)
        return;
    ticker_stop(receipts->ticker);
    struct error err;
    struct uuid replica;
    bool is_saved = (receipts->is_serving || journal_was_used(receipts->journal)) && !receipts->is_failing &&
                    save_journal(receipts, &err);
    if (is_saved && receipts->is_serving && receipts->state->fleet &&
        state_replica_id(receipts->state, &replica, &err) && connect_db(receipts, &err))
        db_run(receipts->db, "DELETE FROM receipt_rounds WHERE replica = ?", DB_ARGS(DB_TEXT(replica.text)),
               &err);
    journal_close(receipts->journal);
    if (receipts->is_serving)
        unlink(receipts->running_path);
    db_release(&receipts->db);
    free(receipts->folder);
    free(receipts->running_path);
    free(receipts);
}

static struct uuid_bytes marked(struct uuid_bytes id)
{
    enum { MARK_BYTES = 3, MARK_AT = sizeof id.bytes - MARK_BYTES };
    uint32_t mark = crc32_of(0, (struct slice){(const char *)id.bytes, MARK_AT});
    for (size_t i = 0; i < MARK_BYTES; i++)
        id.bytes[MARK_AT + i] = (uint8_t)(mark >> 8 * i);
    return id;
}

struct uuid receipts_id(struct receipts *receipts, struct uuid id)
{
    if (!receipts->is_stranger)
        return id;
    struct uuid_bytes bytes = marked(uuid_to_bytes(&id));
    return uuid_from_bytes(&bytes);
}

static bool is_of_stranger(const struct uuid *id)
{
    struct uuid_bytes bytes = uuid_to_bytes(id), expected = marked(bytes);
    return memcmp(&bytes, &expected, sizeof bytes) == 0;
}

void receipts_note(struct receipts *receipts, const struct receipt_note *notes, size_t count,
                   struct receipt_waiter *waiter)
{
    journal_add(receipts->journal, notes, count, waiter);
}

void receipts_note_in_bulk(struct receipts *receipts, const struct receipt_note *note)
{
    if (receipts && journal_add(receipts->journal, note, 1, NULL) >= BULK_BYTES)
        journal_flush(receipts->journal);
}

void receipts_sync(struct receipts *receipts)
{
    if (receipts)
        journal_sync(receipts->journal);
}

bool receipts_forget_replica(struct receipts *receipts, const char *replica, struct error *err)
{
    return lock_db(receipts, err) &&
           unlock_db(receipts, db_run(receipts->db, "DELETE FROM receipt_rounds WHERE replica = ?",
                                      DB_ARGS(DB_TEXT(replica)), err));
}

/* One who waits for the other replicas to save what they had at the first look. */
struct watch {
    json_t *rounds; /* then, by replica */
    int64_t deadline_ms;
    bool is_waiting, has_missed; /* for a replica that is up; one that is down */
};

static void watch_release(struct watch *watch)
{
    json_decref(watch->rounds);
}

/* Needs the mutex. Whatever is selected after it is as complete as *watch says. */
static bool catch_up(struct receipts *receipts, struct watch *watch, struct error *err)
{
    bool is_first = !watch->rounds;
    if (is_first) {
        *watch = (struct watch){must_have(json_object()), clock_steady_ms() + SILENCE_MS};
        if (!save_journal(receipts, err))
            return false;
    }
    watch->is_waiting = watch->has_missed = false;
    if (!receipts->state->fleet)
        return true;
    struct uuid own = {0};
    if (receipts->is_serving && !state_replica_id(receipts->state, &own, err))
        return false;
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(receipts->db,
                                   "SELECT replica, round, " POSTGRES_NOW_MS
                                   " - seen_ms FROM receipt_rounds WHERE replica <> ?",
                                   DB_ARGS(DB_TEXT(own.text)));
    while (db_next(&rows)) {
        if (is_first)
            json_object_set_new(watch->rounds, db_text(&rows, 0), json_integer(db_int(&rows, 1)));
        const json_t *then = json_object_get(watch->rounds, db_text(&rows, 0));
        if (!then || db_int(&rows, 1) >= json_integer_value(then) + 2)
            continue;
        if (db_int(&rows, 2) > SILENCE_MS || clock_steady_ms() > watch->deadline_ms)
            watch->has_missed = true;
        else
            watch->is_waiting = true;
    }
    return db_rows_check(&rows, err);
}

static bool find_gap(struct receipts *receipts, int64_t since_ms, int64_t until_ms, bool *found,
                     struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(receipts->db, "SELECT 1 FROM receipt_gaps WHERE until_ms > ? AND from_ms < ?",
                 DB_ARGS(DB_INT(since_ms), DB_INT(until_ms)));
    *found = db_next(&rows);
    return db_rows_check(&rows, err);
}

static struct receipt_filter within_keep(const struct receipts *receipts, struct receipt_filter filter)
{
    filter.since_ms = MAX(filter.since_ms, clock_earliest_ms() - receipts->settings->keep_ms);
    return filter;
}

static bool has_landed(const json_t *found)
{
    return strcmp(document_string(json_array_get(found, 0), "state"), "landed") == 0;
}

/* Needs the mutex. Only "landed" is the last word, so anything else is worth saving the journal for. */
static bool look_for(struct receipts *receipts, const struct receipt_filter *filter, const struct uuid *id,
                     struct watch *watch, json_t *found, bool *is_in_gap, struct error *err)
{
    int64_t time_ms = uuid_time_ms(id);
    if (!watch->rounds && !packs_find(receipts->db, filter, id, found, err))
        return false;
    if (has_landed(found))
        return true;
    json_array_clear(found);
    return catch_up(receipts, watch, err) && packs_find(receipts->db, filter, id, found, err) &&
           (json_array_size(found) || find_gap(receipts, time_ms, time_ms + 1, is_in_gap, err));
}

json_t *receipts_get(struct receipts *receipts, const struct receipt_filter *filter, const struct uuid *id,
                     struct error *err)
{
    struct receipt_filter kept = within_keep(receipts, *filter);
    SCOPED(watch_release) struct watch watch = {0};
    json_auto_t *found = must_have(json_array());
    bool is_in_gap = false;
    int64_t time_ms = uuid_time_ms(id);
    for (bool may_exist = time_ms >= kept.since_ms && time_ms < clock_latest_ms() + DAY_MS; may_exist;) {
        if (!lock_db(receipts, err) ||
            !unlock_db(receipts, look_for(receipts, &kept, id, &watch, found, &is_in_gap, err)))
            return NULL;
        if (json_array_size(found))
            return json_incref(json_array_get(found, 0));
        if ((may_exist = watch.is_waiting))
            usleep(POLL_MS * 1000);
    }
    if (watch.has_missed || (watch.rounds && receipts->state->fleet && is_of_stranger(id)))
        error_set(err, ERROR_BUSY, "only a replica that is down could know of this delivery");
    else if (is_in_gap)
        error_set(err, ERROR_BUSY,
                  "a server lost power at about the time of this delivery, and its receipt may "
                  "have gone with it; what was acknowledged has landed all the same");
    else
        error_set(err, ERROR_NOT_FOUND, "there is no such delivery, or its receipt is no longer kept");
    return NULL;
}

json_t *receipts_list(struct receipts *receipts, const struct receipt_filter *filter,
                      const struct uuid *after, size_t limit, struct error *err)
{
    struct receipt_filter kept = within_keep(receipts, *filter);
    SCOPED(watch_release) struct watch watch = {0};
    json_auto_t *found = must_have(json_array());
    bool has_gap = false;
    struct uuid reached = {0};
    do {
        if (watch.is_waiting)
            usleep(POLL_MS * 1000);
        if (!lock_db(receipts, err) || !unlock_db(receipts, catch_up(receipts, &watch, err)))
            return NULL;
    } while (watch.is_waiting);
    if (!lock_db(receipts, err) ||
        !unlock_db(receipts, packs_select(receipts->db, &kept, after, limit + 1, found, &reached, err) &&
                                 find_gap(receipts, kept.since_ms, kept.until_ms, &has_gap, err)))
        return NULL;
    const char *next = json_array_remove(found, limit) == 0
                           ? document_string(json_array_get(found, limit - 1), "id")
                           : reached.text;
    return json_pack("{s:O, s:s?, s:o*}", "deliveries", found, "next", next[0] ? next : NULL, "complete",
                     watch.has_missed || has_gap ? json_false() : NULL);
}
