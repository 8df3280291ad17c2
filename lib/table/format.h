/* How a table's records are kept in a file. On either side of a format they are JSON Lines, so that no
 * caller needs to know which it has. Threads: any; a call blocks for as long as its source does. */
#pragma once

#include "lib/net/http.h"

struct file_source {
    /* Passes on all of its bytes, in pieces of any size. */
    bool (*copy)(struct file_source *source, struct consumer *to, struct error *err);
};

struct file_format {
    const char *suffix;
    const char *content_type; /* of a download */

    /* Makes the bytes of one file from `lines`. */
    bool (*write)(struct file_source *lines, struct consumer *file, struct error *err);
    /* Gives `lines` runs of whole lines, none blank throughout, each followed by BUF_PADDING readable bytes.
     * Memory follows the longest line and not the file. Damage is ERROR_INVALID. */
    bool (*read)(struct file_source *file, struct consumer *lines, struct error *err);
};

extern const struct file_format jsonl_format, jsonl_gzip_format;

/* By the name's suffix. NULL for a file that holds no records, such as a downstream job's marker. */
const struct file_format *file_format_of(const char *name);
