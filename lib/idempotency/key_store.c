#include "lib/idempotency/key_store.h"

#include <stdatomic.h>
#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/base/map.h"
#include "lib/base/thread.h"
#include "lib/idempotency/key_filter.h"
#include "lib/idempotency/key_group.h"
#include "lib/state/lease.h"

static const char *const migrations[] = {
    ("CREATE TABLE keys (key BLOB NOT NULL UNIQUE, body BLOB NOT NULL, id TEXT NOT NULL,"
     "                   time_ms INTEGER NOT NULL, answer TEXT, held_by TEXT);"
     "CREATE INDEX keys_by_time ON keys (time_ms)"),
    "ALTER TABLE keys ADD COLUMN plan TEXT",
    /* `time_ms` is the request's, by a clock that may have been behind. */
    "ALTER TABLE keys ADD COLUMN kept_ms INTEGER NOT NULL DEFAULT 0",
    /* A refused body's row is of key and body together, and this is the key alone. */
    "ALTER TABLE keys ADD COLUMN refused_key BLOB",
    /* A row that is to last longer has this added to both its times, so that one index serves the purge. */
    ("ALTER TABLE keys ADD COLUMN extra_ms INTEGER NOT NULL DEFAULT 0;"
     "ALTER TABLE keys ADD COLUMN lingers INTEGER NOT NULL DEFAULT 0"),
    NULL,
};

const struct db_file key_store_db = {
    "idempotency",     migrations,
    DB_SALVAGED,       "a retry under a key that could not be read from it lands again",
    .is_shared = true, .locks_rows = true};

/* A replica answers before it has given up its claim, so a quick resend waits a little for that. */
enum { CLAIM_PATIENCE_MS = 500, CLAIM_POLL_MS = 10 };
/* Finished requests are safe in a log, so under load they gather for a cheaper commit. In a fleet their
 * claims last meanwhile. */
enum { GATHER_MS = 1000, GATHER_IN_FLEET_MS = 40, LULL_MS = 10, MAX_GATHERED = 16384 };
enum { RECONNECT_AFTER_MS = 100, RETRY_NOTES_MS = 500 };

struct job_list {
    struct key_store_job *first, *last;
};

/* Of KEY_STORE_FINISH jobs. */
struct batch {
    struct job_list jobs;
    struct map keys;
    bool is_saved;
};

struct key_store {
    struct state *state;
    pthread_t thread;
    _Atomic size_t unsaved; /* notes, other than releases */
    struct key_filter filter;

    /* The thread's. */
    struct key_group group;
    struct job_list owed;    /* notes whose commit failed */
    struct job_list waiting; /* finds that met another replica's claim */
    struct batch gathered;
    int64_t gathered_until_ms, reconnect_ms;

    /* Under load, a fleet's batches are saved beside the finds. These are the saver's until it is joined. */
    pthread_t saver;
    struct batch saving;
    struct key_group saver_group;

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    struct job_list queue;
    bool closing;
    bool is_away;         /* the fleet's database is, with notes owed */
    struct error failure; /* the last; only the thread writes it */
    struct map surplus;   /* of names that it owns; one for each request that a failure left in two logs */
};

/* A job with no `done`, which the key store owns. */
struct note {
    struct key_store_job job; /* first, so that freeing it frees the note */
    struct uuid session;
    char texts[];
};

static void append(struct job_list *list, struct key_store_job *job)
{
    job->next = NULL;
    *(list->first ? &list->last->next : &list->first) = job;
    list->last = job;
}

static void move_all(struct job_list *to, struct job_list *from)
{
    if (!from->first)
        return;
    *(to->first ? &to->last->next : &to->first) = from->first;
    to->last = from->last;
    from->first = NULL;
}

static struct key_store_job *take_group(struct job_list *list)
{
    struct key_store_job *first = list->first, *last = first;
    for (size_t count = 1; count < MAX_JOBS_A_GROUP && last->next; count++)
        last = last->next;
    list->first = last->next;
    last->next = NULL;
    return first;
}

