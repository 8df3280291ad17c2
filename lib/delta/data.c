/* A table's data files: put with their statistics, read, and rewritten. */
#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/base/encode.h"
#include "lib/base/uuid.h"
#include "lib/config/document.h"
#include "lib/delta/private.h"
#include "lib/table/rows.h"
#include "lib/table/scalar.h"

enum { MAX_STATISTICS_COLUMNS = 32, FETCH_WHOLE_BYTES = 4 << 20 };

ptrdiff_t delta_column_index(const struct columns *columns, const char *name)
{
    for (size_t i = 0; i < columns->root.child_count; i++)
        if (strcmp(columns->root.children[i].name, name) == 0)
            return (ptrdiff_t)i;
    return -1;
}

ptrdiff_t delta_arrival_index(const struct columns *columns)
{
    ptrdiff_t index = delta_column_index(columns, ARRIVAL_COLUMN);
    return index >= 0 && columns->root.children[index].type == PARQUET_TIMESTAMP ? index : -1;
}

/* The log outlives the files, so it gets no bound that could be a person's name or number. */
static bool write_bound(struct buf *out, const struct parquet_field *field, struct parquet_value value,
                        bool is_max)
{
    const int64_t end_of_time_ms = INT64_C(253402300799000);
    int64_t ms = value.integer / 1000 + (value.integer % 1000 > 0 ? is_max
                                         : value.integer % 1000   ? -!is_max
                                                                  : 0);
    if (!value.present)
        return false;
    if (field->type == PARQUET_TIMESTAMP && ms >= 0 && ms < end_of_time_ms)
        json_quote(out, slice_of(time_format_ms(ms).text));
    else if (field->type == PARQUET_STRING && strcmp(field->name, PART_COLUMN) == 0)
        json_quote(out, value.bytes);
    else
        return false;
    return true;
}

static void write_statistics(struct buf *out, const struct parquet_reader *reader)
{
    const struct parquet_field *schema = parquet_reader_schema(reader);
    struct buf min = {0}, max = {0}, nulls = {0}, *all[] = {&min, &max, &nulls};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        buf_add_char(all[i], '{');
    for (size_t i = 0; i < schema->child_count; i++) {
        const struct parquet_field *field = &schema->children[i];
        bool is_ours = strcmp(field->name, PART_COLUMN) == 0 || strcmp(field->name, ARRIVAL_COLUMN) == 0;
        if (field->child_count || (i >= MAX_STATISTICS_COLUMNS && !is_ours))
            continue;
        struct parquet_statistics statistics = parquet_reader_statistics(reader, field);
        size_t min_length = min.len, max_length = max.len;
        json_add_key(&min, slice_of(field->name));
        json_add_key(&max, slice_of(field->name));
        if (!write_bound(&min, field, statistics.min, false) ||
            !write_bound(&max, field, statistics.max, true)) {
            min.len = min_length;
            max.len = max_length;
        }
        if (statistics.nulls >= 0) {
            json_add_key(&nulls, slice_of(field->name));
            buf_add_int(&nulls, statistics.nulls);
        }
    }
    buf_printf(out, "{\"numRecords\":%llu,\"minValues\":%s},\"maxValues\":%s},\"nullCount\":%s}}",
               (unsigned long long)parquet_reader_rows(reader), buf_text(&min), buf_text(&max),
               buf_text(&nulls));
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        out->failed |= all[i]->failed;
        buf_release(all[i]);
    }
}

/* A name that is taken holds the same records from an earlier try, whose commit may be on its way yet. So
 * that is replaced, which keeps a vacuum off it, only by a file of its size. */
static bool put_under_a_name(struct store *store, struct put *put, struct arena *arena)
{
    struct uuid id;
    struct store_entry earlier;
    if (!store_put(store, put) || put->result == PUT_CREATED)
        return put->result == PUT_CREATED;
    put->replace =
        store_stat(store, put->key, &earlier, &put->error) && earlier.size == put->content.bytes.len;
    if (!put->replace) {
        id = uuid_new(delta_id_of(put->key, &id) ? uuid_time_ms(&id) : clock_latest_ms());
        put->key = delta_sibling(put->key, &id, arena);
    }
    return store_put(store, put);
}

