/* Brings the index into line with the store. */
#include "lib/base/clock.h"
#include "lib/base/name.h"
#include "lib/base/pool.h"
#include "lib/config/document.h"
#include "lib/quarantine/index_private.h"
#include "lib/sink/files.h"

enum { BRIEF_WAIT_MS = 300, CHANGES_A_WRITE = 2000 };

struct known {
    bool replayed, in_store;
    char stem[];
};

struct survey {
    struct reject_index *index;
    const char *table;
    struct arena arena;
    struct map known;
    size_t changes;
};

/* Read before the store is, so that a reject kept meanwhile is not taken for one that has gone. */
static bool read_known(struct survey *survey, const char *table, struct error *err)
{
    LOCKED(&survey->index->db_mutex);
    struct db *db = index_settle(survey->index, err);
    if (!db)
        return false;
    SCOPED(db_rows_release)
    struct db_rows rows =
        db_query(db, "SELECT stem, replayed FROM rejects INDEXED BY by_id WHERE table_name = ?",
                 DB_ARGS(DB_TEXT(table)));
    while (db_next(&rows)) {
        struct slice stem = db_blob(&rows, 0);
        struct known *known = arena_alloc(&survey->arena, sizeof *known + stem.len + 1);
        known->replayed = db_int(&rows, 1);
        map_put(&survey->known, (struct slice){memcpy(known->stem, stem.ptr, stem.len), stem.len}, known);
    }
    return db_rows_check(&rows, err);
}

static bool take_suffix(struct slice *key, struct slice suffix)
{
    bool found = slice_ends_with(*key, suffix);
    key->len -= found ? suffix.len : 0;
    return found;
}

/* Of a later release's reason only the version can be relied on, so a stand-in is indexed in its place. It
 * names no client, and so only admins see it. */
static void note_found(const struct survey *survey, const char *stem, struct slice text)
{
    json_auto_t *reason = json_loadb(text.ptr, text.len, JSON_ALLOW_NUL, NULL);
    struct reject_entry entry = {.reason = reason};
    SCOPED(buf_release) struct buf written = {0};
    struct error why;
    if (uuid_parse(slice_of(strrchr(stem, '/') + 1), &entry.id) && !reject_check_format(&entry, &why)) {
        json_auto_t *stand_in =
            json_pack("{s:O, s:s, s:s, s:s, s:s, s:i, s:s}", "format", json_object_get(reason, "format"),
                      "id", entry.id.text, "time", time_format_ms(uuid_time_ms(&entry.id)).text, "client", "",
                      "table", survey->table, "bytes", 0, "detail", why.message);
        document_write(&written, stand_in);
        text = buf_slice(&written);
    }
    index_note_found(survey->index, stem, text);
}

/* Keys come in order, so a reject's reason is met before its mark of having been replayed. */
static bool visit(void *context, const struct store_entry *entry, struct error *err)
{
    struct survey *survey = context;
    struct reject_index *index = survey->index;
    struct slice key = slice_of(entry->key);
    bool is_reason = take_suffix(&key, SLICE(REASON_SUFFIX));
    if (index->closing)
        return fail(err, ERROR_BUSY, "the gateway is stopping");
    if (!is_reason && !take_suffix(&key, SLICE(REPLAYED_SUFFIX)))
        return true;
    struct known *known = map_get(&survey->known, key);
    if (known && is_reason)
        known->in_store = true;
    if (known && (is_reason || known->replayed))
        return true;

    SCOPED(heap_release) char *stem = must_printf("%.*s", SLICE_ARG(key));
    SCOPED(buf_release) struct buf reason = {0};
    if (!is_reason)
        index_note_replayed(index, stem);
    else if (store_read(index->sink->store, entry->key, (struct byte_range){0}, &reason, err))
        note_found(survey, stem, buf_slice(&reason));
    else if (err->kind != ERROR_NOT_FOUND)
        return false;
    return ++survey->changes % CHANGES_A_WRITE || index_flush(index, err);
}

static bool refresh_table(struct reject_index *index, const char *table, struct error *err)
{
    struct survey survey = {index, table};
    int64_t began_ms = clock_steady_ms();
    bool ok = read_known(&survey, table, err);
    for (enum zone zone = ZONE_BAD_FILES; ok && zone <= ZONE_BAD_RECORDS; zone++)
        ok = store_walk_keys(index->sink->store, files_table_folder(index->sink, zone, table, &survey.arena),
                             visit, &survey, err);
    size_t position = 0;
    for (const struct map_entry *entry; ok && (entry = map_next(&survey.known, &position));)
        if (!((const struct known *)entry->value)->in_store)
            index_note_removed(index, entry->key.ptr);
    map_release(&survey.known);
    arena_release(&survey.arena);
    return ok && index_flush(index, err) && index_share_count(index, table, began_ms, err);
}

