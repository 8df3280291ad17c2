/* Rows of cells as JSON records, with the types and nesting that a schema asks for. Errors are ERROR_INVALID
 * with the line and the column, or a limit. Threads: one at a time. */
#pragma once

#include "lib/decode/csv_names.h"
#include "lib/decode/csv_options.h"

struct csv_cell {
    struct slice text; /* UTF-8 */
    size_t line;
    bool is_plain; /* it can stand between JSON's quotes as it is */
};

struct csv_row {
    const struct csv_cell *cells;
    size_t count;
};

/* A number that has a mark before its last three digits, such as 1,234. */
struct csv_doubt {
    size_t line;
    const struct csv_field *field; /* NULL if there has been none */
    bool needs_proof;
};

/* Fill in the first part; end with csv_records_release(). */
struct csv_records {
    struct csv_names names; /* whose arena holds the fields too */
    struct shape *shape;
    bool infers; /* there is no schema, so each cell is what it looks like */
    struct csv_options options;
    char delimiter;
    unsigned max_depth;
    struct buf json; /* the last record */

    struct csv_field *root, **columns; /* a column with no name has no field */
    size_t width, count;               /* up to the last column that has a name; records so far */
    size_t header_cells, row_cells;    /* every row may have more, as when each ends with a delimiter */
    size_t first_line;                 /* of the first record */
    bool takes_broken, has_broken;     /* see csv_records_add() */
    bool has_shown[2];          /* whether a number has shown the decimal mark to be a point, or a comma */
    bool has_grouped[2];        /* likewise for the mark between thousands */
    struct csv_doubt doubts[2]; /* by the decimal mark with which they were read */
};

bool csv_records_start(struct csv_records *records, struct csv_row header, struct error *err);

/* Puts the row's record in `json`, or nothing if the row repeats the header. With `takes_broken`, a row that
 * does not fit the header is no failure: `json` then has its cells, and from *cause_at a comment that says
 * why, which also keeps it from passing for JSON. Otherwise *cause_at is 0. */
bool csv_records_add(struct csv_records *records, struct csv_row row, size_t *cause_at, struct error *err);

/* A number such as 1,234 is written as a fraction, which stands only once another number has shown that mark
 * to be the decimal one. Until then this is false, and no record from there on may be used. `err` may be
 * NULL. */
bool csv_records_are_sure(const struct csv_records *records, struct error *err);

void csv_records_release(struct csv_records *records);
