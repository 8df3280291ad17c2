/* Putting the next version of a table, and seeing that it stays. */
#include <inttypes.h>

#include "lib/base/clock.h"
#include "lib/base/encode.h"
#include "lib/base/log.h"
#include "lib/base/uuid.h"
#include "lib/config/document.h"
#include "lib/delta/private.h"

enum { MAX_TRIES = 50, FIRST_PAUSE_MS = 2, MAX_PAUSE_MS = 200 };

bool delta_refresh(struct delta_table *table, enum delta_use use, struct error *err)
{
    if (!delta_log_refresh(&table->log, &table->snapshot, err))
        return false;
    table->version = table->snapshot.version;
    if (table->snapshot.version < 0 || snapshot_check(&table->snapshot, use, err))
        return true;
    if (err->kind == ERROR_UNSUPPORTED)
        return fail_within(err, "%s", table->log.folder);
    err->kind = ERROR_UNAVAILABLE;
    return fail_within(err, "the Delta log is damaged: %s", table->log.folder);
}

static bool has_number(const struct snapshot *snapshot, const struct delta_change *change)
{
    const json_t *transaction =
        change->app_id ? json_object_get(snapshot->transactions, change->app_id) : NULL;
    int64_t number = json_integer_value(json_object_get(transaction, "version"));
    return transaction && (change->is_unordered ? number == change->number : number >= change->number);
}

bool delta_begin(struct delta_change *change, struct error *err)
{
    struct delta_table *table = change->table;
    change->adds = must_have(json_array());
    change->removes = must_have(json_array());
    change->withdrawn = must_have(json_object());
    LOCKED(&table->mutex);
    if (!delta_refresh(table, DELTA_APPEND, err))
        return false;
    change->is_done = has_number(&table->snapshot, change);
    change->columns = table->snapshot.columns ? columns_ref(table->snapshot.columns) : NULL;
    return true;
}

void delta_change_release(struct delta_change *change)
{
    columns_unref(change->columns);
    json_decref(change->adds);
    json_decref(change->removes);
    json_decref(change->withdrawn);
}

static bool is_in(const struct snapshot *snapshot, const struct delta_change *change)
{
    const json_t *add = json_array_get(change->adds, 0);
    if (!add && !json_array_size(change->removes)) {
        SCOPED(columns_release) struct columns *both = columns_merge(snapshot->columns, change->columns);
        return slice_equal(both->text, snapshot->columns->text) &&
               (!change->app_id || has_number(snapshot, change));
    }
    return has_number(snapshot, change) || (add && snapshot_file(snapshot, document_string(add, "path")));
}

static const char *path_of(const json_t *action, struct arena *arena)
{
    SCOPED(buf_release) struct buf path = {0};
    percent_decode(&path, slice_of(document_string(action, "path")));
    return arena_text(arena, buf_slice(&path));
}

static const char *key_of(const struct delta_table *table, const char *path, struct arena *arena)
{
    return arena_printf(arena, "%s/%s", table->log.folder, path);
}

void delta_discard_rewrites(const struct delta_change *change)
{
    SCOPED(arena_release) struct arena arena = {0};
    for (size_t i = 0; i < json_array_size(change->adds); i++) {
        const char *path = path_of(json_array_get(change->adds, i), &arena);
        if (delta_is_merged(path))
            store_remove(change->table->log.store, key_of(change->table, path, &arena), &(struct error){0});
    }
}

