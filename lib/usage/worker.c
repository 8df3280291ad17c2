/* When roll-ups run: in the server's background, and for a command. */
#include "lib/usage/private.h"

#include <errno.h>
#include <sys/param.h>

#include "lib/base/log.h"
#include "lib/state/lock.h"

enum {
    /* After a round the worker rests this many times as long, however often it is asked for another. */
    ROUND_REST_FACTOR = 2,
    /* Listing every month costs more as the years pass, so it gets about 1% of the time. */
    FULL_LISTING_REST_FACTOR = 100,
    FULL_LISTING_MAX_REST_MS = 6 * HOUR_MS,
    FULL_LISTING_IS_CHEAP_MS = 250,
    CATCH_UP_MAX_WAIT_MS = 3000,
    CATCH_UP_MAX_WAITERS = 4,
    LOCK_RETRY_MS = 50,
};

// clang-format off
static struct metric failures_metric = {"landfall_usage_failures_total",
    "Rounds in which usage events could not be stored or rolled up.", METRIC_COUNTER};
// clang-format on

struct usage_worker {
    struct ticker *ticker;

    /* The worker thread's own. */
    int64_t next_round_ms, rested_ms, next_full_listing_ms;
    bool failing;

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    uint64_t rounds_wanted, rounds_begun, rounds_ended;
    unsigned waiters;
};

static bool roll_up_in_turn(struct usage *usage, struct db *db, struct error *err)
{
    struct usage_worker *worker = usage->worker;
    SCOPED(fd_release) int lock = lock_take(usage->gateway->settings->state, USAGE_LOCK, err);
    if (lock < 0)
        return err->kind == ERROR_CONFLICT; /* a command is doing the same work */
    int64_t start_ms = clock_steady_ms();
    if (start_ms < worker->next_full_listing_ms)
        return rollup_run(usage, db, ROLLUP_RECENT_DAYS, err);
    if (!rollup_run(usage, db, ROLLUP_EVERY_MONTH, err))
        return false;
    int64_t took_ms = clock_steady_ms() - start_ms;
    if (took_ms > FULL_LISTING_IS_CHEAP_MS)
        worker->next_full_listing_ms =
            start_ms + MIN(took_ms * FULL_LISTING_REST_FACTOR, FULL_LISTING_MAX_REST_MS);
    return true;
}

static bool run_round(struct usage *usage, struct error *err)
{
    spool_flush(usage, true);
    bool ok = spool_ship(usage, err);
    SCOPED(db_release) struct db *db = usage_figures_open(usage, err);
    if (!db)
        return false;
    ok = ok && roll_up_in_turn(usage, db, err);
    return meters_recall(usage, db, err) && ok; /* deliveries are watched during an outage too */
}

static void report(struct usage *usage, bool ok, const struct error *err)
{
    bool failed = !ok && !latch_is_set(&usage->stopping);
    series_add(metric_series(&failures_metric, NULL), failed);
    if (failed && !usage->worker->failing)
        log_event(LOG_WARNING, "usage_failed", LOG_TEXT("message", err->message));
    usage->worker->failing = failed;
}

static bool is_round_due(struct usage_worker *worker)
{
    LOCKED(&worker->mutex);
    return worker->rounds_wanted > worker->rounds_begun || clock_steady_ms() >= worker->next_round_ms;
}

static void advance(struct usage_worker *worker, uint64_t *rounds)
{
    LOCKED(&worker->mutex);
    ++*rounds;
    pthread_cond_broadcast(&worker->changed);
}

/* Runs after each flush too, when it mostly just sends the new file on. */
static void tick(void *context)
{
    struct usage *usage = context;
    struct usage_worker *worker = usage->worker;
    struct error err;
    if (!is_round_due(worker)) {
        if (!spool_ship(usage, &err))
            report(usage, false, &err);
        return;
    }
    if (latch_wait_for(&usage->stopping, worker->rested_ms - clock_steady_ms()))
        return;
    int64_t start_ms = clock_steady_ms();
    advance(worker, &worker->rounds_begun);
    report(usage, run_round(usage, &err), &err);
    advance(worker, &worker->rounds_ended);

    int64_t now_ms = clock_steady_ms(), period_ms = usage->config.rollup_every_ms;
    worker->next_round_ms = now_ms + period_ms;
    worker->rested_ms = now_ms + MIN((now_ms - start_ms) * ROUND_REST_FACTOR, period_ms);
}

