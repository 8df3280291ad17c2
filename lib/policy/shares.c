#include "lib/policy/shares.h"

#include <stdatomic.h>
#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/base/trouble.h"
#include "lib/config/document.h"
#include "lib/state/lease.h"

enum {
    AHEAD_DIVISOR = 20, /* a replica holds this part of what is left of a quota */
    BURST_DIVISOR = 8,  /* and reports early when it has taken this part of a burst */
    PERIOD_MS = 200,
    QUOTA_PERIOD_MS = 500,
    MIN_REPORT_GAP_MS = 40,
    MAX_WAIT_MS = 3000,
};

#define POSTGRES_NOW_NS "(" POSTGRES_NOW_MS " * 1000000)"

/* A holder is one process. `is_short` asks the others to hand back what they have not spent. */
static const char *const migrations[] = {
    "CREATE TABLE shares (day INTEGER, client TEXT, holder TEXT, session TEXT NOT NULL, held INTEGER NOT "
    "NULL,"
    " spent INTEGER NOT NULL, is_short INTEGER NOT NULL, PRIMARY KEY (day, client, holder));"
    "CREATE TABLE paces (client TEXT, interval_ns INTEGER, burst INTEGER, full_at_ns INTEGER NOT NULL,"
    " added_ns INTEGER NOT NULL, PRIMARY KEY (client, interval_ns, burst))",
    NULL,
};

static const struct db_file shares_db = {"shares", migrations, .is_shared = true};

struct shares {
    struct accounts *accounts;
    struct state *state;
    struct ticker *ticker;
    _Atomic bool has_waiters, is_away;
    _Atomic int64_t round_began_ms; /* 0 between rounds */
    _Atomic int64_t reported_ms;

    /* The ticker's. */
    struct db *db;
    struct uuid holder, session;
    int64_t settled_ms, swept_day;
    bool is_leaving;
};

/* A request that waits for more than the replica holds. */
struct want {
    int64_t records;
    struct want *next;
};

static int64_t today(void)
{
    return clock_read().trusted_ms / DAY_MS;
}

/* Needs the account's mutex, like the next. Yesterday is only another thread's, at midnight. */
static void turn_to_day(struct share *share, int64_t day)
{
    if (day != share->day && day != share->day - 1)
        *share = (struct share){.day = day, .wants = share->wants};
}

static int64_t records_left(const struct account *account)
{
    return account->records_per_day - account->share.others.spent - account->share.own.spent;
}

static bool is_away(const struct shares *shares)
{
    int64_t began_ms = shares->round_began_ms;
    return shares->is_away || (began_ms && clock_steady_ms() - began_ms > MAX_WAIT_MS);
}

static enum share_outcome try_to_take(struct account *account, int64_t records)
{
    struct holding *own = &account->share.own;
    if (!account->records_per_day) /* lifted since the request came */
        return SHARE_TAKEN;
    if (records > records_left(account))
        return SHARE_USED_UP;
    if (records > own->held - own->spent)
        return is_away(account->shares) ? SHARE_UNAVAILABLE : SHARE_MUST_WAIT;
    own->spent += records;
    return SHARE_TAKEN;
}

enum share_outcome share_take(struct account *account, int64_t day, int64_t records, bool may_wait)
{
    struct share *share = &account->share;
    LOCKED(&account->mutex);
    turn_to_day(share, day);
    enum share_outcome outcome = try_to_take(account, records);
    if (outcome != SHARE_MUST_WAIT || !may_wait)
        return outcome;
    struct want want = {records, share->wants};
    share->wants = &want;
    int64_t deadline_ms = clock_steady_ms() + MAX_WAIT_MS;
    do {
        /* One that is short waits for other replicas, and asking more often would not hurry them. */
        account->shares->has_waiters = true;
        if (!share->own.is_short)
            ticker_poke(account->shares->ticker);
    } while (cond_wait_until(&account->settled, &account->mutex, deadline_ms) &&
             (outcome = try_to_take(account, records)) == SHARE_MUST_WAIT);
    struct want **link = &share->wants;
    while (*link != &want)
        link = &(*link)->next;
    *link = want.next;
    return outcome == SHARE_MUST_WAIT ? SHARE_UNAVAILABLE : outcome;
}

