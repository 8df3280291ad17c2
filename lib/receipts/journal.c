#include "lib/receipts/journal.h"

#include <endian.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "lib/base/clock.h"
#include "lib/base/digest.h"
#include "lib/base/file.h"
#include "lib/base/log.h"
#include "lib/base/thread.h"
#include "lib/base/trouble.h"
#include "lib/state/folder_format.h"

#define SUFFIX ".notes"
#define JOURNAL_TROUBLE STATE_TROUBLE("receipts")

enum { MAX_FILE_BYTES = 2 << 20, MAX_BYTES_IN_MEMORY = 16 << 20 };

/* Notes that no one waits for gather this long. No one waits for a write that has taken the second. */
enum { GATHER_MS = 10, PATIENCE_MS = 1000 };

struct frame_head {
    uint32_t size, checksum; /* little-endian */
};

struct journal {
    const char *folder;
    int64_t max_bytes;
    _Atomic int64_t overdue_ms; /* on the steady clock; 0 between writes */

    pthread_mutex_t file_mutex; /* for the next three, and taken before the other */
    int fd;
    size_t file_bytes;
    struct buf frame; /* not yet written */

    pthread_mutex_t mutex; /* for the rest */
    pthread_cond_t wakes;
    struct note_run queue;
    struct receipt_waiter *waiters, *in_hand; /* for the queue, and for the frame */
    pthread_t writer;
    bool has_writer, is_closing, has_dropped;
};

static uint32_t checksum_of(struct slice run)
{
    return htole32(crc32_of(0, run));
}

static void report_loss(const char *why)
{
    log_event(LOG_ERROR, "receipts_lost", LOG_TEXT("message", why));
}

static void tell(struct receipt_waiter *waiter)
{
    for (struct receipt_waiter *next; waiter; waiter = next) {
        next = waiter->next;
        waiter->done(waiter);
    }
}

static struct receipt_waiter *take_waiters(struct journal *journal, struct receipt_waiter **list)
{
    LOCKED(&journal->mutex);
    struct receipt_waiter *taken = *list;
    *list = NULL;
    return taken;
}

static bool is_notes(const char *name)
{
    return slice_ends_with(slice_of(name), SLICE(SUFFIX));
}

/* Only a long outage of the database lets files pile up. */
static void trim(const struct journal *journal)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct strings names = {0};
    int64_t bytes = 0;
    folder_list(journal->folder, &arena, &names, &(struct error){0});
    while (names.count--) {
        const char *path = path_join(&arena, journal->folder, names.items[names.count]);
        struct stat status;
        if (is_notes(path) && stat(path, &status) == 0 && (bytes += status.st_size) > journal->max_bytes &&
            unlink(path) == 0)
            report_loss("the receipts that wait for the database are past receipts.max_bytes");
    }
}

/* Functions from here to journal_flush() need file_mutex. */

static void close_file(struct journal *journal)
{
    fd_release(&journal->fd);
    journal->fd = -1;
    journal->file_bytes = 0;
}

/* Whoever empties the journal may take a new file for a dead writer's, until it is locked. */
static bool open_file(struct journal *journal, struct error *err)
{
    for (struct stat status = {0}; !status.st_nlink;) {
        close_file(journal);
        if (!folder_format_make(journal->folder, JOURNAL_FORMAT, err))
            return false;
        SCOPED(heap_release)
        char *path = must_printf("%s/%s" SUFFIX, journal->folder, uuid_new(clock_now_ms()).text);
        journal->fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (journal->fd < 0 || flock(journal->fd, LOCK_EX) != 0 || fstat(journal->fd, &status) != 0)
            return fail(err, ERROR_UNAVAILABLE, "cannot write %s: %m", path);
    }
    return true;
}

