#include "lib/backup/archive.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "lib/base/digest.h"
#include "lib/config/document.h"
#include "lib/store/store.h"

enum { PIECE_BYTES = 1 << 20 };

static const struct db_file archive_db = {
    "archive",
    (const char *const[]){"CREATE TABLE landfall_backup (facts TEXT NOT NULL, pieces INTEGER NOT NULL);"
                          "CREATE TABLE pieces (name TEXT NOT NULL, at INTEGER NOT NULL,"
                          " crc32 INTEGER NOT NULL, bytes BLOB NOT NULL)",
                          NULL},
    .advice = "take the backup again",
};

static uint32_t checksum_of(const char *name, struct slice bytes)
{
    return crc32_of(crc32_of(0, slice_of(name)), bytes);
}

struct db *archive_begin(const char *folder, struct error *err)
{
    struct db *archive = db_connect(folder, &archive_db, err);
    if (archive && !db_begin(archive, err))
        db_release(&archive);
    return archive;
}

bool archive_add(struct db *archive, const char *name, int fd, uint64_t *bytes, struct error *err)
{
    SCOPED(heap_release) char *room = must_realloc(NULL, PIECE_BYTES, 1);
    struct stat status;
    if (fstat(fd, &status) != 0)
        return fail(err, ERROR_UNAVAILABLE, "cannot read %s: %m", name);
    off_t at = 0;
    for (ssize_t got = 1; got && (!at || at < status.st_size); at += got) {
        got = TEMP_FAILURE_RETRY(pread(fd, room, (size_t)MIN(status.st_size - at, PIECE_BYTES), at));
        if (got < 0)
            return fail(err, ERROR_UNAVAILABLE, "cannot read %s: %m", name);
        struct slice piece = {room, (size_t)got};
        if (!db_run(archive, "INSERT INTO pieces VALUES (?, ?, ?, ?)",
                    DB_ARGS(DB_TEXT(name), DB_INT(at), DB_INT(checksum_of(name, piece)), DB_BLOB(piece)),
                    err))
            return false;
    }
    *bytes += (uint64_t)at;
    return true;
}

bool archive_finish(struct db **archive, const json_t *facts, const char *folder, const char *path,
                    struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(buf_release) struct buf text = {0};
    document_write(&text, facts);
    bool ok = db_end(*archive,
                     db_run(*archive, "INSERT INTO landfall_backup SELECT ?, count(*) FROM pieces",
                            DB_ARGS(DB_TEXT(buf_text(&text))), err),
                     err);
    db_release(archive);
    const char *made = arena_printf(&arena, "%s/%s.db", folder, archive_db.name);
    return ok &&
           ((chmod(made, S_IRUSR | S_IWUSR) == 0 && rename(made, path) == 0) ||
            fail(err, ERROR_UNAVAILABLE, "cannot write %s: %m", path)) &&
           folder_sync(path_parent(&arena, path), err);
}

static struct db *open_archive(const char *path, struct error *err)
{
    SCOPED(heap_release) char *full = realpath(path, NULL);
    if (!full || access(full, R_OK) != 0)
        return fail_null(err, ERROR_CONFIG, "cannot read %s: %m", path);
    struct db *db = db_open_scratch(err);
    if (db && !(db_run(db, "ATTACH ? AS archive", DB_ARGS(DB_TEXT(full)), err) &&
                db_run(db, "SELECT 1 FROM archive.landfall_backup", NULL, err))) {
        fail(err, ERROR_INVALID, "%s is not a backup of Landfall, or is damaged, cut short or compressed",
             path);
        db_release(&db);
    }
    return db;
}

bool archive_is_at(const char *path)
{
    SCOPED(db_release) struct db *db = open_archive(path, &(struct error){0});
    return db != NULL;
}

/* The file that is being written. */
struct output {
    char *path;
    int fd;
    int64_t size;
};

static void output_release(struct output *output)
{
    fd_release(&output->fd);
    free(output->path);
    *output = (struct output){.fd = -1};
}

static bool output_finish(struct output *output, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    bool ok = !output->path ||
              (fsync(output->fd) == 0 ? folder_sync(path_parent(&arena, output->path), err)
                                      : fail(err, ERROR_UNAVAILABLE, "cannot write %s: %m", output->path));
    output_release(output);
    return ok;
}

static bool fail_as_damaged(const char *path, struct error *err)
{
    return fail(err, ERROR_INVALID, "%s is damaged", path);
}

static bool unpack_piece(const struct db_rows *row, const char *path, const char *folder,
                         struct output *output, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    const char *name = db_text(row, 0) ?: "";
    struct slice bytes = db_blob(row, 3);
    if (db_int(row, 1) == 0 && !output_finish(output, err))
        return false;
    if (!store_key_is_valid(name) || db_int(row, 1) != output->size ||
        db_int(row, 2) != checksum_of(name, bytes))
        return fail_as_damaged(path, err);
    if (!output->path) {
        output->path = must_printf("%s/%s", folder, name);
        if (!folder_make(path_parent(&arena, output->path), err))
            return false;
        output->fd = open(output->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    }
    output->size += (int64_t)bytes.len;
    return (output->fd >= 0 && fd_write(output->fd, bytes)) ||
           fail(err, ERROR_UNAVAILABLE, "cannot write %s: %m", output->path);
}

json_t *archive_unpack(const char *path, const char *folder, struct error *err)
{
    SCOPED(db_release) struct db *db = open_archive(path, err);
    if (!db)
        return NULL;
    SCOPED(db_rows_release) struct db_rows version = db_query(db, "PRAGMA archive.user_version", NULL);
    if (db_next(&version) && db_int(&version, 0) > db_newest_version(&archive_db))
        return fail_null(err, ERROR_CONFIG, "%s has format version %lld, and this release reads up to %lld",
                         path, (long long)db_int(&version, 0), (long long)db_newest_version(&archive_db));
    SCOPED(output_release) struct output output = {.fd = -1};
    SCOPED(db_rows_release) struct db_rows pieces = db_query(db, "SELECT * FROM pieces ORDER BY rowid", NULL);
    int64_t count = 0;
    for (; db_next(&pieces); count++)
        if (!unpack_piece(&pieces, path, folder, &output, err))
            return NULL;
    if (!output_finish(&output, err))
        return NULL;
    SCOPED(db_rows_release) struct db_rows whole = db_query(db, "SELECT * FROM landfall_backup", NULL);
    json_t *facts = db_rows_check(&pieces, err) && db_next(&whole) && db_int(&whole, 1) == count
                        ? document_parse(db_blob(&whole, 0), path, err)
                        : NULL;
    if (!facts)
        fail_as_damaged(path, err);
    return facts;
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

bool tree_remove(const char *path, struct error *err)
{
    enum { MAX_OPEN_FOLDERS = 8 };
    return nftw(path, remove_one, MAX_OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT ||
           fail(err, ERROR_UNAVAILABLE, "cannot remove %s: %m", path);
}
