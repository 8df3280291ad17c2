/* The delivering half of the pipeline. Each step ends by calling the next, or by handing it to a callback. */
#include "lib/ingest/ingest.h"

#include <stdatomic.h>

#include "lib/ingest/sift.h"

/* Reading this much takes about as long as handing it to another thread and back. */
enum { MOST_BYTES_ON_LOOP = 16 << 10 };

/* A small body can still be slow to validate. After this long it is begun again on a worker. */
enum { MOST_US_ON_LOOP = 1000 };

struct run {
    struct ingest *ingest;
    struct task task;
    bool may_wait;
    struct sift sift;

    struct buf refusals; /* of struct refusal */
    size_t explained;    /* how many of the current sink's refusals have their text */
    bool sifted_again;

    struct parcel parcel;
    struct delivery *deliveries; /* one for each of the table's sinks */
    atomic_size_t pending;
};

static void finish(struct run *run, enum ingest_verdict verdict)
{
    struct ingest_result *result = &run->ingest->result;
    result->verdict = verdict;
    if (verdict == INGEST_FAILED)
        result->accepted = result->rejected = result->bytes = 0;
    run->ingest->done(run->ingest);
}

static struct sink *sink_of(const struct run *run, size_t index)
{
    struct sink *sink = run->ingest->table->sinks[index];
    return run->ingest->direct ? sink_direct(sink) : sink;
}

static struct parcel parcel_of(const struct ingest *ingest, enum zone zone, struct slice content)
{
    return (struct parcel){
        .origin = ingest->origin,
        .zone = zone,
        .table = ingest->table->name,
        .version = ingest->version->name,
        .key_pointer = ingest->table->key,
        .schema = ingest->version->schema,
        .content.bytes = content,
        .replace = ingest->replace,
        .cancel = ingest->cancel,
    };
}

/* A reject that finds its way back to the run. */
struct kept_for_run {
    struct reject reject;
    struct run *run;
};

static struct reject *new_reject(struct run *run, enum zone zone, struct slice content,
                                 void (*done)(struct reject *))
{
    struct ingest *ingest = run->ingest;
    struct kept_for_run *kept = arena_alloc(ingest->arena, sizeof *kept);
    kept->run = run;
    kept->reject.parcel = parcel_of(ingest, zone, content);
    kept->reject.content_type = ingest->content_type;
    kept->reject.detail = ingest->result.error.message;
    kept->reject.violations = &ingest->result.violations;
    kept->reject.arena = ingest->arena;
    kept->reject.done = done;
    return &kept->reject;
}

static struct run *run_of(struct reject *reject)
{
    struct run *run = CONTAINER_OF(reject, struct kept_for_run, reject)->run;
    run->ingest->result.kept = reject->kept;
    run->ingest->result.over_cap = !reject->kept && reject->error.kind == ERROR_THROTTLED;
    return run;
}

static enum ingest_verdict verdict_for(enum zone zone)
{
    return zone == ZONE_BAD_FILES ? INGEST_UNREADABLE : INGEST_INVALID;
}

static void on_body_kept(struct reject *reject)
{
    finish(run_of(reject), verdict_for(reject->parcel.zone));
}

static void refuse_body(struct run *run, enum zone zone)
{
    struct ingest *ingest = run->ingest;
    struct ingest_result *result = &ingest->result;
    result->accepted = result->bytes = 0;
    result->rejected = zone == ZONE_BAD_FILES ? 0 : run->sift.good_count + run->sift.bad_count;
    if (zone == ZONE_BAD_FILES)
        result->violations.count = 0;
    if (ingest->dry_run || ingest->keep_nothing) {
        finish(run, verdict_for(zone));
        return;
    }
    struct reject *reject = new_reject(run, zone, run->sift.received, on_body_kept);
    if (run->sift.still_packed)
        reject->content_encoding = ingest->content_encoding;
    if (result->kept) /* a split has used the request's id already */
        reject->parcel.origin.id = uuid_derive(ingest->origin.time_ms, slice_of(ingest->origin.id.text));
    quarantine_keep(ingest->gateway->quarantine, reject);
}

static const struct delivery *first_with(const struct run *run, enum outcome outcome)
{
    for (size_t i = 0; i < run->ingest->table->sink_count; i++)
        if (run->deliveries[i].outcome == outcome)
            return &run->deliveries[i];
    return NULL;
}

