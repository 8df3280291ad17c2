/* One task at a time, tend(), starts the events and adds up their results, so only the list of those that
 * have ended needs a lock. */
#include "lib/ingest/batch.h"

#include <sys/param.h>

#include "lib/base/thread.h"

/* Enough to share the syncs of a log and the commits of keys, and too few to fill a queue. */
enum { MAX_LANES = 64 };

/* Runs the events that have one id, one after another, and then takes the next id. */
struct lane {
    struct batch *batch;
    size_t place; /* in the batch's `order` */
    struct ingest ingest;
    struct reservation reservation;
    struct arena arena;
    struct lane *next;
};

struct batch {
    struct ingest *whole;
    const struct sent_event *events;
    size_t count;
    size_t *order, *place_of; /* the events' indexes sorted by id, and its inverse */
    struct digest body;

    struct task task;
    size_t next_event, running;
    bool has_failed, is_stopped, has_buffered;

    pthread_mutex_t admitting;
    pthread_mutex_t mutex; /* for the rest */
    struct lane *ended;
    bool is_tended;
};

static int compare_events(const void *left, const void *right, void *context)
{
    const struct sent_event *events = context;
    size_t a = *(const size_t *)left, b = *(const size_t *)right;
    return memcmp(&events[a].id, &events[b].id, sizeof events->id) ?: (a > b) - (a < b);
}

static bool repeats_the_one_before(const struct batch *batch, size_t place)
{
    if (!place || place == batch->count)
        return false;
    const struct sent_event *event = &batch->events[batch->order[place]];
    return event->has_id && digest_equal(&event->id, &batch->events[batch->order[place - 1]].id);
}

/* The caller's say is asked for one event at a time. */
static enum admission admit_event(struct ingest *event, size_t records, bool may_wait, struct error *err)
{
    struct batch *batch = CONTAINER_OF(event, struct lane, ingest)->batch;
    if (may_wait ? pthread_mutex_lock(&batch->admitting) : pthread_mutex_trylock(&batch->admitting))
        return ADMISSION_MUST_WAIT;
    enum admission admission = batch->whole->admit(batch->whole, records, may_wait, err);
    pthread_mutex_unlock(&batch->admitting);
    return admission;
}

/* What fails for one event would fail for the rest, perhaps slowly, unless it is about that event's key. */
static void note_failure(struct batch *batch, const struct error *err, bool key_reused)
{
    if (batch->is_stopped)
        return;
    batch->has_failed = true;
    batch->is_stopped = err->kind != ERROR_CONFLICT && !key_reused;
    batch->whole->result.error = *err;
    batch->whole->result.key_reused = key_reused;
}

static void call_tender(struct batch *batch)
{
    if (pool_submit(batch->whole->gateway->workers, &batch->task))
        return;
    struct error err;
    error_set(&err, ERROR_BUSY, "too many requests are waiting their turn");
    note_failure(batch, &err, false);
    batch->task.run(&batch->task); /* with nothing more to start, it is quick enough for any thread */
}

static void on_event_done(struct ingest *event)
{
    struct lane *lane = CONTAINER_OF(event, struct lane, ingest);
    struct batch *batch = lane->batch;
    pthread_mutex_lock(&batch->mutex);
    lane->next = batch->ended;
    batch->ended = lane;
    bool was_tended = batch->is_tended;
    batch->is_tended = true;
    pthread_mutex_unlock(&batch->mutex);
    if (!was_tended)
        call_tender(batch);
}

static void start_event(struct lane *lane, size_t place)
{
    struct batch *batch = lane->batch;
    const struct ingest *whole = batch->whole;
    size_t index = batch->order[place];
    const struct sent_event *sent = &batch->events[index];
    struct ingest *event = &lane->ingest;
    lane->place = place;
    batch->running++;
    *event = *whole;
    event->result = (struct ingest_result){.verdict = INGEST_FAILED};
    event->origin.id = receipts_id(whole->gateway->receipts, uuid_new(whole->origin.time_ms));
    event->arena = &lane->arena;
    event->spread = NULL;
    event->admit = whole->admit ? admit_event : NULL;
    event->done = on_event_done;
    /* An event's own id takes the place of this. One that lacks it is known again only in the same batch. */
    event->key = slice_of(arena_printf(event->arena, "\n\n%s/%zu", digest_to_hex(batch->body).text, index));

    /* As a batch of one, which is what its content type says to a replay. */
    char *body = arena_try(event->arena, sent->text.len + 2 + BUF_PADDING);
    if (!body) {
        reservation_fail(&lane->reservation, &event->result.error);
        event->done(event);
        return;
    }
    body[0] = '[';
    *(char *)mempcpy(body + 1, sent->text.ptr, sent->text.len) = ']';
    event->body = (struct slice){body, sent->text.len + 2};
    ingest_start(event);
}

