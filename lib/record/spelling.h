/* How single JSON tokens are spelled, and what to tell a sender who spelled one wrongly. */
#pragma once

#include "lib/record/tokens.h"

#define BYTE_ORDER_MARK SLICE("\xef\xbb\xbf")

static inline const char *skip_digits(const char *at, const char *end)
{
    while (at < end && (unsigned char)(*at - '0') < 10)
        at++;
    return at;
}

static inline bool is_json_number(struct slice text)
{
    const char *end = text.ptr + text.len;
    const char *digits = text.ptr + (text.len && text.ptr[0] == '-');
    const char *at = skip_digits(digits, end);
    if (at == digits || (*digits == '0' && at > digits + 1))
        return false;
    if (at < end && *at == '.') {
        digits = at + 1;
        if ((at = skip_digits(digits, end)) == digits)
            return false;
    }
    if (at < end && (*at == 'e' || *at == 'E')) {
        digits = at + 1 + (at + 1 < end && (at[1] == '+' || at[1] == '-'));
        if ((at = skip_digits(digits, end)) == digits)
            return false;
    }
    return at == end;
}

/* Decodes what stands between a string's quotes into `out`, which needs no more room than that. */
bool string_unescape(struct slice escaped, char *out, size_t *length, struct flaw *flaw);

/* Why a token that JSON has nowhere is wrong, if it is a well-known mistake; otherwise NULL. */
const char *token_mistake(struct slice token);

/* What a whole text seems to be, if its first bytes show that it is not JSON in UTF-8; otherwise NULL. */
const char *text_mistake(struct slice text);

/* The same, if they show that it is no text in UTF-8 at all. */
const char *bytes_mistake(struct slice text);

/* Whether its first line has cells with delimiters between them, as no JSON has. */
bool text_looks_like_csv(struct slice text);
