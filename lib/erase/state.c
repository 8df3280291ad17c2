/* The databases, and what crashes and upgrades leave in the state folder. */
#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "lib/config/document.h"
#include "lib/delta/removal.h"
#include "lib/erase/ledger.h"
#include "lib/erase/mention.h"
#include "lib/idempotency/key_store.h"
#include "lib/publish/publish.h"
#include "lib/pull/pull.h"
#include "lib/quarantine/index.h"
#include "lib/sink/delta.h"
#include "lib/store/local.h"

enum { WINDOW_BYTES = 8 << 20, OVERLAP_BYTES = 16 * SUBJECT_MAX_BYTES };

/* No database holds a record. These hold refusals, which name fields, the headers that a table adds to
 * records, and what other systems said. */
static const struct message_column {
    const struct db_file *file;
    const char *table, *column, *condition;
} message_columns[] = {
    {&key_store_db, "keys", "answer", "LIKE '%\"pointer%'"},
    {&key_store_db, "keys", "plan", "LIKE '%\"pointer%' OR plan LIKE '%\"headers%'"},
    {&pull_db, "buckets", "error", "<> ''"},
    {&pull_db, "runs", "error", "<> ''"},
    {&publish_db, "attempts", "message", "<> ''"},
};

static bool has_file(struct job *job, const struct db_file *file)
{
    return access(arena_printf(&job->arena, "%s/%s.db", job->gateway->settings->state, file->name), F_OK) ==
           0;
}

/* A retry then goes by its own headers, and is blocked by them. */
static bool drop_headers(const struct subjects *subjects, json_t *plan)
{
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(plan, "headers"), name, value)
        if (mentions(subjects, slice_of(json_string_value(value))))
            return json_object_del(plan, "headers") == 0;
    return false;
}

/* NULL if it mentions nobody. */
static json_t *masked(const struct job *job, const char *text)
{
    json_auto_t *document = text[0] == '{' ? json_loads(text, JSON_ALLOW_NUL, NULL) : NULL;
    if (!document)
        return message_mentions(job->subjects, slice_of(text)) ? json_string(ERASED_MESSAGE) : NULL;
    bool has_changed = drop_headers(job->subjects, document);
    has_changed |= mask_mentions(job->subjects, document);
    SCOPED(heap_release) char *rest = has_changed ? json_dumps(document, JSON_COMPACT) : NULL;
    return rest ? json_string(rest) : NULL;
}

static bool mask_column(struct job *job, const struct message_column *column, struct error *err)
{
    struct state *state = job->gateway->state;
    if (!state->fleet && !has_file(job, column->file))
        return true;
    SCOPED(db_release)
    struct db *db = !job->only_counts ? state_connect(state, column->file, err)
                    : state->fleet    ? state_look(state, column->file)
                                      : db_open_read_only(state->folder, column->file);
    if (!db)
        return job->only_counts;
    json_auto_t *changes = json_object();
    struct db_rows rows =
        db_query(db,
                 arena_printf(&job->arena, "SELECT DISTINCT %s FROM %s WHERE %s %s", column->column,
                              column->table, column->column, column->condition),
                 NULL);
    while (db_next(&rows))
        json_object_set_new_nocheck(changes, db_text(&rows, 0), masked(job, db_text(&rows, 0)));
    bool ok = db_rows_check(&rows, err) || job->only_counts; /* an older file may lack the column */
    db_rows_release(&rows);
    const char *update = arena_printf(&job->arena, "UPDATE %s SET %s = ? WHERE %s = ?", column->table,
                                      column->column, column->column),
               *before;
    json_t *after;
    json_object_foreach (changes, before, after)
        ok = ok && (job->only_counts ||
                    db_run(db, update, DB_ARGS(DB_TEXT(json_string_value(after)), DB_TEXT(before)), err));
    job_found(job, (struct place){NULL, "state", column->file->name}, 0, ok && json_object_size(changes));
    return ok;
}

void erase_messages(struct job *job)
{
    struct error err;
    job_step(job, "the databases");
    for (size_t i = 0; i < COUNT_OF(message_columns); i++)
        if (!mask_column(job, &message_columns[i], &err))
            job_failed(job, (struct place){NULL, "state", message_columns[i].file->name}, &err);
}

