/* Issuers' published key sets (JWKS): fetched, refreshed and kept through outages. Threads: any. */
#pragma once

#include "lib/policy/token_rule.h"

/* Never changes. */
struct key_set {
    struct signing_key *keys;
    size_t count;

    /* The set's own. */
    _Atomic size_t references;
    struct arena arena;
};

/* Skips the keys that are not for signatures, and fails if none is left. */
struct key_set *key_set_parse(struct slice text, struct error *err);
void key_set_release(struct key_set **set); /* for SCOPED(); NULL is fine */

struct keyring *keyring_new(void);
void keyring_start(struct keyring *ring); /* allows fetching in the background */
void keyring_free(struct keyring *ring);

/* Finds or makes the feed for a rule's jwks_url, which lasts as long as the ring. `edition` grows with each
 * reload, and only the feeds of the newest one that is passed to keyring_settle() are kept fresh. */
struct key_feed *keyring_feed(struct keyring *ring, const struct token_rule *rule, uint64_t edition);
void keyring_settle(struct keyring *ring, uint64_t edition);

/* Changes whenever any feed's keys do. */
uint64_t keyring_version(const struct keyring *ring);

/* NULL until a fetch has succeeded. Ownership: key_set_release() it. */
struct key_set *key_feed_keys(struct key_feed *feed);

enum renewal {
    RENEWAL_NONE, /* there are no newer keys, or this asker has asked too often */
    RENEWAL_DONE,
    RENEWAL_MUST_WAIT,
    RENEWAL_BUSY, /* others have asked too often, so there is no telling for a second */
};

/* Asks for keys other than `seen`, which lack a token's. Anyone can send such a token, so fetches are
 * rationed for each `asker`, an address_hash(), and more loosely in all. Blocks only if `may_wait`. */
enum renewal key_feed_renew(struct key_feed *feed, const struct key_set *seen, uint64_t asker, bool may_wait);
