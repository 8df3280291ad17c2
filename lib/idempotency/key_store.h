/* What is remembered of each Idempotency-Key, in state/idempotency.db or the fleet's database. One thread
 * does the jobs in the order in which they came, and those that wait together share a commit. Threads: any.
 */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/digest.h"
#include "lib/state/state.h"

#define KEY_LEASE_LOST "this replica was silent for too long, and has lost its claim on the Idempotency-Key"

extern const struct db_file key_store_db;

struct key_store_entry {
    struct digest key, body;
    struct uuid id; /* of the first try, like the time */
    int64_t time_ms;
    const char *answer;  /* NULL until the request is known to be wholly durable */
    const char *held_by; /* the sinks whose logs have taken it, with commas between; may be NULL */
    const char *plan;    /* how the first try was judged and where it went; may be NULL */
    bool refused;     /* the body was refused whole: the entry is of key and body, and leaves the key free */
    int64_t extra_ms; /* it is remembered this much longer than others */
};

/* The caller owns it, and keeps all that it points to until `done`. */
struct key_store_job {
    enum key_store_action {
        KEY_STORE_FIND, /* replaces `entry` with what is remembered of its key, or else of its key and body */
        KEY_STORE_MERGE, /* stores it, or adds its answer, its plan and its one sink to what is there */
        KEY_STORE_FORGET,
        KEY_STORE_LOST,        /* its one sink's log has lost it, so it has no answer either */
        KEY_STORE_REPLAYED,    /* gives its answer to the refused body that has its id and time, if one has */
        KEY_STORE_FIND_LOGGED, /* whether a log has all of the request that has its id and time */
        KEY_STORE_RELEASE,     /* of the claim that a find took */
        KEY_STORE_FINISH, /* a merge and a release, for a request that is whole in a log at its first try */
        KEY_STORE_WAIT,   /* only for the jobs before it */
    } action;
    struct key_store_entry entry;
    const struct digest
        *other_body; /* optional, for a find: one under which the body may have been refused */
    /* In a fleet, under which a request has claimed the key. A find sets it, or meets ERROR_CONFLICT, and the
     * request's later jobs fail once that claim is lost. NULL for a job that needs no claim. */
    struct uuid *session;
    struct arena *arena;                     /* for what is found */
    void (*done)(struct key_store_job *job); /* once it is durable, or has failed; must not block */

    bool ok, found;
    bool is_surplus; /* of a merge with a sink: another replica's log has the request, and delivers it */
    int64_t patient_until_ms;
    struct error error;
    struct key_store_job *next;
};

/* Fails only for a file from a later release. A disk that fails now is tried again for each job. */
struct key_store *key_store_open(struct state *state, int64_t ttl_ms, struct error *err);
void key_store_close(struct key_store *key_store); /* finishes its jobs first; NULL is fine */

/* Never blocks. A request has one job at a time, so the limit on connections bounds the queue. */
void key_store_submit(struct key_store *key_store, struct key_store_job *job);

/* The same, for a caller who waits, and so sets no `done`. */
bool key_store_run(struct key_store *key_store, struct key_store_job *job, struct error *err);

/* True if no job has had the key, where that is known at once. It cannot speak for another server's jobs. */
bool key_store_lacks(struct key_store *key_store, const struct digest *key);

/* A job on a copy, which nobody waits for. If it fails, no later job succeeds without it. `session` is NULL
 * unless it releases a claim. */
void key_store_note(struct key_store *key_store, enum key_store_action action,
                    const struct key_store_entry *entry, const struct uuid *session);

/* Whether a saved note of this sink's log, for the request with this id, was surplus. */
bool key_store_is_surplus(struct key_store *key_store, const char *sink, const struct uuid *id);

/* Blocks until all notes so far are durable. It does not wait for a fleet's database that is known to be
 * away. */
bool key_store_save(struct key_store *key_store, struct error *err);

bool key_store_entry_is_held_by(const struct key_store_entry *entry, const char *sink);
