/* What the parts of one try at an erasure share. All of these block. */
#pragma once

#include "lib/erase/erase.h"
#include "lib/erase/sieve.h"

struct eraser {
    struct gateway *gateway;
    struct pulls *pulls;
    struct publisher *publisher;
    struct latch stop;

    /* The server's. */
    struct ticker *ticker;
    struct pool *runner;
    struct task run;
    _Atomic bool is_running;
    struct db *db; /* the ticker's, like the next */
    bool has_begun;
};

/* An erasure, as the ledger has it. The arena that it was read into owns it. */
struct erasure {
    struct uuid id;
    json_t *status;        /* as callers are shown it */
    struct slice subjects; /* packed; empty once it is done */
    json_t *cursors;       /* see walk_files() */
    int64_t timeout_ms, attempts;
    int64_t round; /* what the replicas are asked for: see ROUND_DRAINS() */
};

/* An odd round drains the buffers, before the stores are searched. An even one clears the state folder. */
#define ROUND_DRAINS(round) ((round) % 2 == 1)

struct job {
    struct eraser *eraser;
    struct gateway *gateway;
    struct catalog *catalog;
    struct erasure *erasure;
    struct subjects *subjects;
    const struct table **tables; /* ends at NULL; each has a subject */
    bool only_counts;
    bool keeps_cursors;     /* nothing older can land behind them */
    struct lease *lease;    /* NULL unless it runs the erasure from the ledger */
    erasure_watcher *watch; /* may be NULL */
    struct arena arena;     /* for the thread that runs the job */

    pthread_mutex_t mutex; /* for the rest, and for the erasure's status and cursors */
    struct db *db;         /* NULL for a count that is in no ledger */
    json_t *places;
    int64_t saved_ms;
    bool is_halted; /* by a stop or a lost lease, and then someone else goes on */
};

#define EACH_TABLE(table, job) \
    for (const struct table *const *at_ = (job)->tables, *table; (table = *at_); at_++)

static inline struct sieve job_sieve(const struct job *job, const struct table *table)
{
    return (struct sieve){job->subjects, slice_of(table->subject)};
}

/* NULL unless that table is being erased from. */
const struct table *job_table(const struct job *job, struct slice name);

/* Whether the gateway's sink of that index has a folder to search. Of sinks that share one, a Delta sink
 * stands for all, or else the first. */
bool job_searches(struct job *job, size_t index, enum zone zone, const struct table *table);

/* A row of the report. `table` and `where` may be NULL. */
struct place {
    const char *table, *kind, *where;
};

/* job.c. Threads: any, for these four. A place keeps its first failure. */
void job_found(struct job *job, struct place place, uint64_t records, uint64_t files);
void job_failed(struct job *job, struct place place, const struct error *err);
void job_step(struct job *job, const char *format, ...) PRINTF_LIKE(2, 3);
/* Counts what has been searched, and now and then saves it all. False once the job is halted. */
bool job_advance(struct job *job, uint64_t files, uint64_t bytes, struct error *err);

/* Waits a moment for someone else. False once the job is halted, or the deadline on the steady clock has
 * passed.
 */
bool job_pause(struct job *job, int64_t deadline_ms);

bool places_have_failed(const json_t *places);

/* The paths in the state folder that match a shell pattern. */
struct strings job_state_files(struct job *job, const char *pattern);

/* walk.c: visits every file under a folder, on several threads. One file's failure is the place's, and stops
 * no other. A later try leaves out the files that this one got through, unless they have changed. */
struct walk {
    struct job *job;
    struct place place;
    const struct table *table;
    struct store *store;
    const char *folder;
    bool (*visit)(const struct walk *walk, const struct store_entry *file, struct error *err);
};

void walk_files(const struct walk *walk);

/* The places. Each reports to the job. In the stores: */
void erase_rejects(struct job *job, const struct table *table);
void erase_landed(struct job *job, const struct table *table);
void erase_staging(struct job *job);
void erase_extracts(struct job *job, const struct table *table);

/* In this replica's state folder. The first only counts, and the second only drains. */
void count_in_buffers(struct job *job);
void drain_buffers(struct job *job);
void erase_set_aside(struct job *job);
void erase_spools(struct job *job);
void erase_state(struct job *job);

/* In the databases, which a fleet shares. */
void erase_messages(struct job *job);

/* state.c: deletes a file that nothing needs, if it mentions a subject by that judge. */
void erase_leftover(struct job *job, const char *path, bool (*judge)(const struct subjects *, struct slice));

/* replicas.c: has every replica do the next round, this one included, and gathers what they report. */
void replicas_do_round(struct job *job, bool drains);
/* This replica's part of the erasure's round, unless it is done or another process is at it. */
bool replica_do_duty(struct eraser *eraser, struct db *db, const struct erasure *erasure, struct error *err);

/* job.c. The job borrows the erasure. Whether or not it succeeds, end with job_release(). */
bool job_open(struct job *job, struct eraser *eraser, struct erasure *erasure, struct db *db,
              struct error *err);
void job_release(struct job *job);
