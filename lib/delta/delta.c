#include <unistd.h>

#include "lib/base/clock.h"
#include "lib/base/encode.h"
#include "lib/base/uuid.h"
#include "lib/config/document.h"
#include "lib/delta/private.h"

enum { TICK_MS = 1000, REPLACE_TRIES = 5 };

struct delta_lake *delta_lake_new(struct store *store, const char *layout)
{
    struct delta_lake *lake = must_alloc(sizeof *lake);
    lake->store = store;
    lake->layout = layout;
    return lake;
}

static const char *lake_notes(struct arena *arena, const char *state, const char *sink)
{
    return path_join(arena, path_join(arena, state, "delta"), sink);
}

static const char *table_notes(struct arena *arena, const char *notes, const char *folder)
{
    SCOPED(buf_release) struct buf name = {0};
    percent_encode(&name, slice_of(folder));
    return path_join(arena, notes, arena_text(arena, buf_slice(&name)));
}

void delta_lake_set_notes(struct delta_lake *lake, const char *state, const char *sink)
{
    lake->notes = lake_notes(&lake->arena, state, sink);
}

const char *delta_find_notes(struct arena *arena, const char *state, const char *sink, const char *folder)
{
    const char *notes = table_notes(arena, lake_notes(arena, state, sink), folder);
    return access(notes, F_OK) == 0 ? notes : NULL;
}

struct strings delta_noted_sinks(struct arena *arena, const char *state)
{
    struct strings names = {0};
    folder_list(lake_notes(arena, state, "."), arena, &names, &(struct error){0});
    return names;
}

struct delta_table *delta_lake_table(struct delta_lake *lake, const char *folder)
{
    LOCKED(&lake->mutex);
    struct delta_table *table = map_get(&lake->by_folder, slice_of(folder));
    if (table)
        return table;
    table = arena_alloc(&lake->arena, sizeof *table);
    table->lake = lake;
    table->log = (struct delta_log){lake->store, arena_text(&lake->arena, slice_of(folder))};
    table->notes = table_notes(&lake->arena, lake->notes, folder);
    table->snapshot = SNAPSHOT_EMPTY;
    table->next = lake->tables;
    map_put(&lake->by_folder, slice_of(table->log.folder), table);
    lake->tables = table;
    return table;
}

/* The notes name every table that this machine has written, also in a command or before a restart. */
static void tick(void *context)
{
    struct delta_lake *lake = context;
    SCOPED(arena_release) struct arena arena = {0};
    struct strings names = {0};
    struct error ignored;
    folder_list(lake->notes, &arena, &names, &ignored);
    for (size_t i = 0; i < names.count && !latch_is_set(&lake->stop); i++) {
        SCOPED(buf_release) struct buf folder = {0};
        if (percent_decode(&folder, slice_of(names.items[i])))
            delta_keep_up(delta_lake_table(lake, buf_text(&folder)));
    }
}

void delta_lake_start(struct delta_lake *lake)
{
    lake->ticker = ticker_start("delta-upkeep", TICK_MS, tick, lake);
}

void delta_lake_free(struct delta_lake *lake)
{
    if (!lake)
        return;
    latch_set(&lake->stop);
    ticker_stop(lake->ticker);
    for (struct delta_table *table = lake->tables; table; table = table->next)
        snapshot_release(&table->snapshot);
    map_release(&lake->by_folder);
    arena_release(&lake->arena);
    free(lake);
}

struct columns *delta_with_column(struct columns *columns, const char *name, enum parquet_type type)
{
    SCOPED(columns_release) struct columns *old = columns;
    SCOPED(columns_release) struct columns *one = columns_new();
    column_add_children(one, &one->root, 1);
    one->root.children[0] = (struct column){name, slice_of(name), type};
    return columns_merge(old, columns_finish(one));
}

static bool check_partitions(const struct delta_table *table, struct error *err)
{
    const json_t *names = json_object_get(table->snapshot.metadata, "partitionColumns");
    json_auto_t *layout = delta_partition_of(slice_of(table->lake->layout));
    bool matches = json_array_size(names) == json_object_size(layout);
    for (size_t i = 0; matches && i < json_array_size(names); i++)
        matches = json_object_get(layout, json_string_value(json_array_get(names, i))) != NULL;
    SCOPED(heap_release) char *listed = matches ? NULL : must_have(json_dumps(names, 0));
    return matches || fail(err, ERROR_CONFIG,
                           "%s has the partition columns %s, and the sink's layout must have a folder "
                           "name=value for each and for no other",
                           table->log.folder, listed);
}

