#include "lib/base/encode.h"
#include "lib/table/rows.h"
#include "lib/table/scalar.h"

/* One member of _rescued. */
struct rescue {
    const struct node *value; /* its key is the pointer */
    struct rescue *sibling;   /* the next whose pointer has the same parent */
    bool is_written;
};

struct assembly {
    struct buf *out;
    struct arena arena;
    struct rescue *rescues;
    size_t rescue_count;
    struct map by_pointer, by_parent;
    struct buf pointer; /* of the value being written; kept only if there are rescues */
};

struct columns *columns_of_file(const struct parquet_reader *reader, struct error *err)
{
    struct slice text = parquet_reader_metadata(reader, COLUMNS_FOOTER_KEY);
    return text.ptr ? columns_parse(text, err) : columns_from_fields(parquet_reader_schema(reader), err);
}

static const struct node *parse(struct assembly *assembly, struct slice text)
{
    struct error ignored;
    return node_parse(&assembly->arena, text, ROW_MAX_JSON_DEPTH + 1, &ignored);
}

/* Another engine may have put any text there, which must not break the line. */
static void write_json_text(struct assembly *assembly, struct slice text)
{
    const struct node *value = parse(assembly, text);
    if (value)
        node_write(assembly->out, value);
    else
        json_quote(assembly->out, text);
}

static struct slice parent_of(struct slice pointer)
{
    const char *slash = memrchr(pointer.ptr, '/', pointer.len);
    return (struct slice){pointer.ptr, slash ? (size_t)(slash - pointer.ptr) : 0};
}

static bool read_rescues(struct assembly *assembly, struct slice text)
{
    const struct node *object = parse(assembly, text);
    if (!object || object->type != NODE_OBJECT)
        return false;
    assembly->rescues = arena_alloc(&assembly->arena, object->length * sizeof *assembly->rescues);
    NODE_EACH_CHILD (member, object)
        assembly->rescues[assembly->rescue_count++].value = member;
    for (size_t i = assembly->rescue_count; i--;) {
        struct rescue *rescue = &assembly->rescues[i];
        struct slice pointer = node_key(rescue->value);
        map_put(&assembly->by_pointer, pointer, rescue);
        if (pointer.len && pointer_is_valid(pointer))
            rescue->sibling = map_put(&assembly->by_parent, parent_of(pointer), rescue);
    }
    return true;
}

/* A comma, unless this is the first thing in its object or array. */
static void separate(struct buf *out)
{
    if (!out->failed && out->ptr[out->len - 1] != '{' && out->ptr[out->len - 1] != '[')
        buf_add_char(out, ',');
}

static void write_key(struct buf *out, struct slice key)
{
    separate(out);
    json_quote(out, key);
    buf_add_char(out, ':');
}

static struct rescue *rescued_here(const struct assembly *assembly)
{
    return assembly->rescue_count ? map_get(&assembly->by_pointer, buf_slice(&assembly->pointer)) : NULL;
}

static void write_rescue(struct assembly *assembly, struct rescue *rescue)
{
    node_write(assembly->out, rescue->value);
    rescue->is_written = true;
}

/* The members of this object that have no column. */
static void write_undeclared(struct assembly *assembly)
{
    struct rescue *rescue = map_get(&assembly->by_parent, buf_slice(&assembly->pointer));
    for (; rescue; rescue = rescue->sibling) {
        if (rescue->is_written)
            continue;
        struct slice step = slice_after(node_key(rescue->value), assembly->pointer.len + 1);
        char *key = arena_alloc(&assembly->arena, step.len), *end = key;
        for (size_t i = 0; i < step.len; i++)
            *end++ = (char)(step.ptr[i] != '~' ? step.ptr[i] : step.ptr[++i] == '0' ? '~' : '/');
        write_key(assembly->out, (struct slice){key, (size_t)(end - key)});
        write_rescue(assembly, rescue);
    }
}

static void write_value(struct assembly *assembly, const struct column *column,
                        const struct parquet_value *value);

static void write_member(struct assembly *assembly, struct slice key, const struct column *column,
                         const struct parquet_value *value, bool keeps_null)
{
    size_t start = assembly->pointer.len;
    if (assembly->rescue_count)
        pointer_add_key(&assembly->pointer, key);
    if (value->present || keeps_null || rescued_here(assembly)) {
        write_key(assembly->out, key);
        write_value(assembly, column, value);
    }
    assembly->pointer.len = start;
}

static void write_map(struct assembly *assembly, const struct column *column, const struct parquet_value *map)
{
    SCOPED(buf_release) struct buf spelled = {0};
    buf_add_char(assembly->out, '{');
    for (size_t i = 0; i < map->count; i++) {
        const struct parquet_value *key = &map->items[2 * i];
        bool is_text = key->present && column->children->type == PARQUET_STRING;
        spelled.len = 0;
        if (!is_text)
            row_value_to_json(column->children, key, &spelled);
        write_member(assembly, is_text ? key->bytes : buf_slice(&spelled), &column->children[1], key + 1,
                     true);
    }
    buf_add_char(assembly->out, '}');
}

