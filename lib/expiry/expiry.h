/* Deletes landed data once it is older than its table's "retention". */
#pragma once

#include "lib/gateway/gateway.h"

extern const struct db_file expiry_db;

/* What expiry needs of other features. Both block. */
struct expiry_hooks {
    /* As pulls_find_late_buckets(). */
    json_t *(*find_late_buckets)(struct state *state, const char *table, int64_t before_ms, bool only_looks,
                                 struct error *err);
    void (*has_shrunk)(void *context, const char *table);
    void *context;
};

struct expiry *expiry_start(struct gateway *gateway, struct expiry_hooks hooks);
void expiry_stop(struct expiry *expiry); /* NULL is fine */

/* What the next pass would delete: a list of {"table", "sink", "before", "files"}, with "rows" for a Delta
 * table. Unless it `connects`, an entry for a cloud has no counts. It writes nothing. Ownership: the
 * caller's. */
json_t *expiry_preview(struct gateway *gateway, struct expiry_hooks hooks, bool connects,
                       struct reporter *reporter);
