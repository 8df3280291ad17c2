#include "lib/buffer/backed_up.h"

#include <errno.h>
#include <fcntl.h>

#include "lib/base/log.h"

#define BACKED_UP_ENDING ".backed-up"
#define RESTORED_ENDING ".restored"
#define SET_ASIDE "set-aside"

static char *note_key(const struct segment *segment)
{
    return must_printf("_backups/v1/%s.delivered", segment->id.text);
}

static bool mark(const char *folder, const struct segment *segment, const char *ending, struct error *err)
{
    SCOPED(heap_release) char *path = segment_side_path(folder, segment, ending);
    SCOPED(fd_release) int fd = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0666);
    return fd >= 0 || fail(err, ERROR_UNAVAILABLE, "cannot write %s: %m", path);
}

static bool is_marked(const char *folder, const struct segment *segment, const char *ending)
{
    SCOPED(heap_release) char *path = segment_side_path(folder, segment, ending);
    return access(path, F_OK) == 0;
}

void segment_unmark(const char *folder, const struct segment *segment)
{
    SCOPED(heap_release) char *backed_up = segment_side_path(folder, segment, BACKED_UP_ENDING);
    SCOPED(heap_release) char *restored = segment_side_path(folder, segment, RESTORED_ENDING);
    unlink(backed_up);
    unlink(restored);
}

struct copy {
    const char *folder;
    log_file_taker *take;
    void *context;
};

static bool is_gone(const char *path, struct error *err)
{
    return errno == ENOENT || fail(err, ERROR_UNAVAILABLE, "cannot read %s: %m", path);
}

static bool copy_file(const struct copy *copy, const char *name, struct error *err)
{
    SCOPED(heap_release) char *path = must_printf("%s/%s", copy->folder, name);
    SCOPED(fd_release) int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? is_gone(path, err) : copy->take(copy->context, name, fd, err);
}

/* What speaks of a segment is read before the segment, which only grows. The mark is made before the segment
 * is opened, and the drain looks for it after removing one, so that they cannot miss each other. */
static bool copy_segment(const struct copy *copy, const struct segment *segment, struct error *err)
{
    SCOPED(heap_release) char *path = segment_path(copy->folder, segment);
    SCOPED(heap_release) char *checkpoint = segment_side_path(copy->folder, segment, CHECKPOINT_ENDING);
    SCOPED(heap_release) char *seal = segment_side_path(copy->folder, segment, SEAL_ENDING);
    if (!mark(copy->folder, segment, BACKED_UP_ENDING, err))
        return false;
    SCOPED(fd_release) int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        return copy_file(copy, basename(checkpoint), err) && copy_file(copy, basename(seal), err) &&
               copy->take(copy->context, basename(path), fd, err);
    if (!is_gone(path, err))
        return false;
    segment_unmark(copy->folder, segment);
    return true;
}

static bool copy_named(const struct copy *copy, const char *within, const char *ending, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct strings names;
    if (!folder_list(path_join(&arena, copy->folder, within), &arena, &names, err))
        return err->kind == ERROR_NOT_FOUND;
    for (size_t i = 0; i < names.count; i++)
        if (slice_ends_with(slice_of(names.items[i]), slice_of(ending)) &&
            !copy_file(copy, path_join(&arena, within, names.items[i]), err))
            return false;
    return true;
}

bool log_back_up(const char *folder, log_file_taker *take, void *context, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    const struct copy copy = {folder, take, context};
    struct segments log;
    if (!copy_file(&copy, "checkpoint.json", err) || !segments_list(folder, &arena, &log, err))
        return false;
    for (size_t i = 0; i < log.count; i++)
        if (!copy_segment(&copy, &log.items[i], err))
            return false;
    return folder_sync(folder, err) && copy_file(&copy, "writer.v1", err) &&
           copy_named(&copy, ".", ".columns", err) && copy_named(&copy, SET_ASIDE, "", err);
}

bool log_mark_restored(const char *folder, struct store *store, struct restored_log *out, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct segments log;
    if (!segments_list(folder, &arena, &log, err))
        return false;
    *out = (struct restored_log){.has_set_aside = access(path_join(&arena, folder, SET_ASIDE), F_OK) == 0};
    for (const struct segment *segment = log.items; log.count--; segment++) {
        bool is_delivered = false;
        if (!mark(folder, segment, BACKED_UP_ENDING, err) || !mark(folder, segment, RESTORED_ENDING, err))
            return false;
        if (!segment_was_delivered(folder, segment, store, &is_delivered, err))
            store = NULL; /* the drain asks again */
        out->delivered += is_delivered;
        if (is_delivered || !segment->size)
            continue;
        out->bytes += segment->size;
        if (!out->waiting++)
            out->since_ms = uuid_time_ms(&segment->id);
    }
    return folder_sync(folder, err);
}

bool segment_was_delivered(const char *folder, const struct segment *segment, struct store *store, bool *out,
                           struct error *err)
{
    *out = false;
    if (!store || !is_marked(folder, segment, RESTORED_ENDING))
        return true;
    SCOPED(heap_release) char *key = note_key(segment);
    *out = store_stat(store, key, &(struct store_entry){0}, err);
    return *out || err->kind == ERROR_NOT_FOUND;
}

bool segment_note_delivered(const char *folder, const struct segment *segment, struct store *store)
{
    if (!store || !is_marked(folder, segment, BACKED_UP_ENDING))
        return false;
    SCOPED(heap_release) char *key = note_key(segment);
    struct put put = {key, {SLICE("A backup holds this segment of a buffer, and it has been delivered.\n")}};
    if (store_put(store, &put))
        return true;
    log_event(LOG_WARNING, "backup_note_failed", LOG_TEXT("file", key),
              LOG_TEXT("message", put.error.message));
    return false;
}
