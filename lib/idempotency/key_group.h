/* A group of the key store's jobs as one transaction: the rows are read at once, the jobs are done on them in
 * memory, and what has changed is written at once. So a group costs the same few statements whatever its
 * size.
 *
 * In a fleet a key also has a claim while its request is in flight. The claim's row is the lock on the key.
 */
#pragma once

#include "lib/idempotency/key_store.h"

enum { MAX_JOBS_A_GROUP = 512 };

extern const struct db_file key_claims_db;

struct key_group {
    struct db *db;
    int64_t ttl_ms;
    struct uuid replica, session; /* empty without a fleet */

    /* The group's own, from one to the next. */
    size_t unpurged;
    int64_t purge_due_ms, sweep_due_ms;
    int64_t database_ms; /* its clock, when a claim was last taken */
};

/* True once it is durable. Each job then has its own result. Blocks. */
bool key_group_commit(struct key_group *group, struct key_store_job *jobs, struct error *err);

/* The short way for any number of KEY_STORE_FINISH jobs, which reads nothing. False, with nothing done, if a
 * key is there after all, a claim has been lost or the database fails: key_group_commit() then sorts that
 * out. */
bool key_group_add(struct key_group *group, const struct key_store_job *jobs);
