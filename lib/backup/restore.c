/* Putting a backup back. It is unpacked and judged beside the state, and only then moved in. */
#include "lib/backup/backup.h"

#include <stdio.h>

#include "lib/audit/audit.h"
#include "lib/backup/archive.h"
#include "lib/base/clock.h"
#include "lib/buffer/backed_up.h"
#include "lib/buffer/buffer.h"
#include "lib/config/document.h"
#include "lib/gateway/roster.h"
#include "lib/state/lock.h"
#include "lib/state/owner.h"

#define RESTORE_LOCK "restore"
/* Stands in the state folder while that is half restored. */
#define UNFINISHED_FILE "restoring"

struct job {
    const struct backup *backup;
    struct gateway *gateway;
    struct arena arena;
    const char *state;
    struct state unpacked;
    const char *id, *time, *replica; /* the backup's */
    int64_t time_ms;

    bool is_resumed; /* an earlier restore was cut short, and what it moved in may be replaced */
    bool has_files;  /* the replica's own files are put back, as this is not the folder that they came from */
    bool fleet_is_whole; /* its database has outlived the backup, and is newer */
    json_t *since;       /* the trail's last entry for each action and object, from the backup on */
    bool knows_since;
    json_t *databases, *backlog, *warnings;
};

static void job_release(struct job *job)
{
    arena_release(&job->arena);
}

PRINTF_LIKE(2, 3) static void warn(struct job *job, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    json_array_append_new(job->warnings, document_text(arena_vprintf(&job->arena, format, args)));
    va_end(args);
}

static const char *in_state(struct job *job, const char *name)
{
    return path_join(&job->arena, job->state, name);
}

static const char *in_backup(struct job *job, const char *name)
{
    return path_join(&job->arena, job->unpacked.folder, name);
}

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

static const char *file_name(struct job *job, const struct db_file *file)
{
    return arena_printf(&job->arena, "%s.db", file->name);
}

static bool unpack(struct job *job, struct error *err)
{
    if (!tree_remove(job->unpacked.folder, err) || !folder_make(job->unpacked.folder, err))
        return false;
    json_t *facts = document_keep(&job->arena, archive_unpack(job->backup->path, job->unpacked.folder, err));
    if (!facts)
        return false;
    job->id = document_string(facts, "id");
    job->time = document_string(facts, "time");
    job->replica = document_string(facts, "replica");
    if (!*job->id || !time_parse(slice_of(job->time), &job->time_ms))
        return fail(err, ERROR_INVALID, "%s is damaged", job->backup->path);
    for (size_t i = 0; i < job->backup->database_count; i++)
        if (!db_check_version(job->unpacked.folder, job->backup->databases[i], err))
            return fail_within(err, "%s", job->backup->path);
    return true;
}

/* Two replicas with one log would both deliver it. */
static bool check_replica_is_gone(struct job *job, struct error *err)
{
    json_t *roster = document_keep(&job->arena, roster_list(job->gateway->state, err)), *replica;
    size_t i;
    json_array_foreach (json_object_get(roster, "replicas"), i, replica)
        if (strcmp(document_string(replica, "id"), job->replica) == 0 &&
            strcmp(document_string(replica, "state"), "up") == 0)
            return fail(
                err, ERROR_CONFLICT,
                "this is a backup of the replica %s, which is still up: a new replica needs no restore",
                document_string(replica, "name"));
    return roster != NULL;
}

/* The backup is in the trail of the database from which it was taken, and of any that it was restored to. */
static bool ask_fleet(struct job *job, struct error *err)
{
    struct audit_filter filter = {.action = audit_action_names[AUDIT_STATE_BACKUP], .object = job->id};
    json_auto_t *page = audit_page(job->gateway->audit, &filter, 1, err);
    job->fleet_is_whole = json_array_size(json_object_get(page, "entries"));
    return page && (!job->has_files || check_replica_is_gone(job, err));
}

static bool is_put_back(struct job *job, const struct db_file *file)
{
    if (file == &audit_db || !exists(in_backup(job, file_name(job, file))))
        return false;
    if (job->gateway->state->fleet && file->is_shared)
        return !job->fleet_is_whole;
    return job->has_files || !exists(in_state(job, file_name(job, file)));
}

static bool is_database(const char *name)
{
    return strstr(name, ".db") != NULL;
}

static bool check_room(struct job *job, struct error *err)
{
    struct strings names;
    if (!folder_list(job->unpacked.folder, &job->arena, &names, err))
        return false;
    for (size_t i = 0; i < names.count; i++)
        if (!slice_starts_with(slice_of(names.items[i]), SLICE("audit.db")) &&
            exists(in_state(job, names.items[i])))
            return fail(
                err, ERROR_CONFIG,
                "%s is there, and this is not the state that was backed up: run `landfall drain`, move "
                "what is in %s aside, and restore into the empty folder",
                in_state(job, names.items[i]), job->state);
    return true;
}

