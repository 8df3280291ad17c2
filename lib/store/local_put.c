/* How files reach a disk for good: written to a staging folder, synced, moved into place without replacing,
 * and their folder synced. The files of a group share their syncs. */
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/utsname.h>

#include "lib/base/clock.h"
#include "lib/base/map.h"
#include "lib/base/trouble.h"
#include "lib/base/uuid.h"
#include "lib/store/local.h"

/* Another process may share the folder, so only a file that nobody has written to for a while is stale. */
#define STALE_AFTER_MS (10 * MINUTE_MS)

enum { MIN_TO_SHARE_A_SYNC = 3, LARGE_FILE_BYTES = 256 << 10 };

struct staged {
    struct put *put;
    struct uuid name;
    const char *path, *folder;
    bool failed;
};

struct group {
    struct local_store *local;
    struct arena arena;
    int staging;
    struct staged *files;
    size_t count;
};

#define EACH_LIVE_FILE(file, group) \
    for (struct staged *file = (group)->files; file < (group)->files + (group)->count; file++) \
        if (!file->failed)

static void give_up(struct staged *file, const char *verb)
{
    fail(&file->put->error, ERROR_UNAVAILABLE, "cannot %s %s: %m", verb, file->path);
    file->put->result = PUT_FAILED;
    file->failed = true;
}

