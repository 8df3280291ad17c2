/* CSV and TSV: from bytes to rows of cells, with libcsv. csv_record.c makes records of them. */
#include "lib/base/encode.h"
#include "lib/decode/body.h"
#include "lib/decode/csv_layout.h"
#include "lib/decode/csv_record.h"
#include "lib/decode/recoder.h"
#include "lib/record/spelling.h"

/* How far the records may run on while they wait for a number that shows the decimal mark. */
enum { MAX_HELD_BYTES = 4 << 20 };

/* Of a row's text. It stands before each one that is held back. */
struct label {
    size_t line, length;
    size_t cause_at; /* see csv_records_add() */
};

struct csv_reader {
    struct body_source *source;
    struct error *err;
    bool failed; /* libcsv cannot be stopped, so its callbacks do nothing from then on */

    struct recoder recoder; /* left closed for UTF-8 */
    bool has_begun, at_end;
    struct buf head, recoded;

    struct csv_layout layout;
    struct csv_parser parser;
    size_t charged; /* for the parser's buffer */
    size_t line;
    bool after_return;
    struct buf text, cells; /* of the row in hand; the cells point into the text only once it is whole */

    struct arena arena;
    struct csv_records records;
    struct buf held;
};

static size_t cell_count(const struct csv_reader *reader)
{
    return reader->cells.len / sizeof(struct csv_cell);
}

static bool refuse_here(struct csv_reader *reader, const char *cause)
{
    return fail(reader->err, ERROR_INVALID, "line %zu, column %zu: %s", reader->line, cell_count(reader) + 1,
                cause);
}

/* Checks the text, and counts its lines. */
static bool scan_cell(struct csv_reader *reader, struct csv_cell *cell)
{
    const char *text = cell->text.ptr;
    for (size_t at = 0; at < cell->text.len; at++) {
        unsigned char c = (unsigned char)text[at];
        if (c >= 0x80) {
            size_t length = utf8_char_length(slice_after(cell->text, at));
            if (!length)
                return refuse_here(reader,
                                   "this is not UTF-8; save the file as \"CSV UTF-8\", or declare its "
                                   "charset, such as windows-1252");
            at += length - 1;
        } else if (c < ' ' || c == '"' || c == '\\') {
            cell->is_plain = false;
            reader->line += c == '\r' || (c == '\n' && (!at || text[at - 1] != '\r'));
        }
    }
    return true;
}

static bool add_cell(struct csv_reader *reader, struct slice text)
{
    struct csv_cell cell = {text, reader->line, true};
    if (cell_count(reader) == CSV_MAX_COLUMNS)
        return fail(reader->err, ERROR_INVALID, "line %zu, column %d: a row can have at most %d columns",
                    reader->line, CSV_MAX_COLUMNS + 1, CSV_MAX_COLUMNS);
    if (!scan_cell(reader, &cell))
        return false;
    buf_add(&reader->text, text);
    buf_add(&reader->cells, (struct slice){(const char *)&cell, sizeof cell});
    return (!reader->text.failed && !reader->cells.failed) ||
           reservation_fail(reader->source->reservation, reader->err);
}

static void on_cell(void *bytes, size_t length, void *context)
{
    struct csv_reader *reader = context;
    reader->failed = reader->failed || !add_cell(reader, (struct slice){length ? bytes : "", length});
}

static bool emit(struct csv_reader *reader, const char *start, struct label label)
{
    struct body_source *source = reader->source;
    struct slice text = {start, label.length};
    if (!label.cause_at)
        return source->emit(source, text, label.line, reader->err);
    struct error cause;
    error_set(&cause, ERROR_INVALID, "%.*s", SLICE_ARG(slice_after(text, label.cause_at)));
    return source->emit_broken(source, text, cause.message, label.line, reader->err);
}

static bool release_held(struct csv_reader *reader)
{
    struct label label;
    for (struct slice rest = buf_slice(&reader->held); rest.len; rest = slice_after(rest, label.length)) {
        memcpy(&label, rest.ptr, sizeof label);
        rest = slice_after(rest, sizeof label);
        if (!emit(reader, rest.ptr, label))
            return false;
    }
    buf_release(&reader->held);
    return true;
}

