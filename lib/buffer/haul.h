/* The oldest segment on its way to the sink: what the parts of the drain share. Threads: the drain's. */
#pragma once

#include "lib/base/map.h"
#include "lib/base/thread.h"
#include "lib/buffer/backlog.h"
#include "lib/buffer/checkpoint.h"
#include "lib/buffer/scanner.h"
#include "lib/quarantine/quarantine.h"

struct haul {
    /* The same for every segment. */
    const struct backlog_config *config;
    struct backlog *backlog;
    struct sink *sink; /* the one behind the buffer */
    struct quarantine *quarantine;
    bool gzip;
    size_t window;     /* how many parcels may be in flight */
    struct latch stop; /* set from another thread */

    struct scanner scanner;
    struct checkpoint checkpoint;
    struct map file_by_route; /* to the checkpoint's files */
    uint64_t reported;        /* gaps before this offset have been dealt with */
    bool has_singles;         /* entries that no planned file takes */
};

/* Like scanner_next(), but finds only entries and the end: it drops a torn tail and sets damage aside. */
bool haul_next(struct haul *haul, struct find *find, struct error *err);

/* Quarantines an entry that the sink will never take or, failing that, sets its content aside. */
bool haul_give_up(struct haul *haul, const struct delivery *refused, const struct violations *violations,
                  struct extent content, struct error *err);

/* False once the drain has been told to stop. */
bool haul_may_go_on(struct haul *haul, struct error *err);