bool delta_put_data(struct delta_change *change, const char *folder, const char *id, json_t *partition,
                    struct slice bytes, struct error *err)
{
    const struct delta_log *log = &change->table->log;
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(buf_release) struct buf statistics = {0};
    SCOPED(buf_release) struct buf path = {0};
    SCOPED(parquet_reader_release)
    struct parquet_reader *reader = parquet_reader_open(parquet_source_of(bytes), err);
    if (!reader)
        return false;
    write_statistics(&statistics, reader);
    struct put put = {arena_printf(&arena, "%s/part-%s.parquet", folder, id), {bytes}};
    if (!put_under_a_name(log->store, &put, &arena))
        return fail(err, put.error.kind, "%s", put.error.message);
    /* Other engines leave an equals sign as it is, and some match a remove to an add by its spelling. */
    for (struct slice rest = slice_of(put.key + strlen(log->folder) + 1), piece;
         slice_split(&rest, '=', &piece);) {
        percent_encode_path(&path, piece);
        buf_add_text(&path, rest.len ? "=" : "");
    }
    if (!buf_check(&statistics, err) || !buf_check(&path, err))
        return false;
    json_array_append_new(change->adds,
                          must_have(json_pack("{s:s, s:O, s:I, s:I, s:b, s:s}", "path", buf_text(&path),
                                              "partitionValues", partition, "size", (json_int_t)bytes.len,
                                              "modificationTime", (json_int_t)clock_now_ms(), "dataChange",
                                              !change->keeps_rows, "stats", buf_text(&statistics))));
    return true;
}

void data_reader_release(struct data_reader *reader)
{
    parquet_reader_release(&reader->rows);
    buf_release(&reader->whole);
}

static bool read_range(void *context, uint64_t offset, size_t length, struct buf *out, struct error *err)
{
    const struct data_reader *reader = context;
    return store_read(reader->store, reader->key, (struct byte_range){offset, length}, out, err);
}

bool data_reader_open(struct data_reader *reader, uint64_t size, const struct parquet_field *fields,
                      struct error *err)
{
    struct parquet_source source = {size, read_range, reader};
    if (size <= FETCH_WHOLE_BYTES && !reader->is_sparse) {
        if (!read_range(reader, 0, 0, &reader->whole, err))
            return false;
        source = parquet_source_of(buf_slice(&reader->whole));
    }
    return (reader->rows = parquet_reader_open(source, err)) &&
           (!fields || parquet_reader_select(reader->rows, fields, err));
}

static struct parquet_writer *writer_for(const struct columns *columns, struct buf *out)
{
    return parquet_writer_new(
        &columns->fields,
        &(struct parquet_writer_options){parquet_write_to_buf, out, {COLUMNS_FOOTER_KEY, columns->text}});
}

static void fill_arrival(struct parquet_value *row, ptrdiff_t index, int64_t arrival_ms)
{
    if (index >= 0 && !row->items[index].present)
        row->items[index] = (struct parquet_value){.integer = arrival_ms * 1000, .present = true};
}

bool delta_mark_rows(struct slice file, const struct columns *columns, const char *part, int64_t arrival_ms,
                     struct buf *out, struct error *err)
{
    SCOPED(parquet_reader_release)
    struct parquet_reader *reader = parquet_reader_open(parquet_source_of(file), err);
    SCOPED(parquet_writer_release) struct parquet_writer *writer = writer_for(columns, out);
    ptrdiff_t index = delta_column_index(columns, PART_COLUMN), arrival = delta_arrival_index(columns);
    if (part && columns->root.children[index].type != PARQUET_STRING)
        return fail(err, ERROR_UNSUPPORTED, "the column " PART_COLUMN " is not a string");
    if (!reader || !parquet_reader_select(reader, &columns->fields, err))
        return false;
    for (struct parquet_value *row; parquet_read_row(reader, &row, err);) {
        if (!row)
            return parquet_writer_finish(writer, err);
        if (part)
            row->items[index] = (struct parquet_value){.bytes = slice_of(part), .present = true};
        fill_arrival(row, arrival, arrival_ms);
        if (!parquet_write_row(writer, row, err))
            break;
    }
    return false;
}

static bool is_withdrawn(const struct delta_change *change, const struct parquet_value *part)
{
    return part->present && json_object_getn(change->withdrawn, part->bytes.ptr, part->bytes.len);
}

bool delta_check_readable(const struct delta_file *file, struct error *err)
{
    if (file->has_deletion_vector)
        return fail(err, ERROR_UNSUPPORTED, "Landfall cannot read %s, which has deletionVectors", file->path);
    return (!file->is_outside && store_key_is_valid(file->path)) ||
           fail(err, ERROR_UNSUPPORTED,
                "Landfall cannot read a file that is not named from the table's folder");
}

