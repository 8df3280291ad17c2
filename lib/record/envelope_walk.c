#include "lib/record/envelope_walk.h"

#include "lib/record/simd.h"

enum member_result { MEMBER, NO_MORE, BROKEN };

static struct token take(struct parser *parser)
{
    return token_take(&parser->tokens, &parser->tokens.window);
}

static struct token peek(struct parser *parser)
{
    return token_peek(&parser->tokens);
}

/* Takes the bracket, if the next value has one. */
static bool open_level(struct parser *parser, struct level *level)
{
    char first = peek(parser).first;
    if (first != '{' && first != '[')
        return false;
    take(parser);
    *level = (struct level){first == '{' ? '}' : ']'};
    return true;
}

static enum member_result broken(struct parser *parser, struct token token, const char *expected)
{
    parser_refuse(parser, token, expected);
    return BROKEN;
}

/* Goes on to the value of the next member, whose key lasts until the next call, or past the closer. */
static enum member_result next_member(struct parser *parser, struct level *level, struct slice *key)
{
    struct token token = peek(parser);
    if (token.first == level->closer) {
        take(parser);
        return NO_MORE;
    }
    if (level->count++) {
        if (take(parser).first != ',')
            return broken(parser, token,
                          level->closer == '}' ? "expected ',' or '}'" : "expected ',' or ']'");
        if (peek(parser).first == level->closer)
            return broken(parser, token, TRAILING_COMMA);
    }
    if (parser->strings->blocks)
        arena_release(parser->strings);
    if (level->closer == ']')
        return MEMBER;
    if (peek(parser).first != '"')
        return broken(parser, peek(parser), "expected a key in double quotes");
    const struct node *name = parser_value(parser);
    if (!name)
        return BROKEN;
    *key = node_text(name);
    token = take(parser);
    return token.first == ':' ? MEMBER : broken(parser, token, "expected ':' after the key");
}

static bool leads_to_member(const char *pointer, size_t depth, const struct level *level, struct slice key)
{
    struct slice step = pointer_step_at(slice_of(pointer), depth);
    return level->closer == '}' ? pointer_step_is_key(step, key)
                                : pointer_step_index(step) == level->count - 1;
}

/* Checks a value that may be of any size, and keeps nothing of it. */
static bool pass_value(struct parser *parser, unsigned depth)
{
    struct token token = peek(parser);
    struct level level;
    if (!open_level(parser, &level))
        return parser_value(parser);
    if (depth >= parser->max_depth)
        return parser_refuse_depth(parser, token);
    enum member_result result;
    for (struct slice key; (result = next_member(parser, &level, &key)) == MEMBER;)
        if (!pass_value(parser, depth + 1))
            return false;
    return result == NO_MORE;
}

/* Looking ahead. It only counts brackets in what it passes, which the walk itself checks later. */

static void hurry_past_value(struct parser *parser)
{
    struct window window = parser->tokens.window;
    long depth = 0;
    do {
        if (!window_fill(&parser->tokens, &window))
            break;
        char first = (char)(window.base[*window.next++] | 0x20); /* makes braces of brackets */
        depth += (first == '{') - (first == '}');
    } while (depth > 0);
    parser->tokens.window = window;
}

/* `leading` are the pointers that lead to the next value or into it; `missing`, those still to be found. */
static bool find_values(struct envelope_walk *walk, uint64_t leading, size_t depth, uint64_t *missing)
{
    struct parser *parser = walk->parser;
    const char *const *pointers = walk->envelope.context.items;
    bool is_wanted = false;
    for (uint64_t rest = leading; rest; rest &= rest - 1)
        is_wanted |= !pointer_after(slice_of(pointers[__builtin_ctzll(rest)]), depth).len;
    struct level level;
    if (is_wanted) {
        const struct node *root = parser_value(parser);
        for (uint64_t rest = leading; root && rest; rest &= rest - 1) {
            size_t i = (size_t)__builtin_ctzll(rest);
            const struct node *value = node_at(root, pointer_after(slice_of(pointers[i]), depth));
            if (value)
                node_write(&walk->values[i], value);
            if (walk->values[i].failed)
                return false;
        }
        if (!root)
            return false;
    } else if (leading && open_level(parser, &level)) {
        enum member_result result = MEMBER;
        for (struct slice key = SLICE("");
             *missing && (result = next_member(parser, &level, &key)) == MEMBER;) {
            uint64_t onward = 0;
            for (uint64_t rest = leading & *missing; rest; rest &= rest - 1)
                if (leads_to_member(pointers[__builtin_ctzll(rest)], depth, &level, key))
                    onward |= rest & -rest;
            if (!find_values(walk, onward, depth + 1, missing))
                return false;
        }
        if (result == BROKEN)
            return false;
    } else {
        hurry_past_value(parser);
    }
    *missing &= ~leading;
    return true;
}

