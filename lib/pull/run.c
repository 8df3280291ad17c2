#include "lib/pull/run.h"

#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/pull/bucket.h"
#include "lib/pull/probe.h"
#include "lib/state/folder_format.h"
#include "lib/state/lock.h"

/* With a sink down, going on would only copy the whole source into state/. */
enum { MAX_UNDELIVERED_IN_A_ROW = 32 };

enum { SPOOL_FORMAT = 1 };

/* How often a bucket that another replica holds is looked at. */
enum { HELD_POLL_MS = 250 };

struct queue {
    struct pull_context context;
    struct pull_run *run;

    pthread_mutex_t mutex; /* guards these, and the run's tally */
    struct spans due;      /* a bucket that another replica holds goes to the back */
    size_t next_span, first_put_back, undelivered_in_a_row;
    bool is_cut_off;
    struct error first_failure;

    /* Logins go one at a time, so that a wrong password is tried once and locks no account. */
    pthread_mutex_t login_mutex;
    bool has_connected, source_is_down;
    struct error login_failure;
};

struct worker {
    struct queue *queue;
    pthread_t thread;
    struct connection *connection;
    struct buf text;
    bool cannot_connect; /* why the last attempt failed */
};

static bool claim_bucket(struct queue *queue, struct span *bucket, bool *was_put_back)
{
    LOCKED(&queue->mutex);
    if (queue->next_span == queue->due.count || latch_is_set(queue->run->stop) || queue->is_cut_off ||
        queue->undelivered_in_a_row >= MAX_UNDELIVERED_IN_A_ROW)
        return false;
    struct span *span = &queue->due.items[queue->next_span];
    *bucket = (struct span){span->start_ms, span->start_ms + queue->run->job->bucket_ms};
    span->start_ms = bucket->end_ms;
    *was_put_back = queue->next_span >= queue->first_put_back;
    queue->next_span += span->start_ms >= span->end_ms;
    return true;
}

static void put_back(struct queue *queue, struct span bucket)
{
    LOCKED(&queue->mutex);
    struct spans *due = &queue->due;
    if (queue->next_span > queue->first_put_back) { /* or a long wait would grow the list without end */
        size_t left = due->count - queue->next_span;
        memmove(due->items, due->items + queue->next_span, left * sizeof bucket);
        due->count = left;
        queue->next_span = queue->first_put_back = 0;
    }
    due->items = must_realloc(due->items, due->count + 1, sizeof bucket);
    due->items[due->count++] = bucket;
}

/* A source that has answered in this run is waited for, as it may be restarting. */
static bool connect_worker(struct worker *worker, bool last_try, struct error *err)
{
    struct queue *queue = worker->queue;
    LOCKED(&queue->login_mutex);
    if (!queue->source_is_down) {
        worker->connection = source_connect(queue->run->job->source, queue->run->stop, &queue->login_failure);
        if (worker->connection && !queue->has_connected &&
            !probe_spellings(queue->run->job, worker->connection, &queue->login_failure))
            connection_release(&worker->connection);
        queue->has_connected |= worker->connection != NULL;
        queue->source_is_down = !worker->connection && (last_try || !queue->has_connected);
    }
    worker->cannot_connect = !worker->connection && queue->source_is_down;
    if (!worker->connection)
        *err = queue->login_failure;
    return worker->connection;
}

static bool fetch(struct worker *worker, struct bucket *bucket, bool starts_over, bool last_try,
                  struct error *err)
{
    struct pull_context *context = &worker->queue->context;
    if (!worker->connection && !connect_worker(worker, last_try, err))
        return false;
    if (starts_over && bucket->state == BUCKET_SPOOLED && !context->run->dry_run &&
        !bucket_reopen(context, bucket, err))
        return false;
    if (bucket_fetch(context, worker->connection, bucket, &worker->text, err))
        return true;
    if (err->kind == ERROR_UNAVAILABLE)
        connection_release(&worker->connection);
    return false;
}

