#include "lib/record/tokens.h"

#include "lib/base/encode.h"
#include "lib/record/simd.h"

void tokens_open(struct tokens *tokens, struct slice text)
{
    *tokens = (struct tokens){
        .unread = text.ptr,
        .end = text.ptr + text.len,
        .careful_until = text.ptr,
        .indexer = indexer_take(),
    };
}

void tokens_close(struct tokens *tokens)
{
    indexer_give_back(tokens->indexer);
    tokens->indexer = NULL;
}

void tokens_seek(struct tokens *tokens, const char *position)
{
    if (tokens->unread > tokens->careful_until)
        tokens->careful_until = tokens->unread;
    tokens->unread = position;
    tokens->window = (struct window){0};
    tokens->flaw = (struct flaw){0};
}

/* A place that is very likely between two tokens. A wrong guess leaves a string open, which is noticed. */
static const char *guess_window_end(const char *start, const char *end)
{
    if (end - start <= SIMD_WINDOW_BYTES)
        return end;
    const char *comma = start;
    for (const char *at = start + SIMD_WINDOW_BYTES; at > start; at--) {
        if (at[-1] == '\n' || (at[0] == '"' && (at[-1] == ',' || at[-1] == '{' || at[-1] == ' ')))
            return at;
        if (at[-1] == ',' && comma == start)
            comma = at;
    }
    return comma;
}

static const char *flawed(struct tokens *tokens, const char *at, const char *cause)
{
    tokens->flaw = (struct flaw){at, cause};
    return NULL;
}

static const char *string_end(struct tokens *tokens, const char *quote)
{
    for (const char *at = quote + 1; at < tokens->end;) {
        unsigned char c = (unsigned char)*at;
        size_t length = 1;
        if (c == '"')
            return at + 1;
        if (c == '\n' || c == '\r')
            return flawed(tokens, at,
                          "a string is still open at the end of the line; write a line break as \\n");
        if (c < ' ')
            return flawed(tokens, at, "a tab or other control character in a string must be escaped");
        if (c == '\\' && at + 1 < tokens->end && (at[1] == '"' || at[1] == '\\'))
            length = 2;
        else if (c >= 0x80)
            length = utf8_char_length((struct slice){at, (size_t)(tokens->end - at)});
        if (!length)
            return flawed(tokens, at, BAD_UTF8);
        at += length;
    }
    return flawed(tokens, quote, "this string is never closed");
}

static bool is_punctuation(char c)
{
    return c == ',' || c == ':' || c == '{' || c == '}' || c == '[' || c == ']';
}

static const char *token_end(struct tokens *tokens, const char *at)
{
    if (*at == '"')
        return string_end(tokens, at);
    if (is_punctuation(*at))
        return at + 1;
    while (at < tokens->end && !is_punctuation(*at) && !is_json_space(*at))
        at++;
    return at;
}

static struct window lone_token(struct tokens *tokens)
{
    const char *start = tokens->unread;
    const char *end = token_end(tokens, start);
    if (end && (size_t)(end - start) > UINT32_MAX)
        end = flawed(tokens, start, "one value cannot be longer than 4 GiB");
    if (!end)
        return (struct window){0};
    tokens->unread = end;
    tokens->lone[1] = (uint32_t)(end - start);
    return (struct window){start, tokens->lone, tokens->lone + 1};
}

struct window tokens_next_window(struct tokens *tokens)
{
    const char *start = tokens->unread = skip_json_space(tokens->unread, tokens->end);
    if (start == tokens->end || tokens->flaw.cause)
        return (struct window){0};
    if (start >= tokens->careful_until && tokens->indexer) {
        const char *end = guess_window_end(start, tokens->end);
        size_t count = 0;
        const uint32_t *offsets = indexer_run(tokens->indexer, start, (size_t)(end - start), &count);
        if (offsets) {
            tokens->unread = end;
            return (struct window){start, offsets, offsets + count};
        }
        tokens->careful_until =
            tokens->end - start > SIMD_WINDOW_BYTES ? start + SIMD_WINDOW_BYTES : tokens->end;
    }
    return lone_token(tokens);
}