static bool join_fleet(struct key_store *key_store, struct error *err)
{
    struct state *state = key_store->state;
    struct key_group *group = &key_store->group;
    if (!group->db) {
        SCOPED(db_release) struct db *migrated = state_connect(state, &key_claims_db, err);
        if (!migrated || !state_replica_id(state, &group->replica, err))
            return false;
    }
    return state_reconnect(state, &key_store_db, &group->db, err) && session_id(state, &group->session, err);
}

static bool connect_db(struct key_store *key_store, struct error *err)
{
    if (!key_store->state->fleet)
        return state_reconnect(key_store->state, &key_store_db, &key_store->group.db, err);
    int64_t began_ms = clock_steady_ms();
    if (began_ms < key_store->reconnect_ms) {
        *err = key_store->failure;
        return false;
    }
    if (join_fleet(key_store, err))
        return true;
    /* After a timeout, those who queued meanwhile are not made to sit through another. */
    int64_t now_ms = clock_steady_ms();
    key_store->reconnect_ms = now_ms + (now_ms - began_ms > SECOND_MS ? SECOND_MS : RECONNECT_AFTER_MS);
    LOCKED(&key_store->mutex);
    key_store->failure = *err;
    return false;
}

static char *surplus_name(const char *sink, const struct uuid *id)
{
    return must_printf("%s %s", sink, id->text);
}

static void settle_note(struct key_store *key_store, struct key_store_job *job)
{
    if ((job->action == KEY_STORE_MERGE || job->action == KEY_STORE_FINISH) && job->entry.held_by &&
        (job->is_surplus || key_store->surplus.count)) {
        char *name = surplus_name(job->entry.held_by, &job->entry.id);
        LOCKED(&key_store->mutex);
        free(map_remove(&key_store->surplus, slice_of(name)));
        if (job->is_surplus)
            map_put(&key_store->surplus, slice_of(name), name);
        else
            free(name);
    }
    key_store->unsaved -= job->action != KEY_STORE_RELEASE;
    free(job);
}

bool key_store_is_surplus(struct key_store *key_store, const char *sink, const struct uuid *id)
{
    LOCKED(&key_store->mutex);
    SCOPED(heap_release) char *name = key_store->surplus.count ? surplus_name(sink, id) : NULL;
    return name && map_get(&key_store->surplus, slice_of(name));
}

static bool may_wait_for_claim(struct key_store_job *job)
{
    int64_t now_ms = clock_steady_ms();
    job->patient_until_ms = job->patient_until_ms ?: now_ms + CLAIM_PATIENCE_MS;
    return now_ms < job->patient_until_ms;
}

/* `failure` is NULL for a group that is durable. */
static void finish(struct key_store *key_store, struct key_store_job *jobs, const struct error *failure)
{
    for (struct key_store_job *job = jobs, *next; job; job = next) {
        next = job->next;
        if (failure) {
            job->ok = false;
            job->error = *failure;
        }
        if (!job->done && failure)
            append(&key_store->owed, job);
        else if (!job->done)
            settle_note(key_store, job);
        else if (!job->ok && job->error.kind == ERROR_CONFLICT && may_wait_for_claim(job))
            append(&key_store->waiting, job);
        else
            job->done(job);
    }
}

static bool commit_group(struct key_store *key_store, struct key_store_job *jobs, struct error *err)
{
    struct key_group *group = &key_store->group;
    if (connect_db(key_store, err) && key_group_commit(group, jobs, err))
        return true;
    /* A connection that was opened on a read-only disk would stay read-only. */
    db_release(&group->db);
    err->kind = ERROR_UNAVAILABLE;
    return false;
}

/* Takes the finished requests out of `jobs`. Returns whether one of the rest must wait until they are saved.
 */
static bool gather(struct key_store *key_store, struct job_list *jobs)
{
    struct batch *gathered = &key_store->gathered;
    if (!gathered->jobs.first)
        key_store->gathered_until_ms =
            clock_steady_ms() + (key_store->state->fleet ? GATHER_IN_FLEET_MS : GATHER_MS);
    bool is_awaited = false;
    struct key_store_job *job = jobs->first;
    jobs->first = NULL;
    for (struct key_store_job *next; job; job = next) {
        next = job->next;
        struct slice key = digest_slice(&job->entry.key);
        append(job->action == KEY_STORE_FINISH ? &gathered->jobs : jobs, job);
        if (job->action == KEY_STORE_FINISH)
            map_put(&gathered->keys, key, job);
        else
            is_awaited |= job->action == KEY_STORE_WAIT || map_get(&gathered->keys, key) ||
                          map_get(&key_store->saving.keys, key);
    }
    return is_awaited;
}

