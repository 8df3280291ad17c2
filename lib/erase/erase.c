/* The order of an erasure's steps is what keeps a person from coming back:
 *
 *  1. The list of blocks gets them, so that nothing which arrived before now can land them again.
 *  2. Every replica lets the requests in hand end, and drains its buffers.
 *  3. The rejects, with replays held off; then the landed files; then the extracts that are made of those.
 *  4. The databases, and every replica's state folder. */
#include <stdatomic.h>

#include "lib/base/log.h"
#include "lib/block/blocklist.h"
#include "lib/config/document.h"
#include "lib/erase/ledger.h"
#include "lib/erase/order.h"

#define USUAL_TIMEOUT_MS (2 * MINUTE_MS)
#define LOOK_EVERY_MS SECOND_MS

enum { FOLLOW_POLL_MS = 100 };

static bool is_in_state(const json_t *status, const char *states)
{
    return slice_in_words(slice_of(document_string(status, "state")), states, slice_equal);
}

static void search_stores(struct job *job)
{
    struct error err;
    EACH_TABLE (table, job) {
        if (job_advance(job, 0, 0, &err))
            erase_rejects(job, table);
        erase_landed(job, table);
        if (job_advance(job, 0, 0, &err))
            erase_extracts(job, table);
    }
    if (!job_advance(job, 0, 0, &err))
        return;
    erase_staging(job);
    erase_messages(job);
}

static void count(struct job *job)
{
    job_step(job, "the state folder");
    count_in_buffers(job);
    erase_set_aside(job);
    erase_spools(job);
    erase_state(job);
    search_stores(job);
}

static void erase(struct job *job)
{
    replicas_do_round(job, true);
    job->keeps_cursors = !places_have_failed(job->places);
    /* The first try removes what it can. Another would find only the same, until the buffers have drained. */
    if (!job->keeps_cursors && job->erasure->attempts)
        return;
    search_stores(job);
    replicas_do_round(job, false);
}

/* What earlier tries removed stays in the report. Their failures go, and so does all of an earlier count. */
static void begin_report(struct job *job)
{
    json_t *status = job->erasure->status, *row;
    size_t index;
    json_array_foreach (json_object_get(status, "places"), index, row)
        if (!job->only_counts && json_object_set_new(row, "error", json_null()) == 0 &&
            json_integer_value(json_object_get(row, "files")))
            json_array_append(job->places, row);
    json_object_set(status, "places", job->places);
    json_object_update_new(status, json_pack("{s:s, s:n}", "state", "running", "finished"));
    if (job->only_counts)
        json_object_set_new(status, "records", json_integer(0));
}

/* False if it was halted. */
static bool run_job(struct job *job, struct error *err)
{
    begin_report(job);
    (job->only_counts ? count : erase)(job);
    if (!job_advance(job, 0, 0, err))
        return false;
    json_t *status = job->erasure->status;
    json_object_set_new(json_object_get(status, "progress"), "step", json_null());
    json_object_update_new(status, json_pack("{s:s, s:o}", "state",
                                             places_have_failed(job->places) ? "failed" : "done", "finished",
                                             document_time(clock_now_ms())));
    job->erasure->attempts++;
    return true;
}

static void announce(const struct job *job)
{
    const struct erasure *erasure = job->erasure;
    bool is_done = is_in_state(erasure->status, "done");
    json_t *records = json_object_get(erasure->status, "records");
    audit_end(job->gateway->audit, &(struct audit_event){.action = AUDIT_ERASURE_RUN, erasure->id.text},
              is_done, json_pack("{s:O}", "records", records));
    if (job->eraser->runner) /* a command prints its report */
        log_event(is_done ? LOG_INFO : LOG_ERROR, is_done ? "erasure_done" : "erasure_failed",
                  LOG_TEXT("id", erasure->id.text), LOG_NUMBER("records", json_integer_value(records)));
}

/* One try. ERROR_CONFLICT while any erasure is being run, as two would undo each other's files. */
static bool attempt(struct eraser *eraser, struct db *db, const struct uuid *id, const char *due_states,
                    erasure_watcher *watch, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(lease_release) struct lease *lease = lease_take(eraser->gateway->state, "erasure", err);
    struct erasure erasure;
    if (!lease || !ledger_load(db, id, &arena, &erasure, err))
        return false;
    if (!erasure.subjects.len || !is_in_state(erasure.status, due_states))
        return true;
    SCOPED(job_release) struct job job = {0};
    if (!job_open(&job, eraser, &erasure, db, err))
        return false;
    job.lease = lease;
    job.watch = watch;
    bool is_over = run_job(&job, err);
    if (is_over && !job.only_counts)
        announce(&job);
    return ledger_save(db, lease, &erasure, is_over ? err : &(struct error){0}) && is_over;
}

