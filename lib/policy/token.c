#include "lib/policy/token.h"

#include <math.h>
#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rsa.h>

#include "lib/base/encode.h"

const char token_malformed[] = "malformed_token";

static json_t *decode_object(struct slice part)
{
    SCOPED(buf_release) struct buf text = {0};
    json_auto_t *json = base64url_decode(&text, part)
                            ? json_loadb(buf_slice(&text).ptr, text.len, JSON_REJECT_DUPLICATES, NULL)
                            : NULL;
    return json_is_object(json) ? json_incref(json) : NULL;
}

static const char *read_header(struct token *token)
{
    const json_t *type = json_object_get(token->header, "typ"),
                 *key_id = json_object_get(token->header, "kid");
    if ((type && !json_is_string(type)) || (key_id && !json_is_string(key_id)))
        return token_malformed;
    token->key_id = json_string_value(key_id);
    token->algorithm = algorithm_named(json_string_value(json_object_get(token->header, "alg")));
    if (!token->algorithm)
        return "algorithm_not_allowed";
    if (json_object_get(token->header, "crit")) /* no extension is understood */
        return "unknown_critical_header";
    const char *name = type ? json_string_value(type) : "JWT";
    token->is_access_token = strcasecmp(name, "at+jwt") == 0 || strcasecmp(name, "application/at+jwt") == 0;
    return token->is_access_token || strcasecmp(name, "JWT") == 0 ? NULL : "wrong_token_type";
}

const char *token_parse(struct slice text, struct token *token)
{
    struct slice rest = text, header, claims;
    if (text.len > TOKEN_MAX_BYTES || !slice_split(&rest, '.', &header) || !slice_split(&rest, '.', &claims))
        return token_malformed;
    token->text = text;
    token->signed_part = (struct slice){text.ptr, header.len + 1 + claims.len};
    token->header = decode_object(header);
    token->claims = decode_object(claims);
    if (!token->header || !token->claims || !base64url_decode(&token->signature, rest))
        return token_malformed;
    const char *refusal = read_header(token);
    return !refusal && token->signature.len == 0 ? token_malformed : refusal;
}

void token_release(struct token *token)
{
    json_decref(token->header);
    json_decref(token->claims);
    buf_release(&token->signature);
}

/* libjwt takes the token's word for the algorithm and skips the check for an empty key, so the caller has
 * settled both. It also copies the token onto the stack, which TOKEN_MAX_BYTES bounds. */
static bool verify_with_libjwt(const struct token *token, const struct signing_key *key)
{
    SCOPED(heap_release) char *text = must_printf("%.*s", SLICE_ARG(token->text));
    jwt_t *decoded = NULL;
    bool good =
        jwt_decode(&decoded, text, (const unsigned char *)key->material.ptr, (int)key->material.len) == 0 &&
        jwt_get_alg(decoded) == token->algorithm->in_libjwt;
    jwt_free(decoded);
    return good;
}

static bool is_ecdsa(const struct signing_key *key)
{
    return key->type == KEY_P256 || key->type == KEY_P384;
}

/* A token holds r and s side by side, and OpenSSL wants DER. */
static void add_der_signature(struct buf *out, struct slice raw)
{
    const unsigned char *bytes = (const unsigned char *)raw.ptr;
    int half = (int)raw.len / 2;
    ECDSA_SIG *pair = must_have(ECDSA_SIG_new());
    ECDSA_SIG_set0(pair, must_have(BN_bin2bn(bytes, half, NULL)),
                   must_have(BN_bin2bn(bytes + half, half, NULL)));
    unsigned char *der = NULL;
    int length = i2d_ECDSA_SIG(pair, &der);
    if (length > 0)
        buf_add(out, (struct slice){(char *)der, (size_t)length});
    OPENSSL_free(der);
    ECDSA_SIG_free(pair);
}

static bool verify_with_openssl(const struct token *token, const struct signing_key *key)
{
    unsigned char expected[EVP_MAX_MD_SIZE];
    if (key->type == KEY_SECRET)
        return HMAC(EVP_get_digestbyname(token->algorithm->digest), key->material.ptr, (int)key->material.len,
                    (const unsigned char *)token->signed_part.ptr, token->signed_part.len, expected, NULL) &&
               CRYPTO_memcmp(expected, token->signature.ptr, token->signature.len) == 0;
    SCOPED(buf_release) struct buf der = {0};
    if (is_ecdsa(key))
        add_der_signature(&der, buf_slice(&token->signature));
    struct slice signature = buf_slice(is_ecdsa(key) ? &der : &token->signature);
    bool is_pss = key->type == KEY_RSA && token->algorithm->in_libjwt == JWT_ALG_NONE;
    EVP_MD_CTX *context = must_have(EVP_MD_CTX_new());
    EVP_PKEY_CTX *scheme;
    bool good = EVP_DigestVerifyInit_ex(context, &scheme, token->algorithm->digest, NULL, NULL,
                                        key->public_key, NULL) == 1 &&
                (!is_pss || (EVP_PKEY_CTX_set_rsa_padding(scheme, RSA_PKCS1_PSS_PADDING) > 0 &&
                             EVP_PKEY_CTX_set_rsa_pss_saltlen(scheme, RSA_PSS_SALTLEN_DIGEST) > 0)) &&
                EVP_DigestVerify(context, (const unsigned char *)signature.ptr, signature.len,
                                 (const unsigned char *)token->signed_part.ptr, token->signed_part.len) == 1;
    EVP_MD_CTX_free(context);
    return good;
}

static int signature_size(const struct signing_key *key, const struct algorithm *algorithm)
{
    if (key->type == KEY_SECRET)
        return EVP_MD_get_size(EVP_get_digestbyname(algorithm->digest));
    return is_ecdsa(key) ? EVP_PKEY_get_bits(key->public_key) / 8 * 2 : EVP_PKEY_get_size(key->public_key);
}

enum signature token_verify(const struct token *token, const struct signing_key *key, unsigned allowed)
{
    if (!signing_key_allows(key, allowed, token->algorithm))
        return SIGNATURE_NOT_ALLOWED;
    if ((int)token->signature.len != signature_size(key, token->algorithm))
        return SIGNATURE_MALFORMED;
    bool libjwt_can = token->algorithm->in_libjwt != JWT_ALG_NONE && !token->is_access_token;
    bool good = libjwt_can ? verify_with_libjwt(token, key) : verify_with_openssl(token, key);
    ERR_clear_error();
    return good ? SIGNATURE_GOOD : SIGNATURE_WRONG;
}

/* Leaves *time_ms alone if the claim is absent. A time may have a fraction, and any size. */
static bool read_time(const struct token *token, const char *name, int64_t *time_ms)
{
    const json_t *claim = json_object_get(token->claims, name);
    if (json_is_number(claim))
        *time_ms = (int64_t)fmax(0, fmin(json_number_value(claim) * 1000, 1e17));
    return !claim || json_is_number(claim);
}

const char *token_check_times(const struct token *token, int64_t now_ms, int64_t leeway_ms, int64_t *ends_ms)
{
    int64_t expires = -1, not_before = 0, issued = 0;
    if (!read_time(token, "exp", &expires) || !read_time(token, "nbf", &not_before) ||
        !read_time(token, "iat", &issued))
        return token_malformed;
    if (expires < 0)
        return "token_without_expiry";
    if (now_ms - leeway_ms >= expires)
        return "token_expired";
    if (not_before - now_ms > leeway_ms || issued - now_ms > leeway_ms)
        return "token_not_yet_valid";
    *ends_ms = expires + leeway_ms;
    return NULL;
}