static bool choose_parts(struct job *job, struct error *err)
{
    const struct gateway *gateway = job->gateway;
    json_auto_t *own = document_load(in_state(job, "replica.json"), err);
    job->is_resumed = exists(in_state(job, UNFINISHED_FILE));
    job->has_files = job->is_resumed || strcmp(document_string(own, "id"), job->replica) != 0;
    if ((job->has_files && !job->is_resumed && !check_room(job, err)) ||
        (gateway->state->fleet && !ask_fleet(job, err)))
        return false;
    for (size_t i = 0; i < job->backup->database_count; i++)
        if (is_put_back(job, job->backup->databases[i]))
            json_array_append_new(job->databases, json_string(job->backup->databases[i]->name));
    return true;
}

static bool read_since(struct job *job, struct audit *audit, struct error *err)
{
    static const char *const kinds[] = {"erasure", "dataset"};
    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        struct audit_filter filter = {.since_ms = job->time_ms, .action = kinds[k]};
        json_auto_t *page = audit_page(audit, &filter, INT32_MAX, err);
        json_t *entry;
        size_t i;
        if (!page)
            return false;
        json_array_foreach (json_object_get(page, "entries"), i, entry)
            json_object_set(job->since,
                            arena_printf(&job->arena, "%s %s", document_string(entry, "action"),
                                         document_string(entry, "object")),
                            entry);
    }
    return true;
}

/* The backup's trail is brought up to date from the store, and then says what has happened since. */
static bool learn_what_came_since(struct job *job, struct error *err)
{
    SCOPED(audit_release) struct audit *unpacked = audit_open_like(job->gateway->audit, &job->unpacked);
    struct error why;
    job->knows_since = audit_recover(unpacked, &(int64_t){0}, &why);
    if (!job->knows_since)
        warn(
            job,
            "The audit trail's copy cannot be read (%s). When it can, run `landfall audit recover`, and look "
            "for erasures and changes to datasets since %s.",
            why.message, job->time);
    return read_since(job, unpacked, err) && read_since(job, job->gateway->audit, err);
}

static bool is_action(const json_t *entry, enum audit_action action)
{
    return strcmp(document_string(entry, "action"), audit_action_names[action]) == 0;
}

static bool may_hold_the_erased(struct job *job)
{
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(job->gateway);
    bool found = false;
    const char *id;
    json_t *entry;
    json_object_foreach (job->since, id, entry)
        found |= is_action(entry, AUDIT_ERASURE_RUN);
    for (size_t i = 0; !job->knows_since && i < catalog->table_count; i++)
        found |= catalog->tables[i].subject != NULL;
    return found;
}

static void warn_of_backlog(struct job *job, const struct sink *sink, const struct restored_log *log)
{
    const char *when = !sink->store ? "if they were delivered after the backup"
                       : sink->delta
                           ? "if they were committed after the backup, while another table was held up"
                           : "if a file of them was written after the backup and has been moved since";
    warn(job, "Sink %s gets %llu bytes of requests from %s to %s. They land twice only %s.", sink->name,
         (unsigned long long)log->bytes, time_format(log->since_ms).text, job->time, when);
}

static bool weigh_backlog(struct job *job, enum backlog_choice choice, struct error *err)
{
    const struct gateway *gateway = job->gateway;
    bool has_records = false;
    if (!job->has_files)
        return true;
    if (choice == BACKLOG_DROP) {
        warn(job,
             "The backlog was left out. What had not been delivered of it is lost, and is not taken again "
             "under the same Idempotency-Key.");
        return tree_remove(in_backup(job, "buffers"), err);
    }
    if (!buffer_check_orphans(job->unpacked.folder, gateway->sinks, gateway->sink_count, err))
        return false;
    for (size_t i = 0; i < gateway->sink_count; i++) {
        const struct sink *sink = gateway->sinks[i];
        const char *folder = in_backup(job, path_join(&job->arena, "buffers", sink->name));
        struct restored_log log;
        if (!exists(folder))
            continue;
        if (!log_mark_restored(folder, sink->store, &log, err))
            return false;
        json_array_append_new(job->backlog,
                              json_pack("{ss sI sI sI}", "sink", sink->name, "delivered",
                                        (json_int_t)log.delivered, "waiting", (json_int_t)log.waiting,
                                        "bytes", (json_int_t)log.bytes));
        if (log.waiting)
            warn_of_backlog(job, sink, &log);
        has_records |= log.waiting || log.has_set_aside;
    }
    return !has_records || choice == BACKLOG_KEEP || !may_hold_the_erased(job) ||
           fail(err, ERROR_CONFLICT,
                "the backup holds records, and someone %s erased since %s: restore with --backlog drop, or "
                "with "
                "--backlog keep and then erase them again",
                job->knows_since ? "has been" : "may have been", job->time);
}