/* An order, from its reading to its first status. */
struct intake {
    struct arena arena;
    struct order_reading reading;
    struct erasure erasure;
    struct buf packed;
    struct db *db;
};

static void intake_release(struct intake *intake)
{
    db_release(&intake->db);
    buf_release(&intake->packed);
    arena_release(&intake->arena);
}

static bool read_order(struct eraser *eraser, const struct erasure_order *order, struct intake *out,
                       struct error *err)
{
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(eraser->gateway);
    if (!order_read(order, catalog, &out->arena, &out->reading, err))
        return false;
    struct uuid id = uuid_new(clock_now_ms());
    out->erasure = (struct erasure){
        .id = id,
        .status = document_keep(&out->arena, order_first_status(order, eraser, catalog, &out->reading, &id)),
        .cursors = document_keep(&out->arena, json_object()),
        .timeout_ms = order->timeout_ms ?: USUAL_TIMEOUT_MS,
    };
    return true;
}

static bool pack_subjects(struct intake *intake, const struct sip_block *key, struct error *err)
{
    subjects_pack(key, intake->reading.spellings, intake->reading.spelling_count, &intake->packed);
    intake->erasure.subjects = buf_slice(&intake->packed);
    return buf_check(&intake->packed, err);
}

static struct block_change block_change_of(const struct erasure_order *order, const struct intake *intake)
{
    return (struct block_change){intake->reading.spellings, intake->reading.usual_count,
                                 order->tables.count ? intake->reading.tables : (struct strings){0}};
}

static json_t *audit_details(const struct intake *intake)
{
    const json_t *status = intake->erasure.status;
    return json_pack("{s:O, s:O, s:O}", "subjects", json_object_get(status, "subjects"), "tables",
                     json_object_get(status, "tables"), "block", json_object_get(status, "block"));
}

static bool write_down(struct eraser *eraser, const struct erasure_order *order, struct intake *intake,
                       struct error *err)
{
    struct gateway *gateway = eraser->gateway;
    struct erasure *erasure = &intake->erasure;
    struct sip_block key;
    if (!(intake->db = state_connect(gateway->state, &erasures_db, err)) ||
        !blocklist_key(gateway->blocklist, &key, err) || !pack_subjects(intake, &key, err) ||
        !ledger_find_same(intake->db, erasure, err))
        return false;
    struct audit_event event = {order->actor, order->only_counts ? AUDIT_ERASURE_COUNT : AUDIT_ERASURE_RUN,
                                erasure->id.text};
    if (order->only_counts)
        return audit_enter(gateway->audit, &event, audit_details(intake), err) &&
               ledger_add(intake->db, erasure, &intake->arena, err);
    struct block_change change = block_change_of(order, intake);
    return audit_begin(gateway->audit, &event, audit_details(intake), err) &&
           ((blocklist_add(gateway->blocklist, &change, order->blocks ? BLOCKED_FOR_EVER : clock_now_ms(),
                           err) &&
             ledger_add(intake->db, erasure, &intake->arena, err)) ||
            audit_end(gateway->audit, &event, false, NULL));
}

json_t *erasure_submit(struct eraser *eraser, const struct erasure_order *order, struct error *err)
{
    SCOPED(intake_release) struct intake intake = {0};
    if (!read_order(eraser, order, &intake, err) || !write_down(eraser, order, &intake, err))
        return NULL;
    if (eraser->ticker)
        ticker_poke(eraser->ticker);
    return json_incref(intake.erasure.status);
}

static json_t *count_here(struct eraser *eraser, struct intake *intake, erasure_watcher *watch,
                          struct error *err)
{
    SCOPED(job_release) struct job job = {0};
    if (!pack_subjects(intake, &(struct sip_block){0}, err) ||
        !job_open(&job, eraser, &intake->erasure, NULL, err))
        return NULL;
    job.watch = watch;
    return run_job(&job, err) ? json_incref(intake->erasure.status) : NULL;
}

json_t *erasure_run(struct eraser *eraser, const struct erasure_order *order, erasure_watcher *watch,
                    struct error *err)
{
    SCOPED(intake_release) struct intake intake = {0};
    if (!read_order(eraser, order, &intake, err))
        return NULL;
    if (order->only_counts)
        return count_here(eraser, &intake, watch, err);
    if (!write_down(eraser, order, &intake, err))
        return NULL;
    const struct uuid *id = &intake.erasure.id;
    while (attempt(eraser, intake.db, id, "queued running", watch, err) || err->kind == ERROR_CONFLICT) {
        json_t *status = ledger_status(intake.db, id, err);
        if (!status || is_in_state(status, "done failed"))
            return status;
        watch(status);
        json_decref(status);
        latch_wait_for(&eraser->stop, FOLLOW_POLL_MS);
    }
    return NULL;
}

