/* Reads a Parquet file a row at a time: what the writer here writes, and what Spark, Arrow and DuckDB do by
 * default. It trusts nothing in the file. Damage is ERROR_INVALID, a feature that it lacks is
 * ERROR_UNSUPPORTED, and either is named. Threads: one at a time. */
#pragma once

#include "lib/base/buf.h"
#include "lib/parquet/parquet.h"

struct parquet_source {
    uint64_t size;
    /* Appends that range of the file to `out`. With no `read`, the file is the memory at `context`. */
    bool (*read)(void *context, uint64_t offset, size_t length, struct buf *out, struct error *err);
    void *context;
    size_t max_memory; /* past which reading is ERROR_TOO_LARGE; 0 for 512 MiB */
};

static inline struct parquet_source parquet_source_of(struct slice file)
{
    return (struct parquet_source){.size = file.len, .context = (void *)file.ptr};
}

/* Reads the footer. The source's context must outlive the reader. */
struct parquet_reader *parquet_reader_open(struct parquet_source source, struct error *err);
void parquet_reader_release(struct parquet_reader **reader); /* for SCOPED(); NULL is fine */

/* These last as long as the reader. A key that the footer lacks gives a NULL .ptr. */
const struct parquet_field *parquet_reader_schema(const struct parquet_reader *reader);
struct slice parquet_reader_metadata(const struct parquet_reader *reader, const char *key);
uint64_t parquet_reader_rows(const struct parquet_reader *reader);

struct parquet_statistics {
    int64_t nulls;                 /* -1 if the file does not say */
    struct parquet_value min, max; /* null if it does not say, or if all values are */
};

/* Over the whole file, for a field of parquet_reader_schema() that is not nested. */
struct parquet_statistics parquet_reader_statistics(const struct parquet_reader *reader,
                                                    const struct parquet_field *field);

/* Has rows come in the shape of `wanted`, which is borrowed, and leaves other columns unread. Fields are
 * matched by name, and one that the file lacks is null. A type may be wider than the file's; any other
 * difference is ERROR_UNSUPPORTED. Call it at most once, before the first row. Without it, rows have the
 * file's own schema. */
bool parquet_reader_select(struct parquet_reader *reader, const struct parquet_field *wanted,
                           struct error *err);

/* Sets *row to the next row, or to NULL after the last. The caller may change the row, which is valid until
 * the next call. After a failure the reader can only be released. */
bool parquet_read_row(struct parquet_reader *reader, struct parquet_value **row, struct error *err);
