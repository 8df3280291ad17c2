#include "lib/buffer/backlog.h"

#include <stdatomic.h>
#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/base/trouble.h"
#include "lib/buffer/appender.h"
#include "lib/buffer/reserve.h"

enum { MAX_QUEUED = 1 << 16, SPARE_DISK_BYTES = 256 << 10, FAILURE_SHOWS_MS = 10000 };

/* One entry that cannot be delivered keeps its whole segment on disk. So the last tenth of max_bytes is kept
 * from tables that are failing, and while there are any, several segments must fit in it. */
enum { KEPT_SHARE = 10, SEGMENTS_IN_KEPT_SHARE = 4 };

struct held_segment {
    struct backlog_front front;
    uint64_t delivered;
    int64_t waiting_since_ms;
    int64_t due_ms; /* on the steady clock */
    struct held_segment *next;
};

struct backlog {
    const struct backlog_config *config;
    pthread_t writer;
    struct appender appender; /* the writer's */
    struct reserve reserve;
    _Atomic int64_t commit_due_ms; /* 0 between commits */

    pthread_mutex_t mutex; /* for all that follows */
    pthread_cond_t writer_wakes, drain_wakes;
    struct delivery *queue, *queue_last;
    size_t queued;
    struct held_segment *oldest, *newest;
    struct held_segment *passed;         /* the one before the front; may be NULL */
    uint64_t seen;                       /* how much of an open front the drain has been through */
    uint64_t disk_bytes, promised_bytes; /* in the segments, and on their way there */
    uint64_t largest_segment;
    json_t *failing; /* its keys are the tables that the drain cannot deliver */
    bool seal_wanted, closing;
    bool drain_is_eager, hurried, dismissed;
    int64_t failing_until_ms; /* on the steady clock, so that an idle log does not look broken for ever */
    struct error failure;
};

/* Functions from here to the writer's need the mutex. */

static struct held_segment *open_segment(const struct backlog *backlog)
{
    return backlog->newest && !backlog->newest->front.sealed ? backlog->newest : NULL;
}

static struct held_segment **front_link(struct backlog *backlog)
{
    return backlog->passed ? &backlog->passed->next : &backlog->oldest;
}

static struct held_segment *hold(struct backlog *backlog, const struct segment *segment)
{
    struct held_segment *held = must_alloc(sizeof *held);
    held->front.segment =
        (struct segment){segment->number, segment->id, .acknowledged = segment->acknowledged};
    held->due_ms = clock_steady_ms() + backlog->config->flush_ms;
    *(backlog->newest ? &backlog->newest->next : &backlog->oldest) = held;
    return backlog->newest = held;
}

static void grow(struct backlog *backlog, struct held_segment *held, uint64_t size, int64_t time_ms)
{
    if (held->delivered == held->front.segment.size)
        held->waiting_since_ms = time_ms;
    backlog->disk_bytes += size - held->front.segment.size;
    backlog->largest_segment = MAX(backlog->largest_segment, size);
    held->front.segment.size = size;
}

static void want_seal(struct backlog *backlog)
{
    if (open_segment(backlog)) {
        backlog->seal_wanted = true;
        pthread_cond_signal(&backlog->writer_wakes);
    }
}

static bool check_room(const struct backlog *backlog, bool is_failing, struct error *err)
{
    const struct backlog_config *config = backlog->config;
    int64_t due_ms = backlog->commit_due_ms;
    if (due_ms && clock_steady_ms() >= due_ms)
        return fail(err, ERROR_UNAVAILABLE, "the disk that holds %s does not answer", config->folder);
    int64_t room = config->max_bytes - (int64_t)(backlog->disk_bytes + backlog->promised_bytes);
    if (room <= (is_failing ? config->max_bytes / KEPT_SHARE : 0))
        return fail(err, ERROR_BUSY, "the disk buffer is full%s (max_bytes is %lld)",
                    room > 0 ? " for tables that cannot be delivered" : "", (long long)config->max_bytes);
    return backlog->queued < MAX_QUEUED ||
           fail(err, ERROR_BUSY, "too many requests wait for the disk buffer");
}

/* The writer. */

static void seal(struct backlog *backlog)
{
    appender_close(&backlog->appender);
    LOCKED(&backlog->mutex);
    backlog->seal_wanted = false;
    if (backlog->newest)
        backlog->newest->front.sealed = true;
    pthread_cond_signal(&backlog->drain_wakes);
}

