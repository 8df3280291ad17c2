/* Cuts a file into request bodies. JSON keeps its bytes and is not judged here: the gateway does that, as it
 * would for a plain POST, and keeps what it refuses. XML is converted as the gateway would convert it. */
#pragma once

#include "lib/client/input.h"
#include "lib/decode/body.h"

enum { SEND_MAX_RECORD_BYTES = 24 << 20 };

/* Where a record starts: in the batch's text, and in the file. */
struct mark {
    size_t offset, line, column;
    bool is_comma; /* between the items of an array; a bracket takes its place at either end of a body */
};

struct batch {
    char *text;
    const struct mark *marks; /* `count` + 1 of them: the last is where the batch ends */
    size_t count;
    bool by_lines;     /* JSON Lines */
    bool in_array;     /* its records are the items of the file's one array */
    bool is_converted; /* line n of the text is record n, and has no columns in the file */
};

/* The records from mark `first` up to mark `end` as a whole body, fit for reader_open(). This may overwrite
 * the commas at those marks, so no later call may span either. */
struct slice batch_body(const struct batch *batch, const struct mark *first, const struct mark *end);

/* The text of the record that starts at `mark`, with whatever whitespace follows it. */
struct slice batch_record(const struct batch *batch, const struct mark *mark);

struct batcher {
    const char *charset;           /* of the file; empty if none was given */
    const struct schema *schema;   /* says how XML and a lone array are read; may be NULL */
    size_t max_records, max_bytes; /* a batch ends with the record that reaches either */
    struct body_options options;   /* the table's */

    /* False stops the reading, with its error. */
    bool (*take)(struct batcher *batcher, const struct batch *batch, struct error *err);
};

/* `name` tells the format by its ending; otherwise the text itself does. */
bool batcher_run(struct batcher *batcher, struct send_input *input, const char *name, struct error *err);