static bool check_conflicts(const struct snapshot *snapshot, const struct delta_change *change,
                            struct error *err)
{
    if (snapshot->version < 0)
        return fail(err, ERROR_CONFLICT, "the table was removed while its files were written");
    for (size_t i = 0; i < json_array_size(change->removes); i++) {
        const struct delta_file *file =
            snapshot_file(snapshot, document_string(json_array_get(change->removes, i), "path"));
        if (!file || !file->add)
            return fail(err, ERROR_CONFLICT, "another writer has rewritten the same files");
    }
    SCOPED(arena_release) struct arena arena = {0};
    for (size_t i = 0; i < json_array_size(change->adds); i++)
        if (delta_is_void(snapshot, path_of(json_array_get(change->adds, i), &arena)))
            return fail(err, ERROR_CONFLICT, "a file was erased or expired before it could be committed");
    /* What was read by fewer columns than the table has now may have lost values. */
    bool is_same = slice_equal(snapshot->columns->text, change->columns->text);
    if (is_same || (!change->keeps_rows && columns_can_take(snapshot->columns, change->columns, err) &&
                    columns_can_take(change->columns, snapshot->columns, err)))
        return true;
    return fail(err, ERROR_CONFLICT, "another writer has changed the table's columns");
}

static void write_action(struct buf *out, const char *kind, const json_t *body)
{
    buf_printf(out, "{\"%s\":", kind);
    document_write(out, body);
    buf_add_text(out, "}\n");
}

static void write_commit(struct buf *out, const struct snapshot *snapshot, const struct delta_change *change)
{
    json_int_t now = clock_now_ms();
    bool is_append = !json_array_size(change->removes);
    const char *operation = change->keeps_rows ? "OPTIMIZE" : change->deletes_rows ? "DELETE" : "WRITE";
    json_auto_t *info = must_have(json_pack("{s:I, s:s, s:{}, s:b, s:s, s:s}", "timestamp", now, "operation",
                                            operation, "operationParameters", "isBlindAppend", is_append,
                                            "engineInfo", "Landfall", "txnId", uuid_new(now).text));
    write_action(out, "commitInfo", info);
    if (!slice_equal(snapshot->columns->text, change->columns->text)) {
        SCOPED(columns_release) struct columns *columns = columns_merge(snapshot->columns, change->columns);
        json_auto_t *metadata = must_have(json_copy(snapshot->metadata));
        json_object_set_new(metadata, "schemaString", json_string(columns->text.ptr));
        if (!slice_equal(columns->text, snapshot->columns->text))
            write_action(out, "metaData", metadata);
    }
    if (change->app_id) {
        json_auto_t *transaction =
            must_have(json_pack("{s:o, s:I, s:I}", "appId", document_text(change->app_id), "version",
                                (json_int_t)change->number, "lastUpdated", now));
        write_action(out, "txn", transaction);
    }
    for (size_t i = 0; i < json_array_size(change->removes); i++)
        write_action(out, "remove", json_array_get(change->removes, i));
    for (size_t i = 0; i < json_array_size(change->adds); i++)
        write_action(out, "add", json_array_get(change->adds, i));
}

/* The commit stands either way, so a note that cannot be written is only logged. */
static void note(struct delta_table *table, const char *name, struct slice text)
{
    SCOPED(heap_release) char *path = must_printf("%s/%s", table->notes, name);
    struct error err;
    if (!folder_make(table->notes, &err) || !file_replace(path, text, 0666, &err))
        log_event(LOG_WARNING, "delta_note_failed", LOG_TEXT("message", err.message));
}

static void note_columns(struct delta_table *table)
{
    const struct columns *columns = table->snapshot.columns;
    if (strcmp(table->noted.text, columns->id.text) != 0)
        note(table, "columns", columns->text);
    table->noted = columns->id;
}

/* What the put says is never believed: after a lost reply a commit that is there may be ours or not, and one
 * under a name that cleanup has freed is in no reader's table. The log is read instead. */
