/* Turns a sender's wrapping into envelopes, one a line: the wrapping as it came, with one JSON value of the
 * payload as its "data". What is not JSON is its "data_base64" instead, with the cause in "data_error", and
 * so is refused as an envelope with no records. Private to lib/sender. */
#pragma once

#include "lib/record/reader.h"
#include "lib/sender/sender.h"

struct wrapping {
    struct message *message;
    struct buf *out;
    struct reader *reader; /* of the message's body */

    struct buf start; /* of the envelope in hand, up to where "data" goes; the caller writes it */
    const char *end;  /* what closes it */
    struct buf decoded, inflated, converted;
    size_t inflated_bytes; /* in all the payloads so far */
};

/* With `is_batch`, the reader gives the items of a body that is an array. End with wrapping_release(). */
struct wrapping wrapping_open(struct message *message, bool is_batch, struct buf *room);
void wrapping_release(struct wrapping *wrapping);

/* Reads a body that is one value. It lasts as long as the wrapping. */
const struct node *wrapping_read_one(struct wrapping *wrapping, struct error *err);

/* Adds to `start` the members of `object`, but for those whose keys are among the words of `except`. */
void wrapping_copy_members(struct wrapping *wrapping, const struct node *object, const char *except);
void wrapping_add_member(struct wrapping *wrapping, struct slice key, struct slice text);

/* The keys that are ours, for `except`. */
#define PAYLOAD_KEYS "data data_base64 data_error"

/* These write the envelopes of one payload, which may be gzipped. They fail only at a limit. A NULL
 * `content_type` is JSON. `bytes` of JSON are followed by BUF_PADDING readable ones; `base64` may be NULL. */
bool wrapping_add_bytes(struct wrapping *wrapping, struct slice bytes, const char *content_type,
                        struct error *err);
bool wrapping_add_base64(struct wrapping *wrapping, const struct node *base64, const char *content_type,
                         struct error *err);

/* Makes the envelopes the message's body. */
bool wrapping_finish(struct wrapping *wrapping, struct error *err);
