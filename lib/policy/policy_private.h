/* The inside of a policy set, for the rest of lib/policy. */
#pragma once

#include "lib/base/clock.h"
#include "lib/policy/policy.h"
#include "lib/policy/policy_file.h"

#define BROKEN_POLICY_GRACE_MS (5 * MINUTE_MS)

struct client {
    struct policy *policy;
    int64_t suspend_at_ms; /* on the steady clock; NEVER unless this is a broken file's last good version */

    /* From guard_adopt(). */
    struct account *account;
    struct last_use **uses; /* one for each key, and then one for each token rule */
    struct last_use **certificate_uses, **webhook_uses;
    struct key_feed **feeds; /* one for each token rule; NULL where it has its own key */
};

struct key_holder {
    const struct client *client;
    const struct api_key *key;
    bool contested; /* another policy has the same key */
};

struct rule_holder {
    const struct client *client;
    const struct token_rule *rule;
    const struct rule_holder *next;
};

struct issuer {
    struct map by_subject; /* -> struct rule_holder */
    const struct rule_holder *any_subject;
};

struct policy_set {
    struct client *clients;
    size_t count;
    struct map by_name;        /* -> struct client */
    struct map by_key;         /* a key's hash -> struct key_holder */
    struct map by_certificate; /* the same for a certificate's, or its subject's */
    struct map by_issuer;      /* -> struct issuer */
    struct digest digest;
    uint64_t serial; /* no two sets of one process share it */

    struct named_file *named_files;
    int64_t retry_at_ms; /* on the steady clock; NEVER unless a read failed */

    _Atomic size_t references;
    struct arena arena;
};

/* As much of `last` as is still in `text`, its file's broken content. Ownership: policy_release() it. */
struct policy *policy_remains(struct policy *last, struct slice text);

/* The list of rules for that subject, which may be NULL, and for any. */
const struct rule_holder *issuer_rules(const struct issuer *issuer, const char *subject);
