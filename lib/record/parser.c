#include "lib/record/parser.h"

#include <stdio.h>

#include "lib/base/encode.h"
#include "lib/record/spelling.h"

#define INLINE __attribute__((always_inline)) static inline
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

enum { FIRST_NODES = 128, FEW_KEYS = 6, SOME_KEYS = 256, MAX_QUOTED_KEY_BYTES = 100 };

void parser_open(struct parser *parser, struct slice text, unsigned max_depth, struct arena *strings)
{
    tokens_open(&parser->tokens, text);
    parser->text = text;
    parser->max_depth = max_depth;
    parser->strings = strings;
    parser->plain_until = text.ptr;
    parser->nodes = parser->key_table = (struct buf){.reservation = strings->reservation};
    parser->flaw = (struct flaw){0};
}

void parser_close(struct parser *parser)
{
    tokens_close(&parser->tokens);
    buf_release(&parser->nodes);
    buf_release(&parser->key_table);
}

void parser_seek(struct parser *parser, const char *position)
{
    tokens_seek(&parser->tokens, position);
    parser->plain_until = position;
    parser->flaw = (struct flaw){0};
}

struct parser_mark parser_mark(struct parser *parser)
{
    const char *position = token_peek(&parser->tokens).ptr;
    return (struct parser_mark){parser->tokens, position, parser->plain_until};
}

void parser_rewind(struct parser *parser, const struct parser_mark *mark)
{
    bool is_same_window = parser->tokens.unread == mark->tokens.unread && !parser->tokens.flaw.cause;
    parser->tokens = mark->tokens;
    if (!is_same_window && !mark->tokens.flaw.cause) {
        parser->tokens.unread = mark->position;
        parser->tokens.window = (struct window){0};
    }
    parser->plain_until = mark->plain_until;
    parser->flaw = (struct flaw){0};
}

static bool refuse_at(struct parser *parser, const char *at, const char *cause)
{
    parser->flaw = (struct flaw){at, cause};
    return false;
}

static const char *before_space(const struct parser *parser, const char *at)
{
    while (at > parser->text.ptr && is_json_space(at[-1]))
        at--;
    return at;
}

static bool refuse_trailing_comma(struct parser *parser, struct token closer)
{
    return refuse_at(parser, before_space(parser, closer.ptr) - 1, TRAILING_COMMA);
}

bool parser_refuse(struct parser *parser, struct token token, const char *expected)
{
    if (token.len) {
        const char *mistake = token_mistake(token_text(token));
        return refuse_at(parser, token.ptr, mistake ? mistake : expected);
    }
    if (parser->tokens.flaw.cause)
        return refuse_at(parser, parser->tokens.flaw.at, parser->tokens.flaw.cause);
    return refuse_at(parser, before_space(parser, token.ptr),
                     "the JSON ends before it is complete; was it cut off?");
}

bool parser_refuse_depth(struct parser *parser, struct token token)
{
    snprintf(parser->cause, sizeof parser->cause, "nested deeper than limits.depth (%u) allows",
             parser->max_depth);
    return refuse_at(parser, token.ptr, parser->cause);
}

/* An unescaped copy is preceded by a pointer to its original, so that an error can still say where it is. */
static struct slice unescape(struct parser *parser, struct slice raw)
{
    const char *backslash = memchr(raw.ptr, '\\', (size_t)(parser->tokens.unread - raw.ptr));
    parser->plain_until = backslash ? backslash : parser->tokens.unread;
    if (parser->plain_until >= raw.ptr + raw.len)
        return raw;
    const char **original = arena_try(parser->strings, sizeof *original + raw.len);
    size_t length = 0;
    if (!original || !string_unescape(raw, (char *)(original + 1), &length, &parser->flaw))
        return (struct slice){0};
    *original = raw.ptr;
    return (struct slice){(const char *)(original + 1), length};
}

static const char *opening_quote(const struct parser *parser, const char *string)
{
    if ((uintptr_t)string - (uintptr_t)parser->text.ptr >= parser->text.len)
        memcpy(&string, string - sizeof string, sizeof string);
    return string - 1;
}

static bool refuse_repeated_key(struct parser *parser, const struct node *member)
{
    struct slice name = node_key(member);
    if (name.len > MAX_QUOTED_KEY_BYTES)
        for (name.len = MAX_QUOTED_KEY_BYTES; (name.ptr[name.len] & 0xc0) == 0x80;)
            name.len--;
    SCOPED(buf_release) struct buf quoted = {0};
    json_quote(&quoted, name);
    snprintf(parser->cause, sizeof parser->cause, "the key %s is repeated in one object", buf_text(&quoted));
    return refuse_at(parser, opening_quote(parser, member->key), parser->cause);
}

