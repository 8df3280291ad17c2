/* How a table's records are kept in a file. On either side of a format they are JSON Lines, so that no
 * caller needs to know which it has. Threads: any; a call blocks for as long as its source does. */
#pragma once

#include "lib/net/http.h"
#include "lib/table/columns.h"

struct file_source {
    /* Passes on all of its bytes, in pieces of any size. */
    bool (*copy)(struct file_source *source, struct consumer *to, struct error *err);
    /* Only for reading a typed format. The second appends to `out`. */
    bool (*measure)(struct file_source *source, uint64_t *size, struct error *err);
    bool (*read_range)(struct file_source *source, uint64_t offset, size_t length, struct buf *out,
                       struct error *err);
};

struct memory_source {
    struct file_source source; /* which can only copy */
    struct slice bytes;
};

struct memory_source memory_source_of(struct slice bytes);

/* What a typed format needs to write a file, and what it tells of that. Other formats leave it alone. */
struct typing {
    const struct columns *columns;
    uint64_t rescued; /* how many records have something in _rescued */
};

struct file_format {
    const char *suffix;
    const char *content_type; /* of a download */
    bool is_typed;

    /* Makes the bytes of one file from `lines`. ERROR_INVALID or ERROR_TOO_LARGE if it never could. */
    bool (*write)(struct file_source *lines, struct typing *typing, struct consumer *file, struct error *err);
    /* Gives `lines` runs of whole lines, none blank throughout, each followed by BUF_PADDING readable bytes.
     * Memory follows the longest line and not the file. Damage is ERROR_INVALID. */
    bool (*read)(struct file_source *file, struct consumer *lines, struct error *err);
};

extern const struct file_format jsonl_format, jsonl_gzip_format, parquet_format;

/* By the name's suffix. NULL for a file that holds no records, such as a downstream job's marker. */
const struct file_format *file_format_of(const char *name);

/* Writes the file of lines that are in memory. */
bool file_format_write(const struct file_format *format, struct slice lines, struct typing *typing,
                       struct buf *file, struct error *err);

/* Adds to the metric, once the file that has them is stored. */
void count_rescued(const char *table, uint64_t records);
