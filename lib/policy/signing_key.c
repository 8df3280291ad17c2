#include "lib/policy/signing_key.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/param_build.h>
#include <openssl/pem.h>

#include "lib/base/encode.h"
#include "lib/config/document.h"

enum { MIN_SECRET_BYTES = 32, MIN_RSA_BITS = 2048, MAX_RSA_BITS = 8192 };

/* The first of each key type is the usual one. */
static const struct algorithm algorithms[] = {
    {"HS256", KEY_SECRET, "SHA256", JWT_ALG_HS256}, {"HS384", KEY_SECRET, "SHA384", JWT_ALG_HS384},
    {"HS512", KEY_SECRET, "SHA512", JWT_ALG_HS512}, {"RS256", KEY_RSA, "SHA256", JWT_ALG_RS256},
    {"RS384", KEY_RSA, "SHA384", JWT_ALG_RS384},    {"RS512", KEY_RSA, "SHA512", JWT_ALG_RS512},
    {"PS256", KEY_RSA, "SHA256", JWT_ALG_NONE},     {"PS384", KEY_RSA, "SHA384", JWT_ALG_NONE},
    {"PS512", KEY_RSA, "SHA512", JWT_ALG_NONE},     {"ES256", KEY_P256, "SHA256", JWT_ALG_ES256},
    {"ES384", KEY_P384, "SHA384", JWT_ALG_ES384},   {"EdDSA", KEY_EDWARDS, NULL, JWT_ALG_NONE},
};

const struct algorithm *algorithm_named(const char *name)
{
    for (size_t i = 0; name && i < COUNT_OF(algorithms); i++)
        if (strcmp(algorithms[i].name, name) == 0)
            return &algorithms[i];
    return NULL;
}

unsigned algorithm_bit(const struct algorithm *algorithm)
{
    return 1U << (algorithm - algorithms);
}

bool signing_key_allows(const struct signing_key *key, unsigned allowed, const struct algorithm *algorithm)
{
    if (algorithm->key_type != key->type || (key->stated && key->stated != algorithm))
        return false;
    if (allowed)
        return allowed & algorithm_bit(algorithm);
    return key->stated || algorithm == algorithms || algorithm[-1].key_type != key->type;
}

static struct slice keep(struct arena *arena, struct slice bytes)
{
    return (struct slice){arena_text(arena, bytes), bytes.len};
}

bool signing_key_from_secret(struct arena *arena, struct slice secret, struct signing_key *key,
                             struct error *err)
{
    if (secret.len < MIN_SECRET_BYTES)
        return fail(err, ERROR_CONFIG, "must be at least %d bytes long", MIN_SECRET_BYTES);
    if (memmem(secret.ptr, secret.len, "-----BEGIN ", strlen("-----BEGIN ")))
        return fail(err, ERROR_CONFIG, "is a PEM key, which belongs in public_key_file");
    *key = (struct signing_key){.type = KEY_SECRET, .material = keep(arena, secret)};
    return true;
}

static bool find_type(const EVP_PKEY *public_key, enum key_type *type)
{
    char curve[32] = "";
    EVP_PKEY_get_group_name(public_key, curve, sizeof curve, NULL);
    int bits = EVP_PKEY_get_bits(public_key);
    if (EVP_PKEY_is_a(public_key, "RSA") && bits >= MIN_RSA_BITS && bits <= MAX_RSA_BITS)
        *type = KEY_RSA;
    else if (EVP_PKEY_is_a(public_key, "ED25519") || EVP_PKEY_is_a(public_key, "ED448"))
        *type = KEY_EDWARDS;
    else if (strcmp(curve, SN_X9_62_prime256v1) == 0)
        *type = KEY_P256;
    else if (strcmp(curve, SN_secp384r1) == 0)
        *type = KEY_P384;
    else
        return false;
    return true;
}

static void free_public_key(void *public_key)
{
    EVP_PKEY_free(public_key);
}

/* Takes `public_key`, which may be NULL. */
static bool adopt_public_key(struct arena *arena, EVP_PKEY *public_key, struct signing_key *key,
                             struct error *err)
{
    arena_defer(arena, free_public_key, public_key);
    *key = (struct signing_key){.public_key = public_key};
    BIO *pem = must_have(BIO_new(BIO_s_mem()));
    if (public_key && find_type(public_key, &key->type) && PEM_write_bio_PUBKEY(pem, public_key)) {
        char *text;
        size_t length = (size_t)BIO_get_mem_data(pem, &text);
        key->material = keep(arena, (struct slice){text, length});
    }
    BIO_free(pem);
    ERR_clear_error();
    return key->material.len ||
           fail(err, ERROR_CONFIG,
                "must be a public key or certificate: RSA of %d to %d bits, P-256, P-384, Ed25519 or Ed448",
                MIN_RSA_BITS, MAX_RSA_BITS);
}