/* Cheap, and so open to chosen collisions, which only an object of more than SOME_KEYS could make costly. */
INLINE uint64_t quick_hash(struct slice key)
{
    uint32_t head = 0, tail = 0;
    if (key.len >= sizeof head) {
        memcpy(&head, key.ptr, sizeof head);
        memcpy(&tail, key.ptr + key.len - sizeof tail, sizeof tail);
    } else if (key.len) {
        head = (unsigned char)key.ptr[0] | (unsigned char)key.ptr[key.len - 1] << 8;
    }
    return (((uint64_t)head << 32 | tail) + key.len) * UINT64_C(0x9e3779b97f4a7c15) >> 44;
}

static bool many_keys_differ(struct parser *parser, const struct node *object)
{
    size_t slots = (size_t)4 << (63 - __builtin_clzll(object->length));
    if (!buf_reserve(&parser->key_table, slots * sizeof(uint32_t)))
        return false;
    uint32_t *table = memset(parser->key_table.ptr, 0, slots * sizeof *table);
    NODE_EACH_CHILD (member, object) {
        struct slice key = node_key(member);
        size_t slot = (object->length <= SOME_KEYS ? quick_hash(key) : slice_hash(key)) & (slots - 1);
        for (; table[slot]; slot = (slot + 1) & (slots - 1))
            if (slice_equal(node_key(object + table[slot]), key))
                return refuse_repeated_key(parser, member);
        table[slot] = (uint32_t)(member - object);
    }
    return true;
}

INLINE bool keys_differ(struct parser *parser, const struct node *object)
{
    if (object->length > FEW_KEYS)
        return many_keys_differ(parser, object);
    uint64_t seen = 0;
    NODE_EACH_CHILD (member, object) {
        /* An empty key's first byte is its closing quote. */
        uint64_t bit = UINT64_C(1) << ((member->key_length * 7 + (unsigned char)member->key[0]) & 63);
        if (UNLIKELY(seen & bit) && node_member(object, node_key(member)) != member)
            return refuse_repeated_key(parser, member);
        seen |= bit;
    }
    return true;
}

/* The state of one walk. Everything that takes it is inlined, so that it lives in registers. */
struct walk {
    struct parser *parser;
    struct window window;
    struct node *next, *room_end;
    struct node *open; /* the innermost open container; until it closes, `span` leads back to its parent */
    unsigned depth;
    char closer; /* of `open` */
    size_t token_bytes;
};

INLINE struct token take(struct walk *walk)
{
    return token_take(&walk->parser->tokens, &walk->window);
}

INLINE bool take_if(struct walk *walk, char wanted)
{
    struct window *window = &walk->window;
    if (!window_fill(&walk->parser->tokens, window) || window->base[*window->next] != wanted)
        return false;
    window->next++;
    return true;
}

INLINE bool make_room(struct walk *walk)
{
    struct buf *nodes = &walk->parser->nodes;
    size_t count = (size_t)(walk->next - (struct node *)nodes->ptr);
    size_t open = walk->depth ? (size_t)(walk->open - (struct node *)nodes->ptr) : 0;
    nodes->len = count * sizeof(struct node);
    if (count > UINT32_MAX / 2 || !buf_grow(nodes, FIRST_NODES * sizeof(struct node)))
        return false;
    struct node *first = (struct node *)nodes->ptr;
    walk->next = first + count;
    walk->open = first + open;
    walk->room_end = first + nodes->cap / sizeof(struct node);
    return true;
}

INLINE bool read_string(struct walk *walk, struct token token, struct slice *text)
{
    const char *quote = token.ptr + token.len - 1;
    while (UNLIKELY(*quote != '"'))
        quote--;
    *text = (struct slice){token.ptr + 1, (size_t)(quote - token.ptr - 1)};
    walk->token_bytes += text->len + 2;
    if (UNLIKELY(quote > walk->parser->plain_until))
        return (*text = unescape(walk->parser, *text)).ptr;
    return true;
}

