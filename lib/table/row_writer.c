#include <assert.h>

#include "lib/base/encode.h"
#include "lib/table/rows.h"
#include "lib/table/scalar.h"

/* Pointers repeat their parents' keys, so a list of misfits can far outgrow its record. Past this, the
 * record is rescued whole instead. */
enum { RESCUED_SPARE_BYTES = 64 << 10, RESCUED_GROWTH = 4 };

/* An item of a list takes an entry in every column under it, however little it holds. Past this many for a
 * record, its lists are rescued, so that time and memory follow the record's size. */
enum { SPARE_ENTRIES = 1 << 20, ENTRIES_PER_BYTE = 16 };

/* A column, and where its values go. */
struct target {
    const struct column *column;
    struct parquet_column *out;
    struct target *children;
    size_t leaves;
    uint64_t filled_in; /* the number of the last object that gave it a value */
};

/* The way to a value, which becomes a pointer only if that is rescued. The root's is NULL. */
struct path {
    const struct path *parent;
    const struct node *member; /* NULL for an array's item */
    int64_t index;
};

struct row_writer {
    const struct columns *columns;
    struct parquet_writer *file;
    struct arena arena;
    struct target root;
    struct buf rescued, scratch;
    size_t max_rescued, entries_left;
    uint64_t objects;
    struct row_counts counts;
};

static const struct parquet_value null = {0}, empty = {.present = true};

static void build_target(struct arena *arena, struct target *target, const struct column *column,
                         struct parquet_column *out)
{
    *target = (struct target){column, out, arena_alloc(arena, column->child_count * sizeof *target),
                              !column->child_count};
    for (size_t i = 0; i < column->child_count; i++) {
        build_target(arena, &target->children[i], &column->children[i], parquet_child(out, i));
        target->leaves += target->children[i].leaves;
    }
}

struct row_writer *row_writer_new(const struct columns *columns, struct parquet_writer_options options)
{
    assert(columns->rescued);
    struct row_writer *writer = must_alloc(sizeof *writer);
    options.metadata = (struct parquet_metadata){COLUMNS_FOOTER_KEY, columns->text};
    writer->columns = columns;
    writer->file = parquet_writer_new(&columns->fields, &options);
    writer->rescued.reservation = writer->scratch.reservation = options.reservation;
    build_target(&writer->arena, &writer->root, &columns->root, parquet_root(writer->file));
    return writer;
}

void row_writer_release(struct row_writer **writer)
{
    struct row_writer *own = *writer;
    if (!own)
        return;
    parquet_writer_release(&own->file);
    buf_release(&own->rescued);
    buf_release(&own->scratch);
    arena_release(&own->arena);
    free(own);
    *writer = NULL;
}

static void write_pointer(struct buf *out, const struct path *path)
{
    if (!path)
        return;
    write_pointer(out, path->parent);
    if (path->member) {
        pointer_add_key(out, node_key(path->member));
    } else {
        buf_add_char(out, '/');
        buf_add_int(out, path->index);
    }
}

static void rescue(struct row_writer *writer, const struct path *path, const struct node *node)
{
    if (writer->rescued.len > writer->max_rescued)
        return;
    writer->scratch.len = 0;
    write_pointer(&writer->scratch, path);
    buf_add_char(&writer->rescued, writer->rescued.len ? ',' : '{');
    json_quote(&writer->rescued, buf_slice(&writer->scratch));
    buf_add_char(&writer->rescued, ':');
    node_write(&writer->rescued, node);
}

static void add_text(const struct target *target, unsigned repetition, struct slice text)
{
    parquet_add(target->out, repetition, &(struct parquet_value){.bytes = text, .present = true});
}

static void add_value(struct row_writer *writer, struct target *target, unsigned repetition,
                      const struct node *node, const struct path *path);

/* Gives each field that `object` has its value, and marks it with `number`. */
static void add_members(struct row_writer *writer, struct target *target, unsigned repetition,
                        const struct node *object, const struct path *path, uint64_t number)
{
    const struct column *column = target->column;
    /* Members mostly come in the schema's order. The root's guesses stop short of the columns that are ours.
     */
    size_t next = 0, guessable = column->child_count;
    if (target == &writer->root)
        guessable = writer->columns->record ? 0 : (size_t)(writer->columns->rescued - column->children);
    NODE_EACH_CHILD (member, object) {
        struct path here = {path, member};
        const struct column *field =
            next < guessable && slice_equal_short(column->children[next].key, node_key(member))
                ? &column->children[next]
                : map_get(&column->by_key, node_key(member));
        next = field ? (size_t)(field - column->children) : next;
        if (!field || target->children[next].filled_in == number) {
            rescue(writer, &here, member);
            continue;
        }
        target->children[next].filled_in = number;
        add_value(writer, &target->children[next++], repetition, member, &here);
    }
}

