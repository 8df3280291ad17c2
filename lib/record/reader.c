#include "lib/record/reader.h"

#include "lib/record/envelope_walk.h"
#include "lib/record/simd.h"
#include "lib/record/spelling.h"

struct reader {
    struct parser parser;
    struct arena strings;
    struct buf compact;
    struct reader_options options;
    enum { AT_START, IN_SEQUENCE, IN_BATCH } stage;
    size_t count;
    struct envelope_walk *walk; /* NULL without envelopes */
    size_t envelopes;
    const char *single_lines_until; /* see parse_line() */

    char line_end; /* 0 until it is needed */
    const char *counted_until;
    size_t counted_line;
};

static const char *text_end(const struct reader *reader)
{
    return reader->parser.text.ptr + reader->parser.text.len;
}

struct reader *reader_open(struct slice text, const struct reader_options *options)
{
    struct reader *reader = must_alloc(sizeof *reader);
    while (slice_take(&text, BYTE_ORDER_MARK))
        continue;
    reader->options = *options;
    reader->strings.reservation = reader->compact.reservation = options->reservation;
    reader->single_lines_until = reader->counted_until = text.ptr;
    reader->counted_line = options->lines_before + 1;
    parser_open(&reader->parser, text, options->max_depth, &reader->strings);
    if (options->envelope.records) {
        reader->walk = must_alloc(sizeof *reader->walk);
        *reader->walk = (struct envelope_walk){&reader->parser, options->envelope, options->array_is_record};
        reader->options.array_is_record =
            pointer_step_index(pointer_step_at(slice_of(options->envelope.records), 0)) >= 0;
        /* A line is parsed whole before any of its records is given, which a lone one can be spared. */
        text = slice_trim(text);
        reader->options.by_lines &= memchr(text.ptr, '\n', text.len) || memchr(text.ptr, '\r', text.len);
    }
    return reader;
}

void reader_release(struct reader **reader)
{
    if (!*reader)
        return;
    if ((*reader)->walk)
        envelope_walk_release((*reader)->walk);
    free((*reader)->walk);
    parser_close(&(*reader)->parser);
    arena_release(&(*reader)->strings);
    buf_release(&(*reader)->compact);
    free(*reader);
    *reader = NULL;
}

/* LF, which covers CRLF; but CR in a text that has no LF. */
static char line_end(struct reader *reader)
{
    if (!reader->line_end)
        reader->line_end = memchr(reader->parser.text.ptr, '\n', reader->parser.text.len) ? '\n' : '\r';
    return reader->line_end;
}

static const char *end_of_line(struct reader *reader, const char *at)
{
    const char *found = memchr(at, line_end(reader), (size_t)(text_end(reader) - at));
    return found ? found : text_end(reader);
}

static size_t count_byte(const char *at, const char *end, char byte)
{
    size_t count = 0;
    for (; (at = memchr(at, byte, (size_t)(end - at))); at++)
        count++;
    return count;
}

size_t reader_line_of(struct reader *reader, const char *position)
{
    if (position >= reader->counted_until)
        reader->counted_line += count_byte(reader->counted_until, position, line_end(reader));
    else
        reader->counted_line -= count_byte(position, reader->counted_until, line_end(reader));
    reader->counted_until = position;
    return reader->counted_line;
}

/* In characters, as an editor shows it. */
static size_t column_of(struct reader *reader, const char *position)
{
    size_t column = 1;
    for (char stop = line_end(reader); position > reader->parser.text.ptr && position[-1] != stop; position--)
        column += (position[-1] & 0xc0) != 0x80;
    return column + (position == reader->parser.text.ptr ? reader->options.columns_before : 0);
}

static enum read_result report(struct reader *reader, struct error *err)
{
    struct flaw flaw = reader->parser.flaw;
    if (flaw.cause)
        error_set(err, ERROR_INVALID, "line %zu, column %zu: %s", reader_line_of(reader, flaw.at),
                  column_of(reader, flaw.at), flaw.cause);
    else
        reservation_fail(reader->options.reservation, err);
    return READ_FAILED;
}

static enum read_result refuse(struct reader *reader, struct token token, const char *expected,
                               struct error *err)
{
    parser_refuse(&reader->parser, token, expected);
    return report(reader, err);
}

static enum read_result deliver(struct reader *reader, const struct node *root, struct record *record,
                                struct error *err)
{
    struct slice source = reader->parser.source, compact = source;
    if (!root || (reader->parser.has_whitespace && !buf_reserve(&reader->compact, source.len)))
        return report(reader, err);
    if (reader->parser.has_whitespace)
        compact =
            (struct slice){reader->compact.ptr, simd_minify(source.ptr, source.len, reader->compact.ptr)};
    *record = (struct record){.root = root, .source = source, .compact = compact, .index = reader->count++};
    return READ_RECORD;
}