bool signing_key_from_pem(struct arena *arena, struct slice pem, struct signing_key *key, struct error *err)
{
    static char no_password[] = ""; /* or OpenSSL would ask the terminal for one */
    BIO *source = must_have(BIO_new_mem_buf(pem.ptr, (int)pem.len));
    X509 *certificate = PEM_read_bio_X509(source, NULL, NULL, no_password);
    (void)BIO_reset(source);
    EVP_PKEY *public_key = NULL;
    if (certificate)
        public_key = X509_get_pubkey(certificate);
    else if (!memmem(pem.ptr, pem.len, "PRIVATE KEY", strlen("PRIVATE KEY")))
        public_key = PEM_read_bio_PUBKEY(source, NULL, NULL, no_password);
    X509_free(certificate);
    BIO_free(source);
    return adopt_public_key(arena, public_key, key, err);
}

/* Some issuers pad these, though they should not. */
static bool add_decoded(struct buf *out, const json_t *jwk, const char *name)
{
    struct slice text = slice_strip_end(slice_of(document_string(jwk, name)), "=");
    return text.len && base64url_decode(out, text) && !out->failed;
}

static EVP_PKEY *from_parameters(const char *type, OSSL_PARAM *parameters)
{
    EVP_PKEY *public_key = NULL;
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, type, NULL);
    if (context && parameters && EVP_PKEY_fromdata_init(context) == 1)
        EVP_PKEY_fromdata(context, &public_key, EVP_PKEY_PUBLIC_KEY, parameters);
    EVP_PKEY_CTX_free(context);
    return public_key;
}

static BIGNUM *decoded_number(const json_t *jwk, const char *name)
{
    SCOPED(buf_release) struct buf bytes = {0};
    return add_decoded(&bytes, jwk, name) ? BN_bin2bn((unsigned char *)bytes.ptr, (int)bytes.len, NULL)
                                          : NULL;
}

static EVP_PKEY *from_rsa_jwk(const json_t *jwk)
{
    BIGNUM *modulus = decoded_number(jwk, "n"), *exponent = decoded_number(jwk, "e");
    OSSL_PARAM_BLD *builder = must_have(OSSL_PARAM_BLD_new());
    bool built = modulus && exponent && !BN_is_one(exponent) &&
                 OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_N, modulus) &&
                 OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_E, exponent);
    OSSL_PARAM *parameters = built ? OSSL_PARAM_BLD_to_param(builder) : NULL;
    EVP_PKEY *public_key = from_parameters("RSA", parameters);
    OSSL_PARAM_free(parameters);
    OSSL_PARAM_BLD_free(builder);
    BN_free(modulus);
    BN_free(exponent);
    return public_key;
}

static EVP_PKEY *from_ec_jwk(const json_t *jwk)
{
    SCOPED(buf_release) struct buf point = {0};
    buf_add_char(&point, POINT_CONVERSION_UNCOMPRESSED);
    if (!add_decoded(&point, jwk, "x") || !add_decoded(&point, jwk, "y"))
        return NULL;
    return from_parameters(
        "EC", (OSSL_PARAM[]){OSSL_PARAM_construct_utf8_string(OSSL_PKEY_PARAM_GROUP_NAME,
                                                              (char *)document_string(jwk, "crv"), 0),
                             OSSL_PARAM_construct_octet_string(OSSL_PKEY_PARAM_PUB_KEY, point.ptr, point.len),
                             OSSL_PARAM_construct_end()});
}

static EVP_PKEY *from_okp_jwk(const json_t *jwk)
{
    SCOPED(buf_release) struct buf point = {0};
    if (!add_decoded(&point, jwk, "x"))
        return NULL;
    return EVP_PKEY_new_raw_public_key_ex(NULL, document_string(jwk, "crv"), NULL, (unsigned char *)point.ptr,
                                          point.len);
}

bool signing_key_from_jwk(struct arena *arena, const json_t *jwk, struct signing_key *key, struct error *err)
{
    const char *type = document_string(jwk, "kty"), *use = document_string(jwk, "use"),
               *alg = document_string(jwk, "alg");
    if ((*use && strcmp(use, "sig") != 0) || (*alg && !algorithm_named(alg)))
        return fail(err, ERROR_CONFIG, "is not for a supported kind of signature");
    EVP_PKEY *public_key = strcmp(type, "RSA") == 0   ? from_rsa_jwk(jwk)
                           : strcmp(type, "EC") == 0  ? from_ec_jwk(jwk)
                           : strcmp(type, "OKP") == 0 ? from_okp_jwk(jwk)
                                                      : NULL;
    if (!adopt_public_key(arena, public_key, key, err))
        return false;
    key->stated = algorithm_named(alg);
    key->id = *document_string(jwk, "kid") ? arena_text(arena, slice_of(document_string(jwk, "kid"))) : NULL;
    return true;
}
