/* Preloaded into the server to make chosen file calls go wrong. Each call consults the file that
 * DISK_FAULTS names, so a test can break and mend the disk while the server runs.
 * Its one line is "CALL PATH-PATTERN ACTION": an errno, "kill" or "hang". For a read, "ERRNO@OFFSET" fails
 * only those that take in that byte. "kill@N" lets the calls before the Nth pass. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static bool find_rule(const char *call, const char *path, char action[16])
{
    const char *rules = getenv("DISK_FAULTS");
    FILE *file = rules ? fopen(rules, "re") : NULL;
    if (!file)
        return false;
    char name[16], pattern[256];
    bool is_whole = fscanf(file, "%15s %255s %15s", name, pattern, action) == 3;
    fclose(file);
    return is_whole && strcmp(name, call) == 0 && fnmatch(pattern, path, 0) == 0;
}

/* Tells the test, by way of a file beside the rules. */
static void leave_mark(void)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s.struck", getenv("DISK_FAULTS"));
    close(REAL(open64)(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
}

/* The errno to fail with, or 0. */
static int fault_at(const char *call, const char *path)
{
    static _Atomic long calls;
    int saved = errno, fault = 0;
    for (char action[16]; !fault && find_rule(call, path, action); usleep(5000)) {
        if (strncmp(action, "kill@", 5) == 0 && ++calls < strtol(action + 5, NULL, 10))
            break;
        leave_mark();
        if (strncmp(action, "kill", 4) == 0)
            raise(SIGKILL);
        fault = (int)strtol(action, NULL, 10);
    }
    errno = fault ? fault : saved;
    return fault;
}

static bool path_of(int fd, char path[PATH_MAX])
{
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(fd == AT_FDCWD ? "/proc/self/cwd" : link, path, PATH_MAX - 1);
    path[length > 0 ? length : 0] = '\0';
    return path[0] == '/';
}

static int fault_on(const char *call, int fd)
{
    char path[PATH_MAX];
    return path_of(fd, path) ? fault_at(call, path) : 0;
}

static int fault_under(const char *call, int folder_fd, const char *name)
{
    char folder[PATH_MAX], path[2 * PATH_MAX];
    if (name[0] == '/' || !path_of(folder_fd, folder))
        return fault_at(call, name);
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return fault_at(call, path);
}

/* Like a disk that fills up, it keeps the start of what it refuses. */
ssize_t write(int fd, const void *buf, size_t n)
{
    int fault = fault_on("write", fd);
    ssize_t written = REAL(write)(fd, buf, fault ? n / 2 : n);
    if (!fault)
        return written;
    errno = fault;
    return -1;
}

ssize_t send(int fd, const void *buf, size_t n, int flags)
{
    return fault_at("send", "socket") ? -1 : REAL(send)(fd, buf, n, flags);
}

/* For the call "space", the action is "FREE/SIZE" in MiB. */
int statvfs64(const char *file, struct statvfs64 *buf)
{
    char action[16], *size;
    int result = REAL(statvfs64)(file, buf);
    if (result == 0 && find_rule("space", file, action)) {
        buf->f_frsize = 1 << 20;
        buf->f_bavail = strtoul(action, &size, 10);
        buf->f_blocks = strtoul(size + 1, NULL, 10);
    }
    return result;
}

int fsync(int fd)
{
    return fault_on("sync", fd) ? -1 : REAL(fsync)(fd);
}

int fdatasync(int fildes)
{
    return fault_on("sync", fildes) ? -1 : REAL(fdatasync)(fildes);
}

int syncfs(int fd)
{
    return fault_on("sync", fd) ? -1 : REAL(syncfs)(fd);
}

int unlink(const char *name)
{
    return fault_at("unlink", name) ? -1 : REAL(unlink)(name);
}

/* The server is built for large files, so it calls the functions that end in 64. */

ssize_t pread64(int fd, void *buf, size_t nbytes, off64_t offset)
{
    char path[PATH_MAX], action[16];
    if (path_of(fd, path) && find_rule("read", path, action)) {
        const char *at = strchr(action, '@');
        off64_t bad = at ? strtoll(at + 1, NULL, 10) : offset;
        if (bad >= offset && bad < offset + (off64_t)nbytes && fault_at("read", path))
            return -1;
    }
    return REAL(pread64)(fd, buf, nbytes, offset);
}

static int open_under(int folder_fd, const char *name, int flags, va_list rest)
{
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    return fault_under("open", folder_fd, name) ? -1 : REAL(openat64)(folder_fd, name, flags, mode);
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

/* A rule for a rename is about the new name. */
int rename(const char *old, const char *new)
{
    return fault_under("rename", AT_FDCWD, new) ? -1 : REAL(rename)(old, new);
}

int renameat2(int oldfd, const char *old, int newfd, const char *new, unsigned flags)
{
    return fault_under("rename", newfd, new) ? -1 : REAL(renameat2)(oldfd, old, newfd, new, flags);
}
