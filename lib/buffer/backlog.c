#include "lib/buffer/backlog.h"

#include <sys/param.h>
#include <sys/statvfs.h>

#include "lib/base/clock.h"
#include "lib/buffer/appender.h"

enum { MOST_QUEUED = 1 << 16, SPARE_DISK_BYTES = 256 << 10, FAILURE_SHOWS_MS = 10000 };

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

    pthread_mutex_t mutex; /* for all that follows */
    pthread_cond_t writer_wakes, drain_wakes;
    struct delivery *queue, *queue_last;
    size_t queued;
    struct held_segment *oldest, *newest;
    uint64_t disk_bytes, promised_bytes; /* in the segments, and on their way there */
    uint64_t largest_segment;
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

static struct held_segment *hold(struct backlog *backlog, const struct segment *segment)
{
    struct held_segment *held = must_alloc(sizeof *held);
    held->front.segment = (struct segment){segment->number, segment->id};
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

static bool check_room(const struct backlog *backlog, struct error *err)
{
    const struct backlog_config *config = backlog->config;
    if (backlog->disk_bytes + backlog->promised_bytes >= (uint64_t)config->max_bytes)
        return fail(err, ERROR_BUSY, "the disk buffer is full (max_bytes is %lld)",
                    (long long)config->max_bytes);
    return backlog->queued < MOST_QUEUED ||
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

/* A log that took the last of the disk could never be drained: the drain needs room to assemble a segment's
 * file, and a local sink on the same disk as much again. */
static bool check_disk(struct backlog *backlog, uint64_t bytes, struct error *err)
{
    struct statvfs disk;
    if (statvfs(backlog->config->folder, &disk) < 0 || !disk.f_blocks)
        return true;
    uint64_t segment_size = bytes + (backlog->appender.fd >= 0 ? backlog->appender.segment.size : 0);
    LOCKED(&backlog->mutex);
    uint64_t needed = bytes + 2 * MAX(backlog->largest_segment, segment_size) + SPARE_DISK_BYTES;
    if ((uint64_t)disk.f_bavail * disk.f_frsize >= needed)
        return true;
    want_seal(backlog);
    return fail(err, ERROR_UNAVAILABLE, "the disk that holds %s is nearly full", backlog->config->folder);
}

static void note_receipts(const struct backlog_config *config, const struct delivery *group)
{
    for (; config->receipts && group; group = group->next)
        if (group->parcel->receipt.len)
            config->receipts->note(config->receipts, config->sink->name, group->parcel);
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
    grow(backlog, held ? held : hold(backlog, segment), segment->size, clock_now_ms());
}

static void commit(struct backlog *backlog, struct delivery *group, uint64_t bytes)
{
    struct error err;
    bool durable = check_disk(backlog, bytes, &err) && appender_commit(&backlog->appender, group, &err);
    if (durable)
        note_receipts(backlog->config, group); /* before the drain can see the group, and let go of it */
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

/* Commits as many as fit one segment, and returns the rest. */
static struct delivery *commit_some(struct backlog *backlog, struct delivery *first)
{
    /* With at least two segments under max_bytes, one can fill while another drains. */
    uint64_t most = (uint64_t)MIN(backlog->config->file_bytes, backlog->config->max_bytes / 2);
    uint64_t bytes = entry_size(first->parcel);
    if (backlog->appender.fd >= 0 && backlog->appender.segment.size + bytes > most)
        seal(backlog);
    uint64_t used = backlog->appender.fd >= 0 ? backlog->appender.segment.size : 0;

    struct delivery *last = first;
    for (; last->next; last = last->next) {
        uint64_t size = entry_size(last->next->parcel);
        if (used + bytes + size > most)
            break;
        bytes += size;
    }
    struct delivery *rest = last->next;
    last->next = NULL;
    commit(backlog, first, bytes);
    if (backlog->appender.fd >= 0 && backlog->appender.segment.size >= most)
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
    backlog->appender = (struct appender){.folder = config->folder, .fd = -1};
    for (size_t i = 0; i < found.count; i++) {
        const struct segment *segment = &found.items[i];
        grow(backlog, hold(backlog, segment), segment->size, uuid_time_ms(&segment->id));
        backlog->newest->front.sealed = true;
        backlog->appender.segment.number = segment->number;
    }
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
    while (backlog->oldest)
        backlog_drop_front(backlog);
    free(backlog);
}

static bool enqueue(struct backlog *backlog, struct delivery *delivery)
{
    uint64_t bytes = entry_size(delivery->parcel);
    delivery->next = NULL;
    LOCKED(&backlog->mutex);
    if (!check_room(backlog, &delivery->error))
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
    struct backlog_status status = {.bytes = backlog->disk_bytes};
    const struct held_segment *waiting = backlog->oldest;
    if (waiting)
        status.bytes -= waiting->delivered;
    if (waiting && waiting->delivered == waiting->front.segment.size)
        waiting = waiting->next;
    if (waiting)
        status.age_ms = MAX(0, clock_now_ms() - waiting->waiting_since_ms);
    status.error = backlog->failure;
    status.accepting = clock_steady_ms() >= backlog->failing_until_ms && check_room(backlog, &status.error);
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

bool backlog_await(struct backlog *backlog, bool eager, struct backlog_front *front)
{
    LOCKED(&backlog->mutex);
    backlog->drain_is_eager = eager;
    backlog->hurried = false;
    while (!backlog->dismissed) {
        const struct held_segment *oldest = backlog->oldest;
        bool is_young = oldest && clock_steady_ms() < oldest->due_ms;
        if (oldest && !oldest->front.sealed && !is_young)
            want_seal(backlog);
        if (oldest && (oldest->front.sealed || (eager && oldest->delivered < oldest->front.segment.size))) {
            *front = oldest->front;
            return true;
        }
        if (is_young)
            cond_wait_until(&backlog->drain_wakes, &backlog->mutex, oldest->due_ms);
        else
            pthread_cond_wait(&backlog->drain_wakes, &backlog->mutex);
    }
    return false;
}

void backlog_pause(struct backlog *backlog, int64_t duration_ms)
{
    int64_t deadline = clock_steady_ms() + duration_ms;
    LOCKED(&backlog->mutex);
    backlog->drain_is_eager = false;
    while (!backlog->dismissed && !backlog->hurried &&
           cond_wait_until(&backlog->drain_wakes, &backlog->mutex, deadline))
        continue;
}

void backlog_advance(struct backlog *backlog, uint64_t offset, int64_t time_ms)
{
    LOCKED(&backlog->mutex);
    struct held_segment *oldest = backlog->oldest;
    oldest->delivered = offset;
    oldest->waiting_since_ms = MAX(oldest->waiting_since_ms, time_ms);
}

void backlog_drop_front(struct backlog *backlog)
{
    LOCKED(&backlog->mutex);
    SCOPED(heap_release) struct held_segment *gone = backlog->oldest;
    backlog->disk_bytes -= gone->front.segment.size;
    backlog->oldest = gone->next;
    if (!backlog->oldest)
        backlog->newest = NULL;
    if (gone->front.segment.size < backlog->largest_segment || backlog->closing)
        return;
    backlog->largest_segment = 0;
    for (const struct held_segment *held = backlog->oldest; held; held = held->next)
        backlog->largest_segment = MAX(backlog->largest_segment, held->front.segment.size);
}