/* Takes the next value: as a record, or by beginning it as an envelope. */
static enum read_result take_value(struct reader *reader, struct record *record, struct error *err)
{
    if (!reader->walk)
        return deliver(reader, parser_value(&reader->parser), record, err);
    reader->envelopes++;
    return envelope_walk_begin(reader->walk) ? READ_RECORD : report(reader, err);
}

static bool has_begun(const struct reader *reader)
{
    return reader->count || reader->envelopes;
}

static enum read_result next_in_batch(struct reader *reader, struct record *record, struct error *err)
{
    struct tokens *tokens = &reader->parser.tokens;
    struct token before = token_take(tokens, &tokens->window); /* for the first item, the opening bracket */
    if (!has_begun(reader) && token_peek(tokens).first == ']')
        before = token_take(tokens, &tokens->window);
    if (before.first == ']') {
        reader->stage = IN_SEQUENCE;
        struct token after = token_peek(tokens);
        return after.len || tokens->flaw.cause ? refuse(reader, after, "text after the end of the array", err)
                                               : READ_END;
    }
    if (has_begun(reader) && before.first != ',')
        return refuse(reader, before, "expected ',' or ']'", err);
    if (token_peek(tokens).first == ']')
        return refuse(reader, before, TRAILING_COMMA, err);
    return take_value(reader, record, err);
}

/* A value may span lines even in JSON Lines. But the lines that a failed value ran over are then tried one
 * at a time, or a run of open brackets could have the same text parsed again and again. */
static const struct node *parse_line(struct reader *reader, const char *start)
{
    struct parser *parser = &reader->parser;
    if (start < reader->single_lines_until && end_of_line(reader, start) <= reader->single_lines_until)
        parser->tokens.end = end_of_line(reader, start);
    const struct node *root = parser_value(parser);
    parser->tokens.end = text_end(reader);
    if (!root)
        return NULL;
    const char *after = parser->source.ptr + parser->source.len;
    while (after < text_end(reader) && (*after == ' ' || *after == '\t'))
        after++;
    if (after == text_end(reader) || *after == '\n' || *after == '\r' || *after == '{')
        return root;
    parser_refuse(parser, token_peek(&parser->tokens), "text after the end of the record");
    return NULL;
}

/* The records of a line that turns out to be broken must not have been given. */
static bool check_envelope_line(struct reader *reader, const char *start)
{
    struct parser *parser = &reader->parser;
    struct parser_mark mark = parser_mark(parser);
    parser->max_depth += (unsigned)pointer_length(slice_of(reader->options.envelope.records)) + 1;
    bool is_sound = parse_line(reader, start);
    parser->max_depth = reader->options.max_depth;
    if (is_sound)
        parser_rewind(parser, &mark);
    return is_sound;
}

/* One line; or all of an indented value, whose inner lines must not pass for records. */
static const char *end_of_bad_record(struct reader *reader, const char *start)
{
    const char *end = end_of_line(reader, start);
    struct slice first = slice_trim((struct slice){start, (size_t)(end - start)});
    if (first.len == 1 && (*start == '{' || *start == '['))
        while (end + 1 < text_end(reader) && (is_json_space(end[1]) || end[1] == '}' || end[1] == ']'))
            end = end_of_line(reader, end + 1);
    return end;
}

static enum read_result skip_bad_line(struct reader *reader, const char *start, struct record *record,
                                      struct error *err)
{
    struct parser *parser = &reader->parser;
    const char *end = end_of_bad_record(reader, start);
    struct slice source = slice_trim((struct slice){start, (size_t)(end - start)});
    const struct window *window = &parser->tokens.window;
    const char *reached = window->next ? window->base + *window->next : parser->tokens.unread;
    if (reached > reader->single_lines_until)
        reader->single_lines_until = reached;
    if (parser->flaw.at > end)
        parser->flaw = (struct flaw){start + source.len, "the line ends before its JSON is complete"};
    report(reader, err);
    parser_seek(parser, end);
    *record = (struct record){.source = source, .compact = source, .index = reader->count++};
    return READ_BAD_LINE;
}

static enum read_result next_in_sequence(struct reader *reader, struct record *record, struct error *err)
{
    struct parser *parser = &reader->parser;
    struct tokens *tokens = &parser->tokens;
    struct token token = token_peek(tokens);
    /* Files that were joined end to end bring their marks along. */
    for (; token.first == BYTE_ORDER_MARK.ptr[0] && slice_equal(token_text(token), BYTE_ORDER_MARK);
         token = token_peek(tokens))
        token_take(tokens, &tokens->window);
    if (!token.len && !tokens->flaw.cause)
        return READ_END;
    const char *start = token.len ? token.ptr : tokens->unread;
    const struct node *root = NULL;
    if (token.first == ',' && has_begun(reader))
        parser_refuse(parser, token, "a comma after a record; put the records in one array, or leave it out");
    else if (!reader->options.by_lines || (reader->walk && check_envelope_line(reader, start)))
        return take_value(reader, record, err);
    else if (!reader->walk)
        root = parse_line(reader, start);
    if (!root && reader->options.by_lines && parser->flaw.cause)
        return skip_bad_line(reader, start, record, err);
    return deliver(reader, root, record, err);
}

