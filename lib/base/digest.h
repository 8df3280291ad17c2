/* SHA-256, its HMAC, and CRC-32. Threads: any. */
#pragma once

#include <openssl/types.h>

#include "lib/base/slice.h"

struct digest {
    unsigned char bytes[32];
};

struct digest_hex {
    char text[65];
};

struct digest sha256(struct slice bytes);
struct digest hmac_sha256(struct slice key, struct slice bytes);

/* For input that comes in pieces. sha256_end() frees the state. */
EVP_MD_CTX *sha256_begin(void);
void sha256_add(EVP_MD_CTX *state, struct slice bytes);
struct digest sha256_end(EVP_MD_CTX *state);

/* In constant time. */
bool digest_equal(const struct digest *a, const struct digest *b);

struct digest_hex digest_to_hex(struct digest digest);

static inline struct slice digest_slice(const struct digest *digest)
{
    return (struct slice){(const char *)digest->bytes, sizeof digest->bytes};
}

/* The CRC-32 of gzip and Parquet. `so_far` is 0, or that of the bytes before. */
uint32_t crc32_of(uint32_t so_far, struct slice bytes);
