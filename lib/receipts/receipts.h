/* What became of each request. Whoever learns something of one adds a note, and its receipt is all of its
 * notes taken together, so notes may come twice, in any order and from any replica.
 *
 * Notes go to a journal under state/, which needs no database and no sync, and from there to the database in
 * packs. Threads: any. */
#pragma once

#include <jansson.h>

#include "lib/base/origin.h"
#include "lib/state/state.h"

struct receipt_settings {
    int64_t keep_ms, max_bytes;
};

/* Of two notes on one request and sink, the later in this list holds. They are stored by number. */
enum receipt_state {
    RECEIPT_AWAITED, /* the request has no receipt until this sink has been heard from */
    RECEIPT_BUFFERED,
    RECEIPT_REFUSED,
    RECEIPT_LANDED,
};

/* By number, with "any" for the first, and then NULL. */
extern const char *const receipt_state_names[];

struct receipt_note {
    const struct origin *origin;
    const char *table;
    const char *sink; /* NULL if the request went to none */
    const char *file; /* may be NULL */
    enum receipt_state state;
    size_t accepted, rejected;
};

struct receipt_waiter {
    void (*done)(struct receipt_waiter *waiter); /* once, on any thread; must not block */
    struct receipt_waiter *next;
};

extern const struct db_file receipts_db;

/* Touches no file. Both arguments outlive the result. */
struct receipts *receipts_open(struct state *state, const struct receipt_settings *settings);

/* For the server, once its buffers are recovered: saves and expires receipts in the background. */
bool receipts_start(struct receipts *receipts, struct error *err);

/* Call it after the last note. NULL is fine. */
void receipts_close(struct receipts *receipts);

/* The id for a new request. A replica that has not reached its fleet since it started marks its ids, so that
 * the others do not deny them. Never blocks. */
struct uuid receipts_id(struct receipts *receipts, struct uuid id);

/* Copies the notes, of which all or none outlast a crash. Never blocks. The waiter, if any, hears when they
 * would outlast the process, or that the disk is failing, which is no reason to fail a request. */
void receipts_note(struct receipts *receipts, const struct receipt_note *notes, size_t count,
                   struct receipt_waiter *waiter);

/* For one who may block, and has many: waits for the journal when that has fallen behind. NULL is fine. */
void receipts_note_in_bulk(struct receipts *receipts, const struct receipt_note *note);

/* Has the notes so far outlast a power cut, as far as the disk allows. Blocks. NULL is fine. */
void receipts_sync(struct receipts *receipts);

/* After a restore: has the next start note that receipts from before then may be missing. Blocks. */
bool receipts_note_loss(struct receipts *receipts, struct error *err);

/* Has the fleet stop waiting for notes from a replica that is down. Blocks. */
bool receipts_forget_replica(struct receipts *receipts, const char *replica, struct error *err);

struct receipt_filter {
    const char *table;  /* NULL, for receipts_get() only, is any: the receipt then names its "table" */
    const char *client; /* NULL for all */
    int64_t since_ms, until_ms;
    bool shows_sinks;

    /* For receipts_list(). */
    enum receipt_state state; /* RECEIPT_AWAITED for all */
    bool newest_first;
};

/* Both block, and the caller owns the result. ERROR_NOT_FOUND is sure; ERROR_BUSY means that only a replica
 * which is down could know. */
json_t *receipts_get(struct receipts *receipts, const struct receipt_filter *filter, const struct uuid *id,
                     struct error *err);

/* {"deliveries": [...], "next": ...}. `after` is an earlier page's "next", or NULL. With a `state`, a page
 * before the last may be short or empty. */
json_t *receipts_list(struct receipts *receipts, const struct receipt_filter *filter,
                      const struct uuid *after, size_t limit, struct error *err);
