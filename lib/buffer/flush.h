/* A segment on its way to the sink: what the parts of the drain share. Threads: the drain's. */
#pragma once

#include "lib/base/map.h"
#include "lib/base/thread.h"
#include "lib/buffer/backlog.h"
#include "lib/buffer/checkpoint.h"
#include "lib/buffer/scanner.h"
#include "lib/quarantine/quarantine.h"

struct flush {
    /* The same for every segment. */
    const struct backlog_config *config;
    struct backlog *backlog;
    struct sink *sink; /* the one behind the buffer */
    struct quarantine *quarantine;
    bool gzip;
    size_t window;     /* how many parcels may be in flight */
    struct latch stop; /* set from another thread */

    /* The same for a round, in which the drain goes through the log from its oldest segment. */
    json_t *blocked;      /* its keys are the tables that have failed, and wait for the next round */
    struct error failure; /* the first of theirs */

    struct scanner scanner;
    struct checkpoint checkpoint;
    struct map file_by_route; /* to the checkpoint's files */
    bool has_keys;            /* some entry has, or may have, an Idempotency-Key */
    bool keys_wait;     /* the fleet's database cannot say now which of those are this log's to deliver */
    bool has_torn_tail; /* and the log has been told */
    bool has_singles;   /* entries that no written file has */
    bool has_moved;     /* since the checkpoint was saved */
    bool has_given_up;  /* likewise. Sent again after a crash, those records could land and wait too */
};

/* Like scanner_next(), but finds only entries and the end: it drops a torn tail and what another replica
 * delivers, and sets damage aside. */
bool flush_next(struct flush *flush, struct find *find, struct error *err);

/* The columns by which to write an entry: those of the schema that accepted it or, failing that, the best
 * that there are. NULL only if the disk fails. Ownership: columns_unref(). */
struct columns *flush_columns(const struct flush *flush, const struct parcel *entry, struct error *err);

/* Quarantines an entry that the sink will never take or, failing that, sets its content aside. */
bool flush_give_up(struct flush *flush, const struct delivery *refused, const struct violations *violations,
                   struct extent content, struct error *err);

/* Holds the table back for the rest of the round, which keeps its order. False, with the cause, if the whole
 * sink has failed and the others need not try. */
bool flush_block(struct flush *flush, const char *table, const struct error *cause, struct error *err);

static inline bool flush_is_blocked(const struct flush *flush, const char *table)
{
    return json_object_get(flush->blocked, table) != NULL;
}

/* False once the drain has been told to stop. */
bool flush_may_go_on(struct flush *flush, struct error *err);