/* What the drain needs to assemble the file of a segment that is about to have that size, or of a larger one,
 * and to save its checkpoint and the keys. */
static uint64_t room_to_drain(struct backlog *backlog, uint64_t segment_size)
{
    LOCKED(&backlog->mutex);
    return MAX(backlog->largest_segment, segment_size) + SPARE_DISK_BYTES;
}

/* A log that took the last of the disk could never be drained, and a local sink on the same disk needs as
 * much again as the drain does. */
static bool check_disk(struct backlog *backlog, uint64_t bytes, struct error *err)
{
    uint64_t room =
        room_to_drain(backlog, bytes + (backlog->appender.fd >= 0 ? backlog->appender.segment.size : 0));
    if (disk_room(backlog->config->folder) >= bytes + 2 * room - SPARE_DISK_BYTES) {
        reserve_keep(&backlog->reserve, room);
        return true;
    }
    LOCKED(&backlog->mutex);
    want_seal(backlog);
    return fail(err, ERROR_UNAVAILABLE, "the disk that holds %s is nearly full", backlog->config->folder);
}

static bool write_group(struct backlog *backlog, struct delivery *group, uint64_t bytes, struct error *err)
{
    struct trouble_source source = SINK_TROUBLE(backlog->config->sink->name, "the buffer");
    SCOPED(stall_end) struct stall stall;
    stall_begin(&stall, source, backlog->config->folder);
    stall_allow(&stall, bytes);
    backlog->commit_due_ms = stall.due_ms;
    bool durable = check_disk(backlog, bytes, err) && appender_commit(&backlog->appender, group, err);
    backlog->commit_due_ms = 0;
    if (durable)
        trouble_clear(source);
    else
        trouble_report(source, err);
    return durable;
}

static void note_keys(const struct backlog_config *config, const struct delivery *group)
{
    for (; config->keys && group; group = group->next)
        if (group->parcel->key_tag.len)
            config->keys->note(config->keys, config->sink->name, group->parcel);
}

/* `failure` is NULL for a group that is durable. */
static void publish(struct backlog *backlog, uint64_t bytes, const struct error *failure)
{
    LOCKED(&backlog->mutex);
    backlog->promised_bytes -= bytes;
    backlog->failing_until_ms = failure ? clock_steady_ms() + FAILURE_SHOWS_MS : 0;
    if (failure) {
        backlog->failure = *failure;
        return;
    }
    const struct segment *segment = &backlog->appender.segment;
    struct held_segment *held = open_segment(backlog);
    if (!held || backlog->drain_is_eager)
        pthread_cond_signal(&backlog->drain_wakes);
    held = held ? held : hold(backlog, segment);
    grow(backlog, held, segment->size, clock_now_ms());
    held->front.segment.acknowledged = segment->size;
}

static void commit(struct backlog *backlog, struct delivery *group, uint64_t bytes)
{
    struct error err;
    bool durable = write_group(backlog, group, bytes, &err);
    if (durable)
        note_keys(backlog->config, group); /* before the drain can see the group, and let go of it */
    else if (backlog->appender.fd < 0)
        seal(backlog);
    publish(backlog, bytes, durable ? NULL : &err);
    for (struct delivery *next; group; group = next) {
        next = group->next;
        if (!durable)
            group->error = err;
        delivery_finish(backlog->config->sink, group, durable ? OUTCOME_BUFFERED : OUTCOME_RETRY);
    }
}

/* With at least two segments under max_bytes, one can fill while another drains. */
static uint64_t max_segment_bytes(struct backlog *backlog)
{
    LOCKED(&backlog->mutex);
    int64_t segments = json_object_size(backlog->failing) ? KEPT_SHARE * SEGMENTS_IN_KEPT_SHARE : 2;
    return (uint64_t)MIN(backlog->config->file_bytes, backlog->config->max_bytes / segments);
}

/* Commits as many as fit one segment, and returns the rest. */
static struct delivery *commit_some(struct backlog *backlog, struct delivery *first)
{
    uint64_t max = max_segment_bytes(backlog);
    uint64_t bytes = entry_size(first->parcel);
    if (backlog->appender.fd >= 0 && backlog->appender.segment.size + bytes > max)
        seal(backlog);
    uint64_t used = backlog->appender.fd >= 0 ? backlog->appender.segment.size : 0;