/* Those that could not go the short way are owed. */
static void settle_batch(struct key_store *key_store, struct batch *batch)
{
    map_release(&batch->keys);
    if (batch->is_saved)
        finish(key_store, batch->jobs.first, NULL);
    else
        move_all(&key_store->owed, &batch->jobs);
    *batch = (struct batch){0};
}

static void *run_saver(void *argument)
{
    struct key_store *key_store = argument;
    struct key_group *group = &key_store->saver_group;
    key_store->saving.is_saved =
        state_reconnect(key_store->state, &key_store_db, &group->db, &(struct error){0}) &&
        key_group_add(group, key_store->saving.jobs.first);
    return NULL;
}

static void save_gathered(struct key_store *key_store, bool is_urgent)
{
    struct batch *gathered = &key_store->gathered, *saving = &key_store->saving;
    if (saving->jobs.first) {
        if ((is_urgent ? pthread_join : pthread_tryjoin_np)(key_store->saver, NULL) != 0)
            return;
        settle_batch(key_store, saving);
    }
    if (!gathered->jobs.first || !(is_urgent || clock_steady_ms() >= key_store->gathered_until_ms ||
                                   gathered->keys.count >= MAX_GATHERED))
        return;
    if (key_store->state->fleet && !is_urgent) {
        struct key_group *group = &key_store->saver_group;
        group->replica = key_store->group.replica;
        group->session = key_store->group.session;
        group->database_ms = key_store->group.database_ms;
        *saving = *gathered;
        *gathered = (struct batch){0};
        key_store->saver = thread_start("key-saver", run_saver, key_store);
        return;
    }
    gathered->is_saved = !key_store->owed.first && connect_db(key_store, &(struct error){0}) &&
                         key_group_add(&key_store->group, gathered->jobs.first);
    settle_batch(key_store, gathered);
}

/* While the database fails there is no filter, so that requests hear of it. */
static void keep_filter(struct key_store *key_store)
{
    struct key_filter *filter = &key_store->filter;
    if (key_store->state->fleet || !key_store->group.db || key_store->owed.first) {
        key_filter_release(filter);
        return;
    }
    if (key_filter_renew(filter, key_store->group.db)) {
        LOCKED(&key_store->mutex);
        const struct key_store_job *lists[] = {key_store->gathered.jobs.first, key_store->queue.first};
        for (size_t i = 0; i < COUNT_OF(lists); i++)
            for (const struct key_store_job *job = lists[i]; job; job = job->next)
                key_filter_add(filter, &job->entry.key);
    }
    key_filter_fill(filter, key_store->group.db);
}

static bool has_batch(const struct key_store *key_store)
{
    return key_store->gathered.jobs.first || key_store->saving.jobs.first;
}

static void commit(struct key_store *key_store, struct job_list *arrived)
{
    bool is_lull = !arrived->first;
    save_gathered(key_store, gather(key_store, arrived) || is_lull);
    /* Owed notes go alone. A find that failed with them might hold a claim, and so add to the debt. */
    struct job_list owed = {0};
    move_all(&owed, &key_store->owed);
    struct error err = {0};
    bool ok = true;
    while (owed.first || arrived->first) {
        struct key_store_job *jobs = take_group(owed.first ? &owed : arrived);
        ok = ok && commit_group(key_store, jobs, &err);
        finish(key_store, jobs, ok ? NULL : &err);
    }
    LOCKED(&key_store->mutex);
    key_store->is_away = key_store->state->fleet && key_store->owed.first;
    if (!ok)
        key_store->failure = err;
}