void share_give_back(struct account *account, int64_t day, int64_t records)
{
    LOCKED(&account->mutex);
    if (account->share.day == day)
        account->share.own.spent -= MIN(records, account->share.own.spent);
}

int64_t share_records(struct account *account, int64_t day)
{
    LOCKED(&account->mutex);
    const struct share *share = &account->share;
    return share->day >= day ? share->others.spent + share->own.spent : 0;
}

void share_note_turn(struct account *account, int64_t now_ns)
{
    struct shares *shares = account->shares;
    LOCKED(&account->mutex);
    if (!account->unreported.count++)
        account->unreported.since_ns = now_ns;
    if (account->unreported.count > account->rate.burst / BURST_DIVISOR &&
        now_ns / 1000000 - shares->reported_ms >= MIN_REPORT_GAP_MS) {
        shares->reported_ms = now_ns / 1000000;
        ticker_poke(shares->ticker);
    }
}

/* The table `quota` has what replicas had counted before they joined. */
static bool read_others(struct shares *shares, int64_t day, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(
        shares->db,
        "SELECT client, sum(held), sum(CASE WHEN is_alive THEN spent ELSE held END),"
        " bool_or(is_alive AND is_short = 1) FROM ("
        "  SELECT client, held, spent, is_short, " SESSION_IS_ALIVE(
            "session") " AS is_alive FROM shares"
                       "  WHERE day = ?1 AND holder <> ?2"
                       "  UNION ALL SELECT client, records, records, 0, false FROM quota WHERE day = ?1"
                       ") AS others GROUP BY client",
        DB_ARGS(DB_INT(day), DB_TEXT(shares->holder.text)));
    while (db_next(&rows)) {
        struct account *account = accounts_find(shares->accounts, db_text(&rows, 0));
        LOCKED(&account->mutex);
        turn_to_day(&account->share, day);
        if (account->share.day == day)
            account->share.others = (struct holding){db_int(&rows, 1), db_int(&rows, 2), db_int(&rows, 3)};
    }
    return db_rows_check(&rows, err);
}

/* What the account's row should say. Needs its mutex. */
static struct holding plan_holding(const struct account *account, bool is_leaving)
{
    const struct share *share = &account->share;
    struct holding plan = {share->own.spent, share->own.spent};
    int64_t max_held = account->records_per_day - share->others.held;
    for (const struct want *want = share->wants; want; want = want->next) {
        if (want->records <= max_held - plan.held)
            plan.held += want->records;
        else
            plan.is_short |= want->records <= records_left(account);
    }
    int64_t left = account->records_per_day - share->others.spent - plan.held;
    if (plan.held && !is_leaving && !plan.is_short && !share->others.is_short)
        plan.held += MAX(0, MIN(left / AHEAD_DIVISOR, max_held - plan.held));
    return plan;
}

/* Returns whether the row must be written. What is handed back stops being ours before it is. */
static bool revise(struct shares *shares, struct account *account, int64_t day, bool has_new_session)
{
    struct share *share = &account->share;
    LOCKED(&account->mutex);
    turn_to_day(share, day);
    if (share->day != day)
        return false;
    struct holding plan = share->planned = plan_holding(account, shares->is_leaving);
    share->own.held = MIN(share->own.held, plan.held);
    return plan.held != share->written.held || plan.spent != share->written.spent ||
           plan.is_short != share->written.is_short || (has_new_session && share->has_row);
}