    struct delivery *last = first;
    for (; last->next; last = last->next) {
        uint64_t size = entry_size(last->next->parcel);
        if (used + bytes + size > max)
            break;
        bytes += size;
    }
    struct delivery *rest = last->next;
    last->next = NULL;
    commit(backlog, first, bytes);
    if (backlog->appender.fd >= 0 &&
        (backlog->appender.segment.size >= max || backlog->appender.was_restored))
        seal(backlog);
    return rest;
}

/* False when it is time to stop. */
static bool await_work(struct backlog *backlog, struct delivery **arrived, bool *seal_wanted)
{
    LOCKED(&backlog->mutex);
    while (!backlog->queue && !backlog->seal_wanted && !backlog->closing)
        pthread_cond_wait(&backlog->writer_wakes, &backlog->mutex);
    *seal_wanted = backlog->seal_wanted;
    *arrived = backlog->queue;
    backlog->queue = NULL;
    backlog->queued = 0;
    return *arrived || !backlog->closing;
}

/* Whatever arrives during one sync makes the next group, so no request waits for a timer. */
static void *run_writer(void *backlog)
{
    struct delivery *arrived;
    for (bool seal_wanted; await_work(backlog, &arrived, &seal_wanted);) {
        if (seal_wanted)
            seal(backlog);
        while (arrived)
            arrived = commit_some(backlog, arrived);
    }
    return NULL;
}

struct backlog *backlog_start(const struct backlog_config *config, struct segments found)
{
    struct backlog *backlog = must_alloc(sizeof *backlog);
    backlog->config = config;
    backlog->appender = (struct appender){.folder = config->folder, .fd = -1, .seal.fd = -1};
    backlog->failing = must_have(json_object());
    backlog->reserve.folder = config->folder;
    for (size_t i = 0; i < found.count; i++) {
        const struct segment *segment = &found.items[i];
        grow(backlog, hold(backlog, segment), segment->size, uuid_time_ms(&segment->id));
        backlog->newest->front.sealed = true;
        backlog->appender.segment.number = segment->number;
    }
    backlog_keep_reserve(backlog);
    backlog->writer = thread_start("buffer", run_writer, backlog);
    return backlog;
}

void backlog_close(struct backlog *backlog)
{
    if (!backlog)
        return;
    {
        LOCKED(&backlog->mutex);
        backlog->closing = true;
        pthread_cond_signal(&backlog->writer_wakes);
    }
    pthread_join(backlog->writer, NULL);
    appender_close(&backlog->appender);
    if (!backlog->oldest)
        reserve_spend(&backlog->reserve, UINT64_MAX);
    backlog_rewind(backlog);
    while (backlog->oldest)
        backlog_drop_front(backlog);
    json_decref(backlog->failing);
    free(backlog);
}

static bool enqueue(struct backlog *backlog, struct delivery *delivery)
{
    uint64_t bytes = entry_size(delivery->parcel);
    delivery->next = NULL;
    LOCKED(&backlog->mutex);
    bool is_failing = json_object_get(backlog->failing, delivery->parcel->table) != NULL;
    if (!check_room(backlog, is_failing, &delivery->error))
        return false;
    *(backlog->queue ? &backlog->queue_last->next : &backlog->queue) = delivery;
    backlog->queue_last = delivery;
    backlog->promised_bytes += bytes;
    if (backlog->queued++ == 0)
        pthread_cond_signal(&backlog->writer_wakes);
    return true;
}

void backlog_append(struct backlog *backlog, struct delivery *delivery)
{
    if (!enqueue(backlog, delivery))
        delivery_finish(backlog->config->sink, delivery, OUTCOME_RETRY);
}

struct backlog_status backlog_status(struct backlog *backlog)
{
    LOCKED(&backlog->mutex);
    int64_t now = clock_now_ms();
    struct backlog_status status = {.bytes = backlog->disk_bytes};
    for (const struct held_segment *held = backlog->oldest; held; held = held->next) {
        status.bytes -= held->delivered;
        if (held->delivered < held->front.segment.size)
            status.age_ms = MAX(status.age_ms, now - held->waiting_since_ms);
    }
    status.error = backlog->failure;
    status.accepting = clock_steady_ms() >= backlog->failing_until_ms &&
                       check_room(backlog, json_object_size(backlog->failing) > 0, &status.error);
    return status;
}