static void fail_for_sink(struct run *run, const struct delivery *delivery)
{
    enum error_kind kind = delivery->error.kind == ERROR_BUSY ? ERROR_BUSY : ERROR_UNAVAILABLE;
    fail(&run->ingest->result.error, kind, "sink %s: %s",
         sink_of(run, (size_t)(delivery - run->deliveries))->name, delivery->error.message);
    finish(run, INGEST_FAILED);
}

static void settle(struct run *run)
{
    if (--run->pending)
        return;
    struct ingest_result *result = &run->ingest->result;
    const struct delivery *delivery;
    if ((delivery = first_with(run, OUTCOME_REFUSED))) {
        fail(&result->error, ERROR_INVALID, "the destination will not take these records: %s",
             delivery->error.message);
        if (run->ingest->table->sink_count > 1)
            fail_within(&result->error, "the table's other sinks may have stored them");
        result->violations.record = 0;
        violations_add(&result->violations, SLICE(""), "sink", "%s", delivery->error.message);
        refuse_body(run, ZONE_BAD_RECORDS);
    } else if ((delivery = first_with(run, OUTCOME_RETRY))) {
        fail_for_sink(run, delivery);
    } else if (run->sift.bad_count) {
        finish(run, INGEST_SPLIT);
    } else {
        finish(run, first_with(run, OUTCOME_BUFFERED) ? INGEST_BUFFERED : INGEST_STORED);
    }
}

static void on_delivered(struct delivery *delivery)
{
    settle(delivery->context);
}

static void submit(struct run *run)
{
    size_t count = run->ingest->table->sink_count;
    run->parcel.receipt = run->ingest->receipt;
    run->pending = count + 1; /* the extra one keeps the run alive until every sink has had it */
    for (size_t i = 0; i < count; i++)
        sink_of(run, i)->driver->submit(sink_of(run, i), &run->deliveries[i]);
    settle(run);
}

static void on_split_kept(struct reject *reject)
{
    struct run *run = run_of(reject);
    if (reject->kept) {
        submit(run);
        return;
    }
    fail(&run->ingest->result.error, run->ingest->result.over_cap ? ERROR_BUSY : ERROR_UNAVAILABLE,
         "nothing landed, because the refused records could not be kept: %s", reject->error.message);
    finish(run, INGEST_FAILED);
}

static void deliver(struct run *run)
{
    struct ingest *ingest = run->ingest;
    struct ingest_result *result = &ingest->result;
    result->accepted = run->sift.good_count;
    result->rejected = run->sift.bad_count;
    result->bytes = run->sift.good.len;
    if (ingest->dry_run || !result->accepted) {
        finish(run, result->rejected ? INGEST_SPLIT : INGEST_STORED);
    } else if (ingest->admit && !ingest->admit(ingest, result->accepted, &result->error)) {
        finish(run, INGEST_FAILED);
    } else if (result->rejected) {
        struct reject *reject = new_reject(run, ZONE_BAD_RECORDS, buf_slice(&run->sift.bad), on_split_kept);
        reject->content_type = "application/x-ndjson";
        reject->is_split = true;
        quarantine_keep(ingest->gateway->quarantine, reject);
    } else {
        submit(run);
    }
}

static void note_refusal(struct delivery *delivery, size_t record, struct slice pointer, const char *keyword,
                         const char *message)
{
    struct run *run = delivery->context;
    struct refusal refusal = {record, SLICE(""), keyword, ""};
    if (run->explained++ < VIOLATIONS_LISTED) {
        refusal.pointer = (struct slice){arena_text(delivery->arena, pointer), pointer.len};
        refusal.message = arena_text(delivery->arena, slice_of(message));
    }
    buf_add(&run->refusals, (struct slice){(const char *)&refusal, sizeof refusal});
}

static int compare_refusals(const void *left, const void *right)
{
    const struct refusal *a = left, *b = right;
    return (a->place > b->place) - (a->place < b->place);
}

static void describe_violations(struct run *run)
{
    struct ingest_result *result = &run->ingest->result;
    const struct violation *first = result->violations.items;
    size_t total = run->sift.good_count + run->sift.bad_count;
    fail(&result->error, ERROR_INVALID, "record %zu%s%.*s: %s", first->record,
         first->pointer.len ? " at " : "", SLICE_ARG(first->pointer), first->message);
    if (sift_splits(&run->sift))
        fail_within(&result->error, "%zu of %zu records were refused", run->sift.bad_count, total);
}

