/* Leads a parser through envelopes, from record to record, in memory that follows no envelope's size.
 * Private to lib/record. */
#pragma once

#include "lib/record/envelope.h"
#include "lib/record/parser.h"

/* An open object or array. */
struct level {
    char closer;
    int64_t count; /* of its members so far */
    bool has_led_on;
};

/* Start from the first three fields; end with envelope_walk_release(). */
struct envelope_walk {
    struct parser *parser;
    struct envelope envelope;
    bool array_is_record;

    /* Of the envelope in hand. */
    enum { OUTSIDE_ENVELOPE, BEFORE_RECORDS, AMONG_RECORDS, AFTER_RECORDS } place;
    struct buf values[ENVELOPE_MAX_VALUES];
    const char *start, *records_start, *records_end;
    struct level levels[ENVELOPE_MAX_STEPS], batch; /* on the way to the records, and around them */
    size_t depth;
    struct flaw among_values; /* reported last, since looking ahead may have passed an earlier flaw */
    struct buf *aside;        /* has the start of this envelope, and awaits its end */
    bool aside_is_batch;
};

enum walk_result {
    WALK_RECORD, /* is the parser's next value */
    WALK_END,
    WALK_NO_RECORDS, /* the end of an envelope that lacks them; it is the parser's `source` */
    WALK_FAILED,     /* see the parser's `flaw` */
};

/* Begins the envelope that is the parser's next value, and looks ahead for its values. */
bool envelope_walk_begin(struct envelope_walk *walk);
enum walk_result envelope_walk_next(struct envelope_walk *walk);

/* See reader_set_aside(). */
void envelope_walk_set_aside(struct envelope_walk *walk, struct slice record, struct buf *out);

void envelope_walk_release(struct envelope_walk *walk);
