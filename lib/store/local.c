/* The store on a local or mounted disk. */
#include "lib/store/local.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "lib/base/clock.h"

enum { READ_BYTES = 256 << 10 };

struct local_config {
    const char *path;
};

static const struct option_spec local_options[] = {
    {OPTION(struct local_config, path, OPTION_PATH), .fallback = "landing",
     .help = "The folder under which files land. All of it must be on one file system."},
    {0},
};
DESCRIBE_OPTIONS(local_options, "settings.sinks.*.=local");

/* Not by its device, which a bind mount shares with its parent and a network mount changes at each mount. */
static bool is_mount_point(const char *path)
{
    struct statx status;
    return statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &status) == 0 &&
           (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

static char *find_mount_point(const char *root)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(heap_release) char *real = NULL;
    while (!(real = realpath(root, NULL)) && strlen(root) > 1)
        root = path_parent(&arena, root);
    for (const char *at = real; at && strlen(at) > 1; at = path_parent(&arena, at))
        if (is_mount_point(at))
            return must_strdup(at);
    return NULL;
}

bool local_check_mount(const struct local_store *local, struct error *err)
{
    return !local->mount_point || is_mount_point(local->mount_point) ||
           fail(err, ERROR_UNAVAILABLE, "the volume at %s is no longer mounted", local->mount_point);
}

static struct store *local_open(const void *config, const struct option_scope *scope, struct error *err)
{
    (void)scope, (void)err;
    struct local_store *local = must_alloc(sizeof *local);
    local->root = local->store.location = ((const struct local_config *)config)->path;
    local->mount_point = find_mount_point(local->root);
    return &local->store;
}

static void local_close(struct store *store)
{
    struct local_store *local = (struct local_store *)store;
    free(local->mount_point);
    free(local);
}

static void local_put(struct store *store, struct put *put)
{
    local_put_group(store, &put, 1);
}

static char *path_of(const struct store *store, const char *key)
{
    return must_printf("%s/%s", ((const struct local_store *)store)->root, key);
}

static bool is_absent(int cause)
{
    return cause == ENOENT || cause == ENOTDIR || cause == ENAMETOOLONG || cause == ELOOP;
}

static bool fail_to_read(const char *path, struct error *err)
{
    if (is_absent(errno))
        return fail(err, ERROR_NOT_FOUND, "there is no such file");
    return fail(err, ERROR_UNAVAILABLE, "cannot read %s: %m", path);
}

/* Only plain files count, so that a link in the landing zone leads nowhere. */
static bool check_plain(const struct stat *status, struct error *err)
{
    return S_ISREG(status->st_mode) || fail(err, ERROR_NOT_FOUND, "there is no such file");
}

static bool local_get(struct store *store, const char *key, struct byte_range range,
                      struct consumer *consumer, struct error *err)
{
    SCOPED(heap_release) char *path = path_of(store, key);
    SCOPED(fd_release) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_to_read(path, err);
    if (!check_plain(&status, err))
        return false;
    uint64_t left = range.offset < (uint64_t)status.st_size ? (uint64_t)status.st_size - range.offset : 0;
    if (range.length && range.length < left)
        left = range.length;
    SCOPED(heap_release) char *bytes = must_realloc(NULL, left < READ_BYTES ? left : READ_BYTES, 1);
    for (uint64_t at = range.offset; left;) {
        struct slice piece = {bytes, left < READ_BYTES ? left : READ_BYTES};
        if (!fd_read_at(fd, bytes, piece.len, at))
            return fail_to_read(path, err);
        if (!consumer->consume(consumer, piece, err))
            return false;
        at += piece.len;
        left -= piece.len;
    }
    return true;
}

static struct store_entry entry_of(const char *key, const struct stat *status)
{
    return (struct store_entry){key, (uint64_t)status->st_size,
                                status->st_mtim.tv_sec * SECOND_MS + status->st_mtim.tv_nsec / 1000000};
}

static bool local_stat(struct store *store, const char *key, struct store_entry *out, struct error *err)
{
    SCOPED(heap_release) char *path = path_of(store, key);
    struct stat status;
    if (lstat(path, &status) < 0)
        return fail_to_read(path, err);
    *out = entry_of(key, &status);
    return check_plain(&status, err);
}

/* Synced, as in a cloud: callers delete in an order that is safe to interrupt, and then report it done. */
static bool local_remove(struct store *store, const char *key, struct error *err)
{
    SCOPED(heap_release) char *path = path_of(store, key);
    if (unlink(path) < 0)
        return is_absent(errno) || fail(err, ERROR_UNAVAILABLE, "cannot delete %s: %m", path);
    const char *folder = dirname(path);
    return folder_sync(folder, err) || access(folder, F_OK) < 0; /* another thread may have pruned it */
}

bool store_sync_found(struct store *store, const char *key, struct error *err)
{
    if (store->driver != &local_driver)
        return true;
    SCOPED(heap_release) char *path = path_of(store, key);
    const char *folder = dirname(path);
    return access(folder, W_OK) < 0 || folder_sync(folder, err); /* a read-only mount may refuse a sync */
}