static void hand_over(struct run *run, struct pool *pool, void (*step)(struct task *))
{
    run->task.run = step;
    if (pool_submit(pool, &run->task))
        return;
    fail(&run->ingest->result.error, ERROR_BUSY, "too many requests are waiting their turn");
    finish(run, INGEST_FAILED);
}

static void prepare(struct run *run);
static void sift_on_worker(struct task *task);

static void prepare_waiting(struct task *task)
{
    struct run *run = CONTAINER_OF(task, struct run, task);
    run->may_wait = true;
    prepare(run);
}

static void sift_and_go_on(struct run *run)
{
    struct sift *sift = &run->sift;
    struct error *err = &run->ingest->result.error;
    struct refusal *refusals = (struct refusal *)(void *)run->refusals.ptr;
    size_t count = run->refusals.len / sizeof *refusals;
    if (count)
        qsort(refusals, count, sizeof *refusals, compare_refusals);
    if (!buf_check(&run->refusals, err) || !(sift->text.ptr || sift_decode(sift, err)) ||
        !sift_records(sift, refusals, count, err)) {
        if (sift->gave_up)
            hand_over(run, run->ingest->gateway->workers, sift_on_worker);
        else if (err->kind == ERROR_INVALID)
            refuse_body(run, ZONE_BAD_FILES);
        else
            finish(run, INGEST_FAILED);
        return;
    }
    if (sift->bad_count)
        describe_violations(run);
    if (sift->bad_count && !(sift_splits(sift) && sift->good_count))
        refuse_body(run, ZONE_BAD_RECORDS);
    else
        prepare(run);
}

/* Records that a sink refuses are rare, so they are dealt with by sifting the body once more. */
static void prepare(struct run *run)
{
    struct ingest *ingest = run->ingest;
    run->parcel = parcel_of(ingest, ZONE_INCOMING, run->sift.good);
    run->parcel.records = run->sift.good_count;
    run->refusals.len = 0;
    for (size_t i = 0; i < ingest->table->sink_count && run->parcel.records; i++) {
        struct sink *sink = sink_of(run, i);
        struct delivery *delivery = &run->deliveries[i];
        *delivery =
            (struct delivery){&run->parcel, ingest->arena, on_delivered, run, run->may_wait, note_refusal};
        run->explained = 0;
        switch (sink->driver->prepare ? sink->driver->prepare(sink, delivery) : PREPARED) {
        case PREPARED:
            break;
        case PREPARATION_MUST_WAIT:
            hand_over(run, ingest->gateway->waiters, prepare_waiting);
            return;
        case PREPARATION_FAILED:
            fail_for_sink(run, delivery);
            return;
        }
    }
    if (!run->refusals.len && !run->refusals.failed) {
        deliver(run);
    } else if (run->sifted_again) {
        fail(&ingest->result.error, ERROR_BUSY, "what a sink takes changed during this request");
        finish(run, INGEST_FAILED);
    } else {
        run->sifted_again = true;
        sift_and_go_on(run);
    }
}

static void sift_on_worker(struct task *task)
{
    struct run *run = CONTAINER_OF(task, struct run, task);
    run->sift.patience_us = 0;
    run->sift.gave_up = false;
    sift_and_go_on(run);
}

static void release_run(void *object)
{
    struct run *run = object;
    sift_release(&run->sift);
    buf_release(&run->refusals);
}

static struct run *new_run(struct ingest *ingest)
{
    struct run *run = arena_alloc(ingest->arena, sizeof *run);
    run->ingest = run->sift.ingest = ingest;
    run->refusals.lease = ingest->arena->lease;
    run->deliveries = arena_alloc(ingest->arena, ingest->table->sink_count * sizeof *run->deliveries);
    arena_defer(ingest->arena, release_run, run);
    ingest->result = (struct ingest_result){.violations.arena = ingest->arena};
    return run;
}

void ingest_start(struct ingest *ingest)
{
    struct run *run = new_run(ingest);
    run->sift.patience_us = MOST_US_ON_LOOP;
    if (ingest->body.len > MOST_BYTES_ON_LOOP || ingest->content_encoding)
        hand_over(run, ingest->gateway->workers, sift_on_worker);
    else
        sift_and_go_on(run);
}

static void wake_caller(struct ingest *ingest)
{
    latch_set(ingest->finished);
}

void ingest_run(struct ingest *ingest)
{
    struct latch finished = {0};
    ingest->finished = &finished;
    ingest->done = wake_caller;
    struct run *run = new_run(ingest);
    run->may_wait = true;
    sift_and_go_on(run);
    latch_wait(&finished);
    ingest->finished = NULL;
}
