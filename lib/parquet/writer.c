#include "lib/parquet/writer.h"

#include <assert.h>

#include "lib/base/arena.h"
#include "lib/parquet/chunk_writer.h"

enum { GROUP_BYTES_DEFAULT = 32 << 20, PAGE_BYTES_DEFAULT = 1 << 20 };

struct parquet_column {
    const struct parquet_field *field;
    struct parquet_column *children;
    struct chunk_writer *first, *end; /* the leaves under it, or its own */
    unsigned definition;              /* the level at which it is not null */
    unsigned repetition;              /* the level of the innermost list's later entries, its own included */
    bool is_required;
    const struct parquet_column *parent;
    const char *name;
    struct parquet_writer *writer;
};

struct parquet_writer {
    struct parquet_writer_options options;
    struct arena arena;
    struct parquet_column root;
    struct page_workspace workspace;
    struct buf groups; /* the footer's entry for each that has been written */
    uint64_t offset, rows, group_rows, group_count;
    size_t element_count;
    bool has_null_key;
};

bool parquet_write_to_buf(void *buf, struct slice bytes, struct error *err)
{
    buf_add(buf, bytes);
    return buf_check(buf, err);
}

static size_t count_leaves(const struct parquet_field *field)
{
    size_t count = !parquet_is_nested(field->type);
    for (size_t i = 0; i < field->child_count; i++)
        count += count_leaves(&field->children[i]);
    return count;
}

/* The name of the repeated group that stands between a list or map and its children, or else NULL. */
static const char *entry_name(const struct parquet_field *field)
{
    return field->type == PARQUET_LIST ? "list" : field->type == PARQUET_MAP ? "key_value" : NULL;
}

static void build_column(struct parquet_writer *writer, struct parquet_column *column)
{
    const struct parquet_field *field = column->field;
    bool repeats = entry_name(field);
    assert(field->type != PARQUET_UNSUPPORTED && parquet_is_nested(field->type) == (field->child_count > 0));
    writer->element_count += 1 + repeats;
    column->writer = writer;
    column->repetition += repeats;
    column->end = column->first;
    if (!field->child_count) {
        chunk_writer_init(column->end++, &writer->workspace, field, column->repetition, column->definition);
        return;
    }
    column->children = arena_alloc(&writer->arena, field->child_count * sizeof *column->children);
    for (size_t i = 0; i < field->child_count; i++) {
        bool is_key = field->type == PARQUET_MAP && i == 0;
        const char *in_entry = field->type == PARQUET_LIST ? "element" : is_key ? "key" : "value";
        column->children[i] = (struct parquet_column){
            .field = &field->children[i],
            .first = column->end,
            .definition = column->definition + repeats + !is_key,
            .repetition = column->repetition,
            .is_required = is_key,
            .parent = column,
            .name = repeats ? in_entry : field->children[i].name,
        };
        build_column(writer, &column->children[i]);
        column->end = column->children[i].end;
    }
}

struct parquet_writer *parquet_writer_new(const struct parquet_field *schema,
                                          const struct parquet_writer_options *options)
{
    assert(schema->type == PARQUET_STRUCT);
    struct parquet_writer *writer = must_alloc(sizeof *writer);
    const struct buf empty = {.reservation = options->reservation};
    writer->options = *options;
    if (!options->group_bytes)
        writer->options.group_bytes = GROUP_BYTES_DEFAULT;
    writer->groups = empty;
    writer->workspace =
        (struct page_workspace){must_have(ZSTD_createCCtx()),
                                empty,
                                empty,
                                {empty},
                                options->page_bytes ? options->page_bytes : PAGE_BYTES_DEFAULT};
    writer->root = (struct parquet_column){.field = schema, .name = "schema", .is_required = true};
    writer->root.first = arena_alloc(&writer->arena, count_leaves(schema) * sizeof(struct chunk_writer));
    build_column(writer, &writer->root);
    return writer;
}

void parquet_writer_release(struct parquet_writer **writer)
{
    struct parquet_writer *own = *writer;
    if (!own)
        return;
    for (struct chunk_writer *chunk = own->root.first; chunk < own->root.end; chunk++)
        chunk_writer_release(chunk);
    ZSTD_freeCCtx(own->workspace.zstd);
    buf_release(&own->workspace.page);
    buf_release(&own->workspace.compressed);
    buf_release(&own->workspace.indexes.out);
    buf_release(&own->groups);
    arena_release(&own->arena);
    free(own);
    *writer = NULL;
}

