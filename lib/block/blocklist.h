/* The people whose records are dropped as they arrive. Only a keyed hash of each is kept, in a database that
 * commands and a fleet's replicas share. A subject is given in its canonical spelling. Threads: any. */
#pragma once

#include "lib/base/file.h"
#include "lib/block/siphash.h"
#include "lib/state/state.h"

extern const struct db_file blocklist_db;

/* Touches no disk or network. */
struct blocklist *blocklist_new(struct state *state);
void blocklist_free(struct blocklist *list); /* NULL is fine */

/* A block holds for the deliveries that first arrived before its `until_ms`. So one that ends at an erasure
 * keeps retries, replays and pulls from bringing the person back, and lets their new records in. */
#define BLOCKED_FOR_EVER INT64_MAX

struct block_change {
    const struct slice *subjects;
    size_t count;
    struct strings tables; /* none means all, also those made later */
    size_t changed;        /* set to how many blocks this altered: a subject has one for each table named */
};

/* Both block for a second, until every gateway that can reach the database goes by the change. The first
 * shortens no block. The second ends, as of now, those that are for ever; with `tables`, it leaves a block in
 * all tables as it is. */
bool blocklist_add(struct blocklist *list, struct block_change *change, int64_t until_ms, struct error *err);
bool blocklist_end(struct blocklist *list, struct block_change *change, struct error *err);

/* The list's key, which is made on first use, for others who must remember a subject. Blocks. */
bool blocklist_key(struct blocklist *list, struct sip_block *out, struct error *err);

/* The list at one time. It never changes. */
struct blocked;

/* Sets *out to a copy that is new enough. Unless it `may_wait`, it fails with
 * ERROR_BUSY when the database has to be asked. Ownership: blocked_release(). */
bool blocklist_get(struct blocklist *list, bool may_wait, struct blocked **out, struct error *err);
void blocked_release(struct blocked **blocked); /* for SCOPED(); NULL is fine */

/* Whether any process with this state folder has yet to release a copy from before this one. */
bool blocklist_has_older_users(const struct blocked *copy);

/* No delivery that first arrived at this time or later is blocked, nor may blocked_has() be asked of one. */
int64_t blocked_until_ms(const struct blocked *blocked);

/* Stands for a table in blocked_has(). */
uint64_t blocked_scope(const char *table);
bool blocked_has(const struct blocked *blocked, uint64_t scope, struct slice subject, int64_t arrived_ms);
