/* Records as the rows of a Parquet file, and back. No record fails to convert: what has no column, or does
 * not fit its own, goes into _rescued. Threads: one at a time for a writer. */
#pragma once

#include "lib/net/http.h"
#include "lib/parquet/reader.h"
#include "lib/parquet/writer.h"
#include "lib/table/columns.h"

/* The footer's key for the columns' text. The number is the version of what is said there. */
#define COLUMNS_FOOTER_KEY "landfall.columns.1"

/* No less than limits.depth can be. */
enum { ROW_MAX_JSON_DEPTH = 1024 };

struct row_counts {
    uint64_t rows, rescued; /* `rescued` of the rows have something in _rescued */
};

/* Borrows `columns`, which must have _rescued. It sets the options' `metadata` itself. */
struct row_writer *row_writer_new(const struct columns *columns, struct parquet_writer_options options);
void row_writer_release(struct row_writer **writer); /* for SCOPED(); NULL is fine */

bool row_writer_add(struct row_writer *writer, const struct record *record, struct error *err);

/* Whole lines of JSON, followed by BUF_PADDING readable bytes. One that is not JSON is ERROR_INVALID. */
bool row_writer_add_lines(struct row_writer *writer, struct slice lines, struct error *err);

/* `counts` may be NULL. */
bool row_writer_finish(struct row_writer *writer, struct row_counts *counts, struct error *err);

/* The columns that a file was written by, or else what its schema shows. Select their `fields`, or those of
 * the Delta table that the file is in, to read rows for row_to_json(). Ownership: columns_unref(). */
struct columns *columns_of_file(const struct parquet_reader *reader, struct error *err);

/* Appends the record that a row stands for, as compact JSON with no newline: _raw if it has that, and
 * otherwise its columns and _rescued together. */
void row_to_json(const struct columns *columns, const struct parquet_value *row, struct buf *out);

/* `stand_ins` is NULL, or has for each column NULL or the value that replaces the row's own. */
void row_stand_in(const struct columns *columns, const struct parquet_value *const *stand_ins,
                  struct parquet_value *row);

/* Gives `lines` the reader's remaining rows as records, in runs of whole lines. */
bool rows_to_lines(struct parquet_reader *reader, const struct columns *columns,
                   const struct parquet_value *const *stand_ins, struct consumer *lines, struct error *err);

/* As row_to_json(), for one value of any column, with nothing from _rescued. */
void row_value_to_json(const struct column *column, const struct parquet_value *value, struct buf *out);
