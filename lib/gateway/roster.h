/* The replicas of a fleet, each as it last described itself. Everything here blocks. */
#pragma once

#include "lib/gateway/gateway.h"

extern const struct db_file roster_db;

/* In a statement, of a row of `replicas`. */
#define REPLICA_IS_UP "(replicas.up_until_ms > " POSTGRES_NOW_MS ")"

/* For the server: keeps its row current, and the fleet's metrics. A database that is away does not stop it.
 * NULL without a fleet, which is fine to leave. */
struct roster *roster_join(struct gateway *gateway);
void roster_leave(struct roster *roster);

/* {"replicas": [{"id", "name", "state", "version", "last_seen", "backlog_bytes", "jobs", "digest",
 * "digests"}]}, or NULL. ERROR_NOT_FOUND without a fleet. Threads: any. Ownership: the caller's. */
json_t *roster_list(struct state *state, struct error *err);

/* By name or id. ERROR_CONFLICT for one that is up or, unless `despite_backlog`, that still held data. */
bool roster_forget(struct state *state, const char *replica, bool despite_backlog, struct error *err);