/* A store that ignores the condition would let two writers both believe in one version. */
static bool probe_conditions(struct delta_lake *lake, struct error *err)
{
    if (lake->is_probed)
        return true;
    SCOPED(heap_release) char *key = must_printf("_probe/%s", uuid_new(clock_now_ms()).text);
    SCOPED(buf_release) struct buf kept = {0};
    struct put first = {key, {SLICE("first\n")}}, second = {key, {SLICE("second\n")}};
    if (!store_put(lake->store, &first) || !store_put(lake->store, &second))
        return fail(err, ERROR_UNAVAILABLE, "%s", (first.result ? second : first).error.message);
    bool is_read = store_read(lake->store, key, (struct byte_range){0}, &kept, err);
    store_remove(lake->store, key, &first.error);
    lake->is_probed = is_read && slice_equal(buf_slice(&kept), first.content.bytes);
    return lake->is_probed ||
           (is_read &&
            fail(err, ERROR_UNSUPPORTED,
                 "the store overwrites a file when it is told not to, so it cannot hold a Delta table"));
}

static bool refuse_landed_file(void *context, const struct store_entry *entry, struct error *err)
{
    const char *folder = context;
    return entry->key[strlen(folder) + 1] == '_' || !file_format_of(entry->key) ||
           fail(err, ERROR_CONFIG,
                "%s holds files that a Delta table there would hide, such as %s: move them away, or give the "
                "sink "
                "another path and bring them in with `landfall convert`",
                folder, entry->key + strlen(folder) + 1);
}

static bool check_folder_is_free(struct delta_table *table, struct error *err)
{
    if (store_walk_keys(table->log.store, table->log.folder, refuse_landed_file, (void *)table->log.folder,
                        err))
        return true;
    struct error ignored; /* they may be the files of a writer that has just created the table */
    return delta_refresh(table, DELTA_APPEND, &ignored) && table->snapshot.version >= 0;
}

/* Version 0 has no data, so that a data file in a folder with no log is never ours. */
static bool create_table(struct delta_table *table, const struct columns *wanted, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(columns_release) struct columns *columns = columns_ref(wanted);
    json_auto_t *layout = delta_partition_of(slice_of(table->lake->layout));
    json_t *names = must_have(json_array()), *value;
    const char *name;
    json_object_foreach (layout, name, value) {
        json_array_append_new(names, json_string(name));
        columns = delta_with_column(
            columns, name, strcmp(json_string_value(value), "{date}") == 0 ? PARQUET_DATE : PARQUET_STRING);
    }
    json_int_t now = clock_now_ms();
    json_auto_t *metadata =
        must_have(json_pack("{s:s, s:{s:s, s:{}}, s:s, s:o, s:{}, s:I}", "id", uuid_new(now).text, "format",
                            "provider", "parquet", "options", "schemaString", columns->text.ptr,
                            "partitionColumns", names, "configuration", "createdTime", now));
    SCOPED(heap_release) char *body = must_have(json_dumps(metadata, JSON_COMPACT));
    const char *text = arena_printf(
        &arena,
        "{\"commitInfo\":{\"timestamp\":%lld,\"operation\":\"CREATE TABLE\",\"engineInfo\":\"Landfall\"}}\n"
        "{\"protocol\":{\"minReaderVersion\":1,\"minWriterVersion\":2}}\n"
        "{\"metaData\":%s}\n",
        now, body);
    struct put put = {delta_log_commit_key(&table->log, 0, &arena), {slice_of(text)}};
    if (!check_folder_is_free(table, err))
        return false;
    if (table->snapshot.version < 0 && !store_put(table->log.store, &put))
        return fail(err, ERROR_UNAVAILABLE, "%s", put.error.message);
    return delta_refresh(table, DELTA_APPEND, err) &&
           (table->snapshot.version >= 0 ||
            fail(err, ERROR_UNAVAILABLE, "%s is gone as soon as it is written", put.key));
}