static bool write_frame(struct journal *journal, struct error *err)
{
    struct buf *frame = &journal->frame;
    if (journal->fd < 0 && !open_file(journal, err))
        return false;
    struct slice run = slice_after(buf_slice(frame), sizeof(struct frame_head));
    memcpy(frame->ptr, &(struct frame_head){htole32((uint32_t)run.len), checksum_of(run)},
           sizeof(struct frame_head));
    if (!fd_write(journal->fd, buf_slice(frame)))
        return fail(err, ERROR_UNAVAILABLE, "cannot write to %s: %m", journal->folder);
    journal->file_bytes += frame->len;
    buf_release(frame);
    return true;
}

static void take_queue(struct journal *journal)
{
    struct buf *frame = &journal->frame;
    LOCKED(&journal->mutex);
    struct buf *queue = &journal->queue.bytes;
    if (queue->len && !frame->len)
        buf_add(frame, (struct slice){(const char *)&(struct frame_head){0}, sizeof(struct frame_head)});
    buf_add(frame, buf_slice(queue));
    if (journal->has_dropped || queue->failed || frame->failed || frame->len > 2 * MAX_BYTES_IN_MEMORY)
        report_loss("receipts were dropped, as the state folder does not take them");
    if (queue->failed || frame->failed || frame->len > 2 * MAX_BYTES_IN_MEMORY)
        buf_release(frame);
    buf_release(queue);
    journal->queue = (struct note_run){0};
    journal->in_hand = journal->waiters;
    journal->waiters = NULL;
    journal->has_dropped = false;
}

static bool write_queue(struct journal *journal)
{
    take_queue(journal);
    if (!journal->frame.len)
        return true;
    struct error err;
    journal->overdue_ms = clock_steady_ms() + PATIENCE_MS;
    bool written = write_frame(journal, &err);
    if (written)
        trouble_clear(JOURNAL_TROUBLE);
    else
        trouble_report(JOURNAL_TROUBLE, &err);
    if (!written || journal->file_bytes >= MAX_FILE_BYTES) { /* nothing may follow a torn frame */
        close_file(journal);
        trim(journal);
    }
    journal->overdue_ms = 0;
    return written;
}

static bool flush(struct journal *journal, bool ends_file)
{
    pthread_mutex_lock(&journal->file_mutex);
    bool written = write_queue(journal);
    struct receipt_waiter *waiters = take_waiters(journal, &journal->in_hand);
    if (ends_file)
        close_file(journal);
    pthread_mutex_unlock(&journal->file_mutex);
    tell(waiters);
    return written;
}

bool journal_flush(struct journal *journal)
{
    return flush(journal, false);
}

/* False when it is time to stop. */
static bool await_notes(struct journal *journal)
{
    LOCKED(&journal->mutex);
    while (!journal->queue.bytes.len && !journal->waiters && !journal->is_closing)
        pthread_cond_wait(&journal->wakes, &journal->mutex);
    int64_t due_ms = clock_steady_ms() + GATHER_MS;
    while (!journal->waiters && !journal->is_closing &&
           cond_wait_until(&journal->wakes, &journal->mutex, due_ms))
        continue;
    return !journal->is_closing;
}

static void *run_writer(void *journal)
{
    while (await_notes(journal))
        journal_flush(journal);
    return NULL;
}

static size_t enqueue(struct journal *journal, const struct receipt_note *notes, size_t count,
                      struct receipt_waiter *waiter)
{
    LOCKED(&journal->mutex);
    if (!journal->has_writer)
        journal->writer = thread_start("receipts", run_writer, journal);
    journal->has_writer = true;
    if (!journal->queue.bytes.len || (waiter && !journal->waiters))
        pthread_cond_signal(&journal->wakes);
    journal->has_dropped |= journal->queue.bytes.len > MAX_BYTES_IN_MEMORY;
    for (size_t i = 0; !journal->has_dropped && i < count; i++)
        note_write(&journal->queue, &notes[i]);
    if (waiter) {
        waiter->next = journal->waiters;
        journal->waiters = waiter;
    }
    return journal->queue.bytes.len;
}

