#include "lib/state/lease.h"

#include "lib/base/clock.h"
#include "lib/base/trouble.h"
#include "lib/state/lock.h"

enum { BEATS_A_LEASE = 5 };

static const char *const migrations[] = {
    "CREATE TABLE sessions (id TEXT PRIMARY KEY, replica TEXT NOT NULL, expires_ms INTEGER NOT NULL);"
    "CREATE TABLE leases (name TEXT PRIMARY KEY, session TEXT NOT NULL, token TEXT NOT NULL)",
    NULL,
};

const struct db_file leases_db = {"leases", migrations, .is_shared = true, .locks_rows = true};

struct session {
    struct state *state;
    struct ticker *heart;

    pthread_mutex_t db_mutex; /* for the next three, and held while the database is used */
    struct db *db;
    struct lease *leases;
    bool has_strays; /* a take or a release failed, so a row may name this session with no holder */

    pthread_mutex_t mutex; /* for the rest; changing them needs both */
    struct uuid id;
    int64_t sure_until_ms; /* on the steady clock */
};

struct lease {
    int lock;                /* without a fleet */
    struct session *session; /* with one, like the rest */
    struct uuid session_id, token;
    struct lease *next;
    char name[];
};

static void set_session(struct session *session, struct uuid id, int64_t asked_ms)
{
    LOCKED(&session->mutex);
    session->id = id;
    session->sure_until_ms = asked_ms + session->state->fleet->lease_ms;
}

static bool sure_id(struct session *session, struct uuid *out)
{
    LOCKED(&session->mutex);
    *out = session->id;
    return out->text[0] && clock_steady_ms() < session->sure_until_ms;
}

/* Extends the session, or begins another if it has expired. Needs db_mutex. */
static bool renew(struct session *session, struct error *err)
{
    struct state *state = session->state;
    struct uuid id = session->id, replica;
    int64_t asked_ms = clock_steady_ms();
    if (!state_reconnect(state, &leases_db, &session->db, err) ||
        !db_run(session->db,
                "UPDATE sessions SET expires_ms = " POSTGRES_NOW_MS
                " + ? WHERE id = ? AND expires_ms > " POSTGRES_NOW_MS,
                DB_ARGS(DB_INT(state->fleet->lease_ms), DB_TEXT(id.text)), err))
        return false;
    if (!db_changes(session->db)) {
        id = uuid_new(clock_now_ms());
        if (!state_replica_id(state, &replica, err) ||
            !db_run(session->db,
                    "WITH swept AS (DELETE FROM sessions WHERE expires_ms < " POSTGRES_NOW_MS ")"
                    " INSERT INTO sessions VALUES (?, ?, " POSTGRES_NOW_MS " + ?)",
                    DB_ARGS(DB_TEXT(id.text), DB_TEXT(replica.text), DB_INT(state->fleet->lease_ms)), err))
            return false;
    }
    set_session(session, id, asked_ms);
    return true;
}

static bool remove_strays(struct session *session, struct error *err)
{
    SCOPED(buf_release) struct buf held = {0};
    for (const struct lease *lease = session->leases; lease; lease = lease->next)
        buf_add_text(&held, lease->token.text);
    return db_run(session->db, "DELETE FROM leases WHERE session = ? AND strpos(?, token) = 0",
                  DB_ARGS(DB_TEXT(session->id.text), DB_TEXT(buf_text(&held))), err);
}

static void beat(void *context)
{
    struct session *session = context;
    struct error err;
    LOCKED(&session->db_mutex);
    if (!renew(session, &err) || (session->has_strays && !remove_strays(session, &err))) {
        trouble_report(STATE_TROUBLE("fleet"), &err);
        return;
    }
    session->has_strays = false;
    trouble_clear(STATE_TROUBLE("fleet"));
}

static struct session *session_of(struct state *state)
{
    LOCKED(&state->mutex);
    if (!state->session) {
        state->session = must_alloc(sizeof *state->session);
        state->session->state = state;
        state->session->heart =
            ticker_start("session", state->fleet->lease_ms / BEATS_A_LEASE, beat, state->session);
    }
    return state->session;
}