INLINE bool read_scalar(struct walk *walk, struct token token, struct node *node)
{
    struct slice text;
    if (token.first == '"') {
        node->type = NODE_STRING;
        if (!read_string(walk, token, &text))
            return false;
    } else {
        text = token_text(token);
        walk->token_bytes += text.len;
        if (is_json_number(text))
            node->type = NODE_NUMBER;
        else if (slice_equal(text, SLICE("true")) || slice_equal(text, SLICE("false")))
            node->type = NODE_BOOLEAN;
        else if (slice_equal(text, SLICE("null")))
            node->type = NODE_NULL;
        else
            return parser_refuse(
                walk->parser, token,
                token.first && strchr("+-.0123456789", token.first)
                    ? "a malformed number, such as one with a leading zero; text needs quotes"
                    : "expected a JSON value");
    }
    node->text = text.ptr;
    node->length = (uint32_t)text.len;
    node->span = 1;
    return true;
}

INLINE bool open_container(struct walk *walk, struct token token, struct node *node)
{
    struct parser *parser = walk->parser;
    if (UNLIKELY(++walk->depth > parser->max_depth))
        return parser_refuse_depth(parser, token);
    node->type = token.first == '{' ? NODE_OBJECT : NODE_ARRAY;
    node->text = token.ptr;
    node->length = 0;
    node->span = (uint32_t)(node - walk->open);
    walk->open = node;
    walk->closer = token.first == '{' ? '}' : ']';
    walk->token_bytes += 2;
    return true;
}

INLINE bool close_container(struct walk *walk)
{
    struct node *node = walk->open;
    walk->open -= node->span;
    walk->depth--;
    walk->closer = walk->open->type == NODE_OBJECT ? '}' : ']';
    node->span = (uint32_t)(walk->next - node);
    return node->type == NODE_ARRAY || keys_differ(walk->parser, node);
}

/* From the first token of a member, moves on to the first token of its value. */
INLINE bool read_key(struct walk *walk, struct token *token, struct node *node)
{
    struct slice key;
    if (UNLIKELY(token->first != '"'))
        return parser_refuse(walk->parser, *token, "expected a key in double quotes");
    if (!read_string(walk, *token, &key))
        return false;
    node->key = key.ptr;
    node->key_length = (uint32_t)key.len;
    if (UNLIKELY(!take_if(walk, ':')))
        return parser_refuse(walk->parser, take(walk), "expected ':' after the key");
    walk->token_bytes++;
    *token = take(walk);
    return true;
}

INLINE bool add_node(struct walk *walk, struct token token)
{
    if (UNLIKELY(walk->next == walk->room_end) && !make_room(walk))
        return false;
    struct node *node = walk->next++;
    if (walk->closer != '}') {
        node->key = NULL;
        node->key_length = 0;
    } else if (!read_key(walk, &token, node)) {
        return false;
    }
    return token.first == '{' || token.first == '[' ? open_container(walk, token, node)
                                                    : read_scalar(walk, token, node);
}

/* Each turn adds one node, and closes the containers that end with it. */
INLINE bool walk_value(struct walk *walk, struct token token)
{
    while (add_node(walk, token)) {
        if (!walk->depth)
            return true;
        while (take_if(walk, walk->closer)) {
            if (!close_container(walk))
                return false;
            if (!walk->depth)
                return true;
        }
        if (!walk->open->length++) {
            token = take(walk);
            continue;
        }
        if (UNLIKELY(!take_if(walk, ',')))
            return parser_refuse(walk->parser, take(walk),
                                 walk->closer == '}' ? "expected ',' or '}'" : "expected ',' or ']'");
        walk->token_bytes++;
        token = take(walk);
        if (UNLIKELY(token.first == walk->closer))
            return refuse_trailing_comma(walk->parser, token);
    }
    return false;
}

const struct node *parser_value(struct parser *parser)
{
    parser->nodes.len = 0;
    if (!buf_reserve(&parser->nodes, FIRST_NODES * sizeof(struct node)))
        return NULL;
    struct node *first = (struct node *)parser->nodes.ptr;
    struct walk walk = {
        .parser = parser,
        .window = parser->tokens.window,
        .next = first,
        .room_end = first + parser->nodes.cap / sizeof *first,
        .open = first,
    };
    struct token token = take(&walk);
    bool parsed = walk_value(&walk, token);
    parser->tokens.window = walk.window;
    if (!parsed)
        return NULL;
    const char *end = before_space(parser, walk.window.base + *walk.window.next);
    parser->source = (struct slice){token.ptr, (size_t)(end - token.ptr)};
    parser->has_whitespace = walk.token_bytes != parser->source.len;
    return (const struct node *)parser->nodes.ptr;
}
