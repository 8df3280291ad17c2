#include "lib/base/digest.h"

#include <libdeflate.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <pthread.h>

#include "lib/base/alloc.h"

/* Looking the algorithm up costs more than hashing an API key, so it is done once. */
static EVP_MD *algorithm;

static void fetch_algorithm(void)
{
    algorithm = must_have(EVP_MD_fetch(NULL, "SHA256", NULL));
}

EVP_MD_CTX *sha256_begin(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fetch_algorithm);
    EVP_MD_CTX *state = must_have(EVP_MD_CTX_new());
    return must_have(EVP_DigestInit_ex(state, algorithm, NULL) ? state : NULL);
}

void sha256_add(EVP_MD_CTX *state, struct slice bytes)
{
    EVP_DigestUpdate(state, bytes.ptr, bytes.len);
}

struct digest sha256_end(EVP_MD_CTX *state)
{
    struct digest digest;
    EVP_DigestFinal_ex(state, digest.bytes, NULL);
    EVP_MD_CTX_free(state);
    return digest;
}

struct digest sha256(struct slice bytes)
{
    EVP_MD_CTX *state = sha256_begin();
    sha256_add(state, bytes);
    return sha256_end(state);
}

struct digest hmac_sha256(struct slice key, struct slice bytes)
{
    struct digest digest;
    must_have(HMAC(EVP_sha256(), key.len ? key.ptr : "", (int)key.len, (const unsigned char *)bytes.ptr,
                   bytes.len, digest.bytes, NULL));
    return digest;
}

bool digest_equal(const struct digest *a, const struct digest *b)
{
    return CRYPTO_memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

struct digest_hex digest_to_hex(struct digest digest)
{
    struct digest_hex hex = {0};
    for (size_t i = 0; i < sizeof digest.bytes; i++) {
        hex.text[2 * i] = "0123456789abcdef"[digest.bytes[i] >> 4];
        hex.text[2 * i + 1] = "0123456789abcdef"[digest.bytes[i] & 15];
    }
    return hex;
}

/* libdeflate uses the processor's carry-less multiply, which zlib does not. */
uint32_t crc32_of(uint32_t so_far, struct slice bytes)
{
    return bytes.len ? libdeflate_crc32(so_far, bytes.ptr, bytes.len) : so_far;
}
