#include "lib/base/slice.h"

#include <ctype.h>
#include <stdlib.h>

bool slice_equal_nocase(struct slice a, struct slice b)
{
    if (a.len != b.len)
        return false;
    for (size_t i = 0; i < a.len; i++)
        if (tolower((unsigned char)a.ptr[i]) != tolower((unsigned char)b.ptr[i]))
            return false;
    return true;
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

struct slice slice_trim(struct slice text)
{
    while (text.len && is_blank(text.ptr[0]))
        text = slice_after(text, 1);
    while (text.len && is_blank(text.ptr[text.len - 1]))
        text.len--;
    return text;
}

struct slice slice_take_while(struct slice *text, int (*belongs)(int))
{
    struct slice run = {text->ptr, 0};
    while (run.len < text->len && belongs((unsigned char)text->ptr[run.len]))
        run.len++;
    *text = slice_after(*text, run.len);
    return run;
}

struct slice slice_strip_end(struct slice text, const char *characters)
{
    while (text.len && text.ptr[text.len - 1] && strchr(characters, text.ptr[text.len - 1]))
        text.len--;
    return text;
}

struct slice slice_strip(struct slice text, const char *characters)
{
    while (text.len && text.ptr[0] && strchr(characters, text.ptr[0]))
        text = slice_after(text, 1);
    return slice_strip_end(text, characters);
}

bool slice_in_words(struct slice word, const char *words, typeof(slice_equal) equal)
{
    for (struct slice rest = slice_of(words), each; slice_split(&rest, ' ', &each);)
        if (equal(word, each))
            return true;
    return false;
}

bool slice_split(struct slice *rest, char separator, struct slice *piece)
{
    if (rest->len == 0)
        return false;
    const char *found = memchr(rest->ptr, separator, rest->len);
    *piece = (struct slice){rest->ptr, found ? (size_t)(found - rest->ptr) : rest->len};
    *rest = slice_after(*rest, piece->len + (found ? 1 : 0));
    return true;
}

bool slice_to_int(struct slice text, int64_t *out)
{
    bool negative = text.len && text.ptr[0] == '-';
    if (text.len == (negative ? 1 : 0))
        return false;
    int64_t value = 0;
    for (size_t i = negative; i < text.len; i++) {
        int digit = text.ptr[i] - '0';
        if (digit < 0 || digit > 9 || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, negative ? -digit : digit, &value))
            return false;
    }
    *out = value;
    return true;
}

static uint64_t hash_key[2];

__attribute__((constructor)) static void choose_hash_key(void)
{
    arc4random_buf(hash_key, sizeof hash_key);
}

static uint64_t fold(uint64_t a, uint64_t b)
{
    __uint128_t product = (__uint128_t)(a ^ hash_key[0]) * (b ^ hash_key[1]);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

uint64_t slice_hash(struct slice text)
{
    uint64_t hash = text.len;
    uint64_t word = 0;
    for (; text.len >= sizeof word; text = slice_after(text, sizeof word)) {
        memcpy(&word, text.ptr, sizeof word);
        hash = fold(hash, word);
    }
    word = 0;
    for (size_t i = 0; i < text.len; i++)
        word = word << 8 | (unsigned char)text.ptr[i];
    return fold(fold(hash, word), 0);
}
