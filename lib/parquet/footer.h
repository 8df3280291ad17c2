/* A file's footer, parsed and checked. */
#pragma once

#include "lib/base/arena.h"
#include "lib/parquet/format.h"
#include "lib/parquet/parquet.h"

#define fail_damaged(err, ...) fail(err, ERROR_INVALID, "the Parquet file is damaged: " __VA_ARGS__)

/* How a leaf's values are stored. */
struct leaf {
    const struct parquet_field *field;
    enum physical_type physical;
    unsigned width; /* of a value; 0 for booleans and byte arrays */
    enum time_unit unit;
    unsigned max_repetition, max_definition;
};

/* Where a field stands among levels and leaves. */
struct placement {
    const struct parquet_field *field;
    struct placement *children; /* one for each of the field's */
    unsigned definition;        /* the level at which it is not null */
    unsigned repetition;        /* the level of the innermost list's later entries, its own included */
    size_t first_leaf;
};

/* It lies within the file. */
struct chunk {
    uint64_t offset, size, entries;
    int64_t codec;
    int64_t nulls;         /* -1 if not given */
    struct slice min, max; /* PLAIN, with no length; .ptr is NULL if not given */
};

struct row_group {
    uint64_t rows;
    struct chunk *chunks; /* one for each leaf */
};

struct footer {
    struct parquet_field schema;
    struct placement root;
    struct leaf *leaves;
    struct row_group *groups;
    struct slice *metadata; /* keys, each followed by its value */
    size_t leaf_count, group_count, metadata_count;
    uint64_t rows;
};

/* Chunks must end by `data_end`. The result borrows `bytes`, and is allocated under the arena's reservation.
 */
bool footer_parse(struct footer *footer, struct slice bytes, uint64_t data_end, struct arena *arena,
                  struct error *err);
