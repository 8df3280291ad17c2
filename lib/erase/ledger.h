/* The erasures, in state/erasures.db or the fleet's database. Calls block. */
#pragma once

#include "lib/erase/job.h"

/* Without a fleet there is no file until someone has asked for an erasure. */
bool ledger_exists(const struct state *state);

/* Gives it the id of an unfinished erasure of the same subjects and tables, if there is one. */
bool ledger_find_same(struct db *db, struct erasure *erasure, struct error *err);

/* Adds the erasure; or makes it the unfinished one whose id it has, now due again. */
bool ledger_add(struct db *db, struct erasure *erasure, struct arena *arena, struct error *err);

bool ledger_load(struct db *db, const struct uuid *id, struct arena *arena, struct erasure *out,
                 struct error *err);

/* For the holder of the lease. Once the status says "done", the hashes go. */
bool ledger_save(struct db *db, const struct lease *lease, const struct erasure *erasure, struct error *err);

/* These give an empty id if there is none. The first is the oldest that may be tried now, and the second one
 * that is running, and has a round which that replica has not done. */
bool ledger_next_due(struct db *db, struct uuid *out, struct error *err);
bool ledger_next_duty(struct db *db, const struct uuid *replica, struct uuid *out, struct error *err);

/* Has those that failed tried again now. */
bool ledger_hasten(struct db *db, struct error *err);

/* Ownership: the caller's. ERROR_NOT_FOUND for an unknown id. */
json_t *ledger_status(struct db *db, const struct uuid *id, struct error *err);
json_t *ledger_list(struct db *db, int64_t max, struct error *err);

/* What a replica reported of the erasure's round. *places is NULL until it has, and is the caller's. */
bool ledger_read_duty(struct db *db, const struct erasure *erasure, const char *replica, json_t **places,
                      struct error *err);
bool ledger_note_duty(struct db *db, const struct erasure *erasure, const char *replica, const json_t *places,
                      struct error *err);

/* The rejects that the erasure changes, for each replica to drop from its index. */
bool ledger_note_reject(struct db *db, const struct erasure *erasure, const char *stem, struct error *err);
struct db_rows ledger_rejects(struct db *db, const struct erasure *erasure);
