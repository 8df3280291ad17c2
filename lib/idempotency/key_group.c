#include "lib/idempotency/key_group.h"

#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/base/map.h"
#include "lib/state/lease.h"
#include "lib/state/list.h"

enum { ROWS_A_PURGE = 256, PURGE_EVERY_MS = 500 };

/* A dead replica's log may hold a request that was retried elsewhere. Such a row lingers this long after its
 * key is free again, to tell that log so. */
#define LINGER_MS (90 * DAY_MS)

static const char *const migrations[] = {
    "CREATE TABLE key_claims (key BLOB PRIMARY KEY, body BLOB NOT NULL, id TEXT NOT NULL,"
    "                         time_ms INTEGER NOT NULL, session TEXT NOT NULL)",
    NULL,
};

const struct db_file key_claims_db = {"key_claims", migrations, .is_shared = true, .locks_rows = true};

struct row {
    struct digest key;
    struct key_store_entry entry;
    bool is_there, lingers, has_changed;
};

struct claim {
    struct key_store_entry request;
    struct uuid session; /* empty if the key is free */
    bool is_dead, has_changed;
};

struct transaction {
    struct key_group *group;
    struct arena arena;
    struct map rows, claims; /* by key */
    int64_t now_ms;
    int64_t expired_ms; /* entries from this time or earlier count for nothing */
};

static void *next_value(const struct map *map, size_t *position)
{
    const struct map_entry *entry = map_next(map, position);
    return entry ? entry->value : NULL;
}

static bool is_fleet(const struct transaction *work)
{
    return work->group->replica.text[0];
}

static bool same_id(const struct uuid *a, const struct uuid *b)
{
    return strcmp(a->text, b->text) == 0;
}

static const char *copy_text(struct arena *arena, const char *text)
{
    return text ? arena_text(arena, slice_of(text)) : NULL;
}

static struct key_store_entry copy_entry(struct arena *arena, struct key_store_entry entry)
{
    entry.answer = copy_text(arena, entry.answer);
    entry.held_by = copy_text(arena, entry.held_by);
    entry.plan = copy_text(arena, entry.plan);
    return entry;
}

/* Asked for before read_rows(), a row is then read. */
static struct row *row_of(struct transaction *work, const struct key_store_entry *entry, bool refused)
{
    struct digest both[] = {entry->key, entry->body};
    struct digest key = refused ? sha256((struct slice){(const char *)both, sizeof both}) : entry->key;
    struct row *row = map_get(&work->rows, digest_slice(&key));
    if (!row) {
        row = arena_alloc(&work->arena, sizeof *row);
        *row = (struct row){key, {.key = entry->key, .refused = refused}};
        map_put(&work->rows, digest_slice(&row->key), row);
    }
    return row;
}

static struct row *row_of_other_body(struct transaction *work, const struct key_store_job *job)
{
    return row_of(work, &(struct key_store_entry){job->entry.key, *job->other_body}, true);
}

static struct claim *claim_of(struct transaction *work, const struct key_store_job *job)
{
    return map_get(&work->claims, digest_slice(&job->entry.key));
}

static bool has_key(const struct key_store_job *job)
{
    return job->action != KEY_STORE_REPLAYED && job->action != KEY_STORE_FIND_LOGGED &&
           job->action != KEY_STORE_WAIT;
}

/* Reading. */

static bool read_digest(const struct db_rows *rows, int column, struct digest *out)
{
    struct slice bytes = db_blob(rows, column);
    return bytes.len == sizeof out->bytes && memcpy(out->bytes, bytes.ptr, bytes.len);
}

/* Both tables begin with these columns. */
static bool read_request(const struct db_rows *rows, struct key_store_entry *out)
{
    out->time_ms = db_int(rows, 3);
    return read_digest(rows, 1, &out->body) && uuid_parse(slice_of(db_text(rows, 2)), &out->id);
}

static void list_claim(struct db_list *list, const struct claim *claim)
{
    const struct key_store_entry *request = &claim->request;
    db_list_add(list,
                DB_ARGS(DB_BLOB(digest_slice(&request->key)), DB_BLOB(digest_slice(&request->body)),
                        DB_TEXT(request->id.text), DB_INT(request->time_ms), DB_TEXT(claim->session.text)));
}

/* Statistics lag far behind these tables, and a scan is never right. An index scan also locks in the order of
 * the keys, as every replica does, so that none deadlocks. */
static bool use_indexes(struct db *db, struct error *err)
{
    return db_queue(
        db,
        "SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),"
        " set_config('jit', 'off', true)",
        NULL, err);
}

