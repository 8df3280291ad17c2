/* Senders that nobody can change, each as a row of data: where its credential is, its handshake, its
 * wrapping, its delivery id and the words of its reply. None of them can mend a record, so for all of them
 * good records land, bad ones are kept, and the reply is 200 or asks for another try. Threads: any. */
#pragma once

#include <jansson.h>

#include "lib/base/arena.h"
#include "lib/base/buf.h"
#include "lib/base/digest.h"
#include "lib/base/fields.h"
#include "lib/decode/body.h"

/* One item of a batch that may be grouped otherwise on the next try. */
struct sent_event {
    struct slice text; /* in the body as it was sent */
    struct digest id;  /* zeros if it has none */
    bool has_id;
};

/* A request as its sender made it. */
struct message {
    struct fields headers;    /* in a replay, only those that were kept */
    const char *content_type; /* may be NULL */
    struct slice body;        /* inflated, and followed by BUF_PADDING readable bytes */
    struct slice id;          /* of the delivery; empty if it has none */
    struct arena *arena;

    /* How the table reads a body, and so a payload. */
    const struct schema *schema;
    struct body_options options;
    unsigned max_depth;
    size_t max_bytes;

    /* Optional, of struct sent_event: filled in place of `id` if there are several, and any has an id. */
    struct buf *events;
};

/* The answer to a handshake, with status 200. */
struct greeting {
    json_t *body; /* a reference for the caller; NULL for none */
    struct field headers[3];
};

struct sender {
    const char *name; /* as policies and the reasons of rejects have it */

    /* Optional: where else it shows an API key. A key works there only for a client with this sender. */
    const char *key_header, *key_parameter;

    /* Optional: true if the request is a handshake, which lands nothing. It runs on a loop, so it is shown
     * only a small body, and an empty one in place of any other. */
    bool (*greet)(const struct message *message, const char *method, struct greeting *out);

    /* Optional: has `body` and `content_type` be the payload's, and may set `id`. The new body may lie in
     * `room`. A wrapping that cannot be read is ERROR_INVALID. */
    bool (*unwrap)(struct message *message, struct buf *room, struct error *err);

    /* Optional: unwrap() leaves the wrapping on, as an envelope with the payload at this pointer. It gives
     * sound JSON, in which a payload that cannot be read is not at that pointer. */
    const char *payload;
    const char *wrapping_headers; /* optional: how the names start of those that unwrap() reads */

    /* What stays the same on each try of a delivery: the first of these headers, which have spaces between
     * them, or else the value at this pointer into the payload. Both are optional. */
    const char *id_headers, *id_pointer;
    bool records_may_change; /* between tries; otherwise other records under a known id are kept aside */
    int64_t retries_for_ms;  /* an id is remembered this much longer than an Idempotency-Key */

    bool retries_429; /* otherwise it is told 503 */
    /* Optional: the JSON of every reply. `failure` is NULL for a success. Ownership: the caller's. */
    json_t *(*word_reply)(struct fields headers, const char *failure);
};

/* Those that a policy's "sender" can name. Ends at NULL. */
extern const struct sender *const senders[];

/* One of those, or a webhook's scheme. NULL if there is none, as for a NULL name. */
const struct sender *sender_named(const char *name);

/* Unwraps the message and finds its id. The id of a body that cannot be unwrapped may still be known. */
bool sender_open(const struct sender *sender, struct message *message, struct buf *room, struct error *err);

/* What to tell it in place of a failure's status, so that it tries again what was not stored. */
unsigned sender_status(const struct sender *sender, unsigned status);

/* The value of the first of these headers, which have spaces between them, that has one. Else empty. */
static inline struct slice first_header(struct fields headers, const char *names)
{
    for (struct slice rest = slice_of(names), name; slice_split(&rest, ' ', &name);)
        for (const struct field *header = headers.items; header < headers.items + headers.count; header++)
            if (header->value[0] && slice_equal_nocase(slice_of(header->name), name))
                return slice_of(header->value);
    return SLICE("");
}