bool delta_commit_actions(struct delta_change *change, struct error *err)
{
    struct delta_table *table = change->table;
    const struct snapshot *snapshot = &table->snapshot;
    enum delta_use use = change->keeps_rows                 ? DELTA_MAINTAIN
                         : json_array_size(change->removes) ? DELTA_DELETE
                                                            : DELTA_APPEND;
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(buf_release) struct buf text = {0};
    LOCKED(&table->mutex);
    for (unsigned tries = 0; delta_refresh(table, use, err); tries++) {
        struct digest ours = sha256(buf_slice(&text));
        if (snapshot->version >= 0 &&
            (is_in(snapshot, change) || digest_equal(&ours, &snapshot->last_commit))) {
            note_columns(table);
            return change->is_done = true;
        }
        if (!check_conflicts(snapshot, change, err))
            return false;
        if (tries == MAX_TRIES)
            return fail(err, ERROR_BUSY, "other writers of %s keep committing first", table->log.folder);
        text.len = 0;
        write_commit(&text, snapshot, change);
        if (!buf_check(&text, err))
            return false;
        struct put put = {delta_log_commit_key(&table->log, snapshot->version + 1, &arena),
                          {buf_slice(&text)}};
        if (!store_put(table->log.store, &put))
            return fail(err, ERROR_UNAVAILABLE, "%s", put.error.message);
        /* A compaction that is overwritten has lost nothing. */
        if (put.result == PUT_CREATED && !change->keeps_rows &&
            (json_array_size(change->adds) || change->deletes_rows))
            note(table, arena_printf(&arena, "1.%" PRId64 ".%" PRId64, clock_now_ms(), snapshot->version + 1),
                 buf_slice(&text));
        if (put.result == PUT_EXISTED && tries)
            usleep((useconds_t)backoff_ms(tries, FIRST_PAUSE_MS, MAX_PAUSE_MS) * 1000);
    }
    return false;
}

static bool is_void(struct delta_table *table, const char *path)
{
    LOCKED(&table->mutex);
    return delta_is_void(&table->snapshot, path) && !map_get(&table->snapshot.files, slice_of(path));
}

/* In place of a file that has become void, it takes what was left of its rows, if anything. */
static bool adopt_add(struct delta_change *change, json_t *add, struct error *err)
{
    struct delta_table *table = change->table;
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(buf_release) struct buf bytes = {0};
    const char *path = path_of(add, &arena);
    struct uuid id;
    if (!is_void(table, path) || !delta_id_of(path, &id))
        return json_array_append(change->adds, add) == 0;
    do {
        id = delta_remainder_id(&id);
        path = delta_sibling(path, &id, &arena);
    } while (is_void(table, path));
    const char *key = key_of(table, path, &arena);
    if (!store_read(table->log.store, key, (struct byte_range){0}, &bytes, err))
        return err->kind == ERROR_NOT_FOUND;
    return delta_put_data(change, path_parent(&arena, key), id.text, json_object_get(add, "partitionValues"),
                          buf_slice(&bytes), err);
}

/* Takes a commit's actions into a change. Its txn is left out if the table has one of that name, which may be
 * a later one. */
static bool adopt_actions(struct delta_change *change, const json_t *actions, struct error *err)
{
    struct delta_table *table = change->table;
    for (size_t i = 0; i < json_array_size(actions); i++) {
        const json_t *action = json_array_get(actions, i), *transaction = json_object_get(action, "txn");
        const char *schema = document_string(json_object_get(action, "metaData"), "schemaString");
        json_t *add = json_object_get(action, "add");
        if (add && !adopt_add(change, add, err))
            return false;
        json_array_append(change->removes, json_object_get(action, "remove"));
        if (*schema) {
            columns_unref(change->columns);
            if (!(change->columns = columns_parse(slice_of(schema), err)))
                return false;
        }
        LOCKED(&table->mutex);
        if (transaction &&
            !json_object_get(table->snapshot.transactions, document_string(transaction, "appId"))) {
            change->app_id = document_string(transaction, "appId");
            change->number = json_integer_value(json_object_get(transaction, "version"));
        }
    }
    return true;
}

