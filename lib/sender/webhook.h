/* Signed webhooks: an HMAC over the raw body, and perhaps over a time and an id. Threads: any. */
#pragma once

#include "lib/config/options.h"
#include "lib/sender/sender.h"

enum text_encoding { AS_HEX, AS_BASE64 };
enum secret_encoding { SECRET_TEXT, SECRET_BASE64 };
enum hmac_algorithm { HMAC_SHA256, HMAC_SHA512, HMAC_SHA1 };

/* How a sender signs. Where several headers are named, with spaces between, the first one present counts. */
struct scheme {
    struct sender sender;
    const char *header; /* a list of items, between commas, semicolons or spaces */
    const char *prefix; /* of each item that is a signature */
    enum text_encoding encoding;
    const char *signed_text; /* with {body}, {timestamp} and {id} in it */
    const char *timestamp_header;
    const char *timestamp_prefix; /* of its item in `header`, in place of that */
    enum secret_encoding secret_encoding;
    enum hmac_algorithm algorithm;
    bool takes_challenge; /* see webhook_answer_challenge() */
};

/* One entry of a policy's "webhooks". */
struct webhook {
    const char *id;
    struct scheme scheme;
    struct slice key;
};

/* NULL if there is none. */
const struct scheme *scheme_named(const char *name);

/* `place` is its name if it has no "id". The scope's arena holds what *out points to. */
bool webhook_read(const struct option_scope *scope, json_t *entry, const char *place, struct webhook *out,
                  struct error *err);

/* From worst to best. */
enum proof { PROOF_ABSENT, PROOF_WRONG, PROOF_STALE, PROOF_GOOD };

/* The time taken does not depend on how much of a signature is right, nor on whether there is one. */
enum proof webhook_verify(const struct webhook *webhook, struct fields headers, struct slice body,
                          int64_t now_ms);

/* Standard Webhooks' endpoint verification. The answer is of no use for signing. It lives in the arena. */
#define CHALLENGE_HEADER "webhook-challenge"
const char *webhook_answer_challenge(struct slice key, struct slice challenge, struct arena *arena);
