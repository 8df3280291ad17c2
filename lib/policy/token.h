/* A JSON Web Token, taken apart. Nothing in it is to be believed until token_verify() has passed it. */
#pragma once

#include "lib/base/buf.h"
#include "lib/policy/signing_key.h"

enum { TOKEN_MAX_BYTES = 16384 };

/* Refusals are literals for the audit log. This one is for what could never be anybody's token. */
extern const char token_malformed[];

/* Start from {0}; end with token_release(). */
struct token {
    struct slice text, signed_part; /* borrowed */
    json_t *header, *claims;
    struct buf signature;
    const struct algorithm *algorithm; /* the one it claims */
    const char *key_id;                /* may be NULL */
    bool is_access_token;              /* RFC 9068's "typ" */
};

/* Returns the refusal, or NULL. Of the header only "alg", "kid" and "typ" are used: never a URL or a key. */
const char *token_parse(struct slice text, struct token *token);
void token_release(struct token *token);

/* From worst to best. */
enum signature {
    SIGNATURE_NO_KEY,
    SIGNATURE_NOT_ALLOWED,
    SIGNATURE_MALFORMED,
    SIGNATURE_WRONG,
    SIGNATURE_GOOD
};

/* `allowed` is as for signing_key_allows(). */
enum signature token_verify(const struct token *token, const struct signing_key *key, unsigned allowed);

/* Judges "exp", "nbf" and "iat". Returns the refusal, or NULL and the time at which the token ends. */
const char *token_check_times(const struct token *token, int64_t now_ms, int64_t leeway_ms, int64_t *ends_ms);
