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
};

struct key_holder {
    const struct client *client;
    const struct api_key *key;
    bool contested; /* another policy has the same key */
};

struct policy_set {
    struct client *clients;
    size_t count;
    struct map by_name; /* -> struct client */
    struct map by_key;  /* a key's hash -> struct key_holder */
    uint64_t serial;    /* no two sets of one process share it */

    _Atomic size_t references;
    struct arena arena;
};

/* Logs how `set` differs from `previous`. */
void policy_log_changes(const struct policy_set *previous, const struct policy_set *set);
