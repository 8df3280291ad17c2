#include "lib/buffer/reserve.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/statvfs.h>

#include "lib/base/thread.h"

uint64_t disk_room(const char *folder)
{
    struct statvfs disk;
    return statvfs(folder, &disk) == 0 && disk.f_blocks ? (uint64_t)disk.f_bavail * disk.f_frsize
                                                        : UINT64_MAX;
}

static char *path_of(const struct reserve *reserve)
{
    return must_printf("%s/reserve", reserve->folder);
}

void reserve_keep(struct reserve *reserve, uint64_t bytes)
{
    LOCKED(&reserve->mutex);
    if (bytes <= reserve->bytes)
        return;
    /* A quarter more, so that a growing segment comes here seldom. */
    bytes = reserve->bytes + MIN(bytes + bytes / 4 - reserve->bytes, disk_room(reserve->folder));
    SCOPED(heap_release) char *path = path_of(reserve);
    SCOPED(fd_release) int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    /* Not posix_fallocate(), which on a file system that lacks the call would write it all as requests wait.
     */
    if (fd >= 0 && bytes)
        fallocate(fd, 0, 0, (off_t)bytes);
    reserve->bytes = bytes;
}

bool reserve_spend(struct reserve *reserve, uint64_t bytes)
{
    LOCKED(&reserve->mutex);
    SCOPED(heap_release) char *path = path_of(reserve);
    if (disk_room(reserve->folder) >= bytes || unlink(path) < 0)
        return false;
    reserve->bytes = 0;
    return true;
}