/* Whether some ']' is followed by what could start another value. Mostly none is, which saves a pass. */
static bool may_hold_several_values(struct slice text)
{
    const char *end = text.ptr + text.len;
    for (const char *at = text.ptr; (at = memchr(at, ']', (size_t)(end - at)));) {
        at = skip_json_space(at + 1, end);
        if (at < end && *at != ',' && *at != '}' && *at != ']')
            return true;
    }
    return false;
}

/* For a text that starts with '['. One that is broken counts as a batch, unless it may be read by lines. */
static bool is_one_array(struct slice text, bool by_lines)
{
    if (!by_lines && !may_hold_several_values(text))
        return true;
    SCOPED(tokens_close) struct tokens tokens;
    tokens_open(&tokens, text);
    size_t depth = 0;
    do {
        struct token token = token_take(&tokens, &tokens.window);
        if (!token.len)
            return !by_lines;
        depth += token.first == '[' || token.first == '{';
        depth -= token.first == ']' || token.first == '}';
    } while (depth);
    return !token_peek(&tokens).len && !tokens.flaw.cause;
}

/* Refuses a text that is blank, or plainly something other than JSON. */
static bool check_start(struct reader *reader, struct error *err)
{
    struct slice text = reader->parser.text;
    const char *first = skip_json_space(text.ptr, text_end(reader));
    if (first == text_end(reader))
        return fail(err, ERROR_INVALID, "there is no JSON value: the text is empty");
    const char *mistake = NULL;
    if ((*first != '{' && *first != '[') || (text.len > 1 && !text.ptr[1]))
        mistake = text_mistake(text);
    return !mistake || fail(err, ERROR_INVALID, "line %zu, column %zu: %s", reader->counted_line,
                            column_of(reader, text.ptr), mistake);
}

static enum read_result next_value(struct reader *reader, struct record *record, struct error *err)
{
    if (reader->strings.blocks)
        arena_release(&reader->strings);
    return reader->stage == IN_BATCH ? next_in_batch(reader, record, err)
                                     : next_in_sequence(reader, record, err);
}

static enum read_result next_in_envelope(struct reader *reader, struct record *record, struct error *err)
{
    struct envelope_walk *walk = reader->walk;
    enum walk_result result;
    do {
        enum read_result read =
            walk->place == OUTSIDE_ENVELOPE ? next_value(reader, record, err) : READ_RECORD;
        if (read != READ_RECORD)
            return read;
    } while ((result = envelope_walk_next(walk)) == WALK_END);
    if (result == WALK_FAILED)
        return report(reader, err);
    if (result == WALK_NO_RECORDS) {
        struct slice source = reader->parser.source;
        *record = (struct record){.source = source, .compact = source, .index = reader->count++};
        return READ_NO_RECORDS;
    }
    enum read_result read = deliver(reader, parser_value(&reader->parser), record, err);
    record->envelope = reader->envelopes;
    record->context = walk->values;
    return read;
}

void reader_set_aside(struct reader *reader, const struct record *record, struct buf *out)
{
    if (record->envelope) {
        envelope_walk_set_aside(reader->walk, record->compact, out);
        return;
    }
    buf_add(out, record->compact);
    buf_add_char(out, '\n');
}

enum read_result reader_next(struct reader *reader, struct record *record, struct error *err)
{
    if (reader->stage == AT_START) {
        if (!check_start(reader, err))
            return READ_FAILED;
        struct slice text = reader->parser.text;
        bool batch = !reader->options.array_is_record &&
                     *skip_json_space(text.ptr, text_end(reader)) == '[' &&
                     is_one_array(text, reader->options.by_lines);
        reader->stage = batch ? IN_BATCH : IN_SEQUENCE;
    }
    return reader->walk ? next_in_envelope(reader, record, err) : next_value(reader, record, err);
}

const struct node *node_parse(struct arena *arena, struct slice text, unsigned max_depth, struct error *err)
{
    char *copy = arena_try(arena, text.len);
    if (!copy) {
        reservation_fail(arena->reservation, err);
        return NULL;
    }
    if (text.len)
        memcpy(copy, text.ptr, text.len);
    struct reader_options options = {.max_depth = max_depth, .reservation = arena->reservation};
    SCOPED(reader_release) struct reader *reader = reader_open((struct slice){copy, text.len}, &options);
    if (!check_start(reader, err))
        return NULL;
    struct parser *parser = &reader->parser;
    parser->strings = arena;
    const struct node *root = parser_value(parser);
    if (root && (token_peek(&parser->tokens).len || parser->tokens.flaw.cause))
        parser_refuse(parser, token_peek(&parser->tokens), "text after the end of the JSON value");
    struct node *kept = root && !parser->flaw.cause ? arena_try(arena, root->span * sizeof *root) : NULL;
    if (kept)
        return memcpy(kept, root, root->span * sizeof *root);
    report(reader, err);
    return NULL;
}
