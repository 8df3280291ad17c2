/* Reads a sequence of JSON values a record at a time, so that memory follows the largest record and not
 * the body. Threads: one at a time for a reader, and several readers may be open on one thread. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/buf.h"
#include "lib/record/envelope.h"
#include "lib/record/node.h"

struct reader_options {
    unsigned max_depth;   /* of one record */
    bool array_is_record; /* otherwise, a text that is one array is a batch of its items */
    bool by_lines;        /* JSON Lines: an unreadable line is READ_BAD_LINE, and reading goes on */
    struct reservation *reservation;     /* charged for the parser's memory; may be NULL */
    size_t lines_before, columns_before; /* where the text starts in its file, for the places it names */

    /* With `records`, each value is an envelope, as is each item of a text that is one array, unless the
     * pointer starts with an index. `array_is_record` is then about what the pointer leads to. */
    struct envelope envelope;
};

/* Valid until the reader's next call. */
struct record {
    const struct node *root; /* NULL for a bad line */
    struct slice source;     /* its bytes in the text */
    struct slice compact;    /* the same with no whitespace between tokens */
    size_t index;            /* from 0; a bad line counts */
    size_t envelope;         /* counts them from 1; 0 with none */
    const struct buf
        *context; /* the values of that envelope: ENVELOPE_MAX_VALUES, of which the rest are empty */
};

enum read_result {
    READ_RECORD,
    READ_END,
    READ_BAD_LINE,   /* ERROR_INVALID says why */
    READ_NO_RECORDS, /* an envelope that lacks them, which is given as a bad line is */
    READ_FAILED,     /* ERROR_INVALID with the cause, line and column; or a limit, named */
};

/* `text` is UTF-8, with or without a byte-order mark. It must outlive the reader and be followed by
 * BUF_PADDING readable bytes, as any part of a buf is. A text with no value in it is READ_FAILED. */
struct reader *reader_open(struct slice text, const struct reader_options *options);
enum read_result reader_next(struct reader *reader, struct record *record, struct error *err);

/* Adds the record in hand to a text of JSON Lines, which reads as this one does but has only such records.
 * So it keeps its envelope, which is closed once the reader has come to its end: `out` must last till then.
 * There, an array in the records' place is always a batch. */
void reader_set_aside(struct reader *reader, const struct record *record, struct buf *out);

/* The line, from 1, on which that byte of the text stands. Cheap when asked in rising order. */
size_t reader_line_of(struct reader *reader, const char *position);

/* For SCOPED(); NULL is fine. */
void reader_release(struct reader **reader);

/* Parses exactly one value of any type, from any bytes, into nodes that the arena owns whole. */
const struct node *node_parse(struct arena *arena, struct slice text, unsigned max_depth, struct error *err);