static void add_missing(const struct target *target, unsigned repetition, uint64_t number)
{
    for (size_t i = 0; i < target->column->child_count; i++)
        if (target->children[i].filled_in != number)
            parquet_add(target->children[i].out, repetition, &null);
}

static void add_entries(struct row_writer *writer, struct target *target, unsigned repetition,
                        const struct node *container, const struct path *path)
{
    bool is_map = container->type == NODE_OBJECT;
    struct path here = {path};
    size_t entries = container->length * target->leaves;
    if (entries > writer->entries_left) {
        rescue(writer, path, container);
        parquet_add(target->out, repetition, &null);
        return;
    }
    writer->entries_left -= entries;
    if (!container->length)
        parquet_add(target->out, repetition, &empty);
    NODE_EACH_CHILD (entry, container) {
        if (is_map) {
            here.member = entry;
            add_text(target->children, repetition, node_key(entry));
        }
        add_value(writer, &target->children[is_map], repetition, entry, &here);
        repetition = parquet_next_repetition(target->out);
        here.index++;
    }
}

static void add_value(struct row_writer *writer, struct target *target, unsigned repetition,
                      const struct node *node, const struct path *path)
{
    const struct column *column = target->column;
    if (column->type == PARQUET_STRUCT && node->type == NODE_OBJECT) {
        uint64_t number = ++writer->objects;
        add_members(writer, target, repetition, node, path, number);
        add_missing(target, repetition, number);
    } else if (column->type == PARQUET_LIST ? node->type == NODE_ARRAY
                                            : column->type == PARQUET_MAP && node->type == NODE_OBJECT &&
                                                  column->children->type == PARQUET_STRING) {
        add_entries(writer, target, repetition, node, path);
    } else if (column->is_json && node->type != NODE_NULL) {
        writer->scratch.len = 0;
        node_write(&writer->scratch, node);
        add_text(target, repetition, buf_slice(&writer->scratch));
    } else {
        struct parquet_value value;
        if (!scalar_from_node(column, node, &value))
            rescue(writer, path, node);
        parquet_add(target->out, repetition, &value);
    }
}

static struct target *fill(struct row_writer *writer, const struct column *column, uint64_t number)
{
    struct target *target = &writer->root.children[column - writer->columns->root.children];
    target->filled_in = number;
    return target;
}

bool row_writer_add(struct row_writer *writer, const struct record *record, struct error *err)
{
    const struct columns *columns = writer->columns;
    uint64_t number = ++writer->objects;
    writer->rescued.len = 0;
    writer->max_rescued = RESCUED_SPARE_BYTES + RESCUED_GROWTH * record->compact.len;
    writer->entries_left = SPARE_ENTRIES + ENTRIES_PER_BYTE * record->compact.len;
    if (columns->raw)
        add_text(fill(writer, columns->raw, number), 0, record->compact);
    if (columns->record)
        add_value(writer, fill(writer, columns->record, number), 0, record->root, NULL);
    else if (record->root->type == NODE_OBJECT)
        add_members(writer, &writer->root, 0, record->root, NULL, number);
    else
        rescue(writer, NULL, record->root);
    if (writer->rescued.len > writer->max_rescued) {
        writer->rescued.len = 0;
        rescue(writer, NULL, record->root);
    }
    if (writer->rescued.len) {
        buf_add_char(&writer->rescued, '}');
        add_text(fill(writer, columns->rescued, number), 0, buf_slice(&writer->rescued));
        writer->counts.rescued++;
    }
    add_missing(&writer->root, 0, number);
    writer->counts.rows++;
    return buf_check(&writer->rescued, err) && buf_check(&writer->scratch, err) &&
           parquet_end_row(writer->file, err);
}

bool row_writer_add_lines(struct row_writer *writer, struct slice lines, struct error *err)
{
    if (!lines.len)
        return true;
    struct reader_options options = {ROW_MAX_JSON_DEPTH, .array_is_record = true,
                                     .reservation = writer->scratch.reservation};
    SCOPED(reader_release) struct reader *reader = reader_open(lines, &options);
    struct record record;
    enum read_result result;
    while ((result = reader_next(reader, &record, err)) == READ_RECORD)
        if (!row_writer_add(writer, &record, err))
            return false;
    return result == READ_END;
}

bool row_writer_finish(struct row_writer *writer, struct row_counts *counts, struct error *err)
{
    if (counts)
        *counts = writer->counts;
    return parquet_writer_finish(writer->file, err);
}