bool erasure_unblock(struct eraser *eraser, const struct erasure_order *order, size_t *ended,
                     struct error *err)
{
    struct gateway *gateway = eraser->gateway;
    SCOPED(intake_release) struct intake intake = {0};
    if (!read_order(eraser, order, &intake, err))
        return false;
    struct audit_event event = {order->actor, AUDIT_ERASURE_UNBLOCK, intake.erasure.id.text};
    struct block_change change = block_change_of(order, &intake);
    if (!audit_begin(gateway->audit, &event, audit_details(&intake), err))
        return false;
    bool ok = blocklist_end(gateway->blocklist, &change, err);
    *ended = change.changed;
    return audit_end(gateway->audit, &event, ok, NULL);
}

json_t *erasure_status(struct eraser *eraser, const char *id, struct error *err)
{
    struct uuid parsed;
    if (!uuid_parse(slice_of(id), &parsed) || !ledger_exists(eraser->gateway->state))
        return fail_null(err, ERROR_NOT_FOUND, "there is no such erasure");
    SCOPED(db_release) struct db *db = state_connect(eraser->gateway->state, &erasures_db, err);
    return db ? ledger_status(db, &parsed, err) : NULL;
}

json_t *erasure_list(struct eraser *eraser, int64_t max, struct error *err)
{
    if (!ledger_exists(eraser->gateway->state))
        return json_array();
    SCOPED(db_release) struct db *db = state_connect(eraser->gateway->state, &erasures_db, err);
    return db ? ledger_list(db, max, err) : NULL;
}

/* The server's part. */

static void complain(struct eraser *eraser, const struct error *err)
{
    if (err->kind != ERROR_CONFLICT && !latch_is_set(&eraser->stop))
        log_event(LOG_WARNING, "erasure_stalled", LOG_TEXT("message", err->message));
}

static void run_due(struct task *task)
{
    struct eraser *eraser = CONTAINER_OF(task, struct eraser, run);
    struct error err;
    SCOPED(db_release) struct db *db = state_connect(eraser->gateway->state, &erasures_db, &err);
    bool ok = db != NULL;
    for (struct uuid id; ok && (ok = ledger_next_due(db, &id, &err)) && id.text[0];)
        ok = attempt(eraser, db, &id, "queued running failed", NULL, &err);
    if (!ok)
        complain(eraser, &err);
    eraser->is_running = false;
}

static bool answer_rounds(struct eraser *eraser, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct uuid replica, id;
    struct erasure erasure;
    return state_replica_id(eraser->gateway->state, &replica, err) &&
           ledger_next_duty(eraser->db, &replica, &id, err) &&
           (!id.text[0] || (ledger_load(eraser->db, &id, &arena, &erasure, err) &&
                            replica_do_duty(eraser, eraser->db, &erasure, err)));
}

/* A start has what failed tried again, since this may be the replica that it waited for. */
static void look(void *context)
{
    struct eraser *eraser = context;
    struct state *state = eraser->gateway->state;
    struct error err;
    struct uuid due;
    if (!ledger_exists(state)) {
        eraser->has_begun = true;
        return;
    }
    /* A database that is away is reported where it is met. */
    if (!state_reconnect(state, &erasures_db, &eraser->db, &err) ||
        !(eraser->has_begun = eraser->has_begun || ledger_hasten(eraser->db, &err)) ||
        !ledger_next_due(eraser->db, &due, &err) || !due.text[0])
        return;
    if (!atomic_exchange(&eraser->is_running, true) && !pool_submit(eraser->runner, &eraser->run))
        eraser->is_running = false;
    if (state->fleet && !answer_rounds(eraser, &err))
        complain(eraser, &err);
}

struct eraser *eraser_open(struct gateway *gateway, struct pulls *pulls, struct publisher *publisher)
{
    struct eraser *eraser = must_alloc(sizeof *eraser);
    *eraser = (struct eraser){gateway, pulls, publisher, .run = {run_due}};
    return eraser;
}

void eraser_start(struct eraser *eraser)
{
    eraser->runner = pool_new("erase", 1, 2);
    eraser->ticker = ticker_start("erasures", LOOK_EVERY_MS, look, eraser);
}

void eraser_close(struct eraser *eraser)
{
    if (!eraser)
        return;
    latch_set(&eraser->stop);
    ticker_stop(eraser->ticker);
    pool_free(eraser->runner);
    db_release(&eraser->db);
    free(eraser);
}
