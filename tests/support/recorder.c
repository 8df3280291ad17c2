/* Preloaded into Landfall to append each call that changes a file or a folder, each sync and each reply to
 * the file that DISK_TRACE names. power.py reads it. A call and its entry are made under one lock, which
 * processes share, so the entries are in the order in which things happened. */
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/magic.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/uio.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))
#define LOCKED __attribute__((cleanup(unlock), unused)) int locked = lock()

/* Long enough for other requests to come and share the next one. */
enum { SYNC_US = 1000, MAX_FRAMES = 8 };

/* `size` bytes follow. Files and folders go by their inodes. */
struct entry {
    char call[8];
    uint64_t inode, number, size;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int trace = -1;
static dev_t device;

__attribute__((constructor)) static void open_trace(void)
{
    struct stat status;
    trace = REAL(open64)(getenv("DISK_TRACE"), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (trace < 0 || fstat(trace, &status) < 0)
        abort();
    device = status.st_dev;
}

static int lock(void)
{
    pthread_mutex_lock(&mutex);
    return TEMP_FAILURE_RETRY(flock(trace, LOCK_EX));
}

static void unlock(const int *locked)
{
    (void)locked;
    flock(trace, LOCK_UN);
    pthread_mutex_unlock(&mutex);
}

static void enter(const char *call, uint64_t inode, uint64_t number, const void *bytes, size_t size)
{
    struct entry entry = {.inode = inode, .number = number, .size = size};
    memcpy(entry.call, call, strlen(call));
    struct iovec parts[] = {{&entry, sizeof entry}, {(void *)bytes, size}};
    if (REAL(writev)(trace, parts, 2) != (ssize_t)(sizeof entry + size))
        abort();
}

/* 0 for what is not there, or is on another disk than the trace. */
static uint64_t inode_at(int folder, const char *path)
{
    struct stat status;
    int saved = errno;
    bool is_ours = fstatat(folder, path, &status, AT_EMPTY_PATH) == 0 && status.st_dev == device;
    errno = saved;
    return is_ours ? status.st_ino : 0;
}

static uint64_t inode_of(int fd)
{
    return fd > STDERR_FILENO ? inode_at(fd, "") : 0;
}

/* The entry has the folder, the inode that the name now has, and the name. */
static void enter_name(const char *call, int folder, const char *path)
{
    char parent[PATH_MAX], whole[PATH_MAX];
    snprintf(parent, sizeof parent, "%s", path);
    snprintf(whole, sizeof whole, "%s", path);
    const char *name = basename(whole);
    enter(call, inode_at(folder, dirname(parent)), inode_at(folder, path), name, strlen(name));
}

static int named(int result, const char *call, int folder, const char *path)
{
    if (result == 0)
        enter_name(call, folder, path);
    return result;
}

static int open_under(int folder, const char *path, int flags, va_list rest)
{
    bool is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = flags & O_CREAT || is_nameless ? va_arg(rest, mode_t) : 0;
    if (!is_nameless && !(flags & (O_CREAT | O_TRUNC)))
        return REAL(openat64)(folder, path, flags, mode);
    LOCKED;
    uint64_t before = inode_at(folder, path);
    int fd = REAL(openat64)(folder, path, flags, mode);
    if (fd >= 0 && is_nameless)
        enter("tmpfile", inode_of(fd), 0, NULL, 0);
    else if (fd >= 0 && !before)
        enter_name("create", folder, path);
    else if (fd >= 0 && flags & O_TRUNC)
        enter("resize", before, 0, NULL, 0);
    return fd;
}

int open64(const char *file, int oflag, ...)
{
    va_list rest;
    va_start(rest, oflag);
    int opened = open_under(AT_FDCWD, file, oflag, rest);
    va_end(rest);
    return opened;
}

int openat64(int fd, const char *file, int oflag, ...)
{
    va_list rest;
    va_start(rest, oflag);
    int opened = open_under(fd, file, oflag, rest);
    va_end(rest);
    return opened;
}

int mkdir(const char *path, mode_t mode)
{
    LOCKED;
    return named(REAL(mkdir)(path, mode), "mkdir", AT_FDCWD, path);
}

int linkat(int fromfd, const char *from, int tofd, const char *to, int flags)
{
    LOCKED;
    return named(REAL(linkat)(fromfd, from, tofd, to, flags), "link", tofd, to);
}

int unlinkat(int fd, const char *name, int flag)
{
    LOCKED;
    return named(REAL(unlinkat)(fd, name, flag), "unlink", fd, name);
}

int unlink(const char *name)
{
    return unlinkat(AT_FDCWD, name, 0);
}

int rmdir(const char *path)
{
    return unlinkat(AT_FDCWD, path, AT_REMOVEDIR);
}

int renameat2(int oldfd, const char *old, int newfd, const char *new, unsigned flags)
{
    LOCKED;
    return named(named(REAL(renameat2)(oldfd, old, newfd, new, flags), "rename", newfd, new), "renamed",
                 oldfd, old);
}

int rename(const char *old, const char *new)
{
    LOCKED;
    return named(named(REAL(rename)(old, new), "rename", AT_FDCWD, new), "renamed", AT_FDCWD, old);
}

static int resized(int result, int fd)
{
    struct stat status;
    if (result == 0 && fstat(fd, &status) == 0)
        enter("resize", inode_of(fd), (uint64_t)status.st_size, NULL, 0);
    return result;
}

int ftruncate64(int fd, off64_t length)
{
    LOCKED;
    return resized(REAL(ftruncate64)(fd, length), fd);
}

int fallocate64(int fd, int mode, off64_t offset, off64_t len)
{
    LOCKED;
    return resized(REAL(fallocate64)(fd, mode, offset, len), fd);
}

/* An offset of -1 stands for bytes that end at the file's position. */
static ssize_t wrote(ssize_t size, int fd, const void *bytes, off64_t offset)
{
    if (size > 0)
        enter("write", inode_of(fd), (uint64_t)(offset < 0 ? lseek64(fd, 0, SEEK_CUR) - size : offset), bytes,
              (size_t)size);
    return size;
}

ssize_t write(int fd, const void *buf, size_t n)
{
    if (!inode_of(fd))
        return REAL(write)(fd, buf, n);
    LOCKED;
    return wrote(REAL(write)(fd, buf, n), fd, buf, -1);
}

ssize_t pwrite64(int fd, const void *buf, size_t n, off64_t offset)
{
    LOCKED;
    return wrote(REAL(pwrite64)(fd, buf, n, offset), fd, buf, offset);
}

ssize_t sendfile64(int out_fd, int in_fd, off64_t *offset, size_t count)
{
    if (!inode_of(out_fd))
        return REAL(sendfile64)(out_fd, in_fd, offset, count);
    char piece[16 << 10];
    size_t wanted = count < sizeof piece ? count : sizeof piece;
    ssize_t size = offset ? pread64(in_fd, piece, wanted, *offset) : read(in_fd, piece, wanted);
    if (size > 0 && offset)
        *offset += size;
    return size > 0 ? write(out_fd, piece, (size_t)size) : size;
}

ssize_t send(int fd, const void *buf, size_t n, int flags)
{
    LOCKED;
    enter("send", 0, 0, buf, n);
    return REAL(send)(fd, buf, n, flags);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    LOCKED;
    for (size_t i = 0; i < message->msg_iovlen; i++)
        enter("send", 0, 0, message->msg_iov[i].iov_base, message->msg_iov[i].iov_len);
    return REAL(sendmsg)(fd, message, flags);
}

/* A sync covers what came before its beginning, and counts from its end. Both entries have the thread, and
 * the first has the callers, each as an offset and the program or library. */
static int pretend_to_sync(const char *call, int fd)
{
    void *frames[MAX_FRAMES];
    char callers[MAX_FRAMES * (PATH_MAX + 32)];
    int length = 0, count = backtrace(frames, MAX_FRAMES);
    Dl_info in;
    for (int i = 0; i < count && dladdr(frames[i], &in); i++)
        length +=
            sprintf(callers + length, "%tx %s\n", (char *)frames[i] - 1 - (char *)in.dli_fbase, in.dli_fname);
    {
        LOCKED;
        enter(call, inode_of(fd), (uint64_t)gettid(), callers, (size_t)length);
    }
    usleep(SYNC_US);
    LOCKED;
    enter("synced", 0, (uint64_t)gettid(), NULL, 0);
    return 0;
}

int fsync(int fd)
{
    return pretend_to_sync("fsync", fd);
}

int fdatasync(int fildes)
{
    return pretend_to_sync("fsync", fildes);
}

int syncfs(int fd)
{
    return pretend_to_sync("syncfs", fd);
}

/* So that files share a syncfs wherever the tests run. */
int fstatfs64(int fildes, struct statfs64 *buf)
{
    int result = REAL(fstatfs64)(fildes, buf);
    buf->f_type = EXT4_SUPER_MAGIC;
    return result;
}
