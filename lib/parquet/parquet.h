/* Parquet's schemas and values, as the writer takes them and the reader gives them.
 * This folder implements a subset of the format, and knows nothing of Landfall but lib/base. */
#pragma once

#include "lib/base/slice.h"

enum { PARQUET_MAX_DEPTH = 64, PARQUET_MAX_PRECISION = 38 };

/* Each with the member of struct parquet_value that holds it. */
enum parquet_type {
    PARQUET_UNSUPPORTED,     /* in a file only, and an error to read */
    PARQUET_BOOLEAN,         /* integer, 0 or 1 */
    PARQUET_INT8,            /* integer */
    PARQUET_INT16,           /* integer */
    PARQUET_INT32,           /* integer */
    PARQUET_INT64,           /* integer */
    PARQUET_DATE,            /* integer, days since 1970 */
    PARQUET_TIMESTAMP,       /* integer, microseconds since 1970 in UTC */
    PARQUET_LOCAL_TIMESTAMP, /* integer, the same in no time zone */
    PARQUET_FLOAT,           /* real */
    PARQUET_DOUBLE,          /* real */
    PARQUET_DECIMAL,         /* decimal, times ten to the field's scale */
    PARQUET_STRING,          /* bytes */
    PARQUET_BINARY,          /* bytes */
    PARQUET_STRUCT,          /* items: one for each child */
    PARQUET_LIST,            /* items: `count` elements */
    PARQUET_MAP,             /* items: `count` keys, each followed by its value */
};

/* A file's schema is a struct. Every field may be null, but for a map's key. */
struct parquet_field {
    const char *name; /* unused for the root, and within a list or map */
    enum parquet_type type;
    /* A struct's fields, of which it has at least one; a list's element; or a map's key and value. */
    const struct parquet_field *children;
    size_t child_count;
    uint8_t precision, scale;
};

/* All zeroes is null. */
struct parquet_value {
    union {
        int64_t integer;
        double real;
        __int128 decimal;
        struct slice bytes;
        struct {
            struct parquet_value *items;
            size_t count;
        };
    };
    bool present;
};

static inline bool parquet_is_nested(enum parquet_type type)
{
    return type >= PARQUET_STRUCT;
}
