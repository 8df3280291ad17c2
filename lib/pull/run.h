/* One run of a job: each bucket that is due is fetched to a spool, checkpointed, then delivered. */
#pragma once

#include "lib/ingest/ingest.h"
#include "lib/pull/job.h"

/* Counts of buckets, then of rows. */
struct pull_tally {
    size_t due, done, failed;
    size_t rows, rejected;
};

/* The caller fills in all but the last two. */
struct pull_run {
    struct gateway *gateway;
    const struct pull_job *job;
    struct span wanted;
    bool again;   /* take buckets that are done too, and replace what they delivered */
    bool dry_run; /* fetch and judge the rows, and keep nothing */
    struct latch *stop;

    /* Called as each bucket ends, on the run's threads but one at a time. `failure` may be NULL. */
    void (*on_bucket)(struct pull_run *run, struct span bucket, const struct error *failure);

    struct pull_tally tally; /* in a fleet, without the buckets that other replicas took */
    bool was_cut_off;        /* from the fleet's database, so that another run may do better */
};

/* True if every bucket that was due is done. ERROR_CONFLICT while another run of this replica has the job.
 * Runs on several replicas share its buckets, and each lasts until all are done or have failed. Blocks. */
bool pull_run(struct pull_run *run, struct error *err);

/* Fails if a later release wrote the job's spools. It writes nothing. */
bool pull_check_spool(const char *state_folder, const char *first_name, struct error *err);

/* Removes a job's checkpoints and spools, and nothing that has landed. Blocks. */
bool pull_forget(struct state *state, const char *first_name, struct error *err);
