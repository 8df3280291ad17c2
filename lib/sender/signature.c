#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>

#include "lib/base/clock.h"
#include "lib/base/digest.h"
#include "lib/base/encode.h"
#include "lib/sender/webhook.h"

#define TOLERANCE_MS (5 * MINUTE_MS)

/* As seconds this is in the year 5138, and as milliseconds in 1973. */
#define LEAST_MILLISECONDS INT64_C(100000000000)

static int is_in_item(int c)
{
    return c != ',' && c != ';' && c != ' ';
}

/* Takes the next item that starts with `prefix` off the list. The prefix may itself hold a comma. */
static bool next_item(struct slice *list, const char *prefix, struct slice *value)
{
    while (list->len) {
        bool fits = slice_take(list, slice_of(prefix));
        *value = slice_take_while(list, is_in_item);
        *list = slice_after(*list, list->len > 0);
        if (fits && value->len)
            return true;
    }
    return false;
}

static struct slice find_timestamp(const struct scheme *scheme, struct fields headers)
{
    if (!scheme->timestamp_prefix)
        return first_header(headers, scheme->timestamp_header);
    struct slice list = first_header(headers, scheme->header), value;
    return next_item(&list, scheme->timestamp_prefix, &value) ? value : SLICE("");
}

static bool is_fresh(struct slice timestamp, int64_t now_ms)
{
    int64_t time_ms;
    if (slice_to_int(timestamp, &time_ms))
        time_ms *= time_ms > 0 && time_ms < LEAST_MILLISECONDS ? SECOND_MS : 1;
    else if (!time_parse(timestamp, &time_ms))
        return false;
    return time_ms >= now_ms - TOLERANCE_MS && time_ms <= now_ms + TOLERANCE_MS;
}

struct signature {
    unsigned char bytes[EVP_MAX_MD_SIZE];
    size_t len;
};

static struct signature sign(const struct webhook *webhook, struct slice id, struct slice timestamp,
                             struct slice body)
{
    static const char *const digests[] = {
        [HMAC_SHA256] = "SHA256", [HMAC_SHA512] = "SHA512", [HMAC_SHA1] = "SHA1"};
    OSSL_PARAM parameters[] = {OSSL_PARAM_construct_utf8_string(
                                   OSSL_MAC_PARAM_DIGEST, (char *)digests[webhook->scheme.algorithm], 0),
                               OSSL_PARAM_END};
    EVP_MAC *hmac = must_have(EVP_MAC_fetch(NULL, "HMAC", NULL));
    EVP_MAC_CTX *state = must_have(EVP_MAC_CTX_new(hmac));
    bool ok = EVP_MAC_init(state, (const unsigned char *)webhook->key.ptr, webhook->key.len, parameters);
    for (struct slice rest = slice_of(webhook->scheme.signed_text); ok && rest.len;) {
        struct slice piece = {rest.ptr, 1};
        if (slice_take(&rest, SLICE("{body}")))
            piece = body;
        else if (slice_take(&rest, SLICE("{timestamp}")))
            piece = timestamp;
        else if (slice_take(&rest, SLICE("{id}")))
            piece = id;
        else
            rest = slice_after(rest, 1);
        ok = EVP_MAC_update(state, (const unsigned char *)piece.ptr, piece.len);
    }
    struct signature signature = {0};
    must_have(ok && EVP_MAC_final(state, signature.bytes, &signature.len, sizeof signature.bytes) ? state
                                                                                                  : NULL);
    EVP_MAC_CTX_free(state);
    EVP_MAC_free(hmac);
    return signature;
}

static bool is_spelling_of(struct slice text, enum text_encoding encoding, const struct signature *signature)
{
    SCOPED(buf_release) struct buf given = {0};
    return (encoding == AS_HEX ? hex_decode : base64_decode)(&given, text) && given.len == signature->len &&
           CRYPTO_memcmp(given.ptr, signature->bytes, signature->len) == 0;
}

enum proof webhook_verify(const struct webhook *webhook, struct fields headers, struct slice body,
                          int64_t now_ms)
{
    const struct scheme *scheme = &webhook->scheme;
    struct slice timestamp = find_timestamp(scheme, headers);
    struct signature expected =
        sign(webhook, first_header(headers, scheme->sender.id_headers), timestamp, body);
    bool is_dated = scheme->timestamp_header || scheme->timestamp_prefix;
    struct slice list = first_header(headers, scheme->header), given;
    if (!list.len)
        return PROOF_ABSENT;
    while (next_item(&list, scheme->prefix, &given))
        if (is_spelling_of(given, scheme->encoding, &expected))
            return !is_dated || is_fresh(timestamp, now_ms) ? PROOF_GOOD : PROOF_STALE;
    return PROOF_WRONG;
}

const char *webhook_answer_challenge(struct slice key, struct slice challenge, struct arena *arena)
{
    struct digest own_key = hmac_sha256(key, SLICE("wev-v1")),
                  answer = hmac_sha256(digest_slice(&own_key), challenge);
    SCOPED(buf_release) struct buf text = {0};
    base64_encode(&text, digest_slice(&answer));
    return arena_printf(arena, "v1,%s", buf_text(&text));
}
