/* What each client has in a fleet's quarantine, for the cap. Replicas add what they keep and remove, and one
 * that has just compared a table with the store puts its count in place of the sum, which mends any drift.
 * Threads: any. Only tally_exchange() blocks. */
#pragma once

#include <jansson.h>

#include "lib/state/state.h"

struct reject_tally *tally_new(struct state *state); /* touches nothing */
void tally_free(struct reject_tally *tally);         /* NULL is fine */

enum tally_note {
    TALLY_GUESS, /* stands only if the fleet has no figure yet */
    TALLY_COUNT, /* tally_count()'s own */
    TALLY_CHANGE,
};

void tally_note(struct reject_tally *tally, enum tally_note note, const char *table, const char *client,
                int64_t bytes);

/* All that a table has, as {client: bytes}, by a look at the store that began then, on the steady clock. */
void tally_count(struct reject_tally *tally, const char *table, json_t *sums, int64_t began_ms);

/* The fleet's figure as last read, with what has been noted here since. */
int64_t tally_bytes(struct reject_tally *tally, const char *client);

/* Writes what has been noted, which after a failure waits for the next time. One thread at a time. */
bool tally_exchange(struct reject_tally *tally, bool reads, struct error *err);