void store_prune_folders(struct store *store, const char *key, const char *top)
{
    if (store->driver->remove != local_remove)
        return;
    SCOPED(heap_release) char *path = path_of(store, key);
    const char *top_end = path + strlen(path) - strlen(key) + strlen(top);
    for (char *slash; (slash = strrchr(path, '/')) > top_end;) {
        *slash = '\0';
        if (rmdir(path) != 0 && errno != ENOENT)
            return;
    }
}

/* A listing in progress. It takes one entry more than a page, to learn whether another page follows. */
struct walk {
    const struct store *store;
    const struct listing *listing;
    struct arena *arena;
    struct buf entries;
};

static size_t found_count(const struct walk *walk)
{
    return walk->entries.len / sizeof(struct store_entry);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* The key that an entry stands for, or NULL to pass over it. A folder's key ends in a slash, which sorts it
 * where its files belong. */
static const char *key_of(DIR *dir, const struct dirent *entry, struct buf *key)
{
    struct stat status;
    unsigned type = entry->d_type;
    if (type == DT_UNKNOWN && fstatat(dirfd(dir), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        type = IFTODT(status.st_mode);
    if ((type != DT_REG && type != DT_DIR) || strcmp(entry->d_name, ".") == 0 ||
        strcmp(entry->d_name, "..") == 0)
        return NULL;
    buf_add_text(key, entry->d_name);
    buf_add_text(key, type == DT_DIR ? "/" : "");
    return buf_text(key);
}

static bool is_past_cursor(const char *key, const char *cursor)
{
    struct slice text = slice_of(key);
    return !cursor || strcmp(key, cursor) > 0 ||
           (slice_ends_with(text, SLICE("/")) && slice_starts_with(slice_of(cursor), text));
}

static void dir_release(DIR **dir)
{
    if (*dir)
        closedir(*dir);
}

/* `folder` ends in a slash. */
static bool list_folder(struct walk *walk, const char *folder, struct error *err)
{
    SCOPED(heap_release) char *path = path_of(walk->store, folder);
    SCOPED(dir_release) DIR *dir = opendir(path);
    if (!dir)
        return is_absent(errno) || fail_to_read(path, err);

    SCOPED(arena_release) struct arena names = {0};
    SCOPED(buf_release) struct buf found = {0};
    SCOPED(buf_release) struct buf scratch = {0};
    buf_add_text(&scratch, folder);
    size_t folder_length = scratch.len;
    for (const struct dirent *entry; errno = 0, (entry = readdir(dir)); scratch.len = folder_length) {
        const char *key = key_of(dir, entry, &scratch);
        if (key && is_past_cursor(key, walk->listing->cursor)) {
            key = arena_text(&names, buf_slice(&scratch));
            buf_add(&found, (struct slice){(const char *)&key, sizeof key});
        }
    }
    if (errno)
        return fail_to_read(path, err);
    if (!found.len)
        return buf_check(&found, err);

    const char **keys = (const char **)(void *)found.ptr;
    size_t count = found.len / sizeof *keys;
    qsort(keys, count, sizeof *keys, compare_names);
    for (size_t i = 0; i < count && found_count(walk) <= walk->listing->max; i++) {
        struct stat status = {0};
        if (slice_ends_with(slice_of(keys[i]), SLICE("/"))) {
            if (!list_folder(walk, keys[i], err))
                return false;
        } else if (walk->listing->keys_only ||
                   fstatat(dirfd(dir), keys[i] + folder_length, &status, 0) == 0) {
            struct store_entry entry = entry_of(arena_text(walk->arena, slice_of(keys[i])), &status);
            buf_add(&walk->entries, (struct slice){(const char *)&entry, sizeof entry});
        }
    }
    return buf_check(&found, err) && buf_check(&walk->entries, err);
}

static bool local_list(struct store *store, struct listing *listing, struct arena *arena, struct error *err)
{
    /* The folder beneath would pass for a store that has been emptied. */
    if (!local_check_mount((const struct local_store *)store, err))
        return false;
    struct walk walk = {store, listing, arena};
    bool listed = list_folder(&walk, arena_printf(arena, "%s/", listing->folder), err);
    bool more = found_count(&walk) > listing->max;
    listing->entries = (struct store_entry *)(void *)walk.entries.ptr;
    listing->count = found_count(&walk) - more;
    listing->cursor = more ? listing->entries[listing->count - 1].key : NULL;
    arena_defer(arena, free, walk.entries.ptr);
    return listed;
}

/* Some network file systems give no size. */
static bool local_measure(struct store *store, struct disk_space *out)
{
    SCOPED(arena_release) struct arena arena = {0};
    const char *root = ((const struct local_store *)store)->root;
    struct statvfs disk;
    if (statvfs(root, &disk) != 0 && (errno != ENOENT || statvfs(path_parent(&arena, root), &disk) != 0))
        return false;
    *out = (struct disk_space){(int64_t)(disk.f_blocks * disk.f_frsize),
                               (int64_t)(disk.f_bavail * disk.f_frsize)};
    return disk.f_blocks > 0;
}

const struct store_driver local_driver = {
    .name = "local",
    .options = local_options,
    .config_size = sizeof(struct local_config),
    .writers = 3, /* enough that one syncs while another writes, and few enough that groups stay large */
    .open = local_open,
    .close = local_close,
    .put = local_put,
    .can_fill = true,
    .put_group = local_put_group,
    .get = local_get,
    .stat = local_stat,
    .list = local_list,
    .remove = local_remove,
    .measure = local_measure,
};