static void write_list(struct assembly *assembly, const struct column *column,
                       const struct parquet_value *list)
{
    size_t start = assembly->pointer.len;
    buf_add_char(assembly->out, '[');
    for (size_t i = 0; i < list->count; i++, assembly->pointer.len = start) {
        if (assembly->rescue_count)
            buf_printf(&assembly->pointer, "/%zu", i);
        separate(assembly->out);
        write_value(assembly, column->children, &list->items[i]);
    }
    buf_add_char(assembly->out, ']');
}

/* Beside a rescued value, a column has null or the nearest that it can hold. Anything else is another
 * engine's update, which is the newer of the two. */
static bool is_updated(const struct column *column, const struct parquet_value *value,
                       const struct rescue *rescue)
{
    if (!value->present || column->child_count || column->is_json)
        return false;
    SCOPED(buf_release) struct buf now = {0};
    SCOPED(buf_release) struct buf landed = {0};
    struct parquet_value nearest = {0};
    struct column lenient = *column;
    lenient.assumes_utc = true; /* the table does not say whether this row's writer did */
    scalar_from_node(&lenient, rescue->value, &nearest);
    scalar_write(&now, column, value);
    if (nearest.present)
        scalar_write(&landed, column, &nearest);
    return !slice_equal(buf_slice(&now), buf_slice(&landed));
}

static void write_value(struct assembly *assembly, const struct column *column,
                        const struct parquet_value *value)
{
    struct rescue *rescue = rescued_here(assembly);
    if (rescue && is_updated(column, value, rescue)) {
        rescue->is_written = true;
        scalar_write(assembly->out, column, value);
    } else if (rescue) {
        write_rescue(assembly, rescue);
    } else if (!value->present) {
        buf_add_text(assembly->out, "null");
    } else if (column->type == PARQUET_STRUCT) {
        buf_add_char(assembly->out, '{');
        for (size_t i = 0; i < column->child_count; i++) {
            const struct column *field = &column->children[i];
            write_member(assembly, field->key, field, &value->items[i], field->keeps_null);
        }
        write_undeclared(assembly);
        buf_add_char(assembly->out, '}');
    } else if (column->type == PARQUET_MAP) {
        write_map(assembly, column, value);
    } else if (column->type == PARQUET_LIST) {
        write_list(assembly, column, value);
    } else if (column->is_json) {
        write_json_text(assembly, value->bytes);
    } else {
        scalar_write(assembly->out, column, value);
    }
}

static void assembly_release(struct assembly *assembly)
{
    assembly->out->failed |= assembly->pointer.failed;
    arena_release(&assembly->arena);
    map_release(&assembly->by_pointer);
    map_release(&assembly->by_parent);
    buf_release(&assembly->pointer);
}

void row_value_to_json(const struct column *column, const struct parquet_value *value, struct buf *out)
{
    SCOPED(assembly_release) struct assembly assembly = {out};
    write_value(&assembly, column, value);
}

static const struct parquet_value *value_in(const struct columns *columns, const struct parquet_value *row,
                                            const struct column *column)
{
    static const struct parquet_value null = {0};
    return column ? &row->items[column - columns->root.children] : &null;
}

void row_to_json(const struct columns *columns, const struct parquet_value *row, struct buf *out)
{
    SCOPED(assembly_release) struct assembly assembly = {out};
    const struct parquet_value *raw = value_in(columns, row, columns->raw);
    const struct parquet_value *rescued = value_in(columns, row, columns->rescued);
    if (raw->present) {
        write_json_text(&assembly, raw->bytes);
        return;
    }
    bool is_placed = !rescued->present || read_rescues(&assembly, rescued->bytes);
    if (columns->record || rescued_here(&assembly)) {
        write_value(&assembly, columns->record, value_in(columns, row, columns->record));
        return;
    }
    buf_add_char(out, '{');
    for (size_t i = 0; i < columns->root.child_count; i++) {
        const struct column *field = &columns->root.children[i];
        if (field != columns->raw && field != columns->rescued)
            write_member(&assembly, field->key, field, &row->items[i], field->keeps_null);
    }
    write_undeclared(&assembly);
    /* After another engine's update, a rescued value may have lost its parent. It is still not left out. */
    for (size_t i = 0; i < assembly.rescue_count; i++)
        is_placed &= assembly.rescues[i].is_written;
    if (!is_placed) {
        write_key(out, SLICE(RESCUED_COLUMN));
        write_json_text(&assembly, rescued->bytes);
    }
    buf_add_char(out, '}');
}

void row_stand_in(const struct columns *columns, const struct parquet_value *const *stand_ins,
                  struct parquet_value *row)
{
    for (size_t i = 0; stand_ins && i < columns->root.child_count; i++)
        if (stand_ins[i])
            row->items[i] = *stand_ins[i];
}

bool rows_to_lines(struct parquet_reader *reader, const struct columns *columns,
                   const struct parquet_value *const *stand_ins, struct consumer *lines, struct error *err)
{
    enum { RUN_BYTES = 256 << 10 };
    SCOPED(buf_release) struct buf run = {0};
    for (struct parquet_value *row; parquet_read_row(reader, &row, err);) {
        if (row) {
            row_stand_in(columns, stand_ins, row);
            row_to_json(columns, row, &run);
            buf_add_char(&run, '\n');
        }
        if (row && run.len < RUN_BYTES)
            continue;
        if (!buf_check(&run, err) || (run.len && !lines->consume(lines, buf_slice(&run), err)))
            return false;
        if (!row)
            return true;
        run.len = 0;
    }
    return false;
}
