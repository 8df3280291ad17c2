/* The extract of a landed table. Its columns are the schema's properties in their order, then any other
 * members of the records, sorted. Those show only on reading, and then the file is begun again. */
#include "lib/jobs/publish_extract.h"

#define ZLIB_CONST
#include <zlib.h>

#include "lib/record/reader.h"
#include "lib/sink/files.h"

enum { MOST_DEPTH = 1024, PIECE_BYTES = 256 << 10, GZIP_WINDOW = 16 + MAX_WBITS };

/* The column of a record that is no object. */
#define WHOLE_RECORD SLICE("value")

struct heading {
    struct slice name;
    const struct node *cell; /* in the record at hand */
};

struct table_scan {
    struct consumer consumer;
    struct extract *extract;
    struct store *store;
    struct latch *stop;

    struct arena arena;
    struct heading *headings[EXTRACT_MOST_COLUMNS];
    size_t count, written; /* the headings past `written` are missing from the file */
    struct map by_name;
    bool is_limited; /* to chosen columns */

    struct buf lines, nested;
    bool is_gzip, mid_member;
    z_stream gzip;
};

static void scan_release(struct table_scan **scan)
{
    inflateEnd(&(*scan)->gzip);
    buf_release(&(*scan)->lines);
    buf_release(&(*scan)->nested);
    map_release(&(*scan)->by_name);
    arena_release(&(*scan)->arena);
    free(*scan);
}

static bool add_heading(struct table_scan *scan, struct slice name, struct error *err)
{
    if (scan->count == EXTRACT_MOST_COLUMNS)
        return fail(err, ERROR_TOO_LARGE, "the records have more than %d columns: choose some",
                    EXTRACT_MOST_COLUMNS);
    struct heading *heading = arena_alloc(&scan->arena, sizeof *heading);
    heading->name = (struct slice){arena_text(&scan->arena, name), name.len};
    map_put(&scan->by_name, heading->name, heading);
    scan->headings[scan->count++] = heading;
    return true;
}

static bool place_cell(struct table_scan *scan, struct slice name, const struct node *cell, struct error *err)
{
    struct heading *heading = map_get(&scan->by_name, name);
    if (heading)
        heading->cell = cell;
    return heading || scan->is_limited || add_heading(scan, name, err);
}

static void write_cell(struct table_scan *scan, const struct node *cell)
{
    if (!cell || cell->type == NODE_NULL) {
        extract_add_field(scan->extract, SLICE(""), false);
    } else if (cell->type == NODE_ARRAY || cell->type == NODE_OBJECT) {
        scan->nested.len = 0;
        node_write(&scan->nested, cell);
        extract_add_field(scan->extract, buf_slice(&scan->nested), true);
    } else {
        extract_add_field(scan->extract, node_text(cell), cell->type == NODE_STRING);
    }
}

static bool take_record(struct table_scan *scan, const struct node *record, struct error *err)
{
    for (size_t i = 0; i < scan->written; i++)
        scan->headings[i]->cell = NULL;
    if (record->type == NODE_OBJECT) {
        NODE_EACH_CHILD (member, record)
            if (!place_cell(scan, node_key(member), member, err))
                return false;
    } else if (!place_cell(scan, WHOLE_RECORD, record, err)) {
        return false;
    }
    if (scan->count > scan->written)
        return true;
    for (size_t i = 0; i < scan->count; i++)
        write_cell(scan, scan->headings[i]->cell);
    return buf_check(&scan->nested, err) && extract_end_line(scan->extract, err);
}

