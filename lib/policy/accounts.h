/* What each client has used, across reloads. Quotas and last uses also cross restarts, in state/access.db
 * or a fleet's database, where shares.h does the counting.
 * Accounts and last uses stay put until accounts_free(). Threads: any. */
#pragma once

#include "lib/base/budget.h"
#include "lib/base/digest.h"
#include "lib/base/error.h"
#include "lib/base/thread.h"
#include "lib/policy/pace.h"
#include "lib/state/state.h"

extern const struct db_file accounts_db;

struct tally {
    int64_t day, records; /* days since 1970, in UTC */
    int64_t created_ms;   /* 0 unless a server saw the client appear */
};

/* Records of a day's quota that the fleet's database has set aside. */
struct holding {
    int64_t held, spent; /* the first includes the second */
    bool is_short;
};

struct share {
    int64_t day;
    struct holding own, others;
    struct holding planned, written; /* this process's row */
    bool has_row;
    struct want *wants;
};

struct account {
    struct pace pace;
    struct holdings holdings;

    uint64_t edition; /* of the last policy set that had the client; for guard_adopt() alone */

    struct shares *shares; /* NULL without a fleet; set before any request sees the account */

    /* Private to accounts.c and shares.c. */
    pthread_mutex_t mutex;
    struct rate rate;
    int64_t records_per_day;
    struct tally tally, saved;
    struct share share;
    pthread_cond_t settled;
    struct {
        int64_t count, since_ns;
    } unreported; /* turns */
    char client[];
};

struct last_use {
    _Atomic int64_t time_s; /* 0 is never */

    /* Private. */
    int64_t saved_s;
    struct digest credential;
};

struct accounts *accounts_new(struct state *state);
void accounts_free(struct accounts *accounts);

/* Both block, and serve one thread at a time. Loading makes no file, and loses nothing that is unsaved. */
bool accounts_load(struct accounts *accounts, struct error *err);
bool accounts_save(struct accounts *accounts, struct error *err);

/* These find or make. */
struct account *accounts_find(struct accounts *accounts, const char *client);
struct last_use *accounts_last_use(struct accounts *accounts, struct digest credential);

struct account_list {
    struct account **items;
    size_t count;
};

struct account_list accounts_list(struct accounts *accounts);

static inline void account_list_release(struct account_list *list)
{
    free(list->items);
}

/* A new rate starts with a full burst; the same rate changes nothing. */
void account_set_limits(struct account *account, struct rate rate, int64_t records_per_day);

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
