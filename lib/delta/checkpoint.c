#include "lib/delta/checkpoint.h"

#include "lib/parquet/reader.h"
#include "lib/parquet/writer.h"

#define NESTED(name, type, ...) \
    { \
        name, type, (const struct parquet_field[]){__VA_ARGS__}, \
            COUNT_OF(((const struct parquet_field[]){__VA_ARGS__})) \
    }
#define TEXT(name) \
    { \
        name, PARQUET_STRING \
    }
#define TEXT_LIST(name) NESTED(name, PARQUET_LIST, TEXT(NULL))
#define TEXT_MAP(name) NESTED(name, PARQUET_MAP, TEXT(NULL), TEXT(NULL))
#define DELETION_VECTOR \
    NESTED("deletionVector", PARQUET_STRUCT, TEXT("storageType"), TEXT("pathOrInlineDv"), \
           {"offset", PARQUET_INT32}, {"sizeInBytes", PARQUET_INT32}, {"cardinality", PARQUET_INT64})

static const struct parquet_field actions[] = {
    NESTED("txn", PARQUET_STRUCT, TEXT("appId"), {"version", PARQUET_INT64}, {"lastUpdated", PARQUET_INT64}),
    NESTED("add", PARQUET_STRUCT, TEXT("path"), TEXT_MAP("partitionValues"), {"size", PARQUET_INT64},
           {"modificationTime", PARQUET_INT64}, {"dataChange", PARQUET_BOOLEAN}, TEXT("stats"),
           TEXT_MAP("tags"), DELETION_VECTOR),
    NESTED("remove", PARQUET_STRUCT, TEXT("path"), {"deletionTimestamp", PARQUET_INT64},
           {"dataChange", PARQUET_BOOLEAN}, DELETION_VECTOR),
    NESTED("metaData", PARQUET_STRUCT, TEXT("id"), TEXT("name"), TEXT("description"),
           NESTED("format", PARQUET_STRUCT, TEXT("provider"), TEXT_MAP("options")), TEXT("schemaString"),
           TEXT_LIST("partitionColumns"), TEXT_MAP("configuration"), {"createdTime", PARQUET_INT64}),
    NESTED("protocol", PARQUET_STRUCT, {"minReaderVersion", PARQUET_INT32},
           {"minWriterVersion", PARQUET_INT32}, TEXT_LIST("readerFeatures"), TEXT_LIST("writerFeatures")),
};
static const struct parquet_field schema = {NULL, PARQUET_STRUCT, actions, COUNT_OF(actions)};

/* NULL for text that is not UTF-8. */
static json_t *to_json(const struct parquet_field *field, const struct parquet_value *value)
{
    if (!value->present)
        return json_null();
    if (field->type == PARQUET_STRING)
        return json_stringn(value->bytes.len ? value->bytes.ptr : "", value->bytes.len);
    if (!parquet_is_nested(field->type))
        return field->type == PARQUET_BOOLEAN ? json_boolean(value->integer) : json_integer(value->integer);
    json_auto_t *out = field->type == PARQUET_LIST ? json_array() : json_object();
    int failed = 0;
    for (size_t i = 0; field->type == PARQUET_STRUCT && i < field->child_count; i++)
        if (value->items[i].present)
            failed |= json_object_set_new(out, field->children[i].name,
                                          to_json(&field->children[i], &value->items[i]));
    for (size_t i = 0; field->type == PARQUET_LIST && i < value->count; i++)
        failed |= json_array_append_new(out, to_json(field->children, &value->items[i]));
    for (size_t i = 0; field->type == PARQUET_MAP && i < value->count; i++) {
        json_auto_t *key = to_json(field->children, &value->items[2 * i]);
        failed |= json_object_set_new(out, json_string_value(key),
                                      to_json(&field->children[1], &value->items[2 * i + 1]));
    }
    return failed ? NULL : json_incref(out);
}

static bool each_action(struct slice file, bool (*take)(void *context, json_t *action, struct error *err),
                        void *context, struct error *err)
{
    SCOPED(parquet_reader_release)
    struct parquet_reader *reader = parquet_reader_open(parquet_source_of(file), err);
    if (!reader || !parquet_reader_select(reader, &schema, err))
        return false;
    for (struct parquet_value *row; parquet_read_row(reader, &row, err);) {
        if (!row)
            return true;
        json_auto_t *action = to_json(&schema, row);
        if (!action)
            return fail(err, ERROR_INVALID, "an action has text that is not UTF-8");
        if (!take(context, action, err))
            break;
    }
    return false;
}

static bool apply_action(void *snapshot, json_t *action, struct error *err)
{
    return snapshot_apply_action(snapshot, action, err);
}

bool delta_checkpoint_read(struct snapshot *snapshot, struct slice file, struct error *err)
{
    return each_action(file, apply_action, snapshot, err);
}

