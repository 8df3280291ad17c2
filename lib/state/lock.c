#include "lib/state/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>

#include "lib/base/file.h"

static int lock(const char *state_folder, const char *name, int kind, struct error *err)
{
    SCOPED(heap_release) char *folder = must_printf("%s/locks", state_folder);
    SCOPED(heap_release) char *path = must_printf("%s/%s", folder, name);
    if (!folder_make(folder, err))
        return -1;
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (fd >= 0 && flock(fd, kind | LOCK_NB) == 0)
        return fd;
    if (errno == EWOULDBLOCK)
        fail(err, ERROR_CONFLICT, "%s is in use by another run", name);
    else
        fail(err, ERROR_UNAVAILABLE, "cannot lock %s: %m", path);
    fd_release(&fd);
    return -1;
}

int lock_take(const char *state_folder, const char *name, struct error *err)
{
    return lock(state_folder, name, LOCK_EX, err);
}

int lock_share(const char *state_folder, const char *name, struct error *err)
{
    return lock(state_folder, name, LOCK_SH, err);
}