static bool read_claims(struct transaction *work, const struct db_list *keys, struct error *err)
{
    SCOPED(db_rows_release)
    struct db_rows rows = db_list_query(
        work->group->db,
        "SELECT key, body, id, time_ms, session, (SELECT expires_ms FROM sessions WHERE id = session)"
        " FROM key_claims WHERE key ",
        keys, "");
    while (db_next(&rows)) {
        struct claim *claim = map_get(&work->claims, db_blob(&rows, 0));
        if (read_request(&rows, &claim->request) && uuid_parse(slice_of(db_text(&rows, 4)), &claim->session))
            claim->is_dead = db_int(&rows, 5) <= work->now_ms;
        else
            claim->session = (struct uuid){0};
    }
    return db_rows_check(&rows, err);
}

/* Most claims are taken by this very insert, and there is then nothing to read back. */
static bool lock_claims(struct transaction *work, const struct key_store_job *jobs, struct error *err)
{
    struct key_group *group = work->group;
    SCOPED(db_list_release) struct db_list wanted = {0}, keys = {0};
    for (const struct key_store_job *job = jobs; job; job = job->next) {
        if (!has_key(job) || claim_of(work, job))
            continue;
        struct claim *claim = arena_alloc(&work->arena, sizeof *claim);
        claim->request = job->entry;
        if (job->action == KEY_STORE_FIND)
            claim->session = group->session;
        map_put(&work->claims, digest_slice(&claim->request.key), claim);
        list_claim(&wanted, claim);
        db_list_add(&keys, DB_ARGS(DB_BLOB(digest_slice(&claim->request.key))));
    }
    if (!keys.count)
        return true;
    SCOPED(db_rows_release)
    struct db_rows taken =
        db_list_query(group->db, "WITH taken AS (INSERT INTO key_claims ", &wanted,
                      " ORDER BY 1 ON CONFLICT (key) DO UPDATE SET session = '' WHERE false"
                      " RETURNING 1) SELECT count(*), " POSTGRES_NOW_MS " FROM taken");
    if (!db_next(&taken))
        return db_rows_check(&taken, err);
    /* So that one replica's wrong clock does not cost the others their keys. */
    work->now_ms = group->database_ms = db_int(&taken, 1);
    work->expired_ms = work->now_ms - group->ttl_ms;
    return (size_t)db_int(&taken, 0) == keys.count || read_claims(work, &keys, err);
}

static bool read_rows(struct transaction *work, const struct key_store_job *jobs, struct error *err)
{
    for (const struct key_store_job *job = jobs; job; job = job->next) {
        if (has_key(job) && job->action != KEY_STORE_RELEASE)
            row_of(work, &job->entry, false);
        bool merges = job->action == KEY_STORE_MERGE || job->action == KEY_STORE_FINISH;
        if (job->action == KEY_STORE_FIND || job->entry.refused || (merges && is_fleet(work)))
            row_of(work, &job->entry, true);
        if (job->other_body)
            row_of_other_body(work, job);
        const struct claim *claim = claim_of(work, job);
        if (claim && claim->is_dead) {
            row_of(work, &claim->request, false);
            row_of(work, &claim->request, true);
        }
    }
    SCOPED(db_list_release) struct db_list keys = {0};
    struct row *row;
    for (size_t position = 0; (row = next_value(&work->rows, &position));)
        db_list_add(&keys, DB_ARGS(DB_BLOB(digest_slice(&row->key))));
    if (!keys.count)
        return true;
    SCOPED(db_rows_release)
    struct db_rows rows = db_list_query(work->group->db,
                                        "SELECT key, body, id, time_ms, answer, held_by, plan, kept_ms, "
                                        "extra_ms, lingers FROM keys WHERE key ",
                                        &keys, "");
    while (db_next(&rows)) {
        row = map_get(&work->rows, db_blob(&rows, 0));
        if (!row || !read_request(&rows, &row->entry))
            continue;
        row->is_there = MAX(row->entry.time_ms, db_int(&rows, 7)) > work->expired_ms;
        row->entry.extra_ms = db_int(&rows, 8);
        row->lingers = db_int(&rows, 9);
        row->entry.time_ms -= row->entry.extra_ms;
        row->entry.answer = copy_text(&work->arena, db_text(&rows, 4));
        row->entry.held_by = copy_text(&work->arena, db_text(&rows, 5));
        row->entry.plan = copy_text(&work->arena, db_text(&rows, 6));
    }
    return db_rows_check(&rows, err);
}