/* Borrows from the JSON. What has another type than its field is null. */
static struct parquet_value from_json(const struct parquet_field *field, json_t *json, struct arena *arena)
{
    struct parquet_value value = {.present = true};
    const char *key;
    json_t *item;
    if (field->type == PARQUET_STRING && json_is_string(json)) {
        value.bytes = (struct slice){json_string_value(json), json_string_length(json)};
    } else if (field->type == PARQUET_BOOLEAN && json_is_boolean(json)) {
        value.integer = json_is_true(json);
    } else if ((field->type == PARQUET_INT32 || field->type == PARQUET_INT64) && json_is_integer(json)) {
        value.integer = json_integer_value(json);
    } else if (field->type == PARQUET_STRUCT && json_is_object(json)) {
        value.items = arena_alloc(arena, field->child_count * sizeof value);
        for (size_t i = 0; i < field->child_count; i++)
            value.items[i] =
                from_json(&field->children[i], json_object_get(json, field->children[i].name), arena);
    } else if (field->type == PARQUET_LIST && json_is_array(json)) {
        value.items = arena_alloc(arena, json_array_size(json) * sizeof value);
        for (; value.count < json_array_size(json); value.count++)
            value.items[value.count] = from_json(field->children, json_array_get(json, value.count), arena);
    } else if (field->type == PARQUET_MAP && json_is_object(json)) {
        value.items = arena_alloc(arena, 2 * json_object_size(json) * sizeof value);
        json_object_foreach (json, key, item) {
            value.items[2 * value.count] = (struct parquet_value){.bytes = slice_of(key), .present = true};
            value.items[2 * value.count++ + 1] = from_json(&field->children[1], item, arena);
        }
    } else {
        value.present = false;
    }
    return value;
}

static bool write_row(struct parquet_writer *writer, json_t *action, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct parquet_value row = from_json(&schema, action, &arena);
    return parquet_write_row(writer, &row, err);
}

struct editor {
    struct parquet_writer *writer;
    void (*edit)(void *context, json_t *action);
    void *context;
};

static bool edit_action(void *context, json_t *action, struct error *err)
{
    const struct editor *editor = context;
    editor->edit(editor->context, action);
    return write_row(editor->writer, action, err);
}

bool delta_checkpoint_edit(struct slice file, void (*edit)(void *context, json_t *action), void *context,
                           struct buf *out, struct error *err)
{
    SCOPED(parquet_writer_release)
    struct parquet_writer *writer =
        parquet_writer_new(&schema, &(struct parquet_writer_options){parquet_write_to_buf, out});
    return each_action(file, edit_action, &(struct editor){writer, edit, context}, err) &&
           parquet_writer_finish(writer, err);
}

static bool write_action(struct parquet_writer *writer, const char *kind, json_t *body, int64_t *rows,
                         struct error *err)
{
    json_auto_t *action = must_have(json_pack("{s:O}", kind, body));
    ++*rows;
    return write_row(writer, action, err);
}

bool delta_checkpoint_write(const struct snapshot *snapshot, int64_t now_ms, struct buf *file, int64_t *rows,
                            struct error *err)
{
    SCOPED(parquet_writer_release)
    struct parquet_writer *writer =
        parquet_writer_new(&schema, &(struct parquet_writer_options){parquet_write_to_buf, file});
    *rows = 0;
    if (!write_action(writer, "protocol", snapshot->protocol, rows, err) ||
        !write_action(writer, "metaData", snapshot->metadata, rows, err))
        return false;

    int64_t oldest_ms =
        now_ms - snapshot_retention_ms(snapshot, "delta.setTransactionRetentionDuration", FOR_EVER_MS);
    const char *app_id;
    json_t *transaction;
    json_object_foreach (snapshot->transactions, app_id, transaction)
        if (json_integer_value(json_object_get(transaction, "lastUpdated")) >= oldest_ms &&
            !write_action(writer, "txn", transaction, rows, err))
            return false;

    oldest_ms = now_ms - snapshot_file_retention_ms(snapshot);
    size_t position = 0;
    for (const struct map_entry *entry; (entry = map_next(&snapshot->files, &position));) {
        const struct delta_file *known = entry->value;
        if (!known->add && known->time_ms < oldest_ms)
            continue;
        json_auto_t *body =
            must_have(known->add ? json_loads(known->add, JSON_ALLOW_NUL, NULL)
                                 : json_pack("{s:s, s:I}", "path", known->spelling, "deletionTimestamp",
                                             (json_int_t)known->time_ms));
        json_object_set_new(body, "dataChange", json_false());
        if (!write_action(writer, known->add ? "add" : "remove", body, rows, err))
            return false;
    }
    return parquet_writer_finish(writer, err);
}
