/* Writes a Parquet file: zstd, dictionaries where they pay, statistics and page checksums. It holds one row
 * group of about 32 MiB of values at most, and hands each on as it fills. Threads: one at a time. */
#pragma once

#include "lib/base/budget.h"
#include "lib/parquet/parquet.h"

struct parquet_metadata {
    const char *key;
    struct slice value;
};

struct parquet_writer_options {
    /* Gets the file's bytes in order, in pieces that may be small. */
    bool (*write)(void *context, struct slice bytes, struct error *err);
    void *context;
    struct parquet_metadata metadata; /* for the footer; optional */
    struct reservation *reservation;  /* charged for the row group; may be NULL */
    size_t group_bytes, page_bytes;   /* of values before compression; 0 for the defaults */
};

/* A `write` whose context is a struct buf. */
bool parquet_write_to_buf(void *buf, struct slice bytes, struct error *err);

/* Borrows the schema and what the options point to. After any failure the writer can only be released. */
struct parquet_writer *parquet_writer_new(const struct parquet_field *schema,
                                          const struct parquet_writer_options *options);
void parquet_writer_release(struct parquet_writer **writer); /* for SCOPED(); NULL is fine */

/* `row` has the schema's shape, with each value in its type's range. Nothing of it is kept. */
bool parquet_write_row(struct parquet_writer *writer, const struct parquet_value *row, struct error *err);

/* Writes the last row group and the footer. */
bool parquet_writer_finish(struct parquet_writer *writer, struct error *err);

/* A row can also be given piece by piece, with no tree of values. Each field has a column. Add to every
 * child of the root, in any order, and end the row. To add a struct, add to each of its children. To add a
 * list or map, add each entry to its children: the first with the `repetition` that the list itself would
 * have had, and the others with parquet_next_repetition(list). A row starts with repetition 0. */
struct parquet_column *parquet_root(struct parquet_writer *writer);
struct parquet_column *parquet_child(struct parquet_column *column, size_t index);
unsigned parquet_next_repetition(const struct parquet_column *list);

/* Adds a whole value of any type, a null or an empty list among them. */
void parquet_add(struct parquet_column *column, unsigned repetition, const struct parquet_value *value);
bool parquet_end_row(struct parquet_writer *writer, struct error *err);
