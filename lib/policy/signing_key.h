/* The keys that tokens are checked against, and the algorithms that each may be used with.
 * A key never changes, and its arena owns all of it. Threads: any. */
#pragma once

#include <jansson.h>
#include <jwt.h>
#include <openssl/types.h>

#include "lib/base/arena.h"

enum key_type { KEY_SECRET, KEY_RSA, KEY_P256, KEY_P384, KEY_EDWARDS };

struct algorithm {
    const char *name;
    enum key_type key_type;
    const char *digest;  /* OpenSSL's name; NULL for EdDSA, which has its own */
    jwt_alg_t in_libjwt; /* JWT_ALG_NONE for PSS and EdDSA, which it lacks */
};

/* NULL for any name that is not supported, "none" among them. */
const struct algorithm *algorithm_named(const char *name);

/* For sets of algorithms. */
unsigned algorithm_bit(const struct algorithm *algorithm);

struct signing_key {
    const char *id; /* a key set's "kid", or NULL */
    enum key_type type;
    const struct algorithm *stated; /* a key set's "alg", or NULL */
    struct slice material;          /* the secret, or the public key as PEM; never empty */
    EVP_PKEY *public_key;           /* NULL for a secret */
};

/* Each refuses a key that is too weak, with ERROR_CONFIG. A JWK must be a public key meant for signatures. */
bool signing_key_from_secret(struct arena *arena, struct slice secret, struct signing_key *key,
                             struct error *err);
bool signing_key_from_pem(struct arena *arena, struct slice pem, struct signing_key *key, struct error *err);
bool signing_key_from_jwk(struct arena *arena, const json_t *jwk, struct signing_key *key, struct error *err);

/* Whether the key may be used with `algorithm`, under a policy that lists the set `allowed`. A policy that
 * lists none allows the key's stated algorithm, or else the usual one for its type. */
bool signing_key_allows(const struct signing_key *key, unsigned allowed, const struct algorithm *algorithm);