struct parquet_column *parquet_root(struct parquet_writer *writer)
{
    return &writer->root;
}

struct parquet_column *parquet_child(struct parquet_column *column, size_t index)
{
    return &column->children[index];
}

unsigned parquet_next_repetition(const struct parquet_column *list)
{
    return list->repetition;
}

static void add_nested(struct parquet_column *column, unsigned repetition, const struct parquet_value *value)
{
    const struct parquet_value *item = value->items;
    size_t entries = column->field->type == PARQUET_STRUCT ? 1 : value->count;
    for (size_t entry = 0; entry < entries; entry++)
        for (size_t i = 0; i < column->field->child_count; i++)
            parquet_add(&column->children[i], entry ? column->repetition : repetition, item++);
}

void parquet_add(struct parquet_column *column, unsigned repetition, const struct parquet_value *value)
{
    if (value->present && !column->children) {
        chunk_add_value(column->first, repetition, value);
    } else if (value->present && (column->field->type == PARQUET_STRUCT || value->count)) {
        add_nested(column, repetition, value);
    } else if (!value->present && column->is_required) {
        column->writer->has_null_key = true;
    } else {
        for (struct chunk_writer *chunk = column->first; chunk < column->end; chunk++)
            chunk_add_null(chunk, repetition, column->definition - !value->present);
    }
}

static bool emit(struct parquet_writer *writer, struct slice bytes, struct error *err)
{
    writer->offset += bytes.len;
    return !bytes.len || writer->options.write(writer->options.context, bytes, err);
}

static void put_path(struct thrift_writer *out, const struct parquet_column *column, size_t steps_below)
{
    if (!column->parent) {
        thrift_put_list(out, COLUMN_PATH, THRIFT_BINARY, steps_below);
        return;
    }
    const char *entry = entry_name(column->parent->field);
    put_path(out, column->parent, steps_below + (entry ? 2 : 1));
    if (entry)
        thrift_put_binary(out, THRIFT_ITEM, slice_of(entry));
    thrift_put_binary(out, THRIFT_ITEM, slice_of(column->name));
}

static void put_chunk(struct thrift_writer *group, const struct parquet_column *leaf, uint64_t offset)
{
    const struct chunk_writer *chunk = leaf->first;
    size_t dictionary_bytes = chunk->dictionary_page.len;
    struct thrift_writer outer = thrift_put_struct(group, THRIFT_ITEM);
    thrift_put_i64(&outer, CHUNK_OFFSET, 0);
    struct thrift_writer column = thrift_put_struct(&outer, CHUNK_METADATA);
    thrift_put_i32(&column, COLUMN_TYPE, chunk->physical);
    thrift_put_list(&column, COLUMN_ENCODINGS, THRIFT_I32, dictionary_bytes ? 3 : 2);
    thrift_put_i32(&column, THRIFT_ITEM, ENCODING_PLAIN);
    thrift_put_i32(&column, THRIFT_ITEM, ENCODING_RLE);
    if (dictionary_bytes)
        thrift_put_i32(&column, THRIFT_ITEM, ENCODING_RLE_DICTIONARY);
    put_path(&column, leaf, 0);
    thrift_put_i32(&column, COLUMN_CODEC, CODEC_ZSTD);
    thrift_put_i64(&column, COLUMN_ENTRIES, (int64_t)chunk->entries);
    thrift_put_i64(&column, COLUMN_BYTES, (int64_t)chunk->uncompressed_bytes);
    thrift_put_i64(&column, COLUMN_STORED_BYTES, (int64_t)(dictionary_bytes + chunk->pages.len));
    thrift_put_i64(&column, COLUMN_DATA_OFFSET, (int64_t)(offset + dictionary_bytes));
    if (dictionary_bytes)
        thrift_put_i64(&column, COLUMN_DICTIONARY_OFFSET, (int64_t)offset);
    chunk_put_statistics(chunk, &column);
    thrift_end(&column);
    thrift_end(&outer);
}

static bool check_state(const struct parquet_writer *writer, struct error *err)
{
    if (writer->has_null_key)
        return fail(err, ERROR_INVALID, "a row or a map's key is null");
    return !writer->workspace.failed || reservation_fail(writer->options.reservation, err);
}