static void sweep(struct group *group, const char *staging_path)
{
    int64_t due = group->local->next_sweep_ms, now = clock_steady_ms();
    struct strings names;
    struct error ignored;
    if (now < due)
        return;
    group->local->next_sweep_ms = now + STALE_AFTER_MS;
    if (!folder_list(staging_path, &group->arena, &names, &ignored))
        return;
    for (size_t i = 0; i < names.count; i++) {
        struct stat status;
        if (fstatat(group->staging, names.items[i], &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            status.st_mtime * SECOND_MS < clock_earliest_ms() - STALE_AFTER_MS)
            unlinkat(group->staging, names.items[i], 0);
    }
}

static bool open_staging(struct group *group, struct error *err)
{
    const char *path = arena_printf(&group->arena, "%s/" LOCAL_STAGING, group->local->root);
    const int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
    group->staging = open(path, flags);
    /* After the open: should the volume go later, the move from here crosses file systems, and fails. */
    if (!local_check_mount(group->local, err) || (group->staging < 0 && !folder_make(path, err)))
        return false;
    if (group->staging < 0 && (group->staging = open(path, flags)) < 0)
        return fail(err, ERROR_UNAVAILABLE, "cannot open %s: %m", path);
    sweep(group, path);
    return true;
}

/* Linux reports write errors through syncfs from 5.8 on, and on a network or FUSE mount it may do nothing. */
static bool can_trust_syncfs(int fd)
{
    struct utsname system;
    struct statfs mount;
    return uname(&system) == 0 && strverscmp(system.release, "5.8") >= 0 && fstatfs(fd, &mount) == 0 &&
           (mount.f_type == EXT4_SUPER_MAGIC || mount.f_type == XFS_SUPER_MAGIC);
}

static bool write_content(int fd, struct put *put)
{
    const struct content *content = &put->content;
    if (put->fill)
        return put->fill(put, fd);
    if (!content->path)
        return fd_write(fd, content->bytes);
    SCOPED(fd_release) int source = open(content->path, O_RDONLY | O_CLOEXEC);
    ssize_t copied = -1;
    while (source >= 0 && (copied = TEMP_FAILURE_RETRY(sendfile(fd, source, NULL, 1 << 30))) > 0)
        continue;
    return copied == 0;
}

static bool sync_alone(struct local_store *local, int fd)
{
    int64_t start = clock_steady_us();
    bool synced = fsync(fd) == 0;
    local->lone_sync_us = (local->lone_sync_us * 3 + clock_steady_us() - start) / 4 + 1;
    return synced;
}

/* A file that has no name is nobody else's, so on the same disk it is given one instead of being copied. */
static int adopt_nameless(const struct group *group, const struct staged *file)
{
    const char *path = file->put->content.path;
    struct stat status;
    bool is_adopted = path && stat(path, &status) == 0 && status.st_nlink == 0 &&
                      linkat(AT_FDCWD, path, group->staging, file->name.text, AT_SYMLINK_FOLLOW) == 0;
    return is_adopted ? openat(group->staging, file->name.text, O_WRONLY | O_CLOEXEC) : -1;
}

static void stage(struct group *group, struct staged *file, bool sync)
{
    int adopted = adopt_nameless(group, file);
    int fd = adopted >= 0
                 ? adopted
                 : openat(group->staging, file->name.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0 || (adopted < 0 && !write_content(fd, file->put)) || (sync && !sync_alone(group->local, fd)))
        give_up(file, "write");
    /* We will not read it again. Handing its pages back lets the next file reuse them while they are warm. */
    else if (sync &&
             (file->put->fill || file->put->content.path || file->put->content.bytes.len >= LARGE_FILE_BYTES))
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    if (fd >= 0 && close(fd) < 0 && !file->failed)
        give_up(file, "write");
}

static void sync_together(struct group *group)
{
    int64_t start = clock_steady_us();
    if (syncfs(group->staging) < 0) {
        EACH_LIVE_FILE (file, group)
            give_up(file, "sync");
    }
    /* syncfs also waits for what other programs have written. When that makes it the slower way, rest it. */
    int64_t end = clock_steady_us();
    int64_t excess = end - start - 2 * (int64_t)group->count * group->local->lone_sync_us;
    if (excess > 20000)
        group->local->shared_sync_from_us = end + 4 * excess;
}

static int move(const struct group *group, const struct staged *file)
{
    const char *name = file->name.text;
    if (renameat2(group->staging, name, AT_FDCWD, file->path, file->put->replace ? 0 : RENAME_NOREPLACE) == 0)
        return 0;
    /* NFS lacks the flag, but a hard link refuses to replace just as well. */
    if (errno != EINVAL)
        return -1;
    if (linkat(group->staging, name, AT_FDCWD, file->path, 0) < 0) {
        errno = errno == EPERM || errno == ENOSYS ? EOPNOTSUPP : errno;
        return -1;
    }
    unlinkat(group->staging, name, 0);
    return 0;
}

/* Looking first would not do: such a mount may also hold a file back after it has been synced. */
static void refuse_file_system(struct staged *file)
{
    give_up(file, "create");
    error_set(
        &file->put->error, ERROR_UNAVAILABLE,
        "the file system has neither hard links nor a rename that keeps an existing file; for a mounted "
        "bucket, use an s3, azure or databricks sink instead: cannot create %s",
        file->path);
}

static void place(struct group *group, struct staged *file)
{
    for (bool again = false;; again = true) {
        if (!folder_make(file->folder, &file->put->error)) {
            file->failed = true;
            return;
        }
        if (move(group, file) == 0)
            file->put->result = PUT_CREATED;
        else if (errno == EEXIST)
            file->put->result = PUT_EXISTED;
        else if (errno == ENOENT && !again)
            continue; /* someone has cleared the folder away */
        else if (errno == EOPNOTSUPP)
            refuse_file_system(file);
        else
            give_up(file, "create");
        return;
    }
}

/* Also for a file that was there already, whose writer may have died before this step. */
static void sync_folders(struct group *group)
{
    SCOPED(map_release) struct map tried = {0};
    EACH_LIVE_FILE (first, group) {
        struct error err;
        if (map_put(&tried, slice_of(first->folder), first) || folder_sync(first->folder, &err))
            continue;
        EACH_LIVE_FILE (file, group) {
            if (strcmp(file->folder, first->folder) != 0)
                continue;
            /* Left in place, it would pass for durable when the sender retries. */
            if (file->put->result == PUT_CREATED && !file->put->replace)
                unlink(file->path);
            file->put->result = PUT_FAILED;
            file->put->error = err;
            file->failed = true;
        }
    }
}

void local_put_group(struct store *store, struct put *const *puts, size_t count)
{
    struct group group = {.local = (struct local_store *)store, .count = count};
    SCOPED(stall_end) struct stall stall;
    stall_begin(&stall, SINK_TROUBLE(store->sink_name ? store->sink_name : "local", NULL), group.local->root);
    group.files = arena_alloc(&group.arena, count * sizeof *group.files);
    for (size_t i = 0; i < count; i++) {
        const struct content *content = &puts[i]->content;
        struct stat status;
        bool is_file = content->path && stat(content->path, &status) == 0;
        stall_allow(&stall, is_file ? (uint64_t)status.st_size : content->bytes.len + puts[i]->fill_bytes);
    }
    int64_t now = clock_now_ms();
    struct error err;
    bool ready = open_staging(&group, &err);
    for (size_t i = 0; i < count; i++) {
        const char *path = arena_printf(&group.arena, "%s/%s", group.local->root, puts[i]->key);
        group.files[i] = (struct staged){puts[i], uuid_new(now), path, path_parent(&group.arena, path)};
        puts[i]->result = PUT_FAILED;
        if (!ready)
            puts[i]->error = err;
    }
    if (ready) {
        bool shared = group.count >= MIN_TO_SHARE_A_SYNC && group.local->lone_sync_us &&
                      clock_steady_us() >= group.local->shared_sync_from_us &&
                      can_trust_syncfs(group.staging);
        EACH_LIVE_FILE (file, &group)
            stage(&group, file, !shared);
        if (shared)
            sync_together(&group);
        EACH_LIVE_FILE (file, &group)
            place(&group, file);
        for (size_t i = 0; i < group.count; i++)
            if (group.files[i].put->result != PUT_CREATED)
                unlinkat(group.staging, group.files[i].name.text, 0);
        sync_folders(&group);
    }
    fd_release(&group.staging);
    arena_release(&group.arena);
}
