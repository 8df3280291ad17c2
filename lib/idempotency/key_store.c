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

const struct db_file key_store_db = {"idempotency", migrations, DB_SALVAGED,
                                     "a retry under a key that could not be read from it lands again"};

struct job_list {
    struct key_store_job *first, *last;
};

struct key_store {
    char *folder;
    int64_t ttl_ms;
    pthread_t thread;
    struct db *db;          /* the thread's, like the next */
    struct job_list owed;   /* notes whose commit failed */
    _Atomic size_t unsaved; /* notes */

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    struct job_list queue;
    bool closing;
};

/* A job with no `done`, which the key store owns. */
struct note {
    struct key_store_job job;
    char *answer, *held_by;
};

struct transaction {
    struct db *db;
    struct db_rows find, store;
    struct arena arena;
    int64_t expired_ms; /* entries from this time or earlier count for nothing */
    size_t stored;
};

static void append(struct job_list *list, struct key_store_job *job)
{
    job->next = NULL;
    *(list->first ? &list->last->next : &list->first) = job;
    list->last = job;
}

bool key_store_entry_is_held_by(const struct key_store_entry *entry, const char *sink)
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

static struct digest row_key(const struct key_store_entry *entry)
{
    struct digest both[] = {entry->key, entry->body};
    return entry->refused ? sha256((struct slice){(const char *)both, sizeof both}) : entry->key;
}