bool envelope_walk_begin(struct envelope_walk *walk)
{
    struct parser *parser = walk->parser;
    walk->place = BEFORE_RECORDS;
    walk->start = peek(parser).ptr;
    walk->records_start = NULL;
    size_t count = walk->envelope.context.count;
    if (!count)
        return true;
    for (size_t i = 0; i < count; i++) {
        walk->values[i].len = 0;
        walk->values[i].reservation = parser->strings->reservation;
    }
    struct parser_mark mark = parser_mark(parser);
    uint64_t missing = (UINT64_C(1) << count) - 1;
    if (!find_values(walk, missing, 0, &missing) && !parser->flaw.cause)
        return false;
    walk->among_values = parser->flaw;
    parser_rewind(parser, &mark);
    return true;
}

/* The walk itself. */

static void add_minified(struct buf *out, const char *start, const char *end)
{
    size_t length = (size_t)(end - start);
    if (buf_reserve(out, length))
        out->len += simd_minify(start, length, out->ptr + out->len);
}

void envelope_walk_set_aside(struct envelope_walk *walk, struct slice record, struct buf *out)
{
    if (walk->aside) {
        buf_add_char(out, ',');
    } else {
        walk->aside = out;
        walk->aside_is_batch = walk->batch.closer || record.ptr[0] == '[';
        add_minified(out, walk->start, walk->records_start);
        buf_add_text(out, walk->aside_is_batch ? "[" : "");
    }
    buf_add(out, record);
}

static enum walk_result end_envelope(struct envelope_walk *walk)
{
    struct parser *parser = walk->parser;
    struct token next = peek(parser);
    const char *end = next.len ? next.ptr : parser->tokens.unread; /* the next line may start with a flaw */
    walk->place = OUTSIDE_ENVELOPE;
    if (walk->among_values.cause) {
        parser->flaw = walk->among_values;
        return WALK_FAILED;
    }
    if (walk->aside) {
        buf_add_text(walk->aside, walk->aside_is_batch ? "]" : "");
        add_minified(walk->aside, walk->records_end, end);
        buf_add_char(walk->aside, '\n');
        walk->aside = NULL;
    }
    parser->source = slice_trim((struct slice){walk->start, (size_t)(end - walk->start)});
    return walk->records_start ? WALK_END : WALK_NO_RECORDS;
}

/* For a value that the pointer leads to or through. */
static bool enter_value(struct envelope_walk *walk)
{
    struct parser *parser = walk->parser;
    struct token token = peek(parser);
    if (pointer_after(slice_of(walk->envelope.records), walk->depth).len) {
        if (!open_level(parser, &walk->levels[walk->depth]))
            return parser_value(parser);
        walk->depth++;
        return true;
    }
    if (token.first == 'n')
        return parser_value(parser);
    walk->place = AMONG_RECORDS;
    walk->records_start = token.ptr;
    walk->batch = (struct level){0};
    if (token.first == '[' && !walk->array_is_record)
        open_level(parser, &walk->batch);
    return true;
}

static enum member_result next_record(struct envelope_walk *walk)
{
    if (walk->batch.closer)
        return next_member(walk->parser, &walk->batch, &(struct slice){0});
    return walk->batch.count++ ? NO_MORE : MEMBER;
}

/* Passes or enters one member of the innermost level, or closes that. */
static bool step_on(struct envelope_walk *walk)
{
    struct parser *parser = walk->parser;
    struct level *level = &walk->levels[walk->depth - 1];
    struct slice key = SLICE("");
    enum member_result result = next_member(parser, level, &key);
    walk->depth -= result == NO_MORE;
    if (result != MEMBER)
        return result == NO_MORE;
    if (!leads_to_member(walk->envelope.records, walk->depth - 1, level, key))
        return pass_value(parser, 0);
    if (level->has_led_on) {
        parser->flaw = (struct flaw){parser->source.ptr, "this key is repeated in one object"};
        return false;
    }
    level->has_led_on = true;
    return enter_value(walk);
}

enum walk_result envelope_walk_next(struct envelope_walk *walk)
{
    if (walk->place == BEFORE_RECORDS && !enter_value(walk))
        return WALK_FAILED;
    for (;;) {
        if (walk->place == AMONG_RECORDS) {
            enum member_result result = next_record(walk);
            if (result != NO_MORE)
                return result == MEMBER ? WALK_RECORD : WALK_FAILED;
            walk->records_end = peek(walk->parser).ptr;
            walk->place = AFTER_RECORDS;
        }
        if (!walk->depth)
            return end_envelope(walk);
        if (!step_on(walk))
            return WALK_FAILED;
    }
}

void envelope_walk_release(struct envelope_walk *walk)
{
    for (size_t i = 0; i < walk->envelope.context.count; i++)
        buf_release(&walk->values[i]);
}
