#include "lib/buffer/aside.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/base/metrics.h"
#include "lib/buffer/segment.h"

static struct metric set_aside_bytes = {
    .name = "landfall_buffer_set_aside_bytes_total",
    .help =
        "Bytes of a disk buffer that were refused, damaged or lost. Its set-aside folder has what is left.",
    .type = METRIC_COUNTER,
    .labels = {"sink"},
};

struct file_consumer {
    struct consumer consumer;
    const char *path;
    int fd;
};

static bool fail_to_write(const char *path, struct error *err)
{
    return fail(err, ERROR_UNAVAILABLE, "cannot write %s: %m", path);
}

static bool write_piece(struct consumer *consumer, struct slice piece, struct error *err)
{
    struct file_consumer *file = CONTAINER_OF(consumer, struct file_consumer, consumer);
    return fd_write(file->fd, piece) || fail_to_write(file->path, err);
}

static const char *folder_of(struct arena *arena, const char *log_folder)
{
    return path_join(arena, log_folder, "set-aside");
}

static bool copy_out(struct scanner *scanner, struct extent extent, const char *folder, const char *path,
                     struct error *err)
{
    SCOPED(heap_release) char *partial = must_printf("%s/.partial", folder);
    SCOPED(fd_release) int fd = open(partial, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    struct file_consumer file = {{write_piece}, path, fd};
    if (fd < 0)
        return fail_to_write(path, err);
    return scanner_copy_remains(scanner, extent, &file.consumer, err) &&
           ((fsync(fd) == 0 && rename(partial, path) == 0) || fail_to_write(path, err)) &&
           folder_sync(folder, err);
}

static void announce(const struct backlog_config *config, const char *event, const char *path,
                     struct extent extent, const char *message)
{
    const char *sink = config->sink->name;
    series_add(metric_series(&set_aside_bytes, LABELS(sink)), (int64_t)extent_size(extent));
    log_event(LOG_ERROR, event, LOG_TEXT("sink", sink), LOG_TEXT("file", path),
              LOG_NUMBER("bytes", extent_size(extent)), LOG_TEXT("message", message));
}

bool aside_keep_refused(const struct backlog_config *config, struct scanner *scanner,
                        const struct parcel *parcel, struct extent content, const char *why,
                        struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    const char *folder = folder_of(&arena, config->folder);
    const char *path = arena_printf(&arena, "%s/%s.%s.%s.refused", folder, parcel->table,
                                    zone_names[parcel->zone], parcel->origin.id.text);
    if (!folder_make(folder, err) || !copy_out(scanner, content, folder, path, err))
        return false;
    announce(config, "buffer_set_aside", path, content, why);
    return true;
}

bool aside_keep_damage(const struct backlog_config *config, struct scanner *scanner,
                       const struct find *damage, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    const struct segment *segment = &scanner->segment;
    const char *folder = folder_of(&arena, config->folder);
    const char *path = arena_printf(&arena, "%s/%s.%" PRIu64 ".%s", folder, segment->id.text,
                                    damage->extent.start, damage->is_blank ? "lost" : "damaged");
    if (!folder_make(folder, err))
        return false;
    /* A disk that has failed to read may yet give the bytes up. */
    const char *whole = arena_printf(&arena, "%s/%s.unreadable", folder, segment->id.text);
    if (scanner->met_bad_block && link(scanner->path, whole) == 0 && !folder_sync(folder, err))
        return false;

    if (access(path, F_OK) < 0) {
        const char *message = arena_printf(&arena,
                                           "part of %s, begun at %s, is %s from byte %" PRIu64
                                           " on: its requests must be sent again\n",
                                           scanner->path, time_format(uuid_time_ms(&segment->id)).text,
                                           damage->is_blank ? "gone" : "damaged", damage->extent.start);
        if (damage->is_blank ? !file_replace(path, slice_of(message), 0666, err)
                             : !copy_out(scanner, damage->extent, folder, path, err))
            return false;
        announce(config, "buffer_damaged", path, damage->extent,
                 arena_text(&arena, (struct slice){message, strlen(message) - 1}));
    }
    struct key_keeper *keeper = config->keys;
    return !keeper || !keeper->forget ||
           seal_forget_keys(config->folder, segment, damage->extent, keeper, config->sink->name, err);
}

bool aside_check(const char *log_folder, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    const char *folder = folder_of(&arena, log_folder);
    struct strings names;
    if (!folder_list(folder, &arena, &names, err))
        return err->kind == ERROR_NOT_FOUND;
    return !names.count || fail(err, ERROR_UNAVAILABLE,
                                "acknowledged requests were lost or could not be delivered: see to the files "
                                "in %s, such as %s, and then remove them",
                                folder, names.items[0]);
}