static bool redo(struct delta_table *table, int64_t version, struct slice text, struct error *err)
{
    SCOPED(delta_change_release) struct delta_change change = {table};
    json_auto_t *actions = commit_parse(text, err);
    {
        LOCKED(&table->mutex);
        snapshot_release(&table->snapshot); /* it may have the commit that is gone */
    }
    if (!actions || !delta_begin(&change, err) || !adopt_actions(&change, actions, err))
        return false;
    {
        LOCKED(&table->mutex);
        if (!delta_refresh(table, DELTA_APPEND, err))
            return false;
        if (table->snapshot.version < 0 || !change.columns || is_in(&table->snapshot, &change))
            return true;
    }
    for (size_t i = 0; i < json_array_size(change.adds); i++) {
        SCOPED(arena_release) struct arena arena = {0};
        const char *key = key_of(table, path_of(json_array_get(change.adds, i), &arena), &arena);
        if (store_stat(table->log.store, key, &(struct store_entry){0}, err))
            continue;
        if (err->kind != ERROR_NOT_FOUND)
            return false;
        log_event(
            LOG_ERROR, "delta_commit_lost", LOG_TEXT("table", table->log.folder),
            LOG_NUMBER("version", version),
            LOG_TEXT("message", "a commit and its files are gone, as they are when a table is made anew"));
        return true;
    }
    if (!delta_commit_actions(&change, err)) /* rows that have stayed are removed by the next run */
        return err->kind == ERROR_CONFLICT && !json_array_size(change.adds);
    log_event(LOG_WARNING, "delta_commit_overwritten", LOG_TEXT("table", table->log.folder),
              LOG_NUMBER("version", version),
              LOG_TEXT("message", "another writer overwrote a commit, so its files were committed again"));
    return true;
}

/* A note's name is its format, the time and the version. */
static bool verify_note(struct delta_table *table, const char *name, bool all, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(buf_release) struct buf ours = {0};
    SCOPED(buf_release) struct buf found = {0};
    struct slice rest = slice_of(name), format, time;
    int64_t time_ms, version;
    if (!slice_split(&rest, '.', &format) || !slice_split(&rest, '.', &time) ||
        !slice_to_int(time, &time_ms) || !slice_to_int(rest, &version))
        return true;
    const char *path = path_join(&arena, table->notes, name);
    if (!slice_equal(format, SLICE("1")))
        return fail(err, ERROR_CONFIG, "%s was written by a later release", path);
    bool is_settled = clock_earliest_ms() - time_ms > OVERWRITE_WINDOW_MS;
    if (!is_settled && !all)
        return true;
    if (!file_read(path, &ours, err) ||
        !store_read(table->log.store, delta_log_commit_key(&table->log, version, &arena),
                    (struct byte_range){0}, &found, err)) {
        if (err->kind != ERROR_NOT_FOUND)
            return false;
        is_settled = true;
    } else if (!slice_equal(buf_slice(&ours), buf_slice(&found))) {
        /* The first line names the commit, and is left alone when an erasure writes the rest again. */
        struct slice info = {ours.ptr, strcspn(buf_text(&ours), "\n")};
        bool is_scrubbed = info.len && slice_starts_with(buf_slice(&found), info);
        if (!is_scrubbed && !redo(table, version, buf_slice(&ours), err))
            return fail_within(err, "version %" PRId64 " was overwritten, and %s cannot be committed again",
                               version, path);
        is_settled = true;
    }
    if (is_settled)
        unlink(path);
    return true;
}

bool delta_verify_commits(struct delta_table *table, bool all, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct strings names;
    struct error cause;
    bool ok = true;
    if (!folder_list(table->notes, &arena, &names, err))
        return err->kind == ERROR_NOT_FOUND;
    for (size_t i = 0; i < names.count && !latch_is_set(&table->lake->stop); i++) {
        if (verify_note(table, names.items[i], all, &cause))
            continue;
        *err = cause;
        ok = false;
        if (cause.kind == ERROR_UNAVAILABLE)
            break;
    }
    return ok;
}
