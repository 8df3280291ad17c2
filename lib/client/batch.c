#include "lib/client/batch.h"

#include "lib/client/rewrap.h"
#include "lib/decode/body.h"
#include "lib/record/spelling.h"

enum { MAX_CONVERTED_DEPTH = 250, CONVERSION_BYTES = 32 << 20 };

struct slice batch_body(const struct batch *batch, const struct mark *first, const struct mark *end)
{
    if (first->is_comma)
        batch->text[first->offset] = '[';
    if (end->is_comma)
        batch->text[end->offset] = ']';
    return (struct slice){batch->text + first->offset, end->offset - first->offset + end->is_comma};
}

struct slice batch_record(const struct batch *batch, const struct mark *mark)
{
    struct slice text = slice_trim((struct slice){batch->text + mark->offset, mark[1].offset - mark->offset});
    while (slice_take(&text, BYTE_ORDER_MARK))
        text = slice_trim(text);
    if (batch->in_array && text.len) {
        text = slice_after(text, 1);
        text.len -= !mark[1].is_comma && slice_ends_with(text, SLICE("]"));
    }
    return text;
}

/* The batch that is being gathered. */
struct pending {
    struct batcher *batcher;
    struct buf text, marks;
    bool by_lines, in_array, is_converted, has_sent;
};

static void pending_release(struct pending *pending)
{
    buf_release(&pending->text);
    buf_release(&pending->marks);
}

static size_t mark_count(const struct pending *pending)
{
    return pending->marks.len / sizeof(struct mark);
}

static struct mark *last_mark(const struct pending *pending)
{
    return (struct mark *)pending->marks.ptr + mark_count(pending) - 1;
}

/* Marks the start of a record, or the end of the file. If that completes a batch, it is handed over and
 * taken off the front of the text. */
static bool add_mark(struct pending *pending, struct mark mark, bool is_end, struct error *err)
{
    buf_add(&pending->marks, (struct slice){(const char *)&mark, sizeof mark});
    buf_reserve(&pending->text, 1);
    if (!buf_check(&pending->marks, err) || !buf_check(&pending->text, err))
        return false;
    struct batcher *batcher = pending->batcher;
    struct batch batch = {pending->text.ptr,       (const struct mark *)pending->marks.ptr,
                          mark_count(pending) - 1, pending->by_lines,
                          pending->in_array,       pending->is_converted};
    if (!batch.count || (!is_end && batch.count < batcher->max_records && mark.offset < batcher->max_bytes))
        return true;
    if (!batcher->take(batcher, &batch, err))
        return false;
    pending->has_sent = true;
    pending->text.len -= mark.offset;
    memmove(pending->text.ptr, pending->text.ptr + mark.offset, pending->text.len);
    mark.offset = 0;
    pending->marks.len = sizeof mark;
    *last_mark(pending) = mark;
    return true;
}

/* Follows just enough of JSON to see where records start, and finds its feet again after a broken line. */
struct scanner {
    struct pending pending;
    size_t at, line, column, depth;
    enum { BEFORE_FIRST, IN_SEQUENCE, IN_ARRAY, AFTER_ARRAY } stage;
    bool in_string, is_escaped;
    char previous, last_token; /* the last byte, and the last that was not whitespace */
    size_t last_token_line;
};

static bool starts_record(const struct scanner *scanner, char c)
{
    bool starts_line = scanner->line > scanner->last_token_line;
    if (scanner->stage == IN_ARRAY)
        return c == ',' && scanner->depth == 1 && scanner->last_token != '[' && scanner->last_token != ',';
    if (!scanner->depth)
        return starts_line || (c == '{' && scanner->last_token == '}');
    /* No value can go on like this, so the line before was cut short. */
    return c == '{' && scanner->column == 1 && !strchr(",:[", scanner->last_token);
}

static bool start_record(struct scanner *scanner, struct error *err)
{
    struct pending *pending = &scanner->pending;
    bool in_array = scanner->stage == IN_ARRAY;
    if (!in_array) {
        scanner->depth = 0;
        pending->by_lines |= scanner->last_token_line == last_mark(pending)->line;
    }
    size_t unscanned = pending->text.len - scanner->at;
    if (!add_mark(pending, (struct mark){scanner->at, scanner->line, scanner->column, in_array}, false, err))
        return false;
    scanner->at = pending->text.len - unscanned;
    return true;
}

/* An array is a batch only if it is the whole file. That is known too late if some of it has gone. */
static bool reread_array_as_record(struct scanner *scanner, struct error *err)
{
    if (scanner->pending.has_sent)
        return fail(err, ERROR_INVALID, "line %zu, column %zu: text after the end of the array",
                    scanner->line, scanner->column);
    scanner->pending.marks.len = sizeof(struct mark);
    scanner->stage = IN_SEQUENCE;
    return true;
}

/* What follows a trailing comma must not go alone, as it would make the valid body "[]". */
static bool rejoin_trailing_comma(struct pending *pending, struct error *err)
{
    const struct mark *comma = last_mark(pending);
    if (!comma->is_comma)
        return true;
    if (mark_count(pending) == 1)
        return fail(err, ERROR_INVALID, "line %zu, column %zu: a trailing comma is not allowed in JSON",
                    comma->line, comma->column);
    pending->marks.len -= sizeof *comma;
    return true;
}

