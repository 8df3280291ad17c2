#include "lib/idempotency/key_store.h"

#include <stdatomic.h>

#include "lib/base/clock.h"
#include "lib/base/thread.h"
#include "lib/state/db.h"

static const char *const migrations[] = {
    "CREATE TABLE keys (key BLOB NOT NULL UNIQUE, body BLOB NOT NULL, id TEXT NOT NULL,"
    "                   time_ms INTEGER NOT NULL, answer TEXT, held_by TEXT);"
    "CREATE INDEX keys_by_time ON keys (time_ms)",
    "ALTER TABLE keys ADD COLUMN plan TEXT",
    /* `time_ms` is the request's, by a clock that may have been behind. */
    "ALTER TABLE keys ADD COLUMN kept_ms INTEGER NOT NULL DEFAULT 0",
    NULL,
};

const struct db_file keybook_db = {"idempotency", migrations, DB_SALVAGED,
                                   "a retry under a key that could not be read from it lands again"};

struct job_list {
    struct keybook_job *first, *last;
};

struct keybook {
    char *folder;
    int64_t ttl_ms;
    pthread_t thread;
    sqlite3 *db;            /* the thread's, like the next */
    struct job_list owed;   /* notes whose commit failed */
    _Atomic size_t unsaved; /* notes */

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    struct job_list queue;
    bool closing;
};

/* A job with no `done`, which the keybook owns. */
struct note {
    struct keybook_job job;
    char *answer, *held_by;
};

struct transaction {
    sqlite3 *db;
    struct db_rows find, store;
    struct arena arena;
    int64_t expired_ms; /* entries from this time or earlier count for nothing */
    size_t stored;
};

static void append(struct job_list *list, struct keybook_job *job)
{
    job->next = NULL;
    *(list->first ? &list->last->next : &list->first) = job;
    list->last = job;
}

bool keybook_entry_is_held_by(const struct keybook_entry *entry, const char *sink)
{
    for (struct slice rest = slice_of(entry->held_by), name; slice_split(&rest, ',', &name);)
        if (slice_equal(name, slice_of(sink)))
            return true;
    return false;
}

static const char *copy_text(struct arena *arena, const char *text)
{
    return text ? arena_text(arena, slice_of(text)) : NULL;
}

static struct digest row_key(const struct keybook_entry *entry)
{
    struct digest both[] = {entry->key, entry->body};
    return entry->refused ? sha256((struct slice){(const char *)both, sizeof both}) : entry->key;
}

/* Looks up the entry's row, and leaves the entry alone if there is nothing. */
static bool find(struct transaction *work, struct keybook_entry *entry, struct arena *arena, bool *found,
                 struct error *err)
{
    struct db_rows *rows = &work->find;
    struct digest key = row_key(entry);
    db_rebind(rows, DB_ARGS(DB_BLOB(digest_slice(&key)), DB_INT(work->expired_ms)));
    *found = db_next(rows) && db_blob(rows, 0).len == sizeof entry->body.bytes &&
             uuid_parse(slice_of(db_text(rows, 1)), &entry->id);
    if (*found) {
        memcpy(entry->body.bytes, db_blob(rows, 0).ptr, sizeof entry->body.bytes);
        entry->time_ms = db_int(rows, 2);
        entry->answer = copy_text(arena, db_text(rows, 3));
        entry->held_by = copy_text(arena, db_text(rows, 4));
        entry->plan = copy_text(arena, db_text(rows, 5));
    }
    db_next(rows); /* to its end, so that no read is open during a write */
    return db_rows_check(rows, err);
}

static bool store(struct transaction *work, const struct keybook_entry *entry, struct error *err)
{
    struct digest key = row_key(entry);
    db_rebind(&work->store,
              DB_ARGS(DB_BLOB(digest_slice(&key)), DB_BLOB(digest_slice(&entry->body)),
                      DB_TEXT(entry->id.text), DB_INT(entry->time_ms), DB_TEXT(entry->answer),
                      DB_TEXT(entry->held_by), DB_TEXT(entry->plan), DB_INT(clock_latest_ms())));
    db_next(&work->store);
    work->stored++;
    return db_rows_check(&work->store, err);
}

