/* JSON text as a stream of tokens, found a window at a time, so that no text is too long for a fixed index.
 * Private to lib/record. */
#pragma once

#include "lib/base/slice.h"

#define BAD_UTF8 "bad UTF-8; save the text as UTF-8, or declare its charset"

/* What is wrong with a text, and where. */
struct flaw {
    const char *at, *cause;
};

/* Tokens not yet taken. Each runs from base + next[0] to base + next[1], with the whitespace after it. */
struct window {
    const char *base;
    const uint32_t *next, *stop;
};

struct tokens {
    struct window window;
    const char *unread, *end;  /* the text that no window has covered */
    const char *careful_until; /* up to here tokens are found one by one, which can place a flaw */
    struct flaw flaw;          /* set when a broken string, and not the end, stopped the stream */
    struct indexer *indexer;
    uint32_t lone[2];
};

/* A string comes with its quotes, and is UTF-8 with no control character. Nothing else is checked. */
struct token {
    const char *ptr;
    uint32_t len; /* with the whitespace after it; 0 when the stream has stopped */
    char first;
};

static inline bool is_json_space(char c)
{
    return (unsigned char)c <= ' ' && (c == ' ' || c == '\n' || c == '\r' || c == '\t');
}

static inline const char *skip_json_space(const char *at, const char *end)
{
    while (at < end && is_json_space(*at))
        at++;
    return at;
}

void tokens_open(struct tokens *tokens, struct slice text);
void tokens_close(struct tokens *tokens);

/* Goes on from `position`, which lies outside any string. No byte is indexed twice, however often it is used.
 */
void tokens_seek(struct tokens *tokens, const char *position);

/* An empty window means that the stream has stopped. */
struct window tokens_next_window(struct tokens *tokens);

/* Whether there is another token. `window` is tokens->window, or a copy that a hot loop keeps in registers
 * and puts back. */
__attribute__((always_inline)) static inline bool window_fill(struct tokens *tokens, struct window *window)
{
    if (__builtin_expect(window->next != window->stop, 1))
        return true;
    *window = tokens_next_window(tokens);
    return window->next != window->stop;
}

__attribute__((always_inline)) static inline struct token token_take(struct tokens *tokens,
                                                                     struct window *window)
{
    if (!window_fill(tokens, window))
        return (struct token){.ptr = tokens->end};
    const uint32_t *offset = window->next++;
    const char *start = window->base + offset[0];
    return (struct token){start, offset[1] - offset[0], *start};
}

static inline struct token token_peek(struct tokens *tokens)
{
    struct token token = token_take(tokens, &tokens->window);
    if (token.len)
        tokens->window.next--;
    return token;
}

static inline struct slice token_text(struct token token)
{
    while (token.len && is_json_space(token.ptr[token.len - 1]))
        token.len--;
    return (struct slice){token.ptr, token.len};
}