static bool search_file(const struct job *job, const char *path, typeof(mentions) judge, bool *found,
                        struct error *err)
{
    SCOPED(fd_release) int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return errno == ENOENT || fail(err, ERROR_UNAVAILABLE, "cannot read %s: %m", path);
    size_t size = (size_t)status.st_size;
    SCOPED(heap_release) char *window = must_alloc(MIN(size, WINDOW_BYTES) + 1);
    for (size_t at = 0; at < size && !*found; at += WINDOW_BYTES - OVERLAP_BYTES) {
        struct slice data = {window, MIN(size - at, WINDOW_BYTES)};
        if (!fd_read_at(fd, window, data.len, at))
            return fail(err, ERROR_UNAVAILABLE, "cannot read %s: %m", path);
        /* Compressed data cannot be searched from the middle. */
        *found = judge(job->subjects, data) ||
                 (size > WINDOW_BYTES && !at && slice_starts_with(data, SLICE("\x1f\x8b")));
    }
    return true;
}

void erase_leftover(struct job *job, const char *path, typeof(mentions) judge)
{
    struct place place = {NULL, "leftovers", path};
    bool found = false;
    struct error err;
    if (!search_file(job, path, judge, &found, &err) ||
        (found && !job->only_counts && unlink(path) < 0 && errno != ENOENT &&
         !fail(&err, ERROR_UNAVAILABLE, "cannot delete %s: %m", path)))
        job_failed(job, place, &err);
    else
        job_found(job, place, 0, found);
}

static void erase_leftovers(struct job *job)
{
    static const struct {
        const char *pattern;
        typeof(mentions) *judge;
    } kinds[] = {
        {"buffers/*/set-aside/.[a-z]*", mentions},
        {"spool/*/.[a-z]*", mentions},
        {"publish/*", mentions},
        {"*.db.damaged-*", message_mentions},
        {"*.db.before-*", message_mentions},
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        struct strings files = job_state_files(job, kinds[i].pattern);
        for (size_t k = 0; k < files.count; k++)
            erase_leftover(job, files.items[k], kinds[i].judge);
    }
}

/* The index has a copy of each reason, and reads again only those that it lacks. */
static bool refresh_index(struct job *job, struct error *err)
{
    struct reject_index *index = quarantine_index(job->gateway->quarantine, err);
    if (!index || !index_exists(index))
        return true;
    struct db_rows rows = ledger_rejects(job->db, job->erasure);
    while (db_next(&rows))
        index_note_removed(index, db_text(&rows, 0));
    bool ok = db_rows_check(&rows, err);
    db_rows_release(&rows);
    EACH_TABLE (table, job)
        ok = ok && index_refresh(index, table->name, err);
    return ok;
}

/* A writer keeps copies of its latest commits, whose statistics hold values. */
static void forget_commits(struct job *job, struct sink *sink)
{
    struct error err;
    EACH_TABLE (table, job)
        if (sink->delta && !delta_forget_erased(sink_delta_table(sink, table->name), &err))
            job_failed(job, (struct place){table->name, "state", sink->name}, &err);
}

/* What SQLite deletes stays in its free pages, and in the gaps of others, until it writes the file anew. */
static void rebuild(struct job *job, const struct db_file *file)
{
    if (!has_file(job, file))
        return;
    struct error err;
    SCOPED(db_release) struct db *db = db_connect(job->gateway->settings->state, file, &err);
    if (!db || !db_run(db, "VACUUM", NULL, &err))
        job_failed(job, (struct place){NULL, "state", file->name}, &err);
}

/* The whole disk, since a power cut would also bring back what was deleted in passing: drafts, spools and
 * the folders of partitions. */
static void sync_disk(struct job *job, const char *folder)
{
    struct error err;
    SCOPED(fd_release) int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 ? errno == ENOENT || errno == ENOTDIR : syncfs(fd) == 0)
        return;
    error_set(&err, ERROR_UNAVAILABLE, "cannot sync %s: %m", folder);
    job_failed(job, (struct place){NULL, "leftovers", folder}, &err);
}

void erase_state(struct job *job)
{
    struct error err;
    erase_leftovers(job);
    if (job->only_counts)
        return;
    if (!refresh_index(job, &err))
        job_failed(job, (struct place){NULL, "state", rejects_db.name}, &err);
    for (size_t i = 0; i < job->gateway->sink_count; i++)
        forget_commits(job, job->gateway->sinks[i]);
    rebuild(job, &rejects_db);
    for (size_t i = 0; i < COUNT_OF(message_columns); i++)
        if (i == 0 || message_columns[i].file != message_columns[i - 1].file)
            rebuild(job, message_columns[i].file);
    sync_disk(job, job->gateway->settings->state);
    for (size_t i = 0; i < job->gateway->sink_count; i++) {
        const struct store *store = job->gateway->sinks[i]->store;
        if (store && store->driver == &local_driver)
            sync_disk(job, store->location);
    }
}