/* The jobs. */

static void store(struct row *row, const struct key_store_entry *entry)
{
    row->entry = *entry;
    row->is_there = row->has_changed = true;
}

/* A request whose replica fell silent may be in that replica's log, so its id and body now bind the key. */
static void bury_dead_claims(struct transaction *work)
{
    struct claim *claim;
    for (size_t position = 0; (claim = next_value(&work->claims, &position));) {
        if (!claim->is_dead)
            continue;
        const struct key_store_entry *request = &claim->request;
        struct row *row = row_of(work, request, false);
        if (!row->is_there && !row_of(work, request, true)->is_there && request->time_ms > work->expired_ms)
            store(row, &(struct key_store_entry){request->key, request->body, request->id, request->time_ms});
        row->lingers |= row->is_there;
        row->has_changed |= row->is_there;
        claim->session = (struct uuid){0};
    }
}

/* A holder is a sink's name, and in a fleet "@" and the replica whose log it is. */
static const char *name_holder(struct transaction *work, const char *sink)
{
    return sink && is_fleet(work) ? arena_printf(&work->arena, "%s@%s", sink, work->group->replica.text)
                                  : sink;
}

static struct slice holder_of(const struct key_store_entry *entry, const char *sink)
{
    for (struct slice rest = slice_of(entry->held_by), holder; slice_split(&rest, ',', &holder);) {
        struct slice name, replica = holder;
        if (slice_split(&replica, '@', &name) && slice_equal(name, slice_of(sink)))
            return holder;
    }
    return (struct slice){0};
}

bool key_store_entry_is_held_by(const struct key_store_entry *entry, const char *sink)
{
    return holder_of(entry, sink).len;
}

static bool is_held_elsewhere(const struct transaction *work, const struct key_store_entry *entry,
                              const char *sink)
{
    struct slice holder = holder_of(entry, sink);
    return is_fleet(work) && holder.len > strlen(sink) &&
           !slice_equal(slice_after(holder, strlen(sink) + 1), slice_of(work->group->replica.text));
}

/* A log notes a request before it is answered. So an answer with no log for this sink is of a retry that went
 * past the buffer, or of a replay. */
static bool was_finished_without(const struct transaction *work, const struct key_store_entry *entry,
                                 const char *sink)
{
    return is_fleet(work) && entry->answer && !key_store_entry_is_held_by(entry, sink);
}

static void free_key(struct transaction *work, const struct key_store_entry *entry)
{
    struct row *row = row_of(work, entry, false);
    if (row->is_there && digest_equal(&row->entry.body, &entry->body)) {
        row->is_there = row->lingers = false;
        row->has_changed = true;
    }
}

/* A request moves between its key's row and its refusal's, and lingers in both if it does in one. */
static bool must_linger(struct transaction *work, const struct key_store_entry *entry)
{
    const struct row *row = row_of(work, entry, false);
    return is_fleet(work) && ((row->lingers && digest_equal(&row->entry.body, &entry->body)) ||
                              row_of(work, entry, true)->lingers);
}

/* A log repeats its notes after a restart, so one may be known already, expired, or of the key's last use.
 * Of two replicas' logs with one request, the first to say so delivers it. Whose claim it was does not count:
 * a log whose replica has lost the claim may have been acknowledged, and the next try may yet fail. */
static void merge(struct transaction *work, struct key_store_job *job)
{
    struct key_store_entry news = job->entry;
    bool lingers = must_linger(work, &news);
    if (news.refused)
        free_key(work, &news);
    struct row *row = row_of(work, &news, news.refused);
    struct key_store_entry known = row->entry;
    const char *sink = news.held_by;
    job->is_surplus = sink && (row->is_there || row->lingers) && digest_equal(&known.body, &news.body) &&
                      llabs(known.time_ms - news.time_ms) < work->group->ttl_ms + news.extra_ms &&
                      (is_held_elsewhere(work, &known, sink) || was_finished_without(work, &known, sink));
    if (job->is_surplus)
        return;
    news.held_by = name_holder(work, sink);
    if (!row->is_there || !same_id(&known.id, &news.id)) {
        bool is_fresh = news.time_ms + news.extra_ms > work->expired_ms;
        if (row->is_there ? is_fresh && known.time_ms <= news.time_ms
                          : is_fresh || (lingers && !row->lingers)) {
            store(row, &news);
            row->is_there = is_fresh;
            row->lingers = lingers;
        }
        return;
    }
    bool adds_answer = news.answer && !known.answer;
    bool adds_sink = sink && !key_store_entry_is_held_by(&known, sink);
    known.extra_ms = MAX(known.extra_ms, news.extra_ms);
    if (adds_answer)
        known.answer = news.answer;
    if (adds_sink)
        known.held_by =
            known.held_by ? arena_printf(&work->arena, "%s,%s", known.held_by, news.held_by) : news.held_by;
    if (news.plan)
        known.plan = news.plan;
    if (known.answer && !known.held_by) /* only a log can still lose it */
        known.plan = NULL;
    if (adds_answer || adds_sink || news.plan)
        store(row, &known);
}

