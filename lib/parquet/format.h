/* The numbers that parquet.thrift gives to things, and what the writer and the reader both know of them. */
#pragma once

#include <endian.h>

#include "lib/parquet/parquet.h"

_Static_assert(BYTE_ORDER == LITTLE_ENDIAN, "values are copied to and from pages as they are in memory");

#define PARQUET_MAGIC SLICE("PAR1")

enum physical_type {
    PHYSICAL_BOOLEAN,
    PHYSICAL_INT32,
    PHYSICAL_INT64,
    PHYSICAL_INT96,
    PHYSICAL_FLOAT,
    PHYSICAL_DOUBLE,
    PHYSICAL_BYTES,
    PHYSICAL_FIXED,
};

enum repetition_type { FIELD_REQUIRED, FIELD_OPTIONAL, FIELD_REPEATED };

enum converted_type {
    CONVERTED_NONE = -1,
    CONVERTED_UTF8,
    CONVERTED_MAP,
    CONVERTED_MAP_KEY_VALUE,
    CONVERTED_LIST,
    CONVERTED_ENUM,
    CONVERTED_DECIMAL,
    CONVERTED_DATE,
    CONVERTED_TIMESTAMP_MILLIS = 9,
    CONVERTED_TIMESTAMP_MICROS,
    CONVERTED_INT8 = 15,
    CONVERTED_INT16,
    CONVERTED_INT32,
    CONVERTED_INT64,
    CONVERTED_JSON,
};

enum logical_type {
    LOGICAL_NONE,
    LOGICAL_STRING,
    LOGICAL_MAP,
    LOGICAL_LIST,
    LOGICAL_ENUM,
    LOGICAL_DECIMAL,
    LOGICAL_DATE,
    LOGICAL_TIMESTAMP = 8,
    LOGICAL_INTEGER = 10,
    LOGICAL_ALWAYS_NULL,
    LOGICAL_JSON,
};

enum time_unit { UNIT_MILLIS = 1, UNIT_MICROS, UNIT_NANOS };
enum encoding { ENCODING_PLAIN, ENCODING_PLAIN_DICTIONARY = 2, ENCODING_RLE, ENCODING_RLE_DICTIONARY = 8 };
enum codec { CODEC_NONE, CODEC_SNAPPY, CODEC_ZSTD = 6 };
enum page_type { PAGE_DATA, PAGE_INDEX, PAGE_DICTIONARY, PAGE_DATA_V2 };

/* The ids of the fields that are used, a struct to a line. */
enum { FILE_VERSION = 1, FILE_SCHEMA, FILE_ROWS, FILE_GROUPS, FILE_METADATA, FILE_CREATOR, FILE_ORDERS };
enum { PAIR_KEY = 1, PAIR_VALUE };
enum { ORDER_OF_TYPE = 1 };
enum {
    ELEMENT_TYPE = 1,
    ELEMENT_LENGTH,
    ELEMENT_REPETITION,
    ELEMENT_NAME,
    ELEMENT_CHILDREN,
    ELEMENT_CONVERTED,
    ELEMENT_SCALE,
    ELEMENT_PRECISION,
    ELEMENT_LOGICAL = 10,
};
enum { DECIMAL_SCALE = 1, DECIMAL_PRECISION };
enum { TIMESTAMP_IS_UTC = 1, TIMESTAMP_UNIT };
enum { INTEGER_BITS = 1, INTEGER_IS_SIGNED };
enum { GROUP_CHUNKS = 1, GROUP_BYTES, GROUP_ROWS, GROUP_OFFSET = 5, GROUP_STORED_BYTES };
enum { CHUNK_PATH = 1, CHUNK_OFFSET, CHUNK_METADATA };
enum {
    COLUMN_TYPE = 1,
    COLUMN_ENCODINGS,
    COLUMN_PATH,
    COLUMN_CODEC,
    COLUMN_ENTRIES,
    COLUMN_BYTES,
    COLUMN_STORED_BYTES,
    COLUMN_DATA_OFFSET = 9,
    COLUMN_DICTIONARY_OFFSET = 11,
    COLUMN_STATISTICS,
};
enum { STATISTICS_NULLS = 3, STATISTICS_MAX = 5, STATISTICS_MIN, STATISTICS_NANS = 9 };
enum { HEADER_TYPE = 1, HEADER_BYTES, HEADER_STORED_BYTES, HEADER_CRC, HEADER_DATA, HEADER_DICTIONARY = 7 };
enum { HEADER_DATA_V2 = 8 };
enum { V2_ENTRIES = 1, V2_ENCODING = 4, V2_DEFINITION_BYTES, V2_REPETITION_BYTES, V2_IS_COMPRESSED };
enum { PAGE_ENTRIES = 1, PAGE_ENCODING, PAGE_DEFINITION_ENCODING, PAGE_REPETITION_ENCODING };

static inline unsigned bits_for(uint32_t max)
{
    return max ? 32 - (unsigned)__builtin_clz(max) : 0;
}

static inline uint32_t load_u32(const char *at)
{
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

/* As unsigned bytes, which is how Parquet orders strings. */
static inline int bytes_compare(struct slice a, struct slice b)
{
    int order = a.len && b.len ? memcmp(a.ptr, b.ptr, a.len < b.len ? a.len : b.len) : 0;
    return order ? order : (a.len > b.len) - (a.len < b.len);
}

static inline int compare_values(enum parquet_type type, const struct parquet_value *a,
                                 const struct parquet_value *b)
{
    switch (type) {
    case PARQUET_STRING:
    case PARQUET_BINARY:
        return bytes_compare(a->bytes, b->bytes);
    case PARQUET_FLOAT:
    case PARQUET_DOUBLE:
        return (a->real > b->real) - (a->real < b->real);
    case PARQUET_DECIMAL:
        return (a->decimal > b->decimal) - (a->decimal < b->decimal);
    default:
        return (a->integer > b->integer) - (a->integer < b->integer);
    }
}