/* Each try starts from the ledger, just as a run does after a crash. */
static bool pull_bucket(struct worker *worker, struct bucket *bucket, bool must_fetch, struct error *err)
{
    struct pull_context *context = &worker->queue->context;
    const struct pull_run *run = context->run;
    for (unsigned retries = 0;; retries++) {
        bool last_try = retries == run->job->retries;
        if (!pull_ledger_load(context->ledger, bucket, err))
            return false;
        bool resumes = !must_fetch && bucket->state == BUCKET_SPOOLED;
        /* The part that was on its way may be split otherwise this time, so it replaces whatever is there. */
        if (resumes && context->table->on_invalid == ON_INVALID_SPLIT &&
            bucket->parts_before <= bucket->parts_delivered && bucket->parts_delivered < bucket->part_count)
            bucket->parts_before = bucket->parts_delivered + 1;
        bool has_spool = resumes && (!bucket->lease || bucket_spool_is_here(context, bucket));
        if (has_spool || fetch(worker, bucket, !resumes, last_try, err)) {
            must_fetch = false;
            if (run->dry_run || bucket_deliver(context, bucket, &worker->text, err))
                return true;
        }
        if (!bucket_check_lease(bucket, err) || last_try || worker->cannot_connect ||
            (err->kind != ERROR_UNAVAILABLE && err->kind != ERROR_BUSY) ||
            latch_wait_for(run->stop, backoff_ms(retries, SECOND_MS, MINUTE_MS)))
            return false;
    }
}

/* BUCKET_HELD and BUCKET_TAKEN are by another replica: it is at work, or has finished. */
enum bucket_outcome { BUCKET_PULLED, BUCKET_FAILED, BUCKET_HELD, BUCKET_TAKEN };

static enum bucket_outcome pull_and_note(struct worker *worker, struct bucket *bucket, bool must_fetch,
                                         struct error *err)
{
    struct queue *queue = worker->queue;
    if (pull_bucket(worker, bucket, must_fetch, err))
        return BUCKET_PULLED;
    /* The run's own note would meet the same trouble, and report it. */
    if (!worker->cannot_connect && !latch_is_set(queue->run->stop) && !queue->run->dry_run)
        pull_ledger_note_failure(queue->context.ledger, bucket, err->message, &(struct error){0});
    return BUCKET_FAILED;
}

/* A store knows nothing of leases, so a holder that was paused may have touched one part after another had
 * taken over. A put that does not replace harms nothing, unless the bucket now has fewer parts. Otherwise
 * the bucket is pulled once more when the other has finished. */
static enum bucket_outcome pull_under_lease(struct worker *worker, struct bucket *bucket, struct error *err)
{
    struct pull_ledger *ledger = worker->queue->context.ledger;
    const struct pull_run *run = worker->queue->run;
    size_t stray_part = 0;
    bool stray_replaced = false;
    do {
        SCOPED(lease_release)
        struct lease *lease = bucket->lease = pull_ledger_lease(ledger, bucket->span, err);
        if (!lease && (err->kind != ERROR_CONFLICT || !stray_part))
            return err->kind == ERROR_CONFLICT ? BUCKET_HELD : BUCKET_FAILED;
        if (!lease)
            continue;
        if (pull_ledger_load(ledger, bucket, err)) {
            bool is_done = bucket->state == BUCKET_DONE;
            bool is_spoilt = is_done && (stray_replaced || stray_part > bucket->parts_before);
            if (is_done && !is_spoilt && !run->again)
                return BUCKET_TAKEN;
            if (is_spoilt)
                bucket->parts_before = MAX(bucket->parts_before, stray_part);
            if ((!is_spoilt || bucket_reopen(&worker->queue->context, bucket, err)) &&
                pull_and_note(worker, bucket, run->again, err) == BUCKET_PULLED)
                return BUCKET_PULLED;
        }
        if (!bucket->has_lost_lease)
            return BUCKET_FAILED;
        stray_part = MAX(stray_part, bucket->part_in_flight);
        stray_replaced |= bucket->part_in_flight && bucket->part_in_flight <= bucket->parts_before;
    } while (!latch_wait_for(run->stop, HELD_POLL_MS));
    return BUCKET_FAILED;
}