static bool write_holding(struct shares *shares, struct account *account, int64_t day, struct uuid session,
                          struct error *err)
{
    pthread_mutex_lock(&account->mutex);
    struct holding plan = account->share.planned;
    account->share.has_row = true;
    pthread_mutex_unlock(&account->mutex);
    return db_queue(shares->db,
                    "INSERT INTO shares VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (day, client, holder)"
                    " DO UPDATE SET session = ?4, held = ?5, spent = ?6, is_short = ?7",
                    DB_ARGS(DB_INT(day), DB_TEXT(account->client), DB_TEXT(shares->holder.text),
                            DB_TEXT(session.text), DB_INT(plan.held), DB_INT(plan.spent),
                            DB_INT(plan.is_short)),
                    err);
}

/* A first look takes no lock. If anything must change, it is decided again under the concern's lock. */
static bool settle_quotas(struct shares *shares, struct account_list list, struct error *err)
{
    int64_t day = today();
    struct uuid session;
    if (!session_id(shares->state, &session, err) || !read_others(shares, day, err))
        return false;
    bool has_new_session = strcmp(session.text, shares->session.text) != 0, must_write = false;
    for (size_t i = 0; i < list.count; i++)
        must_write |= revise(shares, list.items[i], day, has_new_session);
    if (must_write) {
        shares->session = (struct uuid){0}; /* a commit that fails may have worked, so all is written again */
        bool ok = db_begin(shares->db, err) && read_others(shares, day, err);
        for (size_t i = 0; ok && i < list.count; i++)
            ok = !revise(shares, list.items[i], day, has_new_session) ||
                 write_holding(shares, list.items[i], day, session, err);
        if (!db_end(shares->db, ok, err))
            return false;
    }
    shares->session = session;
    for (size_t i = 0; i < list.count; i++) {
        struct share *share = &list.items[i]->share;
        LOCKED(&list.items[i]->mutex);
        if (share->day != day)
            continue;
        share->written = share->planned;
        share->own.held = share->planned.held;
        share->own.is_short = share->planned.is_short;
    }
    return true;
}

/* Turns that cannot be reported are dropped: as a debt, a long outage's would shut the client out after it.
 * NULL if no client has a rate. */
static json_t *collect_turns(struct account_list list)
{
    json_t *turns = NULL;
    for (size_t i = 0; i < list.count; i++) {
        struct account *account = list.items[i];
        LOCKED(&account->mutex);
        struct rate rate = account->rate;
        if (rate.burst && !turns)
            turns = must_have(json_array());
        if (rate.burst && account->unreported.count)
            json_array_append_new(
                turns, json_pack("{ss sI sI sI sI}", "client", account->client, "interval_ns",
                                 (json_int_t)rate.interval_ns, "burst", (json_int_t)rate.burst, "added_ns",
                                 (json_int_t)account->unreported.count * rate.interval_ns, "age_ns",
                                 (json_int_t)clock_steady_us() * 1000 - account->unreported.since_ns));
        account->unreported.count = 0;
    }
    return turns;
}

/* One statement that locks its rows in order, so a replica that is paused holds up no other. */
static bool report_turns(struct shares *shares, const json_t *turns, struct error *err)
{
    SCOPED(buf_release) struct buf text = {0};
    document_write(&text, turns);
    return !json_array_size(turns) ||
           db_run(shares->db,
                  "INSERT INTO paces SELECT client, interval_ns, burst, " POSTGRES_NOW_NS
                  " - age_ns + added_ns, added_ns FROM json_to_recordset(?::json) AS turns"
                  " (client text, interval_ns bigint, burst bigint, added_ns bigint, age_ns bigint)"
                  " ORDER BY client ON CONFLICT (client, interval_ns, burst) DO UPDATE"
                  " SET full_at_ns = greatest(paces.full_at_ns + excluded.added_ns, excluded.full_at_ns)",
                  DB_ARGS(DB_TEXT(buf_text(&text))), err);
}