struct copy {
    const struct columns *columns;
    struct parquet_writer *writer;
    struct slice left_out;
    int64_t arrival_ms; /* of the file at hand */
    uint64_t rows;      /* written */
};

static bool copy_rows(const struct delta_change *change, const struct delta_file *file, struct copy *copy,
                      struct error *err)
{
    const struct columns *columns = copy->columns;
    const struct delta_log *log = &change->table->log;
    SCOPED(heap_release) char *key = must_printf("%s/%s", log->folder, file->path);
    SCOPED(data_reader_release) struct data_reader reader = {log->store, key};
    if (!delta_check_readable(file, err) ||
        !data_reader_open(&reader, (uint64_t)file->size, &columns->fields, err))
        return false;
    /* Its commit may have counted on columns that an overwritten one added, and that are yet to be put back.
     */
    SCOPED(columns_release) struct columns *own = columns_of_file(reader.rows, err);
    SCOPED(columns_release) struct columns *both = own ? columns_merge(change->columns, own) : NULL;
    if (both && !slice_equal(both->text, change->columns->text))
        return fail(err, ERROR_UNSUPPORTED, "it has a column that the table lacks");
    ptrdiff_t part = json_object_size(change->withdrawn) ? delta_column_index(columns, PART_COLUMN) : -1;
    ptrdiff_t arrival = delta_arrival_index(columns);
    uint64_t number = 0;
    for (struct parquet_value *row; parquet_read_row(reader.rows, &row, err);) {
        if (!row)
            return true;
        if (rows_include(copy->left_out, number++) || (part >= 0 && is_withdrawn(change, &row->items[part])))
            continue;
        fill_arrival(row, arrival, copy->arrival_ms);
        if (++copy->rows % 4096 == 0 && latch_is_set(&change->table->lake->stop))
            return fail(err, ERROR_BUSY, "the server is stopping");
        if (!parquet_write_row(copy->writer, row, err))
            break;
    }
    return false;
}

bool delta_drop_file(struct delta_change *change, const struct delta_file *file, struct error *err)
{
    json_auto_t *add = json_loads(file->add, JSON_ALLOW_NUL, NULL);
    json_t *partition = json_object_get(add, "partitionValues");
    if (!json_is_object(partition))
        return fail(err, ERROR_UNAVAILABLE, "the Delta log is damaged: a file has no partitionValues");
    json_array_append_new(change->removes,
                          must_have(json_pack("{s:s, s:I, s:b, s:b, s:O, s:I}", "path", file->spelling,
                                              "deletionTimestamp", (json_int_t)clock_latest_ms(),
                                              "dataChange", !change->keeps_rows, "extendedFileMetadata", true,
                                              "partitionValues", partition, "size", (json_int_t)file->size)));
    return true;
}

bool delta_rewrite(struct delta_change *change, const struct snapshot *snapshot,
                   const struct delta_file *const *files, size_t count, struct slice left_out,
                   struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(buf_release) struct buf bytes = {0};
    struct strings partitions = snapshot_partition_columns(snapshot, &arena);
    if (partitions.count >= change->columns->root.child_count)
        return fail(err, ERROR_UNSUPPORTED, "the table has only partition columns");
    SCOPED(columns_release) struct columns *columns = columns_without(change->columns, partitions);
    SCOPED(parquet_writer_release) struct parquet_writer *writer = writer_for(columns, &bytes);
    struct copy copy = {columns, writer, left_out};
    int64_t latest_ms = 0;
    for (size_t i = 0; i < count; i++) {
        copy.arrival_ms = delta_arrival_ms(snapshot, files[i]->path, files[i]->time_ms);
        latest_ms = MAX(latest_ms, copy.arrival_ms);
        if (!copy_rows(change, files[i], &copy, err) || !delta_drop_file(change, files[i], err))
            return fail_within(err, "%s", basename(files[i]->path));
    }
    json_t *partition = json_object_get(json_array_get(change->removes, json_array_size(change->removes) - 1),
                                        "partitionValues");
    const char *folder =
        path_parent(&arena, arena_printf(&arena, "%s/%s", change->table->log.folder, files[0]->path));
    const char *id = arena_printf(&arena, "%s" MERGED, uuid_new(latest_ms).text);
    return !copy.rows || (parquet_writer_finish(writer, err) &&
                          delta_put_data(change, folder, id, partition, buf_slice(&bytes), err));
}

