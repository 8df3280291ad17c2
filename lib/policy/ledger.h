/* What each client has used, across reloads. Quotas and last uses also cross restarts, in state/access.db.
 * Accounts and last uses stay put until the ledger is freed. Threads: any. */
#pragma once

#include "lib/base/digest.h"
#include "lib/base/error.h"
#include "lib/base/thread.h"
#include "lib/policy/pace.h"

struct tally {
    int64_t day, records; /* days since 1970, in UTC */
};

struct account {
    struct pace pace;

    /* The ledger's own. */
    pthread_mutex_t mutex;
    struct rate rate;
    struct tally tally, saved;
    char client[];
};

struct last_use {
    _Atomic int64_t time_s; /* 0 is never */

    /* The ledger's own. */
    int64_t saved_s;
    struct digest credential;
};

struct ledger *ledger_new(const char *state_folder);
void ledger_free(struct ledger *ledger);

/* Both block, and serve one thread at a time. Loading makes no file. */
bool ledger_load(struct ledger *ledger, struct error *err);
bool ledger_save(struct ledger *ledger, struct error *err);

/* These find or make. */
struct account *ledger_account(struct ledger *ledger, const char *client);
struct last_use *ledger_last_use(struct ledger *ledger, struct digest credential);

/* A new rate starts with a full burst; the same rate changes nothing. */
void account_set_rate(struct account *account, struct rate rate);

/* Counts `records` against that day, unless they would take it past `most`. */
bool account_take(struct account *account, int64_t day, int64_t records, int64_t most);
void account_give_back(struct account *account, int64_t day, int64_t records);
int64_t account_records(struct account *account, int64_t day);

static inline void last_use_note(struct last_use *use, int64_t time_s)
{
    /* Looking first keeps the cores from passing the cache line around on every request. */
    if (use->time_s != time_s)
        use->time_s = time_s;
}