static void lose(struct transaction *work, const struct key_store_entry *lost)
{
    struct row *row = row_of(work, lost, false);
    if (!row->is_there || !same_id(&row->entry.id, &lost->id) ||
        is_held_elsewhere(work, &row->entry, lost->held_by))
        return;
    struct slice gone = holder_of(&row->entry, lost->held_by);
    const char *others = NULL;
    for (struct slice rest = slice_of(row->entry.held_by), holder; slice_split(&rest, ',', &holder);)
        if (holder.ptr != gone.ptr)
            others =
                arena_printf(&work->arena, "%s%s%.*s", others ?: "", others ? "," : "", SLICE_ARG(holder));
    row->entry.answer = NULL;
    row->entry.held_by = others;
    row->has_changed = true;
}

static void find(struct transaction *work, struct key_store_job *job)
{
    const struct row *row = row_of(work, &job->entry, false);
    if (!row->is_there)
        row = row_of(work, &job->entry, true);
    if (!row->is_there && job->other_body)
        row = row_of_other_body(work, job);
    struct claim *claim = claim_of(work, job);
    bool is_answered = row->is_there && row->entry.answer; /* and so needs no claim */
    if (claim && claim->session.text[0] && !same_id(&claim->session, &work->group->session)) {
        job->ok = is_answered ||
                  fail(&job->error, ERROR_CONFLICT, "a request with this Idempotency-Key is still in flight");
    } else if (claim && is_answered) {
        claim->session = (struct uuid){0};
    } else if (claim) {
        if (!claim->session.text[0] || !same_id(&claim->request.id, &job->entry.id))
            *claim = (struct claim){job->entry, work->group->session, .has_changed = true};
        *job->session = claim->session;
    }
    job->found = job->ok && row->is_there;
    if (job->found)
        job->entry = copy_entry(job->arena, row->entry);
}

static bool holds_claim(const struct claim *claim, const struct key_store_job *job)
{
    return claim->session.text[0] && same_id(&claim->session, job->session);
}

static void run_job(struct transaction *work, struct key_store_job *job)
{
    struct claim *claim = has_key(job) ? claim_of(work, job) : NULL;
    job->ok = true;
    switch (job->action) {
    case KEY_STORE_FIND:
        find(work, job);
        break;
    case KEY_STORE_MERGE:
    case KEY_STORE_FORGET:
        if (claim && job->session && !holds_claim(claim, job)) {
            job->ok = fail(&job->error, ERROR_UNAVAILABLE, KEY_LEASE_LOST);
            break;
        }
        if (job->action == KEY_STORE_FORGET)
            free_key(work, &job->entry);
        else
            merge(work, job);
        break;
    case KEY_STORE_LOST:
        lose(work, &job->entry);
        break;
    case KEY_STORE_FINISH:
    case KEY_STORE_RELEASE:
        if (job->action == KEY_STORE_FINISH)
            merge(work, job);
        if (claim && holds_claim(claim, job))
            claim->session = (struct uuid){0};
        break;
    case KEY_STORE_REPLAYED:
    case KEY_STORE_FIND_LOGGED:
    case KEY_STORE_WAIT:
        break;
    }
}

/* Writing. */

#define REPLACING_THE_KEY \
    " ON CONFLICT (key) DO UPDATE SET body = excluded.body, id = excluded.id, time_ms = excluded.time_ms," \
    " answer = excluded.answer, held_by = excluded.held_by, plan = excluded.plan," \
    " kept_ms = excluded.kept_ms, extra_ms = excluded.extra_ms, lingers = excluded.lingers"