/* Another engine may have cut a bound short, so only as much of a part is compared as the bound has. */
static bool statistics_rule_out(const struct delta_change *change, const struct delta_file *file)
{
    json_auto_t *add = json_loads(file->add, JSON_ALLOW_NUL, NULL);
    json_auto_t *statistics = json_loads(document_string(add, "stats"), 0, NULL);
    const char *min = document_string(json_object_get(statistics, "minValues"), PART_COLUMN);
    const char *max = document_string(json_object_get(statistics, "maxValues"), PART_COLUMN), *part;
    json_t *value;
    json_object_foreach (change->withdrawn, part, value)
        if (strcmp(part, min) >= 0 && strncmp(part, max, strlen(max)) <= 0)
            return false;
    return true;
}

static const struct parquet_field part_field = {PART_COLUMN, PARQUET_STRING},
                                  only_part = {NULL, PARQUET_STRUCT, &part_field, 1};

bool delta_read_parts(const struct delta_view *view, const struct delta_live_file *file,
                      struct consumer *parts, struct error *err)
{
    SCOPED(data_reader_release) struct data_reader reader = {view->store, file->entry.key};
    if (!data_reader_open(&reader, file->entry.size, &only_part, err))
        return false;
    for (struct parquet_value *row; parquet_read_row(reader.rows, &row, err);) {
        if (!row)
            return true;
        if (row->items->present && !parts->consume(parts, row->items->bytes, err))
            break;
    }
    return false;
}

static bool find_withdrawn(const struct delta_change *change, const struct delta_file *file, bool *is_found,
                           struct error *err)
{
    const struct delta_log *log = &change->table->log;
    SCOPED(heap_release) char *key = must_printf("%s/%s", log->folder, file->path);
    SCOPED(data_reader_release) struct data_reader reader = {log->store, key};
    if (!delta_check_readable(file, err) || !data_reader_open(&reader, (uint64_t)file->size, &only_part, err))
        return false;
    for (struct parquet_value *row; parquet_read_row(reader.rows, &row, err);)
        if (!row || (*is_found = is_withdrawn(change, row->items)))
            return true;
    return false;
}

bool delta_remove_withdrawn(struct delta_change *change, const struct snapshot *snapshot, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    size_t count;
    const struct delta_file **files = snapshot_live_files(snapshot, &arena, &count);
    for (size_t i = 0; i < count; i++) {
        bool is_found = false;
        if (!statistics_rule_out(change, files[i]) && !find_withdrawn(change, files[i], &is_found, err))
            return fail_within(err, "%s", files[i]->path);
        if (is_found && !delta_rewrite(change, snapshot, &files[i], 1, SLICE(""), err))
            return false;
    }
    return true;
}

static struct parquet_value partition_value(const struct column *column, const json_t *text)
{
    struct node node = {json_string_value(text), .length = (uint32_t)json_string_length(text), .span = 1,
                        .type = NODE_STRING};
    struct parquet_value value = {0};
    if (!node.length || column->child_count)
        return value;
    if (column->type >= PARQUET_INT8 && column->type <= PARQUET_INT64)
        value.present = slice_to_int(node_text(&node), &value.integer);
    else
        scalar_from_node(column, &node, &value);
    return value;
}

const struct parquet_value **delta_stand_ins(const struct columns *columns, const json_t *partition,
                                             bool adds_partition, struct arena *arena)
{
    const struct parquet_value **values = arena_alloc(arena, columns->root.child_count * sizeof *values);
    ptrdiff_t arrival = delta_arrival_index(columns);
    for (size_t i = 0; i < columns->root.child_count; i++) {
        const struct column *column = &columns->root.children[i];
        const json_t *text = json_object_get(partition, column->name);
        if (!text && strcmp(column->name, PART_COLUMN) != 0 && (ptrdiff_t)i != arrival)
            continue;
        struct parquet_value *value = arena_alloc(arena, sizeof *value);
        *value = partition_value(column, adds_partition ? text : NULL);
        values[i] = value;
    }
    return values;
}

bool delta_read(const struct delta_view *view, const struct delta_live_file *file, bool adds_partition,
                struct consumer *lines, struct error *err)
{
    const struct columns *columns = view->columns;
    SCOPED(data_reader_release) struct data_reader reader = {view->store, file->entry.key};
    SCOPED(arena_release) struct arena arena = {0};
    if (!data_reader_open(&reader, file->entry.size, &columns->fields, err))
        return false;
    const struct parquet_value **stand_ins =
        delta_stand_ins(columns, file->partition, adds_partition, &arena);
    return rows_to_lines(reader.rows, columns, stand_ins, lines, err);
}
