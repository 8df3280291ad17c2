/* One client's policy file, read and checked. A policy never changes. Threads: any. */
#pragma once

#include "lib/base/digest.h"
#include "lib/base/map.h"
#include "lib/policy/address.h"
#include "lib/policy/expectation.h"
#include "lib/policy/pace.h"
#include "lib/policy/token_rule.h"
#include "lib/sender/webhook.h"

#define NEVER INT64_MAX

struct api_key {
    const char *id;
    struct digest hash;
    int64_t not_before_ms, expires_ms; /* 0 and NEVER when unset */
};

struct policy {
    const char *name, *path;
    struct digest version; /* of all that was read, to tell a change */
    const char *written;   /* the document before its secrets were put in; see policy_remains() */
    struct policy *whole;  /* the policy of which this is what remains, or NULL */

    struct api_key *keys;
    size_t key_count;
    struct token_rule *rules;
    size_t rule_count;
    struct api_key *certificates; /* each by its hash, or by that from subject_digest(); with no dates */
    size_t certificate_count;
    struct webhook *webhooks;
    size_t webhook_count;

    const struct sender *sender; /* NULL for a client that speaks the gateway's own protocol */
    int64_t created_ms;          /* 0 when unset */
    bool admin;
    struct map grants; /* a table's name in lower case -> its unsigned of enum grant bits */
    unsigned wildcard_grants;
    bool limits_addresses;
    struct networks allow_ips;
    struct rate rate;        /* zeros for none */
    int64_t records_per_day; /* 0 for no quota */

    struct expectation *expectations;
    size_t expectation_count;

    /* The policy's own. */
    _Atomic size_t references;
    struct arena arena;
};

/* Reads `document`, the content of the file at `path`, with its secrets in place. Errors are
 * ERROR_CONFIG. Ownership: policy_release() the result. */
struct policy *policy_read(const char *name, const char *path, json_t *document, struct error *err);

/* One entry of "certificates". `place` is its name if it has no "id". */
bool certificate_read(const struct option_scope *scope, json_t *entry, const char *place, struct api_key *out,
                      struct error *err);

struct policy *policy_ref(struct policy *policy);
void policy_release(struct policy **policy); /* for SCOPED(); NULL is fine */

unsigned policy_grants(const struct policy *policy, struct slice table);

/* The enum grant bit for "write", "read" or "download"; otherwise 0. */
unsigned grant_named(struct slice name);

/* {"meal": ["write"], ...}. Ownership: the caller's. */
json_t *policy_describe_grants(const struct policy *policy);
