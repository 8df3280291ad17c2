/* Runs kept bodies through today's schema, as their original clients. Blocks. Threads: any. */
#pragma once

#include "lib/rejects/rejects.h"

struct replay {
    struct gateway *gateway;
    const struct table *table;
    struct selection selection;
    const char *version; /* NULL is the version that refused it, or the current one if that is retired */
    bool dry_run;
    size_t skipped_errors; /* see struct ingest */

    /* A corrected body for the one reject that is selected, or NULL. */
    const struct buf *corrected;
    const char *corrected_type, *corrected_encoding;

    void (*progress)(size_t done); /* may be NULL */
};

/* {"landed", "records", "rejected", "still_invalid", "already_replayed", "failed", "results": [{"id",
 * "outcome", ...}]}, where "rejected" counts the records that a split refused again, and the results are the
 * first thousand. One reject's failure stops no other. NULL if the whole could not be done; ERROR_CONFLICT
 * means that another replay of the table is running. Ownership: the caller's. */
json_t *replay_run(const struct replay *replay, struct error *err);