/* Readies the table and the change for a file of those columns. */
static bool prepare(struct delta_change *change, const struct columns *wanted, struct error *err)
{
    struct delta_table *table = change->table;
    LOCKED(&table->mutex);
    if (!probe_conditions(table->lake, err) ||
        (table->snapshot.version < 0 && !delta_refresh(table, DELTA_APPEND, err)) ||
        (table->snapshot.version < 0 && !create_table(table, wanted, err)) ||
        !snapshot_check(&table->snapshot, DELTA_APPEND, err) || !check_partitions(table, err))
        return false;
    SCOPED(columns_release)
    struct columns *had = change->columns ? change->columns : columns_ref(table->snapshot.columns);
    change->columns = !had->record == !wanted->record ? columns_merge(had, wanted) : columns_ref(had);
    if (!change->columns->rescued)
        change->columns = delta_with_column(change->columns, RESCUED_COLUMN, PARQUET_STRING);
    if (change->is_replaceable)
        change->columns = delta_with_column(change->columns, PART_COLUMN, PARQUET_STRING);
    return change->columns->rescued ||
           fail(err, ERROR_UNSUPPORTED, "the column " RESCUED_COLUMN " is not a string");
}

bool delta_has_parts(const struct delta_change *change)
{
    return change->columns && delta_column_index(change->columns, PART_COLUMN) >= 0;
}

bool delta_expect_parts(struct delta_change *change, const struct columns *columns, struct error *err)
{
    return delta_has_parts(change) || prepare(change, columns, err);
}

/* Moves on from an id that is void to one that is not. False if the table knows the file by its name: then it
 * was committed by a try whose number has been lost. */
static bool choose_name(struct delta_table *table, const char *folder, struct uuid *name, struct arena *arena)
{
    LOCKED(&table->mutex);
    for (;; *name = uuid_derive(uuid_time_ms(name), slice_of(name->text))) {
        const char *path =
            arena_printf(arena, "%s/part-%s.parquet", folder, name->text) + strlen(table->log.folder) + 1;
        if (map_get(&table->snapshot.files, slice_of(path)))
            return false;
        if (!delta_is_void(&table->snapshot, path))
            return true;
    }
}

bool delta_add(struct delta_change *change, const char *folder, const char *id, const struct columns *columns,
               struct file_source *lines, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    /* A part keeps its id when its records change. */
    struct uuid name;
    if (change->is_replaceable || !uuid_parse(slice_of(id), &name))
        name = uuid_new(clock_latest_ms());
    size_t root_length = strlen(change->table->log.folder);
    const char *key;
    if (change->is_done)
        return true;
    if (!prepare(change, columns, err)) {
        err->kind =
            err->kind == ERROR_INVALID || err->kind == ERROR_TOO_LARGE ? ERROR_UNAVAILABLE : err->kind;
        return false;
    }
    if (!choose_name(change->table, folder, &name, &arena))
        return true;

    json_t *partition = document_keep(&arena, delta_partition_of(slice_of(folder + root_length))), *value;
    struct strings left_out = {
        arena_alloc(&arena, (json_object_size(partition) + 2) * sizeof *left_out.items)};
    json_object_foreach (partition, key, value)
        left_out.items[left_out.count++] = key;
    SCOPED(columns_release) struct columns *stored = columns_without(change->columns, left_out);
    left_out.items[left_out.count++] = PART_COLUMN;
    bool is_dated = delta_arrival_index(stored) >= 0;
    if (is_dated)
        left_out.items[left_out.count++] = ARRIVAL_COLUMN;
    SCOPED(columns_release) struct columns *of_records = columns_without(change->columns, left_out);

    SCOPED(buf_release) struct buf file = {0};
    SCOPED(buf_release) struct buf marked = {0};
    struct collector collector = collector_for(&file);
    struct typing typing = {of_records};
    bool is_marked = change->is_replaceable || is_dated;
    if (!parquet_format.write(lines, &typing, &collector.consumer, err) ||
        (is_marked && !delta_mark_rows(buf_slice(&file), stored, change->is_replaceable ? id : NULL,
                                       uuid_time_ms(&name), &marked, err)) ||
        !delta_put_data(change, folder, name.text, partition, buf_slice(is_marked ? &marked : &file), err))
        return false;
    change->rescued += typing.rescued;
    if (change->is_replaceable)
        delta_withdraw(change, id);
    return true;
}