void worker_start(struct usage *usage)
{
    usage->worker = must_alloc(sizeof *usage->worker);
    usage->worker->ticker = ticker_start("usage-rollup", usage->config.rollup_every_ms, tick, usage);
    /* A new gateway has nothing to recall, and stays idle. */
    SCOPED(heap_release) char *totals = must_printf("%s/usage.db", usage->gateway->settings->state);
    SCOPED(arena_release) struct arena arena = {0};
    struct strings spooled = {0};
    folder_list(usage->spool_folder, &arena, &spooled, &(struct error){0});
    if (access(totals, F_OK) == 0 || spooled.count)
        worker_poke(usage);
}

void worker_poke(struct usage *usage)
{
    ticker_poke(usage->worker->ticker);
}

void worker_stop(struct usage *usage)
{
    if (!usage->worker)
        return;
    latch_set(&usage->stopping);
    ticker_stop(usage->worker->ticker);
    free(usage->worker);
    usage->worker = NULL;
}

void usage_catch_up(struct usage *usage)
{
    struct usage_worker *worker = usage->worker;
    int64_t deadline_ms = clock_steady_ms() + CATCH_UP_MAX_WAIT_MS;
    LOCKED(&worker->mutex);
    if (worker->waiters == CATCH_UP_MAX_WAITERS)
        return;
    uint64_t wanted = worker->rounds_begun + 1; /* one that is under way may have missed the latest events */
    worker->rounds_wanted = wanted;
    worker_poke(usage);
    worker->waiters++;
    while (worker->rounds_ended < wanted && cond_wait_until(&worker->changed, &worker->mutex, deadline_ms))
        continue;
    worker->waiters--;
}

static int await_lock(struct usage *usage, struct error *err)
{
    int lock;
    while ((lock = lock_take(usage->gateway->settings->state, USAGE_LOCK, err)) < 0 &&
           err->kind == ERROR_CONFLICT)
        latch_wait_for(&usage->stopping, LOCK_RETRY_MS);
    return lock;
}

static bool count_afresh(struct usage *usage, struct error *err)
{
    SCOPED(db_release) struct db *fresh = figures_open(usage, "usage-rebuild", err);
    return fresh && rollup_run(usage, fresh, ROLLUP_EVERY_MONTH, err);
}

static bool adopt(struct db *db, const char *path, struct error *err)
{
    static const char *const steps[] = {
        "DELETE FROM main.files",    "INSERT INTO main.files SELECT * FROM fresh.files",
        "DELETE FROM main.totals",   "INSERT INTO main.totals SELECT * FROM fresh.totals",
        "DELETE FROM main.progress", "INSERT INTO main.progress SELECT * FROM fresh.progress",
    };
    bool ok = db_run(db, "ATTACH ? AS fresh", DB_ARGS(DB_TEXT(path)), err) && db_begin(db, err);
    for (size_t i = 0; ok && i < COUNT_OF(steps); i++)
        ok = db_run(db, steps[i], NULL, err);
    return db_end(db, ok, err);
}

static bool remove_database(const char *path, struct error *err)
{
    SCOPED(heap_release) char *journal = must_printf("%s-journal", path);
    return ((unlink(path) == 0 || errno == ENOENT) && (unlink(journal) == 0 || errno == ENOENT)) ||
           fail(err, ERROR_UNAVAILABLE, "cannot remove %s: %m", path);
}

/* Counts into a file of its own, so that the old figures are served until the new ones are whole. */
static bool rebuild_totals(struct usage *usage, struct db *db, struct error *err)
{
    SCOPED(heap_release) char *path = must_printf("%s/usage-rebuild.db", usage->gateway->settings->state);
    return remove_database(path, err) && count_afresh(usage, err) && adopt(db, path, err) &&
           remove_database(path, err);
}

static bool count(struct usage *usage, bool rebuild, bool *met_damage, struct error *err)
{
    SCOPED(db_release) struct db *db = usage_figures_open(usage, err);
    if (db && (rebuild ? rebuild_totals(usage, db, err) : rollup_run(usage, db, ROLLUP_EVERY_MONTH, err)))
        return true;
    *met_damage = db && db_is_spoilt(db);
    return false;
}

static bool check_spool_versions(const struct usage *usage, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    const char *folder = path_parent(&arena, usage->spool_folder);
    struct strings names = {0};
    folder_list(folder, &arena, &names, err);
    for (size_t i = 0; i < names.count; i++)
        if (!events_check_version(folder, slice_of(names.items[i]), err))
            return false;
    return true;
}

bool usage_roll_up(struct usage *usage, bool rebuild, struct error *err)
{
    SCOPED(fd_release) int lock = await_lock(usage, err);
    bool met_damage = false;
    return lock >= 0 && spool_ship(usage, err) &&
           (count(usage, rebuild, &met_damage, err) ||
            (met_damage && count(usage, rebuild, &met_damage, err))) &&
           check_spool_versions(usage, err);
}
