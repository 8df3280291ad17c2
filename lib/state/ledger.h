/* What is remembered of each Idempotency-Key, in state/idempotency.db. One thread does the jobs in the order
 * in which they came, and those that wait together share a commit. Threads: any. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/digest.h"
#include "lib/base/uuid.h"

struct ledger_entry {
    struct digest key, body;
    struct uuid id; /* of the first try, like the time */
    int64_t time_ms;
    const char *answer;  /* NULL until the request is known to be wholly durable */
    const char *held_by; /* the sinks whose logs have taken it, with commas between; may be NULL */
};

/* The caller owns it, and keeps all that it points to until `done`. */
struct ledger_job {
    enum ledger_action {
        LEDGER_FIND,  /* replaces `entry` with what is remembered under its key, if anything is */
        LEDGER_CLAIM, /* the same, and otherwise stores it */
        LEDGER_MERGE, /* stores it, or adds its answer and its one sink to what is there */
        LEDGER_FORGET,
        LEDGER_WAIT, /* only for the jobs before it */
    } action;
    struct ledger_entry entry;
    struct arena *arena;                  /* for what is found */
    void (*done)(struct ledger_job *job); /* once it is durable, or has failed; must not block */

    bool ok, found;
    struct error error;
    struct ledger_job *next;
};

/* Fails only for a file from a later release. A disk that fails now is tried again for each job. */
struct ledger *ledger_open(const char *state_folder, int64_t ttl_ms, struct error *err);
void ledger_close(struct ledger *ledger); /* finishes its jobs first; NULL is fine */

/* Never blocks. A request has one job at a time, so the limit on connections bounds the queue. */
void ledger_submit(struct ledger *ledger, struct ledger_job *job);

/* A LEDGER_MERGE of a copy, which nobody waits for. If it fails, no later job succeeds without it. */
void ledger_note(struct ledger *ledger, const struct ledger_entry *entry);

/* Blocks until all notes so far are durable. */
bool ledger_save(struct ledger *ledger, struct error *err);

bool ledger_entry_is_held_by(const struct ledger_entry *entry, const char *sink);
