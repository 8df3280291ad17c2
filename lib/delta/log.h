/* A table's _delta_log in a store. All of these block. A damaged log is ERROR_UNAVAILABLE, since it is no
 * fault of the records that wait for it. */
#pragma once

#include "lib/delta/snapshot.h"
#include "lib/store/store.h"

struct delta_log {
    struct store *store;
    const char *folder; /* the table's */
};

const char *delta_log_commit_key(const struct delta_log *log, int64_t version, struct arena *arena);

/* Brings a snapshot to the end of the log, at the cost of two reads and one for each new commit. It lists the
 * log only for an empty snapshot, or one whose last commit has been removed or overwritten. With no table, or
 * after a failure, the snapshot is empty. */
bool delta_log_refresh(const struct delta_log *log, struct snapshot *snapshot, struct error *err);

/* The same for an empty snapshot, by way of _last_checkpoint and with no listing if that is sound. */
bool delta_log_load(const struct delta_log *log, struct snapshot *snapshot, struct error *err);

bool delta_log_checkpoint(const struct delta_log *log, struct snapshot *snapshot, struct error *err);

/* Removes what lies before the newest checkpoint that is older than that time. */
bool delta_log_expire(const struct delta_log *log, int64_t before_ms, struct latch *stop, struct error *err);
