/* One entry of a policy's "jwt" list: which tokens are this client's, and who must have signed them. */
#pragma once

#include "lib/config/options.h"
#include "lib/policy/signing_key.h"

/* Where an issuer publishes its keys. */
struct key_origin {
    const char *url, *ca_file;
    int64_t refresh_ms;
    bool is_loopback;
};

struct token_rule {
    const char *id, *issuer;
    struct strings audiences; /* a token needs one of them */
    const char *subject;      /* NULL for any */
    json_t *claims;           /* NULL for none */
    unsigned algorithms;      /* of algorithm_bit(); 0 leaves it to the key */

    struct key_origin jwks; /* if its `url` is NULL, `key` is the one key */
    struct signing_key key;
};

/* `id` is the default for the entry's own. The scope's arena holds all of *rule. */
bool token_rule_read(const struct option_scope *scope, json_t *entry, const char *id, struct token_rule *rule,
                     struct error *err);

/* Between them, these check all that a rule asks of a token's claims but the issuer and the subject. */
bool token_rule_has_audience(const struct token_rule *rule, const json_t *claims);
bool token_rule_has_claims(const struct token_rule *rule, const json_t *claims);

enum overlap {
    OVERLAP_NONE,
    OVERLAP_IN_LISTS, /* they differ only in claims that may hold several values, such as roles */
    OVERLAP_FULL,
};

/* Whether one token could match both. They must have one issuer, and not two different subjects. */
enum overlap token_rules_overlap(const struct token_rule *a, const struct token_rule *b);