static void list_row(struct db_list *list, const struct row *row, int64_t kept_ms)
{
    const struct key_store_entry *entry = &row->entry;
    struct db_value refused_key = DB_BLOB(digest_slice(&entry->key));
    refused_key.is_null = !entry->refused;
    db_list_add(list, DB_ARGS(DB_BLOB(digest_slice(&row->key)), DB_BLOB(digest_slice(&entry->body)),
                              DB_TEXT(entry->id.text), DB_INT(entry->time_ms + entry->extra_ms),
                              DB_TEXT(entry->answer), DB_TEXT(entry->held_by), DB_TEXT(entry->plan),
                              DB_INT(kept_ms + entry->extra_ms), refused_key, DB_INT(entry->extra_ms),
                              DB_INT(row->lingers)));
}

static bool write_rows(struct transaction *work, struct error *err)
{
    SCOPED(db_list_release) struct db_list stored = {0}, freed = {0};
    const struct row *row;
    for (size_t position = 0; (row = next_value(&work->rows, &position));) {
        if (row->has_changed && (row->is_there || row->lingers))
            list_row(&stored, row, row->is_there ? work->now_ms : 0);
        else if (row->has_changed)
            db_list_add(&freed, DB_ARGS(DB_BLOB(digest_slice(&row->key))));
    }
    work->group->unpurged += stored.count;
    return db_list_queue(work->group->db, "DELETE FROM keys WHERE key ", &freed, "", err) &&
           db_list_queue(work->group->db, "INSERT INTO keys ", &stored,
                         REPLACING_THE_KEY ", refused_key = excluded.refused_key", err);
}

static bool write_claims(struct transaction *work, struct error *err)
{
    SCOPED(db_list_release) struct db_list taken = {0}, freed = {0};
    const struct claim *claim;
    for (size_t position = 0; (claim = next_value(&work->claims, &position));) {
        if (!claim->session.text[0])
            db_list_add(&freed, DB_ARGS(DB_BLOB(digest_slice(&claim->request.key))));
        else if (claim->has_changed)
            list_claim(&taken, claim);
    }
    return db_list_queue(work->group->db, "DELETE FROM key_claims WHERE key ", &freed, "", err) &&
           db_list_queue(work->group->db, "INSERT INTO key_claims ", &taken,
                         " ON CONFLICT (key) DO UPDATE SET body = excluded.body, id = excluded.id,"
                         " time_ms = excluded.time_ms, session = excluded.session",
                         err);
}

/* What was replayed may have been a mended body. It binds the key, or the sender's own would land as well. */
static bool answer_replayed(struct transaction *work, const struct key_store_entry *entry, struct error *err)
{
    struct db *db = work->group->db;
    struct db_value time = DB_INT(entry->time_ms + entry->extra_ms);
    return db_queue(db, "UPDATE keys SET answer = ? WHERE time_ms = ? AND id = ? AND answer IS NULL",
                    DB_ARGS(DB_TEXT(entry->answer), time, DB_TEXT(entry->id.text)), err) &&
           db_queue(db,
                    "INSERT INTO keys (key, body, id, time_ms, answer, kept_ms, extra_ms, lingers)"
                    " SELECT refused_key, body, id, time_ms, answer, kept_ms, extra_ms, lingers FROM keys"
                    " WHERE time_ms = ?1 AND id = ?2 AND refused_key IS NOT NULL" REPLACING_THE_KEY
                    " WHERE keys.time_ms <= ?3 AND keys.kept_ms <= ?3",
                    DB_ARGS(time, DB_TEXT(entry->id.text), DB_INT(work->expired_ms)), err);
}

static bool find_logged(struct transaction *work, struct key_store_job *job, struct error *err)
{
    const struct key_store_entry *entry = &job->entry;
    SCOPED(db_rows_release)
    struct db_rows rows = db_query(
        work->group->db,
        "SELECT 1 FROM keys WHERE time_ms = ? AND id = ? AND answer IS NOT NULL AND held_by IS NOT NULL",
        DB_ARGS(DB_INT(entry->time_ms + entry->extra_ms), DB_TEXT(entry->id.text)));
    job->found = db_next(&rows);
    return db_rows_check(&rows, err);
}