void delta_withdraw(struct delta_change *change, const char *id)
{
    json_object_set_new(change->withdrawn, id, json_true());
}

/* Files are read with no lock held, by a snapshot of its own, so that appends go on meanwhile. */
static bool commit_replacement(struct delta_change *change, struct error *err)
{
    SCOPED(snapshot_release) struct snapshot snapshot = SNAPSHOT_EMPTY;
    size_t own = json_array_size(change->adds);
    for (int tries = 0; tries < REPLACE_TRIES; tries++) {
        if (!(tries ? delta_log_refresh : delta_log_load)(&change->table->log, &snapshot, err))
            return false;
        if (snapshot.version < 0 && !own)
            return true;
        if (!snapshot_check(&snapshot, DELTA_APPEND, err))
            return false;
        SCOPED(columns_release) struct columns *had = change->columns;
        change->columns = had ? columns_merge(had, snapshot.columns) : columns_ref(snapshot.columns);
        json_array_clear(change->removes);
        while (json_array_size(change->adds) > own)
            json_array_remove(change->adds, own);
        if ((delta_column_index(snapshot.columns, PART_COLUMN) < 0 ||
             delta_remove_withdrawn(change, &snapshot, err)) &&
            delta_commit_actions(change, err))
            return true;
        if (err->kind != ERROR_CONFLICT && err->kind != ERROR_NOT_FOUND)
            break;
        delta_discard_rewrites(change);
    }
    return false;
}

bool delta_commit(struct delta_change *change, struct error *err)
{
    struct delta_table *table = change->table;
    bool replaces = change->is_replaceable || json_object_size(change->withdrawn);
    if (change->is_done || (!replaces && !json_array_size(change->adds)))
        return true;
    if (!(replaces ? commit_replacement : delta_commit_actions)(change, err)) {
        err->kind =
            err->kind == ERROR_INVALID || err->kind == ERROR_TOO_LARGE ? ERROR_UNAVAILABLE : err->kind;
        return false;
    }
    if (!table->lake->ticker)
        delta_keep_up(table);
    return true;
}

bool delta_would_take(struct delta_table *table, const struct columns *columns, bool may_connect,
                      struct error *err)
{
    if (!may_connect && strcmp(table->log.store->driver->name, "local") != 0) {
        SCOPED(heap_release) char *path = must_printf("%s/columns", table->notes);
        SCOPED(buf_release) struct buf text = {0};
        SCOPED(columns_release)
        struct columns *noted = file_read(path, &text, err) ? columns_parse(buf_slice(&text), err) : NULL;
        if (!noted || columns_can_take(noted, columns, err))
            return true;
    }
    LOCKED(&table->mutex);
    if (!delta_refresh(table, DELTA_APPEND, err))
        return false;
    if (table->snapshot.version < 0)
        return check_folder_is_free(table, err);
    if (!columns_can_take(table->snapshot.columns, columns, err))
        return fail_within(err, "the Delta table %s", table->log.folder);
    return check_partitions(table, err);
}

static void drop_columns(void *columns)
{
    columns_unref(columns);
}

bool delta_view(struct delta_table *table, struct arena *arena, struct delta_view *out, struct error *err)
{
    *out = (struct delta_view){table->log.store};
    LOCKED(&table->mutex);
    if (!delta_refresh(table, DELTA_READ, err))
        return false;
    if (table->snapshot.version < 0)
        return check_folder_is_free(table, err);
    out->columns = columns_ref(table->snapshot.columns);
    arena_defer(arena, drop_columns, (void *)out->columns);
    const struct delta_file **files = snapshot_live_files(&table->snapshot, arena, &out->count);
    out->files = arena_alloc(arena, out->count * sizeof *out->files);
    for (size_t i = 0; i < out->count; i++) {
        if (!delta_check_readable(files[i], err))
            return false;
        json_auto_t *add = json_loads(files[i]->add, JSON_ALLOW_NUL, NULL);
        out->files[i] = (struct delta_live_file){
            {arena_printf(arena, "%s/%s", table->log.folder, files[i]->path), (uint64_t)files[i]->size,
             files[i]->time_ms},
            document_keep(arena, json_incref(json_object_get(add, "partitionValues")))};
    }
    return true;
}
