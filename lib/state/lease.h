/* Leases keep a job to one holder: on one machine through a lock file, and in a fleet through PostgreSQL.
 *
 * There, each process has a session, which a thread keeps alive by the database's clock. Whatever names a
 * session that has expired is free to take, and an expired session never comes back.
 * Threads: any. Calls block. */
#pragma once

#include "lib/base/thread.h"
#include "lib/state/state.h"

/* NULL with ERROR_CONFLICT if someone else holds it. Never waits for a holder. */
struct lease *lease_take(struct state *state, const char *name, struct error *err);
void lease_release(struct lease **lease); /* for SCOPED(); NULL is fine */

/* Whether another may have it by now. Long work should look, and stop. It does not block. */
bool lease_is_lost(struct lease *lease);

/* Call it within each transaction of the job. It fails, with ERROR_CONFLICT, if another has taken the lease,
 * and otherwise no one can until the transaction ends. `lease` may be NULL. */
bool lease_fence(const struct lease *lease, struct db *db, struct error *err);

/* For claims that a fleet's concern keeps in rows of its own: this process's session, which begins on first
 * use. It blocks only when there is none. */
bool session_id(struct state *state, struct uuid *out, struct error *err);

/* Whether that session of this process is certainly still alive. It does not block. */
bool session_is_sure(struct state *state, const struct uuid *id);

/* In a statement: whether the session that this SQL expression names is alive. */
#define SESSION_IS_ALIVE(id) \
    "EXISTS (SELECT 1 FROM sessions WHERE sessions.id = " id " AND expires_ms > " POSTGRES_NOW_MS ")"

extern const struct db_file leases_db;

/* Ends the session, so that others need not wait for it to expire. No lease may be held. */
void session_end(struct state *state);
