/* Snowflake's key-pair login. */
#include "lib/source/snowflake.h"

#include <ctype.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include "lib/base/clock.h"
#include "lib/base/digest.h"
#include "lib/base/encode.h"
#include "lib/config/document.h"

enum { TOKEN_SECONDS = 59 * 60, MAX_SIGNATURE_BYTES = 2048 };

EVP_PKEY *snowflake_load_key(const struct snowflake_config *config, struct error *err)
{
    SCOPED(buf_release) struct buf pem = {0};
    if (!file_read(config->private_key_file, &pem, err)) {
        err->kind = ERROR_CONFIG;
        return NULL;
    }
    BIO *input = must_have(BIO_new_mem_buf(pem.ptr, (int)pem.len));
    /* With no passphrase at all, OpenSSL would ask the terminal for one. */
    EVP_PKEY *key = PEM_read_bio_PrivateKey(input, NULL, NULL, (void *)(config->passphrase ?: ""));
    BIO_free(input);
    explicit_bzero(pem.ptr, pem.len);
    ERR_clear_error();
    if (key && EVP_PKEY_is_a(key, "RSA"))
        return key;
    EVP_PKEY_free(key);
    fail(err, ERROR_CONFIG, "%s is not an RSA private key in PEM, or its passphrase is wrong",
         config->private_key_file);
    return NULL;
}

/* "ACCOUNT.USER", where the account has lost any ".region". */
static void add_subject(struct buf *out, const struct snowflake_config *config)
{
    size_t from = out->len;
    buf_printf(out, "%.*s.%s", (int)strcspn(config->account, "."), config->account, config->user);
    for (size_t i = from; i < out->len; i++)
        out->ptr[i] = (char)toupper((unsigned char)out->ptr[i]);
}

static void add_fingerprint(struct buf *out, EVP_PKEY *key)
{
    unsigned char *der = NULL;
    int length = i2d_PUBKEY(key, &der);
    struct digest digest = sha256((struct slice){must_have(der), (size_t)length});
    OPENSSL_free(der);
    buf_add_text(out, ".SHA256:");
    base64_encode(out, digest_slice(&digest));
}

static void add_claims(struct buf *out, const struct snowflake_config *config, EVP_PKEY *key)
{
    SCOPED(buf_release) struct buf subject = {0}, issuer = {0}, text = {0};
    add_subject(&subject, config);
    add_subject(&issuer, config);
    add_fingerprint(&issuer, key);
    json_int_t now = clock_now_ms() / SECOND_MS;
    json_auto_t *claims = json_pack("{s:s, s:s, s:I, s:I}", "iss", buf_text(&issuer), "sub",
                                    buf_text(&subject), "iat", now, "exp", now + TOKEN_SECONDS);
    document_write(&text, claims);
    base64url_encode(out, buf_slice(&text));
}

bool snowflake_add_token(struct buf *out, const struct snowflake_config *config, EVP_PKEY *key,
                         struct error *err)
{
    size_t from = out->len;
    base64url_encode(out, SLICE("{\"alg\":\"RS256\",\"typ\":\"JWT\"}"));
    buf_add_char(out, '.');
    add_claims(out, config, key);
    if (!buf_check(out, err))
        return false;

    unsigned char signature[MAX_SIGNATURE_BYTES];
    size_t length = sizeof signature;
    EVP_MD_CTX *signer = must_have(EVP_MD_CTX_new());
    bool ok =
        EVP_DigestSignInit(signer, NULL, EVP_sha256(), NULL, key) == 1 &&
        EVP_DigestSign(signer, signature, &length, (unsigned char *)out->ptr + from, out->len - from) == 1;
    EVP_MD_CTX_free(signer);
    ERR_clear_error();
    if (!ok)
        return fail(err, ERROR_CONFIG, "cannot sign with the key in %s", config->private_key_file);
    buf_add_char(out, '.');
    base64url_encode(out, (struct slice){(const char *)signature, length});
    return buf_check(out, err);
}
