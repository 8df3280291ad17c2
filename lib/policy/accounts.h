/* What each client has used, across reloads. Quotas and last uses also cross restarts, in state/access.db.
 * Accounts and last uses stay put until accounts_free(). Threads: any. */
#pragma once

#include "lib/base/budget.h"
#include "lib/base/digest.h"
#include "lib/base/error.h"
#include "lib/base/thread.h"
#include "lib/policy/pace.h"

extern const struct db_file accounts_db;

struct tally {
    int64_t day, records; /* days since 1970, in UTC */
    int64_t created_ms;   /* 0 unless a server saw the client appear */
};

struct account {
    struct pace pace;
    struct holdings holdings;

    uint64_t edition; /* of the last policy set that had the client; for guard_adopt() alone */

    /* Private. */
    pthread_mutex_t mutex;
    struct rate rate;
    struct tally tally, saved;
    char client[];
};

struct last_use {
    _Atomic int64_t time_s; /* 0 is never */

    /* Private. */
    int64_t saved_s;
    struct digest credential;
};

struct accounts *accounts_new(const char *state_folder);
void accounts_free(struct accounts *accounts);

/* Both block, and serve one thread at a time. Loading makes no file. */
bool accounts_load(struct accounts *accounts, struct error *err);
bool accounts_save(struct accounts *accounts, struct error *err);

/* These find or make. */
struct account *accounts_find(struct accounts *accounts, const char *client);
struct last_use *accounts_last_use(struct accounts *accounts, struct digest credential);

/* A new rate starts with a full burst; the same rate changes nothing. */
void account_set_rate(struct account *account, struct rate rate);

/* Counts `records` against that day, unless they would take it past `max`. */
bool account_take(struct account *account, int64_t day, int64_t records, int64_t max);
void account_give_back(struct account *account, int64_t day, int64_t records);
int64_t account_records(struct account *account, int64_t day);

/* Notes that the name is a new client's from that time on. */
void account_begin_anew(struct account *account, int64_t time_ms);
int64_t account_created_ms(struct account *account);

static inline void last_use_note(struct last_use *use, int64_t time_s)
{
    /* Looking first keeps the cores from passing the cache line around on every request. */
    if (use->time_s != time_s)
        use->time_s = time_s;
}