void backlog_hurry(struct backlog *backlog)
{
    LOCKED(&backlog->mutex);
    want_seal(backlog);
    backlog->hurried = true;
    pthread_cond_signal(&backlog->drain_wakes);
}

void backlog_dismiss(struct backlog *backlog)
{
    LOCKED(&backlog->mutex);
    backlog->dismissed = true;
    pthread_cond_signal(&backlog->drain_wakes);
}

enum backlog_turn backlog_await(struct backlog *backlog, bool eager, int64_t retry_ms,
                                struct backlog_front *front)
{
    LOCKED(&backlog->mutex);
    backlog->drain_is_eager = eager;
    while (!backlog->dismissed) {
        const struct held_segment *held = *front_link(backlog);
        int64_t now = clock_steady_ms();
        bool is_young = held && now < held->due_ms;
        if (held && !held->front.sealed && !is_young)
            want_seal(backlog);
        if (held && (held->front.sealed || (eager && backlog->seen < held->front.segment.size))) {
            *front = held->front;
            front->is_oldest = held == backlog->oldest;
            front->is_newest = held == backlog->newest;
            return TURN_SEGMENT;
        }
        bool is_due = retry_ms && (backlog->hurried || now >= retry_ms);
        backlog->hurried = false;
        if (is_due)
            return TURN_RETRY;
        int64_t deadline = MIN(is_young ? held->due_ms : INT64_MAX, retry_ms ? retry_ms : INT64_MAX);
        if (deadline < INT64_MAX)
            cond_wait_until(&backlog->drain_wakes, &backlog->mutex, deadline);
        else
            pthread_cond_wait(&backlog->drain_wakes, &backlog->mutex);
    }
    return TURN_DISMISSED;
}

void backlog_pause(struct backlog *backlog, int64_t duration_ms)
{
    int64_t deadline = clock_steady_ms() + duration_ms;
    LOCKED(&backlog->mutex);
    backlog->drain_is_eager = false;
    while (!backlog->dismissed && !backlog->hurried &&
           cond_wait_until(&backlog->drain_wakes, &backlog->mutex, deadline))
        continue;
    backlog->hurried = false;
}

void backlog_advance(struct backlog *backlog, uint64_t offset, int64_t time_ms)
{
    LOCKED(&backlog->mutex);
    struct held_segment *held = *front_link(backlog);
    held->delivered = offset;
    held->waiting_since_ms = MAX(held->waiting_since_ms, time_ms);
}

void backlog_pass_front(struct backlog *backlog, const struct backlog_front *front)
{
    LOCKED(&backlog->mutex);
    backlog->seen = front->sealed ? 0 : front->segment.size;
    if (front->sealed)
        backlog->passed = *front_link(backlog);
}

void backlog_set_failing(struct backlog *backlog, json_t *tables, bool only_these)
{
    LOCKED(&backlog->mutex);
    if (only_these)
        json_object_clear(backlog->failing);
    json_object_update(backlog->failing, tables);
}

void backlog_rewind(struct backlog *backlog)
{
    LOCKED(&backlog->mutex);
    backlog->passed = NULL;
    backlog->seen = 0;
}

bool backlog_spend_reserve(struct backlog *backlog)
{
    return reserve_spend(&backlog->reserve, 2 * room_to_drain(backlog, 0));
}

void backlog_keep_reserve(struct backlog *backlog)
{
    uint64_t room = room_to_drain(backlog, 0);
    if (room > SPARE_DISK_BYTES) /* or else there is nothing to drain */
        reserve_keep(&backlog->reserve, room);
}

void backlog_drop_front(struct backlog *backlog)
{
    LOCKED(&backlog->mutex);
    struct held_segment **link = front_link(backlog);
    SCOPED(heap_release) struct held_segment *gone = *link;
    backlog->disk_bytes -= gone->front.segment.size;
    backlog->seen = 0;
    *link = gone->next;
    if (!gone->next)
        backlog->newest = backlog->passed;
    if (gone->front.segment.size < backlog->largest_segment || backlog->closing)
        return;
    backlog->largest_segment = 0;
    for (const struct held_segment *held = backlog->oldest; held; held = held->next)
        backlog->largest_segment = MAX(backlog->largest_segment, held->front.segment.size);
}
