/* Taking a backup. */
#include "lib/backup/backup.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "lib/audit/audit.h"
#include "lib/backup/archive.h"
#include "lib/base/clock.h"
#include "lib/buffer/backed_up.h"
#include "lib/config/document.h"
#include "lib/state/owner.h"
#include "lib/state/snapshot.h"

/* What is taken besides the databases and the buffers. The rest of a state folder is made again from the
 * store or a source, and much of it holds records. */
static const char *const own_files[] = {"replica.json", "hash-keys",   "schemas",
                                        "receipts",     "usage-spool", "usage"};

struct job {
    const struct backup *backup;
    struct arena arena;
    const char *state, *work_folder;
    struct db *archive;
    json_t *databases;
    const char *log; /* the name of the buffer's folder in hand */
    uint64_t bytes, record_bytes;
};

static void job_release(struct job *job)
{
    db_release(&job->archive);
    json_decref(job->databases);
    arena_release(&job->arena);
}

/* What a running server removes meanwhile has been seen to. */
static bool add_tree(struct job *job, const char *folder, const char *name, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    const char *path = path_join(&arena, folder, name);
    SCOPED(fd_release) int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0)
        return errno == ENOENT || fail(err, ERROR_UNAVAILABLE, "cannot read %s: %m", path);
    if (!S_ISDIR(status.st_mode))
        return archive_add(job->archive, name, fd, &job->bytes, err);
    struct strings names;
    if (!folder_list(path, &arena, &names, err))
        return err->kind == ERROR_NOT_FOUND;
    for (size_t i = 0; i < names.count; i++)
        if (!add_tree(job, folder, path_join(&arena, name, names.items[i]), err))
            return false;
    return true;
}

static bool add_database(struct job *job, const struct db_file *file, struct error *err)
{
    const char *name = arena_printf(&job->arena, "%s.db", file->name);
    const char *copy = path_join(&job->arena, job->work_folder, name);
    if (file->when_damaged == DB_REBUILT)
        return true;
    if (!state_snapshot(job->backup->gateway->state, file, job->work_folder, err))
        return false;
    if (access(copy, F_OK) == 0)
        json_array_append_new(job->databases, json_string(file->name));
    return add_tree(job, job->work_folder, name, err) && tree_remove(copy, err);
}

static bool add_log_file(void *context, const char *name, int fd, struct error *err)
{
    struct job *job = context;
    SCOPED(heap_release) char *whole = must_printf("%s/%s", job->log, name);
    uint64_t before = job->bytes;
    if (!archive_add(job->archive, whole, fd, &job->bytes, err))
        return false;
    if (slice_ends_with(slice_of(name), SLICE(".log")) || strchr(name, '/'))
        job->record_bytes += job->bytes - before;
    return true;
}

static bool add_buffers(struct job *job, struct error *err)
{
    struct strings sinks;
    if (!folder_list(path_join(&job->arena, job->state, "buffers"), &job->arena, &sinks, err))
        return err->kind == ERROR_NOT_FOUND;
    for (size_t i = 0; i < sinks.count; i++) {
        struct stat status;
        job->log = path_join(&job->arena, "buffers", sinks.items[i]);
        const char *folder = path_join(&job->arena, job->state, job->log);
        if (stat(folder, &status) == 0 && S_ISDIR(status.st_mode) &&
            !log_back_up(folder, add_log_file, job, err))
            return false;
    }
    return true;
}

/* Journals go before the databases that take them in, so nothing falls between the two. Buffers go last, so
 * every request whose key says that it was accepted is either in them or has been delivered. */
static bool add_all(struct job *job, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(own_files); i++)
        if (!add_tree(job, job->state, own_files[i], err))
            return false;
    for (size_t i = 0; i < job->backup->database_count; i++)
        if (!add_database(job, job->backup->databases[i], err))
            return false;
    return add_buffers(job, err);
}

/* Its name is fixed, so that what a killed run left there goes with the next. */
static int take_work_folder(struct job *job, struct error *err)
{
    struct strings left = {0};
    int lock = mkdir(job->work_folder, S_IRWXU) == 0 || errno == EEXIST
                   ? open(job->work_folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
                   : -1;
    bool ok = (lock >= 0 || fail(err, ERROR_UNAVAILABLE, "cannot write %s: %m", job->backup->path)) &&
              (flock(lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
               fail(err, ERROR_CONFLICT, "another backup is being written to %s", job->backup->path)) &&
              folder_list(job->work_folder, &job->arena, &left, err);
    for (size_t i = 0; ok && i < left.count; i++)
        ok = tree_remove(path_join(&job->arena, job->work_folder, left.items[i]), err);
    if (!ok)
        fd_release(&lock);
    return ok ? lock : -1;
}

static bool check_call(const struct backup *backup, struct error *err)
{
    const struct state *state = backup->gateway->state;
    struct stat status;
    if (stat(backup->path, &status) == 0 && !(S_ISREG(status.st_mode) && !status.st_size) &&
        !archive_is_at(backup->path))
        return fail(err, ERROR_CONFIG, "%s is there, and is not a backup: name a new file", backup->path);
    if (!state->fleet && access(state->folder, F_OK) != 0)
        return fail(err, ERROR_CONFIG, "there is no state to back up in %s: %m", state->folder);
    return state_check_fleet(state, err);
}

static bool write_archive(struct job *job, json_t *facts, struct error *err)
{
    struct state *state = job->backup->gateway->state;
    struct uuid replica;
    if (!state_replica_id(state, &replica, err))
        return false;
    owner_give(job->state, "replica.json");
    if (!(job->archive = archive_begin(job->work_folder, err)) || !add_all(job, err))
        return false;
    json_object_update_new(facts, json_pack("{ss sO sI sI}", "replica", replica.text, "databases",
                                            job->databases, "record_bytes", (json_int_t)job->record_bytes,
                                            "bytes", (json_int_t)job->bytes));
    return archive_finish(&job->archive, facts, job->work_folder, job->backup->path, err);
}

json_t *backup_make(const struct backup *backup, struct error *err)
{
    struct audit *audit = backup->gateway->audit;
    SCOPED(job_release)
    struct job job = {backup, .state = backup->gateway->state->folder, .databases = json_array()};
    job.work_folder = arena_printf(&job.arena, "%s.landfall-partial", backup->path);
    SCOPED(fd_release) int lock = check_call(backup, err) ? take_work_folder(&job, err) : -1;
    if (lock < 0)
        return NULL;
    int64_t now_ms = clock_earliest_ms();
    struct uuid id = uuid_new(now_ms);
    json_auto_t *facts = json_pack("{ss ss ss}", "id", id.text, "time", time_format_ms(now_ms).text,
                                   "version", LANDFALL_VERSION);
    SCOPED(heap_release) char *folder = realpath(path_parent(&job.arena, backup->path), NULL);
    json_auto_t *file = document_text(path_join(&job.arena, folder ?: ".", basename(backup->path)));
    struct audit_event event = {actor_of_process(), AUDIT_STATE_BACKUP, id.text};
    bool ok = audit_begin(audit, &event, json_pack("{sO}", "file", file), err);
    if (ok) {
        ok = write_archive(&job, facts, err);
        audit_end(audit, &event, ok,
                  json_pack("{sO sI}", "file", file, "record_bytes", (json_int_t)job.record_bytes));
    }
    db_release(&job.archive);
    tree_remove(job.work_folder, &(struct error){0});
    return ok ? json_incref(facts) : NULL;
}