static bool scan_token_byte(struct scanner *scanner, char c, struct error *err)
{
    if (scanner->stage == AFTER_ARRAY && !reread_array_as_record(scanner, err))
        return false;
    const struct schema *schema = scanner->pending.batcher->schema;
    if (scanner->stage == BEFORE_FIRST)
        scanner->stage = c == '[' && !(schema && schema_wants_array(schema)) ? IN_ARRAY : IN_SEQUENCE;
    else if (starts_record(scanner, c) && !start_record(scanner, err))
        return false;
    scanner->pending.in_array = scanner->stage == IN_ARRAY;
    if (scanner->stage == IN_ARRAY && scanner->depth == 1 && c == ']' && scanner->last_token == ',' &&
        !rejoin_trailing_comma(&scanner->pending, err))
        return false;
    if (c == '{' || c == '[')
        scanner->depth++;
    else if ((c == '}' || c == ']') && scanner->depth && --scanner->depth == 0 && scanner->stage == IN_ARRAY)
        scanner->stage = AFTER_ARRAY;
    scanner->in_string = c == '"';
    scanner->last_token = c;
    scanner->last_token_line = scanner->line;
    return true;
}

static bool scan(struct scanner *scanner, struct error *err)
{
    const struct buf *text = &scanner->pending.text;
    for (; scanner->at < text->len; scanner->at++) {
        char c = text->ptr[scanner->at];
        if (c == '\n' || c == '\r') {
            scanner->line += c == '\r' || scanner->previous != '\r';
            scanner->column = 0;
            scanner->in_string = scanner->is_escaped = false;
        } else if (scanner->in_string) {
            scanner->in_string = scanner->is_escaped || c != '"';
            scanner->is_escaped = !scanner->is_escaped && c == '\\';
        } else if (!is_json_space(c) && !scan_token_byte(scanner, c, err)) {
            return false;
        }
        scanner->column += (c & 0xc0) != 0x80;
        scanner->previous = c;
    }
    const struct mark *start = last_mark(&scanner->pending);
    if (text->len - start->offset > SEND_MAX_RECORD_BYTES)
        return fail(err, ERROR_TOO_LARGE,
                    "line %zu, column %zu: this record is never closed, or is over %d MiB", start->line,
                    start->column, SEND_MAX_RECORD_BYTES >> 20);
    return true;
}

static void scanner_release(struct scanner *scanner)
{
    pending_release(&scanner->pending);
}

static bool batch_json(struct batcher *batcher, struct send_input *input, bool by_lines, struct error *err)
{
    SCOPED(scanner_release)
    struct scanner scanner = {.pending = {.batcher = batcher, .by_lines = by_lines}, .line = 1, .column = 1};
    struct pending *pending = &scanner.pending;
    if (!add_mark(pending, (struct mark){.line = 1, .column = 1}, false, err))
        return false;
    for (struct slice piece; send_input_read(input, SIZE_MAX, &piece, err);) {
        if (!piece.len) {
            size_t end_line = scanner.last_token_line + 1;
            return add_mark(pending, (struct mark){pending->text.len, end_line, 1, false}, true, err);
        }
        buf_add(&pending->text, piece);
        if (!buf_check(&pending->text, err) || !scan(&scanner, err))
            return false;
    }
    return false;
}

struct converter {
    struct body_source source;
    struct send_input *input;
    struct pending *pending;
};

static bool read_input(struct body_source *source, struct slice *bytes, struct error *err)
{
    return send_input_read(CONTAINER_OF(source, struct converter, source)->input, SIZE_MAX, bytes, err);
}

static bool add_converted(struct body_source *source, struct slice json, size_t line, struct error *err)
{
    struct pending *pending = CONTAINER_OF(source, struct converter, source)->pending;
    if (!add_mark(pending, (struct mark){.offset = pending->text.len, .line = line}, false, err))
        return false;
    buf_add(&pending->text, json);
    buf_add_char(&pending->text, '\n');
    return true;
}

static bool batch_converted(struct batcher *batcher, const struct body_format *format,
                            struct send_input *input, struct error *err)
{
    const char *charset = input->recoder.converter ? "utf-8" : batcher->charset;
    SCOPED(pending_release)
    struct pending pending = {.batcher = batcher, .by_lines = true, .is_converted = true};
    struct reservation reservation = {.budget = &(struct budget){.limit = CONVERSION_BYTES}};
    struct converter converter = {
        .source = {batcher->schema, batcher->options, MAX_CONVERTED_DEPTH, charset, &reservation, read_input,
                   add_converted},
        .input = input,
        .pending = &pending,
    };
    if (batcher->options.envelope.records ? rewrap_all(format, &converter.source, err)
                                          : format->convert(&converter.source, err))
        return add_mark(&pending, (struct mark){.offset = pending.text.len}, true, err);
    if (reservation.could_never_fit)
        return fail(err, ERROR_TOO_LARGE, "one record takes over %d MiB to convert; %s",
                    CONVERSION_BYTES >> 20,
                    format == &xml_format ? "if the root wraps many records, it must hold nothing else"
                                          : "is a quote never closed?");
    return false;
}

bool batcher_run(struct batcher *batcher, struct send_input *input, const char *name, struct error *err)
{
    struct slice head;
    struct media media = {body_format_of_file(name)};
    if (!media_set_charset(&media, slice_of(batcher->charset), err) ||
        (media_needs_recoding(&media) && !send_input_recode(input, media.charset, err)) ||
        !send_input_peek(input, &head, err))
        return false;
    media.is_unlabelled = !media.format->convert;
    if (!media_inspect(&media, head, err))
        return false;
    size_t mark_length = slice_take(&head, BYTE_ORDER_MARK) ? BYTE_ORDER_MARK.len : 0;
    if (media.format->convert || batcher->options.envelope.records)
        return batch_converted(batcher, media.format, input, err);
    const char *mistake = text_mistake(head);
    if (mistake)
        return fail(err, ERROR_INVALID, "%s%s", mistake, strstr(mistake, "charset") ? " with --charset" : "");
    return send_input_read(input, mark_length, &head, err) &&
           batch_json(batcher, input, media.format->by_lines, err);
}