static bool is_spoilt(struct reject_index *index)
{
    LOCKED(&index->db_mutex);
    return index->db && db_is_spoilt(index->db);
}

bool index_refresh(struct reject_index *index, const char *table, struct error *err)
{
    /* A first try that meets damage has it set aside, and the second fills the new file. */
    return refresh_table(index, table, err) || (is_spoilt(index) && refresh_table(index, table, err));
}

/* A walk through all of a zone. A table's keys come together. */
struct zone_walk {
    struct reject_index *index;
    struct slice prefix; /* of the tables' folders */
    char table[NAME_MAX_LENGTH + 1];
};

static bool visit_zone(void *context, const struct store_entry *entry, struct error *err)
{
    struct zone_walk *walk = context;
    struct slice key = slice_of(entry->key), table;
    if (walk->index->closing)
        return fail(err, ERROR_BUSY, "the gateway is stopping");
    if (!slice_starts_with(key, walk->prefix) || !slice_ends_with(key, SLICE(REASON_SUFFIX)))
        return true;
    key = slice_after(key, walk->prefix.len);
    if (!slice_split(&key, '/', &table) || !name_is_valid(table) || slice_equal(table, slice_of(walk->table)))
        return true;
    *(char *)mempcpy(walk->table, table.ptr, table.len) = '\0';
    return index_refresh(walk->index, walk->table, err);
}

static bool survey_zone(struct reject_index *index, enum zone zone, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    const char *prefix = files_table_folder(index->sink, zone, "", &arena);
    /* Under a layout such as "{zone}-{table}", no folder holds a zone and nothing else. */
    const char *end = strrchr(prefix, '/');
    if (!end || strstr(end, zone_names[zone]))
        return true;
    return store_walk_keys(index->sink->store,
                           arena_text(&arena, (struct slice){prefix, (size_t)(end - prefix)}), visit_zone,
                           &(struct zone_walk){index, slice_of(prefix)}, err);
}

static bool was_surveyed(struct reject_index *index, struct error *err)
{
    LOCKED(&index->db_mutex);
    struct db *db = index_settle(index, err);
    if (!db)
        return false;
    SCOPED(db_rows_release) struct db_rows rows = db_query(db, "SELECT 1 FROM surveys", NULL);
    return db_next(&rows);
}

bool index_survey(struct reject_index *index, bool again, struct error *err)
{
    if (!again && was_surveyed(index, err))
        return true;
    if (!survey_zone(index, ZONE_BAD_FILES, err) || !survey_zone(index, ZONE_BAD_RECORDS, err))
        return false;
    LOCKED(&index->db_mutex);
    struct db *db = index_settle(index, err);
    return db && db_run(db, "REPLACE INTO surveys (rowid, time) VALUES (1, ?)",
                        DB_ARGS(DB_INT(clock_now_ms())), err);
}

/* A table's background refresh. All but `table` is under the index's mutex. */
struct refresh {
    struct task task;
    struct reject_index *index;
    bool running, failed;
    int64_t rest_until_ms;
    struct error error;
    char table[];
};

static void run_refresh(struct task *task)
{
    struct refresh *refresh = CONTAINER_OF(task, struct refresh, task);
    struct error err = {0};
    int64_t start = clock_steady_ms();
    bool ok = index_refresh(refresh->index, refresh->table, &err);
    int64_t took = clock_steady_ms() - start;
    LOCKED(&refresh->index->mutex);
    refresh->running = false;
    refresh->failed = !ok;
    refresh->error = err;
    /* A quarantine that is costly to survey is surveyed less often, however hard someone pages through it. */
    refresh->rest_until_ms = ok && took > BRIEF_WAIT_MS ? start + 10 * took : 0;
    pthread_cond_broadcast(&refresh->index->refreshed);
}

bool index_refresh_briefly(struct reject_index *index, const char *table, bool *complete, struct error *err)
{
    int64_t now = clock_steady_ms();
    LOCKED(&index->mutex);
    struct refresh *refresh = map_get(&index->refreshes, slice_of(table));
    if (!refresh) {
        refresh = must_alloc(sizeof *refresh + strlen(table) + 1);
        refresh->task.run = run_refresh;
        refresh->index = index;
        memcpy(refresh->table, table, strlen(table) + 1);
        map_put(&index->refreshes, slice_of(refresh->table), refresh);
    }
    if (!refresh->running && now >= refresh->rest_until_ms)
        refresh->running = pool_submit(index->refreshers, &refresh->task);
    while (refresh->running && cond_wait_until(&index->refreshed, &index->mutex, now + BRIEF_WAIT_MS))
        continue;
    *complete = !refresh->running;
    if (*complete && refresh->failed)
        *err = refresh->error;
    return !*complete || !refresh->failed;
}
