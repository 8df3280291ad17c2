/* What strangers and issuers send: a token as it stands; "header\nclaims", which this signs so that the
 * fuzzer gets past base64 and the signature; and a key set. */
#include "lib/base/digest.h"
#include "lib/base/encode.h"
#include "lib/config/document.h"
#include "lib/policy/keyring.h"
#include "lib/policy/token.h"

#define SECRET "a secret that no seed was signed with"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct token_rule rule;
static struct key_set *public_keys;

static void prepare(void)
{
    static const char entry[] = "{\"issuer\":\"i\",\"audience\":\"a\",\"secret\":\"" SECRET "\","
                                "\"claims\":{\"scope\":[\"send\"],\"realm_access.roles\":\"feed\"}}";
    /* The generator of P-256, and the base point of Ed25519. */
    static const char keys[] =
        "{\"keys\":[{\"kty\":\"EC\",\"crv\":\"P-256\",\"x\":\"axfR8uEsQkf4vOblY6RA8ncDfYEt6zOg9KE5RdiYwpY\","
        "\"y\":\"T-NC4v4af5uO5-tKfA-eFivOM1drMV7Oy7ZAaDe_UfU\"},"
        "{\"kty\":\"OKP\",\"crv\":\"Ed25519\",\"x\":\"WGZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmY\"}]}";
    static struct arena arena;
    struct error err;
    json_auto_t *json = document_parse(slice_of(entry), "rule", &err);
    public_keys = key_set_parse(slice_of(keys), &err);
    if (!token_rule_read(&(struct option_scope){&arena, "rule", "."}, json, "rule", &rule, &err) ||
        !public_keys || public_keys->count != 2)
        abort();
}

static bool verifies(struct slice text)
{
    SCOPED(token_release) struct token token = {0};
    if (token_parse(text, &token))
        return false;
    int64_t ends_ms;
    token_check_times(&token, 1800000000000, 60000, &ends_ms);
    token_rule_has_audience(&rule, token.claims);
    token_rule_has_claims(&rule, token.claims);
    bool good = token_verify(&token, &rule.key, ~0U) == SIGNATURE_GOOD;
    for (size_t i = 0; i < public_keys->count; i++)
        good |= token_verify(&token, &public_keys->keys[i], ~0U) == SIGNATURE_GOOD;
    return good;
}

static void sign(struct slice input, struct buf *text)
{
    struct slice header = input;
    slice_split(&input, '\n', &header);
    base64url_encode(text, header);
    buf_add_char(text, '.');
    base64url_encode(text, input);
    struct digest signature = hmac_sha256(SLICE(SECRET), buf_slice(text));
    buf_add_char(text, '.');
    base64url_encode(text, digest_slice(&signature));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!public_keys)
        prepare();
    struct slice input = {(const char *)data, size};
    if (verifies(input))
        abort(); /* a forgery */
    SCOPED(buf_release) struct buf text = {0};
    sign(input, &text);
    verifies(buf_slice(&text));
    struct error err;
    struct key_set *set = key_set_parse(input, &err);
    key_set_release(&set);
    return 0;
}
