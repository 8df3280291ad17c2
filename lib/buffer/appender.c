#include "lib/buffer/appender.h"

#include <errno.h>
#include <fcntl.h>

#include "lib/base/clock.h"

/* Small parcels share a write; content larger than this is written from where it lies. */
enum { WRITE_BYTES = 128 << 10 };

static bool fail_to_write(const struct appender *appender, struct error *err)
{
    return fail(err, ERROR_UNAVAILABLE, "cannot write %s/%s: %m", appender->folder,
                segment_name(&appender->segment).text);
}

static bool begin_segment(struct appender *appender, struct error *err)
{
    appender->segment = (struct segment){appender->segment.number + 1, uuid_new(clock_now_ms())};
    SCOPED(heap_release) char *path = segment_path(appender->folder, &appender->segment);
    appender->fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return appender->fd >= 0 ? folder_sync(appender->folder, err) : fail_to_write(appender, err);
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

static bool write_group(struct appender *appender, const struct delivery *group, struct error *err)
{
    uint64_t size = appender->segment.size;
    for (; group; group = group->next) {
        if (!write_parcel(appender, group->parcel))
            return fail_to_write(appender, err);
        size += entry_size(group->parcel);
    }
    if (!write_pending(appender) || fdatasync(appender->fd) < 0)
        return fail_to_write(appender, err);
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
    fd_release(&appender->fd);
    appender->fd = -1;
    buf_release(&appender->pending);
}
