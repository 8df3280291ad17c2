/* The extract of a landed table: the columns of the dataset's scope, under the table's transform as it is
 * now. A member that the schema does not declare stays out, also within a nested value. */
#include "lib/publish/extract.h"

#include "lib/base/encode.h"
#include "lib/decode/inflater.h"
#include "lib/record/transform.h"
#include "lib/schema/shape.h"
#include "lib/sink/files.h"

enum { MAX_DEPTH = 1024, PIECE_BYTES = 256 << 10 };

struct heading {
    struct slice name;
    struct shape *shape;
    const struct node *cell; /* in the record at hand */
};

struct table_scan {
    struct consumer consumer;
    struct extract *extract;
    struct store *store;
    struct latch *stop;

    struct arena arena;
    struct heading *headings;
    size_t count;
    struct map by_name;
    struct shape *shape;
    const struct transform *transform; /* NULL unless it hides data */

    struct buf lines, transformed, nested;
    struct inflater *inflater; /* NULL unless the file at hand is gzip */
    struct buf inflated;
};

static void scan_release(struct table_scan **scan)
{
    inflater_release(&(*scan)->inflater);
    buf_release(&(*scan)->inflated);
    buf_release(&(*scan)->lines);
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
        buf_add_text(out, written ? "," : "");
        if (is_object) {
            json_quote(out, node_key(child));
            buf_add_char(out, ':');
        }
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

static bool write_row(struct table_scan *scan, const struct record *record, struct error *err)
{
    bool is_object = record->root->type == NODE_OBJECT;
    for (size_t i = 0; i < scan->count; i++)
        scan->headings[i].cell = NULL;
    if (is_object) {
        NODE_EACH_CHILD (member, record->root)
            place_cell(scan, node_key(member), member);
    } else {
        place_cell(scan, WHOLE_RECORD, record->root);
    }
    for (size_t i = 0; i < scan->count; i++)
        write_cell(scan, scan->headings[i].cell, is_object ? scan->headings[i].shape : scan->shape);
    return buf_check(&scan->nested, err) && extract_end_line(scan->extract, err);
}

static bool transform_record(struct table_scan *scan, const struct record *record, struct error *err)
{
    transform_catch_up(scan->transform, record, &scan->transformed);
    buf_add_char(&scan->transformed, '\n');
    return buf_check(&scan->transformed, err);
}

typedef bool record_step(struct table_scan *scan, const struct record *record, struct error *err);

static bool each_record(struct table_scan *scan, struct slice text, record_step *step, struct error *err)
{
    if (slice_trim(text).len == 0)
        return true;
    struct reader_options options = {.max_depth = MAX_DEPTH, .array_is_record = true};
    SCOPED(reader_release) struct reader *reader = reader_open(text, &options);
    struct record record;
    enum read_result result;
    while ((result = reader_next(reader, &record, err)) == READ_RECORD)
        if (!step(scan, &record, err))
            return false;
    return result == READ_END;
}

/* Takes the first `length` bytes, which are whole lines, off the pending text. */
static bool take_lines(struct table_scan *scan, size_t length, struct error *err)
{
    struct slice text = {buf_slice(&scan->lines).ptr, length};
    scan->transformed.len = 0;
    if ((scan->transform && !each_record(scan, text, transform_record, err)) ||
        !each_record(scan, scan->transform ? buf_slice(&scan->transformed) : text, write_row, err))
        return false;
    if (length)
        memmove(scan->lines.ptr, scan->lines.ptr + length, scan->lines.len -= length);
    return true;
}

static bool take_text(struct table_scan *scan, struct slice text, struct error *err)
{
    if (latch_is_set(scan->stop))
        return fail(err, ERROR_BUSY, "the server is stopping");
    const char *last_end = memrchr(text.ptr, '\n', text.len);
    size_t before = scan->lines.len;
    buf_add(&scan->lines, text);
    if (!buf_check(&scan->lines, err))
        return false;
    return !last_end || scan->lines.len < PIECE_BYTES ||
           take_lines(scan, before + (size_t)(last_end - text.ptr) + 1, err);
}

static bool take_gzip(struct table_scan *scan, struct slice packed, struct error *err)
{
    do {
        scan->inflated.len = 0;
        if (!inflater_add(scan->inflater, &packed, PIECE_BYTES, &scan->inflated, err) ||
            !take_text(scan, buf_slice(&scan->inflated), err))
            return false;
    } while (scan->inflated.len == PIECE_BYTES);
    return true;
}

static bool take_piece(struct consumer *consumer, struct slice piece, struct error *err)
{
    struct table_scan *scan = CONTAINER_OF(consumer, struct table_scan, consumer);
    return scan->inflater ? take_gzip(scan, piece, err) : take_text(scan, piece, err);
}

static bool take_file(void *context, const struct store_entry *file, struct error *err)
{
    struct table_scan *scan = context;
    bool is_gzip = slice_ends_with(slice_of(file->key), SLICE(".json.gz"));
    if (!is_gzip && !slice_ends_with(slice_of(file->key), SLICE(".json")))
        return true;
    inflater_release(&scan->inflater);
    scan->inflater = is_gzip ? inflater_new(ENCODING_GZIP) : NULL;
    return (store_get(scan->store, file->key, (struct byte_range){0}, &scan->consumer, err) &&
            (!is_gzip || inflater_finish(scan->inflater, err)) && take_lines(scan, scan->lines.len, err)) ||
           fail_within(err, "%s", file->key);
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
    scan->consumer.consume = take_piece;
    scan->extract = extract;
    scan->store = sink->store;
    scan->stop = &publisher->stop;
    scan->shape = shape_of_schema(version->schema, &scan->arena);
    scan->transform = transform_hides_data(table->transform) ? table->transform : NULL;
    const char *folder = files_table_folder(sink, ZONE_INCOMING, table->name, &scan->arena);
    return extract_begin(extract, err) &&
           write_header(scan, json_object_get(dataset->scope, "columns"), err) &&
           store_walk_keys(scan->store, folder, take_file, scan, err);
}
