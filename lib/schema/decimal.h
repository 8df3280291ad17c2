/* JSON numbers as exact decimals, read in place from their spelling. */
#pragma once

#include "lib/base/slice.h"

enum { DECIMAL_HEAD_DIGITS = 19, DECIMAL_DIVISOR_DIGITS = 37 };

/* Exponents are cut off at ten times this, so a number within it compares exactly with any other. */
#define DECIMAL_MAX_MAGNITUDE INT64_C(10000000000000000)

/* sign * 0.DIGITS * 10^magnitude, where DIGITS neither start nor end with 0. Zero is all zeroes. */
struct decimal {
    int sign;
    int64_t magnitude;
    uint64_t head;       /* the first DECIMAL_HEAD_DIGITS digits, padded with zeroes on the right */
    struct slice digits; /* borrowed; the decimal point may be among them */
    size_t count;        /* of digits */
};

/* `text` must be a JSON number. */
struct decimal decimal_read(struct slice text);

int decimal_compare(const struct decimal *a, const struct decimal *b);

/* `divisor` is positive and has at most DECIMAL_DIVISOR_DIGITS digits. */
bool decimal_is_multiple(const struct decimal *value, const struct decimal *divisor);

static inline bool decimal_is_integer(const struct decimal *value)
{
    return value->magnitude >= (int64_t)value->count;
}

/* Whether a JSON number is spelled with neither a fraction nor an exponent. */
static inline bool number_is_plain(struct slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (text.ptr[i] == '.' || text.ptr[i] > '9')
            return false;
    return true;
}

bool number_is_integer(struct slice text);
