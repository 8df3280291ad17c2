/* From tokens to the nodes of one value. Private to lib/record. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/buf.h"
#include "lib/record/node.h"
#include "lib/record/tokens.h"

#define TRAILING_COMMA "a trailing comma is not allowed in JSON"

struct parser {
    struct tokens tokens;
    struct slice text;
    unsigned max_depth;
    struct arena *strings;   /* holds the strings that had escapes; the others stay in the text */
    const char *plain_until; /* there is no backslash between the last string and this */
    struct buf nodes, key_table;

    /* Of the last value. */
    struct slice source;
    bool has_whitespace;

    /* Of the last failure. No cause means no memory. */
    struct flaw flaw;
    char cause[256];
};

void parser_open(struct parser *parser, struct slice text, unsigned max_depth, struct arena *strings);
void parser_close(struct parser *parser);
void parser_seek(struct parser *parser, const char *position);

/* For looking ahead: a place between two tokens, to go back to. */
struct parser_mark {
    struct tokens tokens;
    const char *position, *plain_until;
};

struct parser_mark parser_mark(struct parser *parser);
void parser_rewind(struct parser *parser, const struct parser_mark *mark);

/* Parses the next value. Its nodes are valid until the next call. */
const struct node *parser_value(struct parser *parser);

/* Records that `token` is not what was `expected`, or a more telling cause if there is one. Returns false. */
bool parser_refuse(struct parser *parser, struct token token, const char *expected);

/* The same for a bracket that opens one level too many. */
bool parser_refuse_depth(struct parser *parser, struct token token);
