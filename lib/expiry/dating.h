/* The time as expiry believes it. What is deleted cannot be put back, so a clock that has jumped is doubted
 * for a day also across a restart; and in a fleet, the database's clock is asked too. Threads: one at a time.
 */
#pragma once

#include "lib/base/buf.h"
#include "lib/state/state.h"

/* Files that are named for a time in this span may have arrived as late as `arrived_ms`. */
struct misdating {
    int64_t from_ms, to_ms, arrived_ms;
};

/* Start from {state}; end with dating_release(). */
struct dating {
    struct state *state;
    struct db *db;
    bool is_loaded;
    int64_t trusted_ms;               /* goes on as if there had been no jump and no time stopped */
    int64_t doubt_ms, doubted_for_ms; /* how far the clock was from that when the doubt began */
    int64_t ticked_ms, saved_ms;      /* on the steady clock */
    struct misdating behind;          /* while the clock is behind; otherwise all zeroes */
};

/* Whether this gateway has ever had a retention. */
bool dating_is_kept(const struct state *state);

/* For the server, about once a second. */
bool dating_tick(struct dating *dating, struct error *err);

/* For a command, in place of that: as the server last left it. It writes nothing. */
bool dating_look(struct dating *dating, struct error *err);

/* The earliest that it can be. */
int64_t dating_now_ms(const struct dating *dating);

/* Appends each struct misdating whose files are not yet older than that. */
bool dating_find_misdated(struct dating *dating, int64_t before_ms, struct buf *found, struct error *err);

void dating_release(struct dating *dating);
