/* Borrowed runs of bytes. A slice is not NUL-terminated and may hold NULs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct slice {
    const char *ptr;
    size_t len;
};

#define SLICE(literal) ((struct slice){"" literal, sizeof(literal) - 1})
/* The two arguments of a "%.*s". */
#define SLICE_ARG(slice) (int)(slice).len, (slice).ptr

/* NULL gives the empty slice. */
static inline struct slice slice_of(const char *text)
{
    return (struct slice){text ? text : "", text ? strlen(text) : 0};
}

static inline bool slice_equal(struct slice a, struct slice b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.ptr, b.ptr, a.len) == 0);
}

/* For hot loops over names and the like, where a call to memcmp() costs more than comparing. */
static inline bool slice_equal_short(struct slice left, struct slice right)
{
    const char *a = left.ptr, *b = right.ptr;
    size_t length = right.len;
    if (left.len != length)
        return false;
    if (length >= 8) {
        for (size_t i = 0; i + 8 < length; i += 8)
            if (memcmp(a + i, b + i, 8) != 0)
                return false;
        return memcmp(a + length - 8, b + length - 8, 8) == 0;
    }
    if (length >= 4)
        return memcmp(a, b, 4) == 0 && memcmp(a + length - 4, b + length - 4, 4) == 0;
    return length == 0 || (a[0] == b[0] && a[length / 2] == b[length / 2] && a[length - 1] == b[length - 1]);
}

static inline bool slice_starts_with(struct slice text, struct slice prefix)
{
    return text.len >= prefix.len && slice_equal((struct slice){text.ptr, prefix.len}, prefix);
}

static inline bool slice_ends_with(struct slice text, struct slice suffix)
{
    return text.len >= suffix.len &&
           slice_equal((struct slice){text.ptr + text.len - suffix.len, suffix.len}, suffix);
}

/* What follows the first `count` bytes, which must be there. */
static inline struct slice slice_after(struct slice text, size_t count)
{
    return (struct slice){text.ptr + count, text.len - count};
}

/* Takes `prefix` off the front of *text, if it is there. */
static inline bool slice_take(struct slice *text, struct slice prefix)
{
    bool found = slice_starts_with(*text, prefix);
    if (found)
        *text = slice_after(*text, prefix.len);
    return found;
}

/* The same for a run of bytes, perhaps empty, that pass a test such as isdigit(). */
struct slice slice_take_while(struct slice *text, int (*belongs)(int));
/* Without any of `characters` at its end, or at either end. */
struct slice slice_strip_end(struct slice text, const char *characters);
struct slice slice_strip(struct slice text, const char *characters);
/* Whether it is one of `words`, which have a space between them, by slice_equal() or its like. */
bool slice_in_words(struct slice word, const char *words, typeof(slice_equal) equal);

/* Ignores the case of ASCII letters. */
bool slice_equal_nocase(struct slice a, struct slice b);

/* Without leading and trailing spaces, tabs and line ends. */
struct slice slice_trim(struct slice text);

/* Takes what precedes the next `separator` off *rest, with the separator. False once *rest is empty. */
bool slice_split(struct slice *rest, char separator, struct slice *piece);

/* Reads a whole slice of decimal digits, with an optional minus sign. */
bool slice_to_int(struct slice text, int64_t *out);

/* Keyed afresh in each process, so a sender cannot aim for collisions. Never store one. */
uint64_t slice_hash(struct slice text);
