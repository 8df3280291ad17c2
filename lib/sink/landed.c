#include "lib/sink/landed.h"

#include <assert.h>

#include "lib/sink/delta.h"
#include "lib/sink/files.h"
#include "lib/table/format.h"

#define DELTA_LOG_FOLDER "_delta_log"

static bool copy_file(struct file_source *source, struct consumer *to, struct error *err)
{
    struct stored_file *file = CONTAINER_OF(source, struct stored_file, source);
    return store_get(file->store, file->key, (struct byte_range){0}, to, err);
}

static bool measure_file(struct file_source *source, uint64_t *size, struct error *err)
{
    struct stored_file *file = CONTAINER_OF(source, struct stored_file, source);
    struct store_entry entry;
    if (!store_stat(file->store, file->key, &entry, err))
        return false;
    *size = entry.size;
    return true;
}

static bool read_range(struct file_source *source, uint64_t offset, size_t length, struct buf *out,
                       struct error *err)
{
    struct stored_file *file = CONTAINER_OF(source, struct stored_file, source);
    return store_read(file->store, file->key, (struct byte_range){offset, length}, out, err);
}

struct stored_file stored_file_at(struct store *store, const char *key)
{
    return (struct stored_file){{copy_file, measure_file, read_range}, store, key};
}

struct walk {
    struct landed_reader *landed;
    struct store *store;
    struct consumer runs;
    size_t lines, records; /* in the file's earlier runs */
};

static bool take_run(struct consumer *runs, struct slice run, struct error *err)
{
    struct walk *walk = CONTAINER_OF(runs, struct walk, runs);
    struct landed_reader *landed = walk->landed;
    struct reader_options options = {landed->max_depth, .array_is_record = true, .lines_before = walk->lines};
    SCOPED(reader_release) struct reader *reader = landed->lines = reader_open(run, &options);
    struct record record;
    enum read_result result;
    while ((result = reader_next(reader, &record, err)) == READ_RECORD) {
        record.index = walk->records++;
        if (!landed->take(landed, &record, err))
            return false;
    }
    walk->lines = reader_line_of(reader, run.ptr + run.len) - 1;
    return result == READ_END;
}

bool landed_read_file(struct landed_reader *landed, struct store *store, const char *key, struct error *err)
{
    const struct file_format *format = file_format_of(key);
    if (strstr(key, "/" DELTA_LOG_FOLDER "/"))
        return fail(err, ERROR_CONFIG,
                    "%s is of a Delta table, which only a sink with \"format\": \"delta\" can read", key);
    if (!format)
        return true;
    struct walk walk = {landed, store, {take_run}};
    struct stored_file file = stored_file_at(store, key);
    landed->key = key;
    if (!format->read(&file.source, &walk.runs, err))
        return (err->kind == ERROR_NOT_FOUND && landed->skips_missing) || fail_within(err, "%s", key);
    landed->files++;
    return true;
}

static bool take_file(void *context, const struct store_entry *entry, struct error *err)
{
    struct walk *walk = context;
    return landed_read_file(walk->landed, walk->store, entry->key, err);
}

/* A file that has gone was not taken away with its records: they are in a later version's files. */
static bool read_delta_table(struct landed_reader *landed, struct delta_table *table, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct delta_view view;
    if (!delta_view(table, &arena, &view, err))
        return false;
    for (size_t i = 0; i < view.count; i++, landed->files++) {
        struct walk walk = {landed, view.store, {take_run}};
        landed->key = view.files[i].entry.key;
        if (!delta_read(&view, &view.files[i], landed->adds_partitions, &walk.runs, err))
            return fail_within(err, "%s", landed->key);
    }
    return true;
}

bool landed_read_table(struct landed_reader *landed, struct sink *sink, const char *table, struct error *err)
{
    assert(sink->store);
    if (sink->delta)
        return read_delta_table(landed, sink_delta_table(sink, table), err);
    SCOPED(arena_release) struct arena arena = {0};
    struct walk walk = {landed, sink->store};
    const char *folder = files_table_folder(sink, ZONE_INCOMING, table, &arena);
    return store_walk_keys(sink->store, folder, take_file, &walk, err);
}

bool landed_find_log(struct store *store, const char *folder, bool *is_there, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct listing log = {arena_printf(&arena, "%s/" DELTA_LOG_FOLDER, folder), .max = 1, .keys_only = true};
    bool ok = store_list(store, &log, &arena, err);
    *is_there = ok && log.count;
    return ok;
}

/* With `notes`, which say that there was a Delta table, the store must show that there is none. */
static bool check_no_log(struct sink *sink, const char *folder, const char *notes, struct error *err)
{
    bool has_log;
    struct error cause;
    if (!landed_find_log(sink->store, folder, &has_log, &cause))
        return !notes || fail(err, ERROR_CONFIG,
                              "the sink %s kept %s as a Delta table, and cannot be asked whether it still "
                              "does; if it does not, delete %s: %s",
                              sink->name, folder, notes, cause.message);
    return !has_log ||
           fail(err, ERROR_CONFIG,
                "the sink %s would put plain files into the Delta table %s, which would hide them; give it "
                "\"format\": \"delta\", or another path",
                sink->name, folder);
}

bool landed_check_folder(struct sink *sink, const char *table, bool may_connect, struct error *err)
{
    if (!sink->store || sink->delta || (!may_connect && strcmp(sink->store->driver->name, "local") != 0))
        return true;
    SCOPED(arena_release) struct arena arena = {0};
    return check_no_log(sink, files_table_folder(sink, ZONE_INCOMING, table, &arena), NULL, err);
}

bool landed_check_former_delta(struct sink *sink, const char *table, const char *state, struct error *err)
{
    if (!sink->store || sink->delta)
        return true;
    SCOPED(arena_release) struct arena arena = {0};
    const char *folder = files_table_folder(sink, ZONE_INCOMING, table, &arena);
    const char *notes = delta_find_notes(&arena, state, sink->name, folder);
    return !notes || check_no_log(sink, folder, notes, err);
}
