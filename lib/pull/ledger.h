/* One job's checkpoints, in state/pull.db or the fleet's database. Threads: any; every call blocks. */
#pragma once

#include "lib/pull/job.h"
#include "lib/state/lease.h"

/* These numbers are stored. */
enum bucket_state { BUCKET_OPEN = 0, BUCKET_SPOOLED = 1, BUCKET_DONE = 2 };

/* A run of whole rows in a bucket's spool. It becomes one file or segment. */
struct part {
    size_t bytes;
    uint32_t checksum;
};

/* End with bucket_release(). */
struct bucket {
    struct span span;
    enum bucket_state state;
    struct part *parts; /* the manifest; only a spooled bucket has one */
    size_t part_count;
    size_t parts_delivered;
    size_t parts_before; /* how many part numbers earlier fetches may have used, in sinks or the quarantine */
    size_t rows, rejected; /* in the parts delivered */

    /* Not stored. */
    struct lease *lease; /* in a fleet; borrowed */
    bool has_lost_lease;
    bool has_new_manifest; /* its spool has been written again */
    size_t rows_reported;  /* by a replica that had the bucket before, and not yet made up for */
    size_t part_in_flight; /* 1 + the number of a part that has been touched since the last checkpoint */
};

void bucket_add_part(struct bucket *bucket, struct part part);
void bucket_release(struct bucket *bucket);

/* Fails once another replica may have the bucket. It does not block. */
bool bucket_check_lease(struct bucket *bucket, struct error *err);

/* Ownership: pull_ledger_release() the result. */
struct pull_ledger *pull_ledger_open(struct state *state, const struct pull_job *job, struct error *err);
void pull_ledger_release(struct pull_ledger **ledger);

/* Whether its connection has ever broken. Each call makes a new one if it must. */
bool pull_ledger_was_cut_off(const struct pull_ledger *ledger);

/* Keeps a bucket to one replica. As lease_take(). */
struct lease *pull_ledger_lease(struct pull_ledger *ledger, struct span bucket, struct error *err);

/* Before a run: fails with ERROR_CONFIG if the job's present settings, with the checkpoints that there are,
 * would skip rows or take them twice. Otherwise notes them, and reopens the buckets that were empty under
 * others. `pulls` is the member of the settings. */
bool pull_ledger_adopt(struct pull_ledger *ledger, json_t *pulls, bool dry_run, struct error *err);

/* Fails as that would. The checks write and roll back, so a file must be from db_open_copy(). */
bool pull_ledger_check(struct db *copy, const struct pull_job *job, json_t *pulls, struct error *err);

/* Whether any bucket has had a row. */
bool pull_ledger_has_rows(struct pull_ledger *ledger, bool *has_rows, struct error *err);
bool pull_ledger_reopen_empty(struct pull_ledger *ledger, struct error *err);

/* Removes all of a job's checkpoints. The caller holds its lock; ERROR_CONFLICT if another replica
 * has one of its buckets. */
bool pull_ledger_forget(struct state *state, const char *first_name, struct error *err);

/* Fills in the bucket whose span is set. One with no checkpoint is open. These two, and a note of
 * failure, fail if the bucket's lease has been lost. */
bool pull_ledger_load(struct pull_ledger *ledger, struct bucket *bucket, struct error *err);
bool pull_ledger_save(struct pull_ledger *ledger, struct bucket *bucket, struct error *err);

/* Notes a folder of a sink for the bucket's parts, and gives those noted earlier, in the arena. */
bool pull_ledger_note_folder(struct pull_ledger *ledger, struct span bucket, const char *sink,
                             const char *folder, struct arena *arena, struct strings *others,
                             struct error *err);

/* Keeps the reason for `status`, and moves no checkpoint. */
bool pull_ledger_note_failure(struct pull_ledger *ledger, struct bucket *bucket, const char *message,
                              struct error *err);

/* `failure` is NULL after a run in which nothing failed. */
bool pull_ledger_note_run(struct pull_ledger *ledger, int64_t time_ms, const char *failure,
                          struct error *err);

struct spans {
    struct span *items; /* free() them */
    size_t count;
};

/* The stretches of `within` whose buckets are not done, in order. */
bool pull_ledger_gaps(struct pull_ledger *ledger, struct span within, struct spans *out, struct error *err);

/* The job as `pull status --json` prints it. Ownership: the caller's. */
json_t *pull_ledger_status(struct pull_ledger *ledger, int64_t now_ms, size_t max_listed, struct error *err);