static bool write_chunks(struct parquet_writer *writer, struct thrift_writer *group,
                         const struct parquet_column *column, uint64_t *uncompressed_bytes, struct error *err)
{
    for (size_t i = 0; i < column->field->child_count; i++)
        if (!write_chunks(writer, group, &column->children[i], uncompressed_bytes, err))
            return false;
    if (column->children)
        return true;
    struct chunk_writer *chunk = column->first;
    chunk_finish(chunk);
    put_chunk(group, column, writer->offset);
    *uncompressed_bytes += chunk->uncompressed_bytes;
    if (!check_state(writer, err) || !emit(writer, buf_slice(&chunk->dictionary_page), err) ||
        !emit(writer, buf_slice(&chunk->pages), err))
        return false;
    chunk_reset(chunk);
    return true;
}

static bool write_group(struct parquet_writer *writer, struct error *err)
{
    if (!writer->offset && !emit(writer, PARQUET_MAGIC, err))
        return false;
    if (!writer->group_rows)
        return true;
    uint64_t start = writer->offset, uncompressed_bytes = 0;
    struct thrift_writer group = {&writer->groups};
    thrift_put_list(&group, GROUP_CHUNKS, THRIFT_STRUCT, (size_t)(writer->root.end - writer->root.first));
    if (!write_chunks(writer, &group, &writer->root, &uncompressed_bytes, err))
        return false;
    thrift_put_i64(&group, GROUP_BYTES, (int64_t)uncompressed_bytes);
    thrift_put_i64(&group, GROUP_ROWS, (int64_t)writer->group_rows);
    thrift_put_i64(&group, GROUP_OFFSET, (int64_t)start);
    thrift_put_i64(&group, GROUP_STORED_BYTES, (int64_t)(writer->offset - start));
    thrift_end(&group);
    writer->group_count++;
    writer->group_rows = writer->workspace.group_bytes = 0;
    return buf_check(&writer->groups, err);
}

bool parquet_end_row(struct parquet_writer *writer, struct error *err)
{
    writer->rows++;
    writer->group_rows++;
    return check_state(writer, err) &&
           (writer->workspace.group_bytes < writer->options.group_bytes || write_group(writer, err));
}

bool parquet_write_row(struct parquet_writer *writer, const struct parquet_value *row, struct error *err)
{
    parquet_add(&writer->root, 0, row);
    return parquet_end_row(writer, err);
}

static void put_empty_struct(struct thrift_writer *out, int id)
{
    struct thrift_writer empty = thrift_put_struct(out, id);
    thrift_end(&empty);
}

/* Both the logical type and the older converted one, since readers differ in which they go by. */
static void put_annotations(struct thrift_writer *element, const struct parquet_field *field)
{
    static const struct {
        enum logical_type logical;
        enum converted_type converted;
    } annotations[] = {
        [PARQUET_INT8] = {LOGICAL_INTEGER, CONVERTED_INT8},
        [PARQUET_INT16] = {LOGICAL_INTEGER, CONVERTED_INT16},
        [PARQUET_DATE] = {LOGICAL_DATE, CONVERTED_DATE},
        [PARQUET_TIMESTAMP] = {LOGICAL_TIMESTAMP, CONVERTED_TIMESTAMP_MICROS},
        [PARQUET_LOCAL_TIMESTAMP] = {LOGICAL_TIMESTAMP, CONVERTED_TIMESTAMP_MICROS},
        [PARQUET_DECIMAL] = {LOGICAL_DECIMAL, CONVERTED_DECIMAL},
        [PARQUET_STRING] = {LOGICAL_STRING, CONVERTED_UTF8},
        [PARQUET_LIST] = {LOGICAL_LIST, CONVERTED_LIST},
        [PARQUET_MAP] = {LOGICAL_MAP, CONVERTED_MAP},
    };
    enum logical_type type = annotations[field->type].logical;
    if (type == LOGICAL_NONE)
        return;
    thrift_put_i32(element, ELEMENT_CONVERTED, annotations[field->type].converted);
    if (type == LOGICAL_DECIMAL) {
        thrift_put_i32(element, ELEMENT_SCALE, field->scale);
        thrift_put_i32(element, ELEMENT_PRECISION, field->precision);
    }
    struct thrift_writer logical = thrift_put_struct(element, ELEMENT_LOGICAL);
    struct thrift_writer details = thrift_put_struct(&logical, type);
    if (type == LOGICAL_DECIMAL) {
        thrift_put_i32(&details, DECIMAL_SCALE, field->scale);
        thrift_put_i32(&details, DECIMAL_PRECISION, field->precision);
    } else if (type == LOGICAL_INTEGER) {
        thrift_put_i8(&details, INTEGER_BITS, field->type == PARQUET_INT8 ? 8 : 16);
        thrift_put_bool(&details, INTEGER_IS_SIGNED, true);
    } else if (type == LOGICAL_TIMESTAMP) {
        thrift_put_bool(&details, TIMESTAMP_IS_UTC, field->type == PARQUET_TIMESTAMP);
        struct thrift_writer unit = thrift_put_struct(&details, TIMESTAMP_UNIT);
        put_empty_struct(&unit, UNIT_MICROS);
        thrift_end(&unit);
    }
    thrift_end(&details);
    thrift_end(&logical);
}

