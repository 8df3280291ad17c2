/* Quotas and rates in a fleet, with no call to the database for each request.
 *
 * A replica spends only quota that the database has set aside for it, and keeps a little ahead. So the sum
 * never passes the figure, and what a killed replica had in hand counts as spent.
 * Each replica has a copy of a rate's bucket, and several times a second adds the turns that the others
 * took. Turns that were taken twice meanwhile are a debt, which the client then waits off.
 * Threads: any. */
#pragma once

#include "lib/policy/accounts.h"

/* Touches nothing. Both are borrowed. */
struct shares *shares_new(struct accounts *accounts, struct state *state);
void shares_start(struct shares *shares);
void shares_free(struct shares *shares); /* hands back what is unspent; NULL is fine */

/* Reads what the fleet has spent, for a command. Blocks. */
bool shares_recall(struct shares *shares, struct error *err);

enum share_outcome {
    SHARE_TAKEN,
    SHARE_USED_UP,
    SHARE_MUST_WAIT,   /* only without `may_wait` */
    SHARE_UNAVAILABLE, /* the quota may have room, but this replica cannot get at it now */
};

/* These are account_take(), account_give_back() and account_records(). A wait lasts a few seconds at most. */
enum share_outcome share_take(struct account *account, int64_t day, int64_t records, bool may_wait);
void share_give_back(struct account *account, int64_t day, int64_t records);
int64_t share_records(struct account *account, int64_t day);

/* After each turn that was taken from the account's pace. Never blocks. */
void share_note_turn(struct account *account, int64_t now_ns);