/* Looks up the entry's row, and leaves the entry alone if there is nothing. */
static bool find(struct transaction *work, struct key_store_entry *entry, struct arena *arena, bool *found,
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

static bool store(struct transaction *work, const struct key_store_entry *entry, struct error *err)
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
static bool merge(struct transaction *work, const struct key_store_entry *news, struct error *err)
{
    struct key_store_entry known = *news;
    bool found;
    if (!find(work, &known, &work->arena, &found, err))
        return false;
    if (!found || strcmp(known.id.text, news->id.text) != 0)
        return news->time_ms <= work->expired_ms || known.time_ms > news->time_ms || store(work, news, err);

    bool adds_answer = news->answer && !known.answer;
    bool adds_sink = news->held_by && !key_store_entry_is_held_by(&known, news->held_by);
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

static bool find_key_or_refusal(struct transaction *work, struct key_store_job *job, struct error *err)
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

static bool free_key(struct transaction *work, const struct key_store_entry *entry, struct error *err)
{
    return db_run(work->db, "DELETE FROM keys WHERE key = ? AND body = ?",
                  DB_ARGS(DB_BLOB(digest_slice(&entry->key)), DB_BLOB(digest_slice(&entry->body))), err);
}

static bool run_job(struct transaction *work, struct key_store_job *job, struct error *err)
{
    switch (job->action) {
    case KEY_STORE_FIND:
        return find_key_or_refusal(work, job, err);
    case KEY_STORE_MERGE:
        return (!job->entry.refused || free_key(work, &job->entry, err)) && merge(work, &job->entry, err);
    case KEY_STORE_FORGET:
        return free_key(work, &job->entry, err);
    case KEY_STORE_LOST:
        return db_run(work->db,
                      "UPDATE keys SET answer = NULL,"
                      " held_by = nullif(trim(replace(',' || held_by || ',', ',' || ? || ',', ','), ','), '')"
                      " WHERE key = ? AND id = ?",
                      DB_ARGS(DB_TEXT(job->entry.held_by), DB_BLOB(digest_slice(&job->entry.key)),
                              DB_TEXT(job->entry.id.text)),
                      err);
    case KEY_STORE_REPLAYED:
        return db_run(
            work->db, "UPDATE keys SET answer = ? WHERE time_ms = ? AND id = ? AND answer IS NULL",
            DB_ARGS(DB_TEXT(job->entry.answer), DB_INT(job->entry.time_ms), DB_TEXT(job->entry.id.text)),
            err);
    case KEY_STORE_WAIT:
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

static bool run_jobs(struct key_store *key_store, struct key_store_job *jobs, struct error *err)
{
    SCOPED(transaction_release)
    struct transaction work = {
        .db = key_store->db,
        .find = db_query(key_store->db,
                         "SELECT body, id, time_ms, answer, held_by, plan FROM keys WHERE key = ?"
                         " AND max(time_ms, kept_ms) > ?",
                         NULL),
        .store = db_query(key_store->db, "INSERT OR REPLACE INTO keys VALUES (?, ?, ?, ?, ?, ?, ?, ?)", NULL),
        .expired_ms = clock_earliest_ms() - key_store->ttl_ms,
    };
    for (; jobs; jobs = jobs->next)
        if (!run_job(&work, jobs, err))
            return false;
    return purge_some(&work, err);
}

static bool connect_db(struct key_store *key_store, struct error *err)
{
    if (key_store->db && db_is_spoilt(key_store->db))
        db_release(&key_store->db);
    if (!key_store->db)
        key_store->db = db_connect(key_store->folder, &key_store_db, err);
    return key_store->db != NULL;
}

static void note_free(struct key_store_job *job)
{
    struct note *note = CONTAINER_OF(job, struct note, job);
    free(note->answer);
    free(note->held_by);
    free(note);
}

static void commit(struct key_store *key_store, struct key_store_job *jobs)
{
    if (key_store->owed.first) {
        key_store->owed.last->next = jobs;
        jobs = key_store->owed.first;
        key_store->owed.first = NULL;
    }
    struct error err;
    bool ok = connect_db(key_store, &err) && db_begin(key_store->db, &err) &&
              db_end(key_store->db, run_jobs(key_store, jobs, &err), &err);
    if (!ok) {
        /* A connection that was opened on a read-only disk would stay read-only. */
        db_release(&key_store->db);
        err.kind = ERROR_UNAVAILABLE;
    }
    for (struct key_store_job *job = jobs, *next; job; job = next) {
        next = job->next;
        job->ok = ok;
        if (!ok)
            job->error = err;
        if (job->done) {
            job->done(job);
        } else if (ok) {
            note_free(job);
            key_store->unsaved--;
        } else {
            append(&key_store->owed, job);
        }
    }
}

static struct key_store_job *take_jobs(struct key_store *key_store)
{
    LOCKED(&key_store->mutex);
    while (!key_store->queue.first && !key_store->closing)
        pthread_cond_wait(&key_store->changed, &key_store->mutex);
    struct key_store_job *jobs = key_store->queue.first;
    key_store->queue.first = NULL;
    return jobs;
}

static void *run_key_store(void *key_store)
{
    for (struct key_store_job *jobs; (jobs = take_jobs(key_store));)
        commit(key_store, jobs);
    return NULL;
}

struct key_store *key_store_open(const char *state_folder, int64_t ttl_ms, struct error *err)
{
    struct key_store *key_store = must_alloc(sizeof *key_store);
    key_store->folder = must_strdup(state_folder);
    key_store->ttl_ms = ttl_ms;
    bool is_readable = connect_db(key_store, err) || err->kind != ERROR_CONFIG;
    key_store->thread = thread_start("idempotency", run_key_store, key_store);
    if (is_readable)
        return key_store;
    key_store_close(key_store);
    return NULL;
}

void key_store_close(struct key_store *key_store)
{
    if (!key_store)
        return;
    {
        LOCKED(&key_store->mutex);
        key_store->closing = true;
        pthread_cond_signal(&key_store->changed);
    }
    pthread_join(key_store->thread, NULL);
    /* Their logs still have these, and will note them again. */
    for (struct key_store_job *job = key_store->owed.first, *next; job; job = next) {
        next = job->next;
        note_free(job);
    }
    db_release(&key_store->db);
    free(key_store->folder);
    free(key_store);
}

void key_store_submit(struct key_store *key_store, struct key_store_job *job)
{
    LOCKED(&key_store->mutex);
    append(&key_store->queue, job);
    pthread_cond_signal(&key_store->changed);
}

void key_store_note(struct key_store *key_store, enum key_store_action action,
                    const struct key_store_entry *entry)
{
    struct note *note = must_alloc(sizeof *note);
    note->job = (struct key_store_job){.action = action, .entry = *entry};
    note->job.entry.answer = note->answer = entry->answer ? must_strdup(entry->answer) : NULL;
    note->job.entry.held_by = note->held_by = entry->held_by ? must_strdup(entry->held_by) : NULL;
    key_store->unsaved++;
    key_store_submit(key_store, &note->job);
}

struct wait {
    struct key_store_job job;
    struct latch over;
};

static void end_wait(struct key_store_job *job)
{
    latch_set(&CONTAINER_OF(job, struct wait, job)->over);
}

bool key_store_save(struct key_store *key_store, struct error *err)
{
    if (!key_store->unsaved)
        return true;
    struct wait wait = {.job = {.action = KEY_STORE_WAIT, .done = end_wait}};
    key_store_submit(key_store, &wait.job);
    latch_wait(&wait.over);
    if (!wait.job.ok)
        *err = wait.job.error;
    return wait.job.ok;
}
