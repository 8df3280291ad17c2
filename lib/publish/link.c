/* Links to extracts: the store's own if it can sign, and otherwise the gateway's. */
#include "lib/publish/private.h"

#include <openssl/crypto.h>
#include <openssl/rand.h>

#include "lib/base/clock.h"
#include "lib/base/encode.h"

static const char *read_secret(const struct publisher *publisher, struct arena *arena, struct error *err)
{
    struct digest random;
    if (RAND_bytes(random.bytes, sizeof random.bytes) != 1) {
        fail(err, ERROR_UNAVAILABLE, "no random bytes can be had");
        return NULL;
    }
    SCOPED(db_release) struct db *db = publisher_db(publisher, err);
    return db && list_set_fact(db, "link_secret", digest_to_hex(random).text, false, err)
               ? list_fact(db, "link_secret", arena, err)
               : NULL;
}

static struct digest_hex signature_of(const char *secret, const char *path, const char *expires)
{
    SCOPED(heap_release) char *claim = must_printf("landfall-link-1\n%s\n%s", expires, path);
    return digest_to_hex(hmac_sha256(slice_of(secret), slice_of(claim)));
}

static bool sign(struct publisher *publisher, const char *path, const char *expires, struct digest_hex *out,
                 struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    LOCKED(&publisher->mutex);
    if (!publisher->link_secret) {
        const char *secret = publisher->settings.link_secret ? publisher->settings.link_secret
                                                             : read_secret(publisher, &arena, err);
        if (!secret)
            return false;
        publisher->link_secret = must_strdup(secret);
    }
    *out = signature_of(publisher->link_secret, path, expires);
    return true;
}

/* A command takes the address from the server, which alone knows the port if it was left to chance.
 * Replicas all take that of the last to start, or each would send the portal its own. */
const char *link_base(const struct publisher *publisher, struct db *db, struct arena *arena,
                      struct error *err)
{
    const struct settings *settings = publisher->gateway->settings;
    bool has_own = publisher->public_url && (settings->public_url || !publisher->gateway->state->fleet);
    const char *base = has_own ? publisher->public_url : list_fact(db, "public_url", arena, err);
    if (base && !*base)
        return arena_printf(arena, "%s://%s", settings->tls.certificate ? "https" : "http", settings->listen);
    return base;
}

static bool sign_here(struct publisher *publisher, struct db *db, const char *key, struct arena *arena,
                      struct link *out, struct error *err)
{
    /* Dated by the clock that will judge it. */
    int64_t expires_ms = clock_latest_ms() + publisher->settings.link_lifetime_ms;
    int64_t expires_s = (expires_ms + SECOND_MS - 1) / SECOND_MS;
    const char *expires = arena_printf(arena, "%lld", (long long)expires_s);
    const char *base = link_base(publisher, db, arena, err);
    struct digest_hex signature;
    if (!base || !sign(publisher, key + strlen(EXTRACTS_FOLDER "/"), expires, &signature, err))
        return false;
    /* A key is made of a UUID, a CKAN name and hex digits, none of which needs encoding. */
    out->url = arena_printf(arena, "%s/%s?expires=%s&signature=%s", base, key, expires, signature.text);
    return true;
}

bool link_make(struct publisher *publisher, struct db *db, const char *key, struct arena *arena,
               struct link *out, struct error *err)
{
    SCOPED(buf_release) struct buf url = {0};
    out->expires_ms = clock_now_ms() + publisher->settings.link_lifetime_ms;
    if (!store_sign(publisher->store, key, &out->expires_ms, &url, err))
        return err->kind == ERROR_UNSUPPORTED && sign_here(publisher, db, key, arena, out, err);
    out->url = arena_text(arena, buf_slice(&url));
    return buf_check(&url, err);
}

static bool has_old_signature(struct publisher *publisher, const struct signed_link *link)
{
    LOCKED(&publisher->mutex);
    for (size_t i = 0; i < json_array_size(publisher->old_link_secrets); i++) {
        const char *secret = json_string_value(json_array_get(publisher->old_link_secrets, i));
        struct digest_hex expected = signature_of(secret, link->path, link->expires);
        if (CRYPTO_memcmp(expected.text, link->signature, sizeof expected.text) == 0)
            return true;
    }
    return false;
}

static bool check_link(struct publisher *publisher, const struct signed_link *link, struct error *err)
{
    int64_t expires_s;
    struct digest_hex expected;
    bool is_whole = publisher->store && slice_to_int(slice_of(link->expires), &expires_s) &&
                    slice_of(link->signature).len == sizeof expected.text - 1;
    if (is_whole && !sign(publisher, link->path, link->expires, &expected, err))
        return false;
    if (!is_whole || (CRYPTO_memcmp(expected.text, link->signature, sizeof expected.text) != 0 &&
                      !has_old_signature(publisher, link)))
        return fail(err, ERROR_DENIED, "this link's signature is not valid");
    return clock_latest_ms() / SECOND_MS < expires_s ||
           fail(err, ERROR_DENIED, "this link has expired; the portal has the current one");
}

struct store *publisher_follow(struct publisher *publisher, const struct signed_link *link,
                               struct arena *arena, struct store_entry *out, struct error *err)
{
    const char *key = arena_printf(arena, EXTRACTS_FOLDER "/%s", link->path);
    if (!check_link(publisher, link, err))
        return NULL;
    if (store_stat(publisher->store, key, out, err)) {
        out->key = key;
        return publisher->store;
    }
    if (err->kind == ERROR_NOT_FOUND)
        fail(err, ERROR_NOT_FOUND, "this extract has been replaced or withdrawn");
    return NULL;
}