/* Faster than entries are added, yet never so many at once that requests would notice. */
static bool purge_some(struct transaction *work, struct error *err)
{
    struct key_group *group = work->group;
    int64_t now_ms = clock_steady_ms();
    size_t limit = 2 * group->unpurged + 16;
    if (!group->unpurged || (group->unpurged < ROWS_A_PURGE && now_ms < group->purge_due_ms))
        return true;
    /* Not every transaction has read the database's clock. */
    int64_t expired_ms = is_fleet(work) ? group->database_ms - group->ttl_ms : work->expired_ms;
    group->unpurged = 0;
    group->purge_due_ms = now_ms + PURGE_EVERY_MS;
    if (is_fleet(work) && now_ms >= group->sweep_due_ms) {
        group->sweep_due_ms = now_ms + HOUR_MS;
        if (!db_queue(group->db,
                      "DELETE FROM key_claims WHERE key IN (SELECT key FROM key_claims WHERE time_ms <= ?"
                      " AND NOT " SESSION_IS_ALIVE("session") " FOR UPDATE SKIP LOCKED)",
                      DB_ARGS(DB_INT(expired_ms)), err))
            return false;
    }
    return db_queue(
        group->db,
        arena_printf(&work->arena,
                     "DELETE FROM keys WHERE key IN (SELECT key FROM keys WHERE time_ms <= ?1"
                     " AND kept_ms <= ?1 AND (lingers = 0 OR time_ms <= ?3) ORDER BY time_ms LIMIT ?2%s)",
                     is_fleet(work) ? " FOR UPDATE SKIP LOCKED" : ""),
        DB_ARGS(DB_INT(expired_ms), DB_INT(limit), DB_INT(expired_ms - LINGER_MS)), err);
}

static void transaction_release(struct transaction *work)
{
    map_release(&work->rows);
    map_release(&work->claims);
    arena_release(&work->arena);
}

static struct transaction transaction_of(struct key_group *group)
{
    return (struct transaction){group, .now_ms = clock_latest_ms(),
                                .expired_ms = clock_earliest_ms() - group->ttl_ms};
}

static bool run_jobs(struct key_group *group, struct key_store_job *jobs, struct error *err)
{
    SCOPED(transaction_release) struct transaction work = transaction_of(group);
    if ((is_fleet(&work) && !(use_indexes(group->db, err) && lock_claims(&work, jobs, err))) ||
        !read_rows(&work, jobs, err))
        return false;
    bury_dead_claims(&work);
    for (struct key_store_job *job = jobs; job; job = job->next)
        run_job(&work, job);
    if (!write_rows(&work, err) || !write_claims(&work, err))
        return false;
    for (struct key_store_job *job = jobs; job; job = job->next)
        if ((job->action == KEY_STORE_REPLAYED && !answer_replayed(&work, &job->entry, err)) ||
            (job->action == KEY_STORE_FIND_LOGGED && !find_logged(&work, job, err)))
            return false;
    return purge_some(&work, err);
}

bool key_group_commit(struct key_group *group, struct key_store_job *jobs, struct error *err)
{
    return db_begin(group->db, err) && db_end(group->db, run_jobs(group, jobs, err), err);
}

static bool add_rows(struct transaction *work, const struct key_store_job **jobs, struct error *err)
{
    struct key_group *group = work->group;
    SCOPED(db_list_release) struct db_list rows = {0};
    for (; *jobs && rows.count < MAX_JOBS_A_GROUP; *jobs = (*jobs)->next) {
        struct row *row = arena_alloc(&work->arena, sizeof *row);
        *row = (struct row){(*jobs)->entry.key, (*jobs)->entry};
        row->entry.held_by = name_holder(work, row->entry.held_by);
        list_row(&rows, row, work->now_ms);
    }
    group->unpurged += rows.count;
    return db_list_queue(group->db, "INSERT INTO keys ", &rows, "", err);
}

/* Deleting a claim locks its key just as well. */
static bool end_claims(struct transaction *work, const struct key_store_job *jobs, struct error *err)
{
    struct key_group *group = work->group;
    SCOPED(db_list_release) struct db_list keys = {0};
    for (; jobs; jobs = jobs->next)
        db_list_add(&keys, DB_ARGS(DB_BLOB(digest_slice(&jobs->entry.key))));
    work->now_ms = group->database_ms;
    const char *mine = arena_printf(&work->arena, " AND session = '%s'", group->session.text);
    return use_indexes(group->db, err) &&
           db_list_run(group->db, "DELETE FROM key_claims WHERE key ", &keys, mine, err) &&
           (size_t)db_changes(group->db) == keys.count;
}

bool key_group_add(struct key_group *group, const struct key_store_job *jobs)
{
    SCOPED(transaction_release) struct transaction work = transaction_of(group);
    struct error err;
    if (!db_begin(group->db, &err))
        return false;
    bool ok = !is_fleet(&work) || end_claims(&work, jobs, &err);
    while (ok && jobs)
        ok = add_rows(&work, &jobs, &err);
    return db_end(group->db, ok && purge_some(&work, &err), &err);
}
