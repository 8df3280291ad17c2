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

/* Parses the next value. Its nodes are valid until the next call. */
const struct node *parser_value(struct parser *parser);

/* Records that `token` is not what was `expected`, or a more telling cause if there is one. Returns false. */
bool parser_refuse(struct parser *parser, struct token token, const char *expected);