static void count_bucket(struct queue *queue, const struct bucket *bucket, const struct error *failure)
{
    struct pull_tally *tally = &queue->run->tally;
    LOCKED(&queue->mutex);
    if (!failure) {
        tally->done++;
        tally->rows += bucket->rows;
        tally->rejected += bucket->rejected;
        queue->undelivered_in_a_row = 0;
    } else {
        if (!tally->failed++)
            queue->first_failure = *failure;
        queue->undelivered_in_a_row += bucket->state == BUCKET_SPOOLED;
        queue->is_cut_off |= pull_ledger_was_cut_off(queue->context.ledger);
    }
    queue->run->on_bucket(queue->run, bucket->span, failure);
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct queue *queue = worker->queue;
    SCOPED(bucket_release) struct bucket bucket = {0};
    struct pull_run *run = queue->run;
    for (bool was_put_back; claim_bucket(queue, &bucket.span, &was_put_back);) {
        struct error why;
        worker->cannot_connect = false;
        enum bucket_outcome outcome = run->gateway->state->fleet && !run->dry_run
                                          ? pull_under_lease(worker, &bucket, &why)
                                          : pull_and_note(worker, &bucket, run->again || run->dry_run, &why);
        if (outcome == BUCKET_PULLED) {
            count_bucket(queue, &bucket, NULL);
        } else if (outcome == BUCKET_TAKEN) {
            LOCKED(&queue->mutex);
            run->tally.due--;
        } else if (outcome == BUCKET_HELD) {
            put_back(queue, bucket.span);
            latch_wait_for(run->stop, was_put_back ? HELD_POLL_MS : 0);
        } else if (!worker->cannot_connect && !latch_is_set(run->stop)) {
            count_bucket(queue, &bucket, &why);
        }
    }
    connection_release(&worker->connection);
    buf_release(&worker->text);
    return NULL;
}

/* This thread is the first worker. */
static void work_in_parallel(struct queue *queue)
{
    size_t due = queue->run->tally.due, max = (size_t)queue->run->job->parallel, started = 1;
    SCOPED(heap_release) struct worker *workers = must_alloc(max * sizeof *workers);
    for (size_t i = 0; i < max; i++)
        workers[i].queue = queue;
    while (started < max && started < due &&
           thread_try_start(&workers[started].thread, "pull", work, &workers[started]))
        started++;
    work(&workers[0]);
    for (size_t i = 1; i < started; i++)
        pthread_join(workers[i].thread, NULL);
}

static bool find_due(struct queue *queue, struct error *err)
{
    struct pull_run *run = queue->run;
    struct span ripe = pull_job_ripe(run->job, run->wanted, clock_earliest_ms());
    if (run->again) {
        queue->due = (struct spans){must_alloc(sizeof ripe), ripe.start_ms < ripe.end_ms};
        queue->due.items[0] = ripe;
    } else if (!pull_ledger_gaps(queue->context.ledger, ripe, &queue->due, err)) {
        return false;
    }
    queue->first_put_back = queue->due.count;
    for (size_t i = 0; i < queue->due.count; i++)
        run->tally.due +=
            (size_t)((queue->due.items[i].end_ms - queue->due.items[i].start_ms) / run->job->bucket_ms);
    return true;
}

static bool judge_run(const struct queue *queue, struct error *err)
{
    const struct pull_tally *tally = &queue->run->tally;
    if (tally->done == tally->due)
        return true;
    if (latch_is_set(queue->run->stop))
        return fail(err, ERROR_UNAVAILABLE, "stopped after %zu of %zu buckets", tally->done, tally->due);
    if (queue->source_is_down) {
        *err = queue->login_failure;
        return false;
    }
    return fail(err, ERROR_INVALID, "%zu of %zu buckets failed; the first: %s", tally->failed, tally->due,
                queue->first_failure.message);
}

/* A wrong time_format may make every bucket empty, and none fail. */
static bool check_emptiness(const struct queue *queue, struct error *err)
{
    const struct pull_run *run = queue->run;
    bool has_rows = run->tally.rows || run->tally.rejected;
    if (!has_rows && !pull_ledger_has_rows(queue->context.ledger, &has_rows, err))
        return false;
    if (has_rows || !run->tally.due)
        return true;
    SCOPED(connection_release)
    struct connection *connection = source_connect(run->job->source, run->stop, err);
    if (connection && probe_emptiness(run->job, connection, err))
        return true;
    queue->run->tally.done = 0;
    if (!run->dry_run)
        pull_ledger_reopen_empty(queue->context.ledger, err);
    return false;
}