static void put_elements(struct thrift_writer *file, const struct parquet_column *column)
{
    const struct parquet_field *field = column->field;
    const char *entry = entry_name(field);
    struct thrift_writer element = thrift_put_struct(file, THRIFT_ITEM);
    if (!column->children) {
        thrift_put_i32(&element, ELEMENT_TYPE, column->first->physical);
        if (column->first->physical == PHYSICAL_FIXED)
            thrift_put_i32(&element, ELEMENT_LENGTH, (int32_t)column->first->width);
    }
    if (column->parent)
        thrift_put_i32(&element, ELEMENT_REPETITION, column->is_required ? FIELD_REQUIRED : FIELD_OPTIONAL);
    thrift_put_binary(&element, ELEMENT_NAME, slice_of(column->name));
    if (column->children)
        thrift_put_i32(&element, ELEMENT_CHILDREN, entry ? 1 : (int32_t)field->child_count);
    put_annotations(&element, field);
    thrift_end(&element);
    if (entry) {
        element = thrift_put_struct(file, THRIFT_ITEM);
        thrift_put_i32(&element, ELEMENT_REPETITION, FIELD_REPEATED);
        thrift_put_binary(&element, ELEMENT_NAME, slice_of(entry));
        thrift_put_i32(&element, ELEMENT_CHILDREN, (int32_t)field->child_count);
        thrift_end(&element);
    }
    for (size_t i = 0; column->children && i < field->child_count; i++)
        put_elements(file, &column->children[i]);
}

static void put_metadata(struct thrift_writer *file, struct parquet_metadata own)
{
    /* Without the first, Spark 3 refuses dates before 1582 and times before 1900, not knowing their calendar.
     */
    const struct parquet_metadata pairs[] = {{"org.apache.spark.version", SLICE("3.5.0")}, own};
    size_t count = own.key ? 2 : 1;
    thrift_put_list(file, FILE_METADATA, THRIFT_STRUCT, count);
    for (size_t i = 0; i < count; i++) {
        struct thrift_writer pair = thrift_put_struct(file, THRIFT_ITEM);
        thrift_put_binary(&pair, PAIR_KEY, slice_of(pairs[i].key));
        thrift_put_binary(&pair, PAIR_VALUE, pairs[i].value);
        thrift_end(&pair);
    }
}

bool parquet_writer_finish(struct parquet_writer *writer, struct error *err)
{
    if (!write_group(writer, err))
        return false;
    SCOPED(buf_release) struct buf footer = {.reservation = writer->options.reservation};
    struct thrift_writer file = {&footer};
    thrift_put_i32(&file, FILE_VERSION, 1);
    thrift_put_list(&file, FILE_SCHEMA, THRIFT_STRUCT, writer->element_count);
    put_elements(&file, &writer->root);
    thrift_put_i64(&file, FILE_ROWS, (int64_t)writer->rows);
    thrift_put_list(&file, FILE_GROUPS, THRIFT_STRUCT, writer->group_count);
    buf_add(&footer, buf_slice(&writer->groups));
    put_metadata(&file, writer->options.metadata);
    /* Readers distrust the statistics of a creator that is not in this form. */
    thrift_put_binary(&file, FILE_CREATOR, SLICE("landfall version " LANDFALL_VERSION " (build 0)"));
    thrift_put_list(&file, FILE_ORDERS, THRIFT_STRUCT, (size_t)(writer->root.end - writer->root.first));
    for (const struct chunk_writer *chunk = writer->root.first; chunk < writer->root.end; chunk++) {
        struct thrift_writer order = thrift_put_struct(&file, THRIFT_ITEM);
        put_empty_struct(&order, ORDER_OF_TYPE);
        thrift_end(&order);
    }
    thrift_end(&file);
    uint32_t length = (uint32_t)footer.len;
    buf_add(&footer, (struct slice){(const char *)&length, sizeof length});
    buf_add(&footer, PARQUET_MAGIC);
    return buf_check(&footer, err) && emit(writer, buf_slice(&footer), err);
}