static bool pass_on(struct csv_reader *reader, struct slice json, size_t line, size_t cause_at)
{
    struct label label = {line, json.len, cause_at};
    if (csv_records_are_sure(&reader->records, NULL))
        return (!reader->held.len || release_held(reader)) && emit(reader, json.ptr, label);
    buf_add(&reader->held, (struct slice){(const char *)&label, sizeof label});
    buf_add(&reader->held, json);
    return buf_check(&reader->held, reader->err) &&
           (reader->held.len < MAX_HELD_BYTES || csv_records_are_sure(&reader->records, reader->err));
}

static bool add_row(struct csv_reader *reader)
{
    struct slice text = buf_slice(&reader->text);
    /* Old programs end a file with a Control-Z, and one that is copied from a page ends with a fence. */
    if (!slice_trim(text).len || slice_equal(text, SLICE("\x1a")) ||
        (cell_count(reader) < reader->records.width && slice_equal(text, SLICE("```"))))
        return true;
    struct csv_cell *cells = (struct csv_cell *)(void *)reader->cells.ptr;
    struct csv_row row = {cells, cell_count(reader)};
    for (size_t i = 0; i < row.count; text = slice_after(text, cells[i++].text.len))
        cells[i].text.ptr = text.ptr;
    struct csv_records *records = &reader->records;
    if (!records->root)
        return csv_records_start(records, row, reader->err);
    size_t cause_at = 0;
    return csv_records_add(records, row, &cause_at, reader->err) &&
           (!records->json.len || pass_on(reader, buf_slice(&records->json), cells[0].line, cause_at));
}

static void on_row(int terminator, void *context)
{
    struct csv_reader *reader = context;
    bool has_cells = reader->cells.len > 0;
    reader->failed = reader->failed || (has_cells && !add_row(reader));
    reader->line += has_cells || terminator != '\n' || !reader->after_return;
    reader->after_return = terminator == '\r';
    reader->text.len = reader->cells.len = 0;
}

static bool parse(struct csv_reader *reader, struct slice text)
{
    struct csv_parser *parser = &reader->parser;
    /* libcsv grows its buffer by one block at a time, which would make a long cell slow. */
    csv_set_blk_size(parser, reader->charged / 2 + 1024);
    size_t parsed = csv_parse(parser, text.ptr, text.len, on_cell, on_row, reader);
    if (reader->failed)
        return false;
    if (parsed < text.len && csv_error(parser) == CSV_EPARSE)
        return refuse_here(reader, "a quote is out of place; a cell that holds one must be in quotes, with "
                                   "that one written twice");
    size_t size = csv_get_buffer_size(parser);
    if (parsed < text.len || !reservation_grow(reader->source->reservation, size - reader->charged))
        return reservation_fail(reader->source->reservation, reader->err);
    reader->charged = size;
    return true;
}

static bool begin_text(struct csv_reader *reader, struct slice *bytes)
{
    const char *label = reader->source->charset;
    if (!label[0])
        label = reader->records.options.charset ? reader->records.options.charset : "";
    if (!label[0])
        label = "utf-8";
    reader->has_begun = true;
    if (!recoder_open(&reader->recoder, label, *bytes, reader->err))
        return false;
    if (charset_is_utf8(reader->recoder.label)) {
        recoder_close(&reader->recoder);
        slice_take(bytes, BYTE_ORDER_MARK);
    }
    return true;
}

/* Gives the next piece as UTF-8, which has yet to be checked. */
static bool read_text(struct csv_reader *reader, struct slice *text)
{
    if (!reader->source->read(reader->source, text, reader->err))
        return false;
    reader->at_end = !text->len;
    if (!reader->has_begun && !begin_text(reader, text))
        return false;
    if (!reader->recoder.converter)
        return true;
    reader->recoded.len = 0;
    bool ok = recoder_add(&reader->recoder, *text, reader->at_end, &reader->recoded, reader->err);
    *text = buf_slice(&reader->recoded);
    return ok;
}

