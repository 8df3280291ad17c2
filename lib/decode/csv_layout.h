/* Finds, from the start of a CSV file, its delimiter and the row that is its header. */
#pragma once

#include <csv.h>

#include "lib/decode/csv_names.h"

/* The header must start within both of these. */
enum { CSV_HEAD_BYTES = 16 * 1024, CSV_HEAD_ROWS = 50 };

struct csv_layout {
    char delimiter;
    bool is_padded;                    /* the header has a space after each delimiter, so cells are trimmed */
    size_t header_offset, header_line; /* what stands above is a title */
    size_t record_line;                /* of a row above the header that is as full as a record, or 0 */
};

/* `delimiters` are those to choose from, the likeliest first; a "sep=" line overrules them. False if the
 * schema has properties and no row names one. */
bool csv_find_layout(struct slice head, const char *delimiters, struct csv_names *names, struct shape *shape,
                     struct csv_layout *out);

/* Sets up a parser that reports each CR and LF outside quotes. End it with csv_free(). */
void csv_parser_open(struct csv_parser *parser, const struct csv_layout *layout, unsigned char options);