/* A log repeats its notes after a restart, so one may be known already, expired, or of the key's last use. */
static bool merge(struct transaction *work, const struct keybook_entry *news, struct error *err)
{
    struct keybook_entry known = *news;
    bool found;
    if (!find(work, &known, &work->arena, &found, err))
        return false;
    if (!found || strcmp(known.id.text, news->id.text) != 0)
        return news->time_ms <= work->expired_ms || known.time_ms > news->time_ms || store(work, news, err);

    bool adds_answer = news->answer && !known.answer;
    bool adds_sink = news->held_by && !keybook_entry_is_held_by(&known, news->held_by);
    if (adds_answer)
        known.answer = news->answer;
    if (adds_sink)
        known.held_by =
            known.held_by ? arena_printf(&work->arena, "%s,%s", known.held_by, news->held_by) : news->held_by;
    if (news->plan)
        known.plan = news->plan;
    if (known.answer && !known.held_by) /* only a log can still lose it */
        known.plan = NULL;
    return !(adds_answer || adds_sink || news->plan) || store(work, &known, err);
}

static bool find_key_or_refusal(struct transaction *work, struct keybook_job *job, struct error *err)
{
    if (!find(work, &job->entry, job->arena, &job->found, err))
        return false;
    if (job->found)
        return true;
    job->entry.refused = true;
    bool ok = find(work, &job->entry, job->arena, &job->found, err);
    job->entry.refused = job->found;
    return ok;
}

static bool free_key(struct transaction *work, const struct keybook_entry *entry, struct error *err)
{
    return db_run(work->db, "DELETE FROM keys WHERE key = ? AND body = ?",
                  DB_ARGS(DB_BLOB(digest_slice(&entry->key)), DB_BLOB(digest_slice(&entry->body))), err);
}

static bool run_job(struct transaction *work, struct keybook_job *job, struct error *err)
{
    switch (job->action) {
    case KEYBOOK_FIND:
        return find_key_or_refusal(work, job, err);
    case KEYBOOK_MERGE:
        return (!job->entry.refused || free_key(work, &job->entry, err)) && merge(work, &job->entry, err);
    case KEYBOOK_FORGET:
        return free_key(work, &job->entry, err);
    case KEYBOOK_LOST:
        return db_run(work->db,
                      "UPDATE keys SET answer = NULL,"
                      " held_by = nullif(trim(replace(',' || held_by || ',', ',' || ? || ',', ','), ','), '')"
                      " WHERE key = ? AND id = ?",
                      DB_ARGS(DB_TEXT(job->entry.held_by), DB_BLOB(digest_slice(&job->entry.key)),
                              DB_TEXT(job->entry.id.text)),
                      err);
    case KEYBOOK_REPLAYED:
        return db_run(
            work->db, "UPDATE keys SET answer = ? WHERE time_ms = ? AND id = ? AND answer IS NULL",
            DB_ARGS(DB_TEXT(job->entry.answer), DB_INT(job->entry.time_ms), DB_TEXT(job->entry.id.text)),
            err);
    case KEYBOOK_WAIT:
        break;
    }
    return true;
}

/* Faster than entries are added, yet never so many at once that requests would notice. */
static bool purge_some(struct transaction *work, struct error *err)
{
    return !work->stored ||
           db_run(work->db,
                  "DELETE FROM keys WHERE rowid IN (SELECT rowid FROM keys WHERE time_ms <= ?1"
                  " AND kept_ms <= ?1 LIMIT ?2)",
                  DB_ARGS(DB_INT(work->expired_ms), DB_INT(2 * work->stored + 16)), err);
}

static void transaction_release(struct transaction *work)
{
    db_rows_release(&work->find);
    db_rows_release(&work->store);
    arena_release(&work->arena);
}

static bool run_jobs(struct keybook *keybook, struct keybook_job *jobs, struct error *err)
{
    SCOPED(transaction_release)
    struct transaction work = {
        .db = keybook->db,
        .find = db_query(keybook->db,
                         "SELECT body, id, time_ms, answer, held_by, plan FROM keys WHERE key = ?"
                         " AND max(time_ms, kept_ms) > ?",
                         NULL),
        .store = db_query(keybook->db, "INSERT OR REPLACE INTO keys VALUES (?, ?, ?, ?, ?, ?, ?, ?)", NULL),
        .expired_ms = clock_earliest_ms() - keybook->ttl_ms,
    };
    for (; jobs; jobs = jobs->next)
        if (!run_job(&work, jobs, err))
            return false;
    return purge_some(&work, err);
}

