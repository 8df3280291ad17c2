/* Preloaded into the server to make chosen file calls go wrong. Each call consults the file that
 * DISK_FAULTS names, so a test can break and mend the disk while the server runs.
 * Its one line is "CALL PATH-PATTERN ACTION": an errno, "kill" or "hang". */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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
    close(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
}

/* The errno to fail with, or 0. */
static int fault_at(const char *call, const char *path)
{
    int saved = errno, fault = 0;
    for (char action[16]; !fault && find_rule(call, path, action); usleep(5000)) {
        leave_mark();
        if (strcmp(action, "kill") == 0)
            raise(SIGKILL);
        fault = (int)strtol(action, NULL, 10);
    }
    errno = fault ? fault : saved;
    return fault;
}

static int fault_on(const char *call, int fd)
{
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && path[0] == '/' ? fault_at(call, path) : 0;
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
