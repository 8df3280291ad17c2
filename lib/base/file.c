#include "lib/base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>

#include "lib/base/map.h"
#include "lib/base/thread.h"

#define REPLACEMENT ".replace-"

enum { MAX_LASTING_FOLDERS = 4096 };

static bool fail_to_read(const char *path, struct error *err)
{
    return fail(err, errno == ENOENT ? ERROR_NOT_FOUND : ERROR_UNAVAILABLE, "cannot read %s: %m", path);
}

bool file_read(const char *path, struct buf *out, struct error *err)
{
    SCOPED(fd_release) int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_to_read(path, err);
    for (size_t room = (size_t)status.st_size + 1; buf_reserve(out, room); room = 1) {
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, out->ptr + out->len, out->cap - out->len));
        if (got <= 0)
            return got == 0 || fail_to_read(path, err);
        out->len += (size_t)got;
    }
    return buf_check(out, err);
}

bool fd_write(int fd, struct slice bytes)
{
    while (bytes.len) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, bytes.ptr, bytes.len));
        if (written < 0)
            return false;
        bytes = slice_after(bytes, (size_t)written);
    }
    return true;
}

bool fd_read_at(int fd, void *into, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = TEMP_FAILURE_RETRY(pread(fd, (char *)into + done, size - done, (off_t)(offset + done)));
        if (got == 0)
            errno = EIO;
        if (got <= 0)
            return false;
        done += (size_t)got;
    }
    return true;
}

bool file_replace(const char *path, struct slice content, mode_t mode, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    const char *folder = path_parent(&arena, path);
    const char *hidden = arena_printf(&arena, "%s/" REPLACEMENT "%08x", folder, arc4random());
    SCOPED(fd_release) int fd = open(hidden, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd >= 0 && fd_write(fd, content) && fsync(fd) == 0 && rename(hidden, path) == 0)
        return folder_sync(folder, err);
    fail(err, ERROR_UNAVAILABLE, "cannot write %s: %m", path);
    if (fd >= 0)
        unlink(hidden);
    return false;
}

void file_sweep_replacements(const char *folder)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (slice_starts_with(slice_of(entry->d_name), SLICE(REPLACEMENT)))
            unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
}

bool folder_sync(const char *path, struct error *err)
{
    SCOPED(fd_release) int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return (fd >= 0 && fsync(fd) == 0) || fail(err, ERROR_UNAVAILABLE, "cannot sync folder %s: %m", path);
}

/* The folders that this process knows to outlast a power cut. */
static struct {
    pthread_mutex_t mutex;
    struct map paths;
    struct arena arena;
    size_t noted;
} lasting;

static bool is_lasting(const char *path)
{
    LOCKED(&lasting.mutex);
    return map_get(&lasting.paths, slice_of(path));
}

static void set_lasting(const char *path, bool lasts)
{
    LOCKED(&lasting.mutex);
    if (!lasts) {
        map_remove(&lasting.paths, slice_of(path));
        return;
    }
    if (++lasting.noted % MAX_LASTING_FOLDERS == 0) {
        map_release(&lasting.paths);
        arena_release(&lasting.arena);
    }
    map_put(&lasting.paths, slice_of(arena_text(&lasting.arena, slice_of(path))), &lasting);
}

/* False where neither this process nor one like it can have made the folder. */
static bool may_be_ours(const struct stat *folder, const char *parent)
{
    struct stat status;
    return stat(parent, &status) == 0 && status.st_dev == folder->st_dev && access(parent, R_OK | W_OK) == 0;
}

/* That a folder exists does not show that it would outlast a power cut: whoever made it may not have synced
 * its parent yet, or have been killed first. So the first use of each syncs the whole chain. */
bool folder_make(const char *path, struct error *err)
{
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (exists && !S_ISDIR(status.st_mode))
        return fail(err, ERROR_UNAVAILABLE, "%s is not a folder", path);
    if (exists && is_lasting(path))
        return true;
    SCOPED(arena_release) struct arena arena = {0};
    const char *parent = path_parent(&arena, path);
    bool has_parent = strcmp(parent, path) != 0 && (!exists || may_be_ours(&status, parent));
    if (!exists)
        set_lasting(path, false);
    if (has_parent && !folder_make(parent, err))
        return false;
    if (!exists && mkdir(path, 0777) < 0 && errno != EEXIST)
        return fail(err, ERROR_UNAVAILABLE, "cannot make folder %s: %m", path);
    if (has_parent && !folder_sync(parent, err))
        return false;
    set_lasting(path, true);
    return true;
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

bool folder_list(const char *path, struct arena *arena, struct strings *out, struct error *err)
{
    struct dirent **entries;
    int count = scandir(path, &entries, is_visible, alphasort);
    if (count < 0)
        return fail_to_read(path, err);
    *out = (struct strings){arena_alloc(arena, (size_t)count * sizeof *out->items), (size_t)count};
    for (int i = 0; i < count; i++) {
        out->items[i] = arena_text(arena, slice_of(entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
    return true;
}

const char *path_join(struct arena *arena, const char *folder, const char *path)
{
    if (path[0] == '/' || strcmp(folder, ".") == 0)
        return arena_text(arena, slice_of(path));
    return arena_printf(arena, "%s/%s", folder, path);
}

const char *path_parent(struct arena *arena, const char *path)
{
    return dirname(arena_text(arena, slice_of(path)));
}