static bool read_paces(struct shares *shares, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(shares->db,
                                   "SELECT client, interval_ns, burst, full_at_ns - " POSTGRES_NOW_NS
                                   " FROM paces WHERE full_at_ns > " POSTGRES_NOW_NS,
                                   NULL);
    while (db_next(&rows)) {
        struct account *account = accounts_find(shares->accounts, db_text(&rows, 0));
        LOCKED(&account->mutex);
        struct rate rate = account->rate;
        if (rate.interval_ns == db_int(&rows, 1) && rate.burst == db_int(&rows, 2))
            pace_hold_until(&account->pace, clock_steady_us() * 1000 + db_int(&rows, 3) +
                                                account->unreported.count * rate.interval_ns);
    }
    return db_rows_check(&rows, err);
}

/* By the database's clock, so that a replica whose own is wrong refills no quota. */
static bool sweep(struct shares *shares, struct error *err)
{
    if (shares->swept_day != today() &&
        !db_run(shares->db,
                "WITH swept AS (DELETE FROM paces WHERE full_at_ns < " POSTGRES_NOW_NS " - ?1 * 1000000)"
                " DELETE FROM shares WHERE day < least(?2, " POSTGRES_NOW_MS " / ?1) - 1",
                DB_ARGS(DB_INT(DAY_MS), DB_INT(today())), err))
        return false;
    shares->swept_day = today();
    return true;
}

/* The other two make the tables that are read here, and the first brings in this replica's own counts. */
static bool reconnect(struct shares *shares, struct error *err)
{
    if (shares->db && !db_is_spoilt(shares->db))
        return true;
    SCOPED(db_release) struct db *counts = state_connect(shares->state, &accounts_db, err);
    SCOPED(db_release) struct db *leases = counts ? state_connect(shares->state, &leases_db, err) : NULL;
    return leases && state_reconnect(shares->state, &shares_db, &shares->db, err);
}

static bool has_quota(struct account_list list)
{
    for (size_t i = 0; i < list.count; i++) {
        LOCKED(&list.items[i]->mutex);
        if (list.items[i]->records_per_day)
            return true;
    }
    return false;
}

static void run_round(void *context)
{
    struct shares *shares = context;
    int64_t now_ms = clock_steady_ms();
    bool is_due = atomic_exchange(&shares->has_waiters, false) || shares->is_leaving || shares->is_away ||
                  now_ms - shares->settled_ms >= QUOTA_PERIOD_MS;
    SCOPED(account_list_release) struct account_list list = accounts_list(shares->accounts);
    json_auto_t *turns = collect_turns(list);
    bool settles = is_due && has_quota(list);
    if (!turns && !settles)
        return;
    struct error err;
    shares->round_began_ms = now_ms;
    bool ok = reconnect(shares, &err) && sweep(shares, &err) &&
              (!turns || (report_turns(shares, turns, &err) && read_paces(shares, &err))) &&
              (!settles || settle_quotas(shares, list, &err));
    shares->is_away = !ok;
    shares->round_began_ms = 0;
    if (settles)
        shares->settled_ms = now_ms;
    for (size_t i = 0; settles && i < list.count; i++) {
        LOCKED(&list.items[i]->mutex);
        pthread_cond_broadcast(&list.items[i]->settled);
    }
    if (ok)
        trouble_clear(STATE_TROUBLE("shares"));
    else if (err.kind == ERROR_CONFIG || (shares->db && !db_is_spoilt(shares->db)))
        trouble_report(STATE_TROUBLE("shares"), &err);
}

struct shares *shares_new(struct accounts *accounts, struct state *state)
{
    struct shares *shares = must_alloc(sizeof *shares);
    *shares = (struct shares){accounts, state, .holder = uuid_new(clock_now_ms())};
    return shares;
}

void shares_start(struct shares *shares)
{
    shares->ticker = ticker_start("shares", PERIOD_MS, run_round, shares);
}

bool shares_recall(struct shares *shares, struct error *err)
{
    return reconnect(shares, err) && read_others(shares, today(), err);
}

void shares_free(struct shares *shares)
{
    if (!shares)
        return;
    ticker_stop(shares->ticker);
    shares->is_leaving = true;
    if (shares->ticker && shares->db)
        run_round(shares);
    db_release(&shares->db);
    free(shares);
}