/* Takes the first `length` bytes, which are whole lines, off the pending text. */
static bool take_lines(struct table_scan *scan, size_t length, struct error *err)
{
    struct slice text = {buf_slice(&scan->lines).ptr, length};
    if (slice_trim(text).len) {
        struct reader_options options = {.most_depth = MOST_DEPTH, .array_is_record = true};
        SCOPED(reader_release) struct reader *reader = reader_open(text, &options);
        struct record record;
        enum read_result result;
        while ((result = reader_next(reader, &record, err)) == READ_RECORD)
            if (!take_record(scan, record.root, err))
                return false;
        if (result != READ_END)
            return false;
    }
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

/* A file from the buffer may be many gzip members, end to end. */
static bool take_gzip(struct table_scan *scan, struct slice packed, struct error *err)
{
    char text[1 << 14];
    z_stream *gzip = &scan->gzip;
    gzip->next_in = (const Bytef *)packed.ptr;
    gzip->avail_in = (uInt)packed.len;
    do {
        gzip->next_out = (Bytef *)text;
        gzip->avail_out = sizeof text;
        int status = inflate(gzip, Z_NO_FLUSH);
        if (status == Z_BUF_ERROR)
            break;
        scan->mid_member = status != Z_STREAM_END;
        if ((status == Z_STREAM_END ? inflateReset(gzip) : status) != Z_OK)
            return fail(err, ERROR_INVALID, "its gzip data is damaged");
        if (!take_text(scan, (struct slice){text, sizeof text - gzip->avail_out}, err))
            return false;
    } while (gzip->avail_in || !gzip->avail_out);
    return true;
}

static bool take_piece(struct consumer *consumer, struct slice piece, struct error *err)
{
    struct table_scan *scan = CONTAINER_OF(consumer, struct table_scan, consumer);
    return scan->is_gzip ? take_gzip(scan, piece, err) : take_text(scan, piece, err);
}

static bool take_file(void *context, const struct store_entry *file, struct error *err)
{
    struct table_scan *scan = context;
    scan->is_gzip = slice_ends_with(slice_of(file->key), SLICE(".json.gz"));
    if (!scan->is_gzip && !slice_ends_with(slice_of(file->key), SLICE(".json")))
        return true;
    return (store_get(scan->store, file->key, (struct byte_range){0}, &scan->consumer, err) &&
            (!scan->mid_member || fail(err, ERROR_INVALID, "its gzip data is cut short")) &&
            take_lines(scan, scan->lines.len, err)) ||
           fail_within(err, "%s", file->key);
}

static bool add_known_headings(struct table_scan *scan, const struct dataset *dataset,
                               const struct table *table, struct error *err)
{
    scan->is_limited = json_array_size(dataset->columns) > 0;
    for (size_t i = 0; i < json_array_size(dataset->columns); i++)
        if (!add_heading(scan, slice_of(json_string_value(json_array_get(dataset->columns, i))), err))
            return false;
    const struct table_version *version = table_version(table, NULL, err);
    const struct node *properties =
        version ? node_member(schema_document(version->schema), SLICE("properties")) : NULL;
    if (properties && !scan->is_limited) {
        NODE_EACH_CHILD (property, properties)
            if (!add_heading(scan, node_key(property), err))
                return false;
    }
    return version != NULL;
}

static int compare_headings(const void *a, const void *b)
{
    return strcmp((*(struct heading *const *)a)->name.ptr, (*(struct heading *const *)b)->name.ptr);
}

static bool write_pass(struct table_scan *scan, const char *folder, struct error *err)
{
    if (!extract_begin(scan->extract, err))
        return false;
    for (scan->written = 0; scan->written < scan->count; scan->written++)
        extract_add_field(scan->extract, scan->headings[scan->written]->name, true);
    return extract_end_line(scan->extract, err) && store_walk_keys(scan->store, folder, take_file, scan, err);
}

bool extract_landed(struct extract *extract, struct publisher *publisher, const struct dataset *dataset,
                    struct error *err)
{
    SCOPED(catalog_release) struct catalog *catalog = gateway_catalog(publisher->gateway);
    const struct table *table = catalog_table(catalog, slice_of(dataset->table_name));
    struct sink *sink = table ? table_file_sink(table) : NULL;
    if (!sink)
        return fail(err, ERROR_INVALID, "the table has no sink that keeps files");
    SCOPED(scan_release) struct table_scan *scan = must_alloc(sizeof *scan);
    scan->consumer.consume = take_piece;
    scan->extract = extract;
    scan->store = sink->store;
    scan->stop = &publisher->stop;
    if (inflateInit2(&scan->gzip, GZIP_WINDOW) != Z_OK)
        return fail(err, ERROR_BUSY, "there is no memory for an extract");
    if (!add_known_headings(scan, dataset, table, err))
        return false;
    const char *folder = files_table_folder(sink, ZONE_INCOMING, table->name, &scan->arena);
    size_t known = scan->count;
    do {
        qsort(scan->headings + known, scan->count - known, sizeof scan->headings[0], compare_headings);
        if (!write_pass(scan, folder, err))
            return false;
    } while (scan->count > scan->written);
    return true;
}