static void start_next_id(struct lane *lane)
{
    struct batch *batch = lane->batch;
    while (!batch->is_stopped && batch->next_event < batch->count) {
        size_t place = batch->place_of[batch->next_event++];
        if (!repeats_the_one_before(batch, place)) {
            start_event(lane, place);
            return;
        }
    }
}

static void add_result(struct batch *batch, size_t index, const struct ingest *event)
{
    const struct ingest_result *one = &event->result;
    struct ingest_result *sum = &batch->whole->result;
    if (!one->repeated && !one->key_reused)
        ingest_report(event, VIA_UPLOAD);
    if (one->verdict == INGEST_FAILED) {
        note_failure(batch, &one->error, one->key_reused);
        return;
    }
    sum->events[index] = event->origin.id;
    sum->accepted += one->accepted;
    sum->newly_accepted += one->repeated ? 0 : one->accepted;
    sum->rejected += one->rejected;
    sum->blocked += one->blocked;
    sum->bytes += one->bytes;
    sum->repeated &= one->repeated;
    batch->has_buffered |= one->verdict == INGEST_BUFFERED;
    if (one->verdict == INGEST_STORED || one->verdict == INGEST_BUFFERED || ingest_is_withheld(one))
        return;
    if (!one->kept) {
        struct error err;
        error_set(&err, one->over_cap ? ERROR_BUSY : ERROR_UNAVAILABLE,
                  "event %zu was refused, and the quarantine did not take it", index);
        note_failure(batch, &err, false);
    }
    sum->kept = true;
    sum->violations.record = index;
    for (size_t i = 0; i < one->violations.count && !violations_full(&sum->violations); i++) {
        const struct violation *each = &one->violations.items[i];
        violations_add(&sum->violations, each->pointer,
                       arena_text(batch->whole->arena, slice_of(each->keyword)), "%s", each->message);
    }
}

static void finish(struct batch *batch)
{
    struct ingest_result *sum = &batch->whole->result;
    if (batch->has_failed) {
        sum->verdict = INGEST_FAILED;
        sum->repeated = false;
    } else if (sum->kept) {
        sum->verdict = sum->accepted ? INGEST_SPLIT : INGEST_INVALID;
        error_set(&sum->error, ERROR_INVALID, "each event that was refused is kept as a reject of its own");
    } else {
        sum->verdict = batch->has_buffered ? INGEST_BUFFERED : INGEST_STORED;
    }
    batch->whole->done(batch->whole);
}

/* With none, the batch is left to the next event that ends. */
static struct lane *take_ended(struct batch *batch)
{
    LOCKED(&batch->mutex);
    struct lane *ended = batch->ended;
    batch->ended = NULL;
    batch->is_tended = ended != NULL;
    return ended;
}

static void tend(struct task *task)
{
    struct batch *batch = CONTAINER_OF(task, struct batch, task);
    while (batch->running) {
        struct lane *ended = take_ended(batch);
        if (!ended)
            return;
        for (struct lane *lane; (lane = ended);) {
            ended = lane->next;
            batch->running--;
            add_result(batch, batch->order[lane->place], &lane->ingest);
            arena_release(&lane->arena);
            if (!batch->is_stopped && repeats_the_one_before(batch, lane->place + 1))
                start_event(lane, lane->place + 1);
            else
                start_next_id(lane);
        }
    }
    finish(batch);
}

static void begin(struct task *task)
{
    struct batch *batch = CONTAINER_OF(task, struct batch, task);
    struct arena *arena = batch->whole->arena;
    for (size_t i = 0; i < MIN(batch->count, MAX_LANES); i++) {
        struct lane *lane = arena_alloc(arena, sizeof *lane);
        lane->batch = batch;
        lane->reservation =
            (struct reservation){arena->reservation->budget, .owner_held = arena->reservation->owner_held};
        lane->arena.reservation = &lane->reservation;
        start_next_id(lane);
    }
    task->run = tend;
    tend(task);
}

void batch_start(struct ingest *ingest, struct slice body, const struct sent_event *events, size_t count)
{
    struct arena *arena = ingest->arena;
    struct ingest_result *sum = &ingest->result;
    size_t *order = arena_try(arena, 2 * count * sizeof *order);
    struct uuid *ids = order ? arena_try(arena, count * sizeof *ids) : NULL;
    if (!ids) {
        reservation_fail(arena->reservation, &sum->error);
        ingest->done(ingest);
        return;
    }
    sum->events = ids;
    sum->event_count = count;
    sum->repeated = true;

    struct batch *batch = arena_alloc(arena, sizeof *batch);
    *batch = (struct batch){ingest,
                            events,
                            count,
                            order,
                            order + count,
                            sha256(body),
                            .task = {begin, arena->reservation->owner_held},
                            .is_tended = true};
    for (size_t i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order, count, sizeof *order, compare_events, (void *)events);
    for (size_t place = 0; place < count; place++)
        batch->place_of[order[place]] = place;
    call_tender(batch);
}