static bool find_layout(struct csv_reader *reader, const char *delimiters)
{
    for (struct slice text; reader->head.len < CSV_HEAD_BYTES && !reader->at_end;
         buf_add(&reader->head, text))
        if (!buf_check(&reader->head, reader->err) || !read_text(reader, &text))
            return false;
    struct slice head = buf_slice(&reader->head);
    head.len = head.len < CSV_HEAD_BYTES ? head.len : CSV_HEAD_BYTES;
    if (!buf_check(&reader->head, reader->err))
        return false;
    if (!slice_trim(head).len)
        return refuse_here(reader, "the file is empty");
    const char *mistake = memchr(head.ptr, '\0', head.len) ? bytes_mistake(head) : NULL;
    if (mistake)
        return refuse_here(reader, mistake);
    struct csv_records *records = &reader->records;
    if (records->options.delimiter)
        delimiters = records->options.delimiter;
    if (!csv_find_layout(head, delimiters, &records->names, records->shape, &reader->layout))
        return fail(reader->err, ERROR_INVALID,
                    "line 1, column 1: there is no header: none of the first rows names a property of the "
                    "schema, such as \"%.*s\"",
                    SLICE_ARG(shape_declared_key(records->shape, 0)));
    if (reader->layout.record_line)
        return fail(
            reader->err, ERROR_INVALID,
            "line %zu, column 1: this row looks like a record, but the header is below it, on line %zu; "
            "move or remove it",
            reader->layout.record_line, reader->layout.header_line);
    records->delimiter = reader->layout.delimiter;
    reader->line = reader->layout.header_line;
    return true;
}

static bool read_rows(struct csv_reader *reader)
{
    csv_parser_open(&reader->parser, &reader->layout, CSV_STRICT | CSV_STRICT_FINI);
    if (!parse(reader, slice_after(buf_slice(&reader->head), reader->layout.header_offset)))
        return false;
    for (struct slice text; !reader->at_end;)
        if (!read_text(reader, &text) || !parse(reader, text))
            return false;
    bool has_ended_a_row = reader->line > reader->layout.header_line;
    if (csv_fini(&reader->parser, on_cell, on_row, reader) != 0)
        return refuse_here(reader, "the quote that opens this cell is never closed");
    if (reader->failed)
        return false;
    /* Its rows would otherwise pass for one long header, and the file for one with no records. */
    if (!has_ended_a_row)
        return fail(
            reader->err, ERROR_INVALID,
            "line %zu, column 1: there is only a header, with no line end; curl --data drops line ends, "
            "so use --data-binary",
            reader->layout.header_line);
    return csv_records_are_sure(&reader->records, reader->err);
}

static bool read_delimited(struct body_source *source, const char *delimiters, struct error *err)
{
    struct csv_reader reader = {.source = source, .err = err, .line = 1};
    reader.arena.reservation = reader.head.reservation = reader.recoded.reservation =
        reader.text.reservation = reader.cells.reservation = reader.held.reservation = source->reservation;
    reader.records = (struct csv_records){
        .names = {&reader.arena},
        .shape = source->schema ? shape_of_schema(source->schema, &reader.arena) : NULL,
        .infers = !source->schema,
        .options = source->options.csv ? *source->options.csv : (struct csv_options){0},
        .max_depth = source->max_depth,
        .takes_broken = source->emit_broken != NULL,
        .json.reservation = source->reservation,
    };
    bool ok = find_layout(&reader, delimiters) && read_rows(&reader);

    csv_free(&reader.parser);
    reservation_shrink(source->reservation, reader.charged);
    csv_records_release(&reader.records);
    arena_release(&reader.arena);
    recoder_close(&reader.recoder);
    buf_release(&reader.head);
    buf_release(&reader.recoded);
    buf_release(&reader.text);
    buf_release(&reader.cells);
    buf_release(&reader.held);
    return ok;
}

static bool read_csv(struct body_source *source, struct error *err)
{
    return read_delimited(source, ",;\t|", err);
}

static bool read_tsv(struct body_source *source, struct error *err)
{
    return read_delimited(source, "\t,;|", err);
}

/* Where Excel is installed, Windows gives a .csv file Excel's type. */
const struct body_format csv_format = {.content_type = "text/csv",
                                       .type_endings = "/csv /x-csv comma-separated-values /vnd.ms-excel",
                                       .file_endings = ".csv",
                                       .convert = read_csv};
const struct body_format tsv_format = {.content_type = "text/tab-separated-values",
                                       .type_endings = "/tab-separated-values /tsv",
                                       .file_endings = ".tsv .tab",
                                       .convert = read_tsv};
