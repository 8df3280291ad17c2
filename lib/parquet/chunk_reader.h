/* The entries of one leaf in one row group, a page at a time. */
#pragma once

#include <zstd.h>

#include "lib/parquet/footer.h"
#include "lib/parquet/reader.h"
#include "lib/parquet/rle.h"

/* What the chunks of one file share. */
struct chunk_source {
    struct parquet_source file;
    struct reservation *reservation;
    ZSTD_DCtx *zstd;
    size_t window_bytes; /* how much of a chunk to fetch at once */
};

/* Start from {source, leaf}. */
struct chunk_reader {
    struct chunk_source *source;
    const struct leaf *leaf;

    /* The entry that is next. Past the last, `has_entry` is false and the levels are 0. */
    bool has_entry;
    uint32_t repetition, definition;

    const struct chunk *chunk;
    struct slice unread; /* fetched, and followed in the file by `unfetched` more bytes of the chunk */
    uint64_t unfetched, entries_left;
    struct buf window;

    struct buf page;
    uint64_t page_entries_left;
    struct rle_decoder repetitions, definitions;
    struct rle_decoder runs; /* the values, if they are indexes or booleans */
    struct slice values;
    bool is_indexed;

    struct buf dictionary_page, dictionary; /* the second has a slice of the first for each value */
};

/* Appends exactly that range. */
bool source_fetch(const struct parquet_source *file, uint64_t offset, size_t length, struct buf *out,
                  struct error *err);

/* Moves to a chunk's first entry. `fetched` is all of its bytes, or none. */
bool chunk_open(struct chunk_reader *reader, const struct chunk *chunk, struct slice fetched,
                struct error *err);
void chunk_reader_release(struct chunk_reader *reader);

/* Moves past the entry, and reads its value if it has one. Bytes last as long as `arena` and the chunk. */
bool chunk_take(struct chunk_reader *reader, struct parquet_value *value, struct arena *arena,
                struct error *err);

/* From PLAIN bytes with no length, which a string borrows. False if they are no value of the leaf's type. */
bool leaf_decode(const struct leaf *leaf, struct slice bytes, struct parquet_value *value);