static void warn_of_the_gap(struct job *job)
{
    if (job->has_files && json_array_size(job->backlog))
        warn(job, "Requests that got 202 after %s, and were still in this replica's buffer, are lost.",
             job->time);
    if (!json_array_size(job->databases))
        return;
    warn(job,
         "Receipts, quotas and Idempotency-Keys from after %s may be forgotten. A retry of a request from "
         "then "
         "on lands again.",
         job->time);
    const char *id;
    json_t *entry;
    json_object_foreach (job->since, id, entry) {
        const char *advice = is_action(entry, AUDIT_ERASURE_RUN)
                                 ? "if it blocked anyone, or did not finish, run it again"
                             : is_action(entry, AUDIT_ERASURE_COUNT) || is_action(entry, AUDIT_DATASET_RUN)
                                 ? NULL
                                 : "do it again before you start the server";
        if (advice)
            warn(job, "The backup knows nothing of %s on %s, by %s at %s: %s.",
                 document_string(entry, "action"), document_string(entry, "object"),
                 document_string(entry, "actor"), document_string(entry, "time"), advice);
    }
}

static bool move_in(struct job *job, const char *name, struct error *err)
{
    const char *to = in_state(job, name);
    if (!tree_remove(arena_printf(&job->arena, "%s-journal", to), err) || !tree_remove(to, err))
        return false;
    if (rename(in_backup(job, name), to) != 0)
        return fail(err, ERROR_UNAVAILABLE, "cannot write %s: %m", to);
    owner_give(job->state, name);
    return true;
}

static bool put_back_databases(struct job *job, struct error *err)
{
    struct state *state = job->gateway->state;
    for (size_t i = 0; i < job->backup->database_count; i++) {
        const struct db_file *file = job->backup->databases[i];
        if (is_put_back(job, file) &&
            !(state->fleet && file->is_shared ? state_merge(state, file, job->unpacked.folder, err)
                                              : move_in(job, file_name(job, file), err)))
            return false;
    }
    /* Last, since a fleet's database that has the backup's trail is taken to have the rest. */
    return state_merge(state, &audit_db, job->unpacked.folder, err);
}

static bool put_back(struct job *job, struct error *err)
{
    const char *unfinished = in_state(job, UNFINISHED_FILE);
    struct strings names = {0};
    if (job->has_files && !(file_replace(unfinished, slice_of(job->id), 0666, err) &&
                            folder_list(job->unpacked.folder, &job->arena, &names, err)))
        return false;
    for (size_t i = 0; i < names.count; i++)
        if (!is_database(names.items[i]) && !move_in(job, names.items[i], err))
            return false;
    if (!put_back_databases(job, err) || ((job->has_files || json_array_size(job->databases)) &&
                                          !receipts_note_loss(job->gateway->receipts, err)))
        return false;
    owner_give(job->state, "receipts");
    return folder_sync(job->state, err) && tree_remove(unfinished, err) && folder_sync(job->state, err);
}

static bool restore(struct job *job, enum backlog_choice choice, struct error *err)
{
    if (!state_check_fleet(job->gateway->state, err) || !unpack(job, err) || !choose_parts(job, err) ||
        !learn_what_came_since(job, err) || !weigh_backlog(job, choice, err))
        return false;
    warn_of_the_gap(job);
    struct audit_event event = {actor_of_process(), AUDIT_STATE_RESTORE, job->id};
    json_t *details =
        json_pack("{so sb}", "databases", json_deep_copy(job->databases), "files", job->has_files);
    return audit_begin(job->gateway->audit, &event, details, err) &&
           audit_end(job->gateway->audit, &event, put_back(job, err), NULL);
}

json_t *backup_restore(const struct backup *backup, enum backlog_choice choice, struct error *err)
{
    SCOPED(job_release) struct job job = {backup, backup->gateway, .state = backup->gateway->state->folder};
    job.unpacked.folder = in_state(&job, ".unpacked");
    job.since = document_keep(&job.arena, json_object());
    job.databases = document_keep(&job.arena, json_array());
    job.backlog = document_keep(&job.arena, json_array());
    job.warnings = document_keep(&job.arena, json_array());
    SCOPED(fd_release)
    int lock = owner_make_folder(job.state, err) ? lock_take(job.state, RESTORE_LOCK, err) : -1;
    if (lock < 0 && err->kind == ERROR_CONFLICT)
        fail(err, ERROR_CONFLICT, "a server, or another restore, is using %s: stop it first", job.state);
    if (lock < 0)
        return NULL;
    owner_give(job.state, "locks");
    bool ok = restore(&job, choice, err);
    tree_remove(job.unpacked.folder, &(struct error){0});
    return ok ? json_pack("{ss ss sO sb sO sO}", "id", job.id, "time", job.time, "databases", job.databases,
                          "has_files", job.has_files, "backlog", job.backlog, "warnings", job.warnings)
              : NULL;
}

int backup_exclude_restore(const char *state_folder, struct error *err)
{
    SCOPED(heap_release) char *unfinished = must_printf("%s/" UNFINISHED_FILE, state_folder);
    int lock = lock_share(state_folder, RESTORE_LOCK, err);
    if (lock < 0 ? err->kind != ERROR_CONFLICT : !exists(unfinished))
        return lock;
    fail(err, ERROR_CONFLICT,
         lock < 0 ? "a backup is being restored to %s" : "a restore to %s was cut short: run it again",
         state_folder);
    fd_release(&lock);
    return -1;
}
