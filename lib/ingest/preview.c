#include "lib/ingest/preview.h"

#include "lib/base/encode.h"
#include "lib/table/rows.h"

enum { MAX_PREVIEW_BYTES = 1 << 20 };

/* Hashes that cost nothing and leave no trace would let a sender try values against any that it has seen. */
static void write_unhashed(const struct transform *transform, const struct node *node, struct buf *pointer,
                           struct buf *out)
{
    bool is_object = node->type == NODE_OBJECT;
    if (node->type == NODE_STRING &&
        transform_rules_over(transform, buf_slice(pointer)) & transform->hashing) {
        buf_add_text(out, "\"(hashed)\"");
        return;
    }
    if (!is_object && node->type != NODE_ARRAY) {
        node_write(out, node);
        return;
    }
    buf_add_char(out, is_object ? '{' : '[');
    size_t start = pointer->len, index = 0;
    NODE_EACH_CHILD (child, node) {
        if (is_object) {
            json_add_key(out, node_key(child));
            pointer_add_key(pointer, node_key(child));
        } else {
            buf_add_text(out, index ? "," : "");
            buf_printf(pointer, "/%zu", index++);
        }
        write_unhashed(transform, child, pointer, out);
        pointer->len = start;
    }
    buf_add_char(out, is_object ? '}' : ']');
}

static bool take_first(const struct ingest *ingest, struct slice lines, struct buf *out, struct error *err)
{
    const struct transform *transform = ingest->table->transform;
    struct slice line;
    for (size_t count = 0; count < ingest->preview_rows && slice_split(&lines, '\n', &line) && line.len &&
                           out->len + line.len <= MAX_PREVIEW_BYTES;
         count++) {
        if (transform && transform->hashing) {
            SCOPED(arena_release) struct arena arena = {.reservation = out->reservation};
            SCOPED(buf_release) struct buf pointer = {0};
            const struct node *record = node_parse(&arena, line, ROW_MAX_JSON_DEPTH, err);
            if (!record)
                return false;
            write_unhashed(transform, record, &pointer, out);
        } else {
            buf_add(out, line);
        }
        buf_add_char(out, '\n');
    }
    return buf_check(out, err);
}

/* By way of a real file, so that the preview cannot differ from what lands. */
static bool rewrite_as_rows(const struct columns *columns, struct buf *lines, struct error *err)
{
    SCOPED(buf_release) struct buf file = {.reservation = lines->reservation};
    SCOPED(row_writer_release)
    struct row_writer *writer =
        row_writer_new(columns, (struct parquet_writer_options){parquet_write_to_buf, &file,
                                                                .reservation = file.reservation});
    if (!row_writer_add_lines(writer, buf_slice(lines), err) || !row_writer_finish(writer, NULL, err))
        return false;
    SCOPED(parquet_reader_release)
    struct parquet_reader *reader = parquet_reader_open(parquet_source_of(buf_slice(&file)), err);
    if (!reader || !parquet_reader_select(reader, &columns->fields, err))
        return false;
    lines->len = 0;
    for (struct parquet_value *row; parquet_read_row(reader, &row, err);) {
        if (!row)
            return buf_check(lines, err);
        buf_add_char(lines, '{');
        for (size_t i = 0; i < columns->root.child_count; i++) {
            json_add_key(lines, slice_of(columns->root.children[i].name));
            row_value_to_json(&columns->root.children[i], &row->items[i], lines);
        }
        buf_add_text(lines, "}\n");
    }
    return false;
}

bool preview_write(struct ingest *ingest, struct slice lines, struct error *err)
{
    SCOPED(buf_release) struct buf rows = {.reservation = ingest->arena->reservation};
    const struct columns *columns = ingest->version->columns;
    if (!take_first(ingest, lines, &rows, err) ||
        (columns && rows.len && !rewrite_as_rows(columns, &rows, err)))
        return false;
    for (size_t i = 0; i < rows.len; i++)
        if (rows.ptr[i] == '\n')
            rows.ptr[i] = ',';
    ingest->result.preview =
        arena_printf(ingest->arena, "[%.*s]", (int)(rows.len - !!rows.len), buf_text(&rows));
    return true;
}