/* Other replicas wait for what is owed, so in a fleet it is tried again unasked. False at the end. */
static bool take_jobs(struct key_store *key_store, struct job_list *out)
{
    LOCKED(&key_store->mutex);
    int64_t pause_ms = key_store->waiting.first ? CLAIM_POLL_MS
                       : has_batch(key_store)   ? LULL_MS
                       : key_store->is_away     ? RETRY_NOTES_MS
                                                : 0;
    int64_t deadline_ms = clock_steady_ms() + pause_ms;
    while (!key_store->queue.first && !key_store->closing) {
        if (!pause_ms)
            pthread_cond_wait(&key_store->changed, &key_store->mutex);
        else if (!cond_wait_until(&key_store->changed, &key_store->mutex, deadline_ms))
            break;
    }
    move_all(out, &key_store->waiting);
    move_all(out, &key_store->queue);
    return out->first || has_batch(key_store) || !key_store->closing;
}

static void *run_key_store(void *key_store)
{
    for (struct job_list jobs = {0}; take_jobs(key_store, &jobs);) {
        commit(key_store, &jobs);
        keep_filter(key_store);
    }
    return NULL;
}

struct key_store *key_store_open(struct state *state, int64_t ttl_ms, struct error *err)
{
    struct key_store *key_store = must_alloc(sizeof *key_store);
    key_store->state = state;
    key_store->group.ttl_ms = key_store->saver_group.ttl_ms = ttl_ms;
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
    /* Their logs still have these, and will note them again. Claims end with the session. */
    for (struct key_store_job *job = key_store->owed.first, *next; job; job = next) {
        next = job->next;
        free(job);
    }
    const struct map_entry *entry;
    for (size_t position = 0; (entry = map_next(&key_store->surplus, &position));)
        free(entry->value);
    map_release(&key_store->surplus);
    key_filter_release(&key_store->filter);
    db_release(&key_store->group.db);
    db_release(&key_store->saver_group.db);
    free(key_store);
}

void key_store_submit(struct key_store *key_store, struct key_store_job *job)
{
    LOCKED(&key_store->mutex);
    append(&key_store->queue, job);
    key_filter_add(&key_store->filter, &job->entry.key);
    pthread_cond_signal(&key_store->changed);
}

bool key_store_lacks(struct key_store *key_store, const struct digest *key)
{
    return key_filter_lacks(&key_store->filter, key);
}

void key_store_note(struct key_store *key_store, enum key_store_action action,
                    const struct key_store_entry *entry, const struct uuid *session)
{
    struct slice answer = slice_of(entry->answer), held_by = slice_of(entry->held_by);
    struct note *note = must_alloc(sizeof *note + answer.len + held_by.len + 2);
    note->job = (struct key_store_job){.action = action, .entry = *entry};
    if (entry->answer)
        note->job.entry.answer = memcpy(note->texts, answer.ptr, answer.len);
    if (entry->held_by)
        note->job.entry.held_by = memcpy(note->texts + answer.len + 1, held_by.ptr, held_by.len);
    if (session)
        note->job.session = memcpy(&note->session, session, sizeof *session);
    key_store->unsaved += action != KEY_STORE_RELEASE;
    key_store_submit(key_store, &note->job);
}

static bool is_away(struct key_store *key_store, struct error *err)
{
    LOCKED(&key_store->mutex);
    if (key_store->is_away)
        *err = key_store->failure;
    return key_store->is_away;
}

struct wait {
    struct key_store_job job;
    struct latch over;
};

static void end_wait(struct key_store_job *job)
{
    latch_set(&CONTAINER_OF(job, struct wait, job)->over);
}

bool key_store_run(struct key_store *key_store, struct key_store_job *job, struct error *err)
{
    struct wait wait = {*job};
    wait.job.done = end_wait;
    key_store_submit(key_store, &wait.job);
    latch_wait(&wait.over);
    *job = wait.job;
    if (!job->ok)
        *err = job->error;
    return job->ok;
}

bool key_store_save(struct key_store *key_store, struct error *err)
{
    if (!key_store->unsaved)
        return true;
    return !is_away(key_store, err) && key_store_run(key_store, &(struct key_store_job){KEY_STORE_WAIT}, err);
}