static char *spool_folder(const char *state_folder, const char *first_name)
{
    return must_printf("%s/spool/%s", state_folder, first_name);
}

bool pull_check_spool(const char *state_folder, const char *first_name, struct error *err)
{
    SCOPED(heap_release) char *spool = spool_folder(state_folder, first_name);
    return folder_format_check(spool, SPOOL_FORMAT, err);
}

static int take_lock(const char *state_folder, const char *first_name, struct error *err)
{
    SCOPED(heap_release) char *lock_name = must_printf("pull-%s", first_name);
    return lock_take(state_folder, lock_name, err);
}

/* Those that this replica left, of buckets that another has finished since. */
static void remove_stale_spools(const struct pull_context *context)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct strings names = {0};
    struct error ignored; /* the next run tries again */
    folder_list(context->spool_folder, &arena, &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        SCOPED(bucket_release) struct bucket bucket = {0};
        struct slice name = slice_of(names.items[i]), start;
        if (slice_split(&name, '.', &start) && slice_to_int(start, &bucket.span.start_ms) &&
            pull_ledger_load(context->ledger, &bucket, &ignored) && bucket.state != BUCKET_SPOOLED)
            unlink(bucket_spool_path(context, bucket.span, &arena));
    }
}

static bool pull_due(struct pull_run *run, struct pull_ledger *ledger, struct error *err)
{
    const struct pull_job *job = run->job;
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(run->gateway);
    SCOPED(heap_release) char *spool = spool_folder(run->gateway->settings->state, job->first_name);
    const struct table *table = catalog_table(catalog, slice_of(job->table));
    if (!table)
        return fail(err, ERROR_CONFIG,
                    "pulls.%s.table: there is no table \"%s\"; `landfall pull infer %s` drafts "
                    "its schema",
                    job->name, job->table, job->name);
    struct queue queue = {.run = run,
                          .context = {run, table, table_version(table, NULL, err), ledger, spool}};
    bool ok = queue.context.version && (run->dry_run || folder_format_make(spool, SPOOL_FORMAT, err)) &&
              pull_ledger_adopt(ledger, run->gateway->settings->pulls, run->dry_run, err) &&
              find_due(&queue, err);
    if (ok)
        work_in_parallel(&queue);
    if (ok && run->gateway->state->fleet && !run->dry_run && !queue.is_cut_off)
        remove_stale_spools(&queue.context);
    free(queue.due.items);
    return ok && judge_run(&queue, err) && check_emptiness(&queue, err);
}

bool pull_run(struct pull_run *run, struct error *err)
{
    const char *state_folder = run->gateway->settings->state;
    SCOPED(fd_release) int lock = run->dry_run ? -1 : take_lock(state_folder, run->job->first_name, err);
    if (lock < 0 && !run->dry_run)
        return false;
    SCOPED(pull_ledger_release)
    struct pull_ledger *ledger = pull_ledger_open(run->gateway->state, run->job, err);
    if (!ledger) {
        run->was_cut_off = run->gateway->state->fleet && err->kind == ERROR_UNAVAILABLE;
        return false;
    }
    bool ok = pull_due(run, ledger, err);
    if (run->dry_run || latch_is_set(run->stop))
        return ok;
    ok = pull_ledger_note_run(ledger, clock_now_ms(), ok ? NULL : err->message, err) && ok;
    run->was_cut_off = !ok && pull_ledger_was_cut_off(ledger);
    return ok;
}

bool pull_forget(struct state *state, const char *first_name, struct error *err)
{
    const char *state_folder = state->folder;
    SCOPED(fd_release) int lock = take_lock(state_folder, first_name, err);
    if (lock < 0 || !pull_check_spool(state_folder, first_name, err) ||
        !pull_ledger_forget(state, first_name, err))
        return false;
    SCOPED(heap_release) char *spool = spool_folder(state_folder, first_name);
    SCOPED(arena_release) struct arena arena = {0};
    struct strings names = {0};
    struct error ignored; /* a job that never ran has no folder */
    folder_list(spool, &arena, &names, &ignored);
    for (size_t i = 0; i < names.count; i++)
        unlink(path_join(&arena, spool, names.items[i]));
    rmdir(spool);
    return true;
}
