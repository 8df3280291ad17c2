/* The values of one leaf in one row group, on their way into pages. */
#pragma once

#include <zstd.h>

#include "lib/parquet/format.h"
#include "lib/parquet/parquet.h"
#include "lib/parquet/rle.h"
#include "lib/parquet/thrift.h"

/* A longer string is no bound, since a cut one would be another value. */
enum { MAX_BOUND_BYTES = 64 };

/* What the chunks of one file share. */
struct page_workspace {
    ZSTD_CCtx *zstd;
    struct buf page, compressed;
    struct rle_encoder indexes;
    size_t page_bytes;
    size_t group_bytes; /* added to all chunks in this row group */
    bool failed;        /* for want of memory */
};

struct chunk_bound {
    struct parquet_value value; /* a string's bytes are in `text` */
    char text[MAX_BOUND_BYTES + 1];
};

struct chunk_writer {
    struct page_workspace *workspace;
    const struct parquet_field *field;
    enum physical_type physical;
    unsigned width; /* of a value; 0 for booleans and byte arrays */
    unsigned max_definition;

    /* The open page. `values` are PLAIN, or 32-bit indexes while the dictionary is in use. */
    struct rle_encoder repetitions, definitions;
    struct buf values;
    size_t page_entries, page_values, page_bytes;
    bool ends_early;

    bool uses_dictionary;
    struct buf dictionary; /* PLAIN */
    struct buf offsets;    /* into it, of each string */
    struct buf slots;      /* a hash table of them */
    uint32_t distinct;

    struct buf dictionary_page, pages; /* finished, with their headers */
    uint64_t entries, nulls, nans, uncompressed_bytes;
    struct chunk_bound min, max;
};

void chunk_writer_init(struct chunk_writer *chunk, struct page_workspace *workspace,
                       const struct parquet_field *field, unsigned max_repetition, unsigned max_definition);
void chunk_writer_release(struct chunk_writer *chunk);

void chunk_add_value(struct chunk_writer *chunk, unsigned repetition, const struct parquet_value *value);
void chunk_add_null(struct chunk_writer *chunk, unsigned repetition, unsigned definition);

/* Completes `dictionary_page`, which may stay empty, and `pages`. */
void chunk_finish(struct chunk_writer *chunk);
void chunk_put_statistics(const struct chunk_writer *chunk, struct thrift_writer *column);

/* For the next row group. */
void chunk_reset(struct chunk_writer *chunk);