size_t journal_add(struct journal *journal, const struct receipt_note *notes, size_t count,
                   struct receipt_waiter *waiter)
{
    size_t queued = enqueue(journal, notes, count, waiter);
    int64_t overdue_ms = journal->overdue_ms;
    if (waiter && overdue_ms && clock_steady_ms() >= overdue_ms) {
        tell(take_waiters(journal, &journal->in_hand));
        tell(take_waiters(journal, &journal->waiters));
    }
    return queued;
}

void journal_sync(struct journal *journal)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct strings names = {0};
    struct error ignored;
    journal_flush(journal);
    folder_list(journal->folder, &arena, &names, &ignored);
    bool has_notes = false;
    for (size_t i = 0; i < names.count; i++) {
        const char *path = path_join(&arena, journal->folder, names.items[i]);
        SCOPED(fd_release) int fd = is_notes(path) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
        has_notes |= fd >= 0 && fdatasync(fd) == 0;
    }
    if (has_notes)
        folder_sync(journal->folder, &ignored);
}

bool journal_was_used(struct journal *journal)
{
    LOCKED(&journal->mutex);
    return journal->has_writer;
}

/* Leaves only the runs, up to a frame that a crash has torn. */
static void strip_frames(struct buf *file)
{
    struct slice rest = buf_slice(file);
    file->len = 0;
    for (struct frame_head head; rest.len >= sizeof head;) {
        memcpy(&head, rest.ptr, sizeof head);
        struct slice run = {rest.ptr + sizeof head, le32toh(head.size)};
        if (run.len > rest.len - sizeof head || checksum_of(run) != head.checksum)
            return;
        rest = slice_after(rest, sizeof head + run.len);
        memmove(file->ptr + file->len, run.ptr, run.len);
        file->len += run.len;
    }
}

static bool empty_file(const char *path, bool peeks, journal_taker *take, void *context, struct error *err)
{
    SCOPED(fd_release) int fd = open(path, O_RDONLY | O_CLOEXEC);
    /* Shared, so that two who empty it do not each take the other for its writer. */
    bool is_finished = fd < 0 || flock(fd, LOCK_SH | LOCK_NB) == 0;
    if (!is_finished && !peeks)
        return true;
    SCOPED(buf_release) struct buf notes = {0};
    if (!file_read(path, &notes, err))
        return err->kind == ERROR_NOT_FOUND;
    strip_frames(&notes);
    if (notes.len && !take(context, buf_slice(&notes), err))
        return false;
    if (is_finished)
        unlink(path);
    return true;
}

bool journal_empty(struct journal *journal, bool peeks, journal_taker *take, void *context, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct strings names = {0};
    bool written = flush(journal, true);
    if (!folder_list(journal->folder, &arena, &names, err) && err->kind != ERROR_NOT_FOUND)
        return false;
    for (size_t i = 0; i < names.count; i++)
        if (is_notes(names.items[i]) &&
            !(folder_format_check(journal->folder, JOURNAL_FORMAT, err) &&
              empty_file(path_join(&arena, journal->folder, names.items[i]), peeks, take, context, err)))
            return false;
    return written || fail(err, ERROR_UNAVAILABLE, "cannot write to %s", journal->folder);
}

struct journal *journal_open(const char *folder, int64_t max_bytes)
{
    struct journal *journal = must_alloc(sizeof *journal);
    *journal = (struct journal){folder, max_bytes, .fd = -1};
    return journal;
}

void journal_close(struct journal *journal)
{
    {
        LOCKED(&journal->mutex);
        journal->is_closing = true;
        pthread_cond_signal(&journal->wakes);
    }
    if (journal->has_writer) {
        pthread_join(journal->writer, NULL);
        journal_sync(journal);
    }
    close_file(journal);
    buf_release(&journal->frame);
    free(journal);
}