bool session_id(struct state *state, struct uuid *out, struct error *err)
{
    struct session *session = session_of(state);
    if (sure_id(session, out))
        return true;
    LOCKED(&session->db_mutex);
    bool ok = sure_id(session, out) || renew(session, err);
    *out = session->id;
    return ok;
}

bool session_is_sure(struct state *state, const struct uuid *id)
{
    struct uuid current;
    return sure_id(session_of(state), &current) && strcmp(current.text, id->text) == 0;
}

void session_end(struct state *state)
{
    struct session *session = state->session;
    if (!session)
        return;
    ticker_stop(session->heart);
    if (session->db)
        db_run(session->db, "DELETE FROM sessions WHERE id = ?", DB_ARGS(DB_TEXT(session->id.text)),
               &(struct error){0});
    db_release(&session->db);
    free(session);
    state->session = NULL;
}

static bool take_shared(struct state *state, struct lease *lease, struct error *err)
{
    struct session *session = session_of(state);
    if (!session_id(state, &lease->session_id, err))
        return false;
    lease->token = uuid_new(clock_now_ms());
    LOCKED(&session->db_mutex);
    if (!state_reconnect(state, &leases_db, &session->db, err) ||
        !db_run(
            session->db,
            "INSERT INTO leases VALUES (?1, ?2, ?3) ON CONFLICT (name) DO UPDATE SET session = ?2, token = ?3"
            " WHERE NOT " SESSION_IS_ALIVE("leases.session"),
            DB_ARGS(DB_TEXT(lease->name), DB_TEXT(lease->session_id.text), DB_TEXT(lease->token.text)),
            err)) {
        session->has_strays = true;
        return false;
    }
    if (!db_changes(session->db))
        return fail(err, ERROR_CONFLICT, "%s is in use by another run", lease->name);
    lease->session = session;
    lease->next = session->leases;
    session->leases = lease;
    return true;
}

struct lease *lease_take(struct state *state, const char *name, struct error *err)
{
    struct lease *lease = must_alloc(sizeof *lease + strlen(name) + 1);
    memcpy(lease->name, name, strlen(name) + 1);
    lease->lock = state->fleet ? -1 : lock_take(state->folder, name, err);
    if (state->fleet ? !take_shared(state, lease, err) : lease->lock < 0)
        lease_release(&lease);
    return lease;
}

static void release_shared(struct lease *lease)
{
    struct session *session = lease->session;
    LOCKED(&session->db_mutex);
    struct lease **link = &session->leases;
    while (*link != lease)
        link = &(*link)->next;
    *link = lease->next;
    session->has_strays |=
        !session->db ||
        !db_run(session->db, "DELETE FROM leases WHERE name = ? AND token = ?",
                DB_ARGS(DB_TEXT(lease->name), DB_TEXT(lease->token.text)), &(struct error){0});
}

void lease_release(struct lease **lease)
{
    if (!*lease)
        return;
    if ((*lease)->session)
        release_shared(*lease);
    fd_release(&(*lease)->lock);
    free(*lease);
    *lease = NULL;
}

bool lease_is_lost(struct lease *lease)
{
    struct uuid id;
    return lease->session && (!sure_id(lease->session, &id) || strcmp(id.text, lease->session_id.text) != 0);
}

bool lease_fence(const struct lease *lease, struct db *db, struct error *err)
{
    if (!lease || !lease->session)
        return true;
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(db,
                                   "SELECT 1 FROM leases WHERE name = ? AND token = ? AND " SESSION_IS_ALIVE(
                                       "leases.session") " FOR SHARE",
                                   DB_ARGS(DB_TEXT(lease->name), DB_TEXT(lease->token.text)));
    return db_next(&rows) || (db_rows_check(&rows, err) &&
                              fail(err, ERROR_CONFLICT, "the lease on %s has been lost", lease->name));
}
