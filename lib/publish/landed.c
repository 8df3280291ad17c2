/* The extract of a landed table: the columns of the dataset's scope, under the table's transform as it is
 * now. A member that the schema does not declare stays out, also within a nested value. */
#include "lib/publish/extract.h"

#include "lib/base/encode.h"
#include "lib/record/transform.h"
#include "lib/schema/shape.h"
#include "lib/sink/landed.h"

enum { MAX_DEPTH = 1024 };

struct heading {
    struct slice name;
    struct shape *shape;
    const struct node *cell; /* in the record at hand */
};

struct table_scan {
    struct landed_reader landed;
    struct extract *extract;
    struct latch *stop;

    struct arena arena;
    struct heading *headings;
    size_t count;
    struct map by_name;
    struct shape *shape;
    const struct transform *transform; /* NULL unless it hides data */

    struct buf transformed, nested;
};

static void scan_release(struct table_scan **scan)
{
    buf_release(&(*scan)->transformed);
    buf_release(&(*scan)->nested);
    map_release(&(*scan)->by_name);
    arena_release(&(*scan)->arena);
    free(*scan);
}

/* An object for which the schema declares no member at all is a value like any other, and goes whole. */
static void write_declared(struct buf *out, const struct node *node, struct shape *shape)
{
    bool is_object = node->type == NODE_OBJECT, is_limited = is_object && shape_declared_key(shape, 0).ptr;
    if (!shape || (!is_object && node->type != NODE_ARRAY)) {
        node_write(out, node);
        return;
    }
    size_t written = 0;
    buf_add_char(out, is_object ? '{' : '[');
    NODE_EACH_CHILD (child, node) {
        if (is_limited && !shape_declares(shape, node_key(child)))
            continue;
        if (is_object)
            json_add_key(out, node_key(child));
        else if (written)
            buf_add_char(out, ',');
        write_declared(out, child,
                       is_object ? shape_of_member(shape, node_key(child)) : shape_of_item(shape, written));
        written++;
    }
    buf_add_char(out, is_object ? '}' : ']');
}

static void place_cell(struct table_scan *scan, struct slice name, const struct node *cell)
{
    struct heading *heading = map_get(&scan->by_name, name);
    if (heading)
        heading->cell = cell;
}

static void write_cell(struct table_scan *scan, const struct node *cell, struct shape *shape)
{
    if (!cell || cell->type == NODE_NULL) {
        extract_add_field(scan->extract, SLICE(""), false);
    } else if (cell->type == NODE_ARRAY || cell->type == NODE_OBJECT) {
        scan->nested.len = 0;
        write_declared(&scan->nested, cell, shape);
        extract_add_field(scan->extract, buf_slice(&scan->nested), true);
    } else {
        extract_add_field(scan->extract, node_text(cell), cell->type == NODE_STRING);
    }
}

static bool write_row(struct table_scan *scan, const struct node *root, struct error *err)
{
    bool is_object = root->type == NODE_OBJECT;
    for (size_t i = 0; i < scan->count; i++)
        scan->headings[i].cell = NULL;
    if (is_object) {
        NODE_EACH_CHILD (member, root)
            place_cell(scan, node_key(member), member);
    } else {
        place_cell(scan, WHOLE_RECORD, root);
    }
    for (size_t i = 0; i < scan->count; i++)
        write_cell(scan, scan->headings[i].cell, is_object ? scan->headings[i].shape : scan->shape);
    return buf_check(&scan->nested, err) && extract_end_line(scan->extract, err);
}

static bool take_record(struct landed_reader *landed, const struct record *record, struct error *err)
{
    struct table_scan *scan = CONTAINER_OF(landed, struct table_scan, landed);
    if (latch_is_set(scan->stop))
        return fail(err, ERROR_BUSY, "the server is stopping");
    if (!scan->transform)
        return write_row(scan, record->root, err);
    scan->transformed.len = 0;
    transform_catch_up(scan->transform, record, &scan->transformed);
    if (!buf_check(&scan->transformed, err))
        return false;
    SCOPED(arena_release) struct arena arena = {0};
    const struct node *root = node_parse(&arena, buf_slice(&scan->transformed), MAX_DEPTH, err);
    return root && write_row(scan, root, err);
}

static bool write_header(struct table_scan *scan, const json_t *columns, struct error *err)
{
    scan->count = json_array_size(columns);
    scan->headings = arena_alloc(&scan->arena, scan->count * sizeof *scan->headings);
    for (size_t i = 0; i < scan->count; i++) {
        const json_t *column = json_array_get(columns, i);
        struct slice name = {json_string_value(column), json_string_length(column)};
        scan->headings[i] = (struct heading){name, shape_of_member(scan->shape, name)};
        map_put(&scan->by_name, name, &scan->headings[i]);
        extract_add_field(scan->extract, name, true);
    }
    return extract_end_line(scan->extract, err);
}

bool extract_landed(struct extract *extract, struct publisher *publisher, const struct dataset *dataset,
                    struct error *err)
{
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(publisher->gateway);
    const struct table *table = catalog_table(catalog, slice_of(dataset->table_name));
    struct sink *sink = table ? table_file_sink(table) : NULL;
    if (!sink)
        return fail(err, ERROR_INVALID, "the table has no sink that keeps files");
    const struct table_version *version = table_version(table, NULL, err);
    if (!version)
        return false;
    SCOPED(scan_release) struct table_scan *scan = must_alloc(sizeof *scan);
    scan->landed = (struct landed_reader){take_record, MAX_DEPTH};
    scan->extract = extract;
    scan->stop = &publisher->stop;
    scan->shape = shape_of_schema(version->schema, &scan->arena);
    scan->transform = transform_hides_data(table->transform) ? table->transform : NULL;
    return extract_begin(extract, err) &&
           write_header(scan, json_object_get(dataset->scope, "columns"), err) &&
           landed_read_table(&scan->landed, sink, table->name, err);
}
