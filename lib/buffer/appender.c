#include "lib/buffer/appender.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/buffer/column_files.h"

/* Small parcels share a write; content larger than this is written from where it lies. */
enum { WRITE_BYTES = 128 << 10 };

static bool fail_to_write(const struct appender *appender, struct error *err)
{
    return fail(err, ERROR_UNAVAILABLE, "cannot write %s/%s: %m", appender->folder,
                segment_name(&appender->segment).text);
}

/* 0 if there is no such file. */
static ino_t inode_at(const char *path)
{
    struct statx status;
    return statx(AT_FDCWD, path, 0, STATX_INO, &status) == 0 ? status.stx_ino : 0;
}

static bool begin_segment(struct appender *appender, struct error *err)
{
    appender->segment = (struct segment){appender->segment.number + 1, uuid_new(clock_now_ms())};
    SCOPED(heap_release) char *path = segment_path(appender->folder, &appender->segment);
    appender->fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (appender->fd < 0)
        return fail_to_write(appender, err);
    appender->inode = inode_at(path);
    return folder_sync(appender->folder, err);
}

/* Writes to a file that has been deleted succeed, into nothing. Until it is closed it can still be copied. */
static bool keep_in_place(struct appender *appender, uint64_t size, struct error *err)
{
    SCOPED(heap_release) char *path = segment_path(appender->folder, &appender->segment);
    if (appender->was_restored || inode_at(path) == appender->inode)
        return true;
    SCOPED(heap_release) char *partial = must_printf("%s/.restoring", appender->folder);
    SCOPED(fd_release) int fd = open(partial, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    off_t copied = 0;
    while (fd >= 0 && (uint64_t)copied < size &&
           sendfile(fd, appender->fd, &copied, size - (uint64_t)copied) > 0)
        continue;
    if ((uint64_t)copied < size || fdatasync(fd) < 0 || rename(partial, path) < 0)
        return fail(err, ERROR_UNAVAILABLE, "%s was removed while in use, and cannot be put back: %m", path);
    log_event(LOG_ERROR, "buffer_segment_restored", LOG_TEXT("file", path),
              LOG_TEXT("message", "the open segment of a disk buffer was removed, and has been put back"));
    appender->was_restored = true;
    return folder_sync(appender->folder, err);
}

static bool write_pending(struct appender *appender)
{
    struct slice bytes = buf_slice(&appender->pending);
    appender->pending.len = 0;
    errno = ENOMEM;
    return !appender->pending.failed && fd_write(appender->fd, bytes);
}

static bool write_parcel(struct appender *appender, const struct parcel *parcel)
{
    entry_begin(&appender->pending, segment_marker(&appender->segment), parcel);
    if (parcel->content.bytes.len >= WRITE_BYTES)
        return write_pending(appender) && fd_write(appender->fd, parcel->content.bytes);
    buf_add(&appender->pending, parcel->content.bytes);
    return appender->pending.len < WRITE_BYTES || write_pending(appender);
}

/* Before the first entry that names them. */
static bool save_columns(struct appender *appender, const struct columns *columns, struct error *err)
{
    if (!columns || json_object_get(appender->saved_columns, columns->id.text))
        return true;
    if (!appender->saved_columns)
        appender->saved_columns = must_have(json_object());
    json_object_set_new(appender->saved_columns, columns->id.text, json_true());
    return column_files_save(appender->folder, columns, err);
}

static bool write_group(struct appender *appender, const struct delivery *group, struct error *err)
{
    uint64_t size = appender->segment.size;
    for (const struct delivery *each = group; each; each = each->next) {
        if (!save_columns(appender, each->parcel->columns, err))
            return false;
        if (!write_parcel(appender, each->parcel))
            return fail_to_write(appender, err);
        size += entry_size(each->parcel);
    }
    if (!write_pending(appender) || fdatasync(appender->fd) < 0)
        return fail_to_write(appender, err);
    if (!keep_in_place(appender, size, err))
        return false;
    if (!appender->segment.size) /* only now, as a seal says that there is something to miss */
        seal_open(&appender->seal, appender->folder, &appender->segment);
    seal_add_keys(&appender->seal, group, appender->segment.size);
    appender->segment.size = size;
    return true;
}

/* As far as the disk allows, so that a restart does not deliver what its sender was told had failed. */
static void take_back(struct appender *appender)
{
    SCOPED(heap_release) char *path = segment_path(appender->folder, &appender->segment);
    if (!appender->segment.size)
        unlink(path);
    else if (ftruncate(appender->fd, (off_t)appender->segment.size) == 0)
        fdatasync(appender->fd);
}

bool appender_commit(struct appender *appender, const struct delivery *group, struct error *err)
{
    if ((appender->fd >= 0 || begin_segment(appender, err)) && write_group(appender, group, err))
        return true;
    if (appender->fd >= 0)
        take_back(appender);
    appender_close(appender);
    return false;
}

void appender_close(struct appender *appender)
{
    struct error left_to_the_drain;
    if (appender->fd >= 0 && appender->segment.size)
        keep_in_place(appender, appender->segment.size, &left_to_the_drain);
    bool has_seal = appender->seal.fd >= 0;
    seal_close(&appender->seal, appender->segment.size, true);
    if (has_seal) /* for its name, as a stop may follow */
        folder_sync(appender->folder, &left_to_the_drain);
    appender->was_restored = false;
    fd_release(&appender->fd);
    appender->fd = -1;
    buf_release(&appender->pending);
    json_decref(appender->saved_columns);
    appender->saved_columns = NULL;
}