static bool connect_db(struct keybook *keybook, struct error *err)
{
    if (keybook->db && db_is_spoilt(keybook->db))
        db_release(&keybook->db);
    if (!keybook->db)
        keybook->db = db_connect(keybook->folder, &keybook_db, err);
    return keybook->db != NULL;
}

static void note_free(struct keybook_job *job)
{
    struct note *note = CONTAINER_OF(job, struct note, job);
    free(note->answer);
    free(note->held_by);
    free(note);
}

static void commit(struct keybook *keybook, struct keybook_job *jobs)
{
    if (keybook->owed.first) {
        keybook->owed.last->next = jobs;
        jobs = keybook->owed.first;
        keybook->owed.first = NULL;
    }
    struct error err;
    bool ok = connect_db(keybook, &err) && db_begin(keybook->db, &err) &&
              db_end(keybook->db, run_jobs(keybook, jobs, &err), &err);
    if (!ok) {
        /* A connection that was opened on a read-only disk would stay read-only. */
        sqlite3_close(keybook->db);
        keybook->db = NULL;
        err.kind = ERROR_UNAVAILABLE;
    }
    for (struct keybook_job *job = jobs, *next; job; job = next) {
        next = job->next;
        job->ok = ok;
        if (!ok)
            job->error = err;
        if (job->done) {
            job->done(job);
        } else if (ok) {
            note_free(job);
            keybook->unsaved--;
        } else {
            append(&keybook->owed, job);
        }
    }
}

static struct keybook_job *take_jobs(struct keybook *keybook)
{
    LOCKED(&keybook->mutex);
    while (!keybook->queue.first && !keybook->closing)
        pthread_cond_wait(&keybook->changed, &keybook->mutex);
    struct keybook_job *jobs = keybook->queue.first;
    keybook->queue.first = NULL;
    return jobs;
}

static void *run_keybook(void *keybook)
{
    for (struct keybook_job *jobs; (jobs = take_jobs(keybook));)
        commit(keybook, jobs);
    return NULL;
}

struct keybook *keybook_open(const char *state_folder, int64_t ttl_ms, struct error *err)
{
    struct keybook *keybook = must_alloc(sizeof *keybook);
    keybook->folder = must_strdup(state_folder);
    keybook->ttl_ms = ttl_ms;
    bool is_readable = connect_db(keybook, err) || err->kind != ERROR_CONFIG;
    keybook->thread = thread_start("idempotency", run_keybook, keybook);
    if (is_readable)
        return keybook;
    keybook_close(keybook);
    return NULL;
}

void keybook_close(struct keybook *keybook)
{
    if (!keybook)
        return;
    {
        LOCKED(&keybook->mutex);
        keybook->closing = true;
        pthread_cond_signal(&keybook->changed);
    }
    pthread_join(keybook->thread, NULL);
    /* Their logs still have these, and will note them again. */
    for (struct keybook_job *job = keybook->owed.first, *next; job; job = next) {
        next = job->next;
        note_free(job);
    }
    sqlite3_close(keybook->db);
    free(keybook->folder);
    free(keybook);
}

void keybook_submit(struct keybook *keybook, struct keybook_job *job)
{
    LOCKED(&keybook->mutex);
    append(&keybook->queue, job);
    pthread_cond_signal(&keybook->changed);
}

void keybook_note(struct keybook *keybook, enum keybook_action action, const struct keybook_entry *entry)
{
    struct note *note = must_alloc(sizeof *note);
    note->job = (struct keybook_job){.action = action, .entry = *entry};
    note->job.entry.answer = note->answer = entry->answer ? must_strdup(entry->answer) : NULL;
    note->job.entry.held_by = note->held_by = entry->held_by ? must_strdup(entry->held_by) : NULL;
    keybook->unsaved++;
    keybook_submit(keybook, &note->job);
}

struct wait {
    struct keybook_job job;
    struct latch over;
};

static void end_wait(struct keybook_job *job)
{
    latch_set(&CONTAINER_OF(job, struct wait, job)->over);
}

bool keybook_save(struct keybook *keybook, struct error *err)
{
    if (!keybook->unsaved)
        return true;
    struct wait wait = {.job = {.action = KEYBOOK_WAIT, .done = end_wait}};
    keybook_submit(keybook, &wait.job);
    latch_wait(&wait.over);
    if (!wait.job.ok)
        *err = wait.job.error;
    return wait.job.ok;
}
