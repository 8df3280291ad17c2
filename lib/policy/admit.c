/* The verdict on one request's credential, address and rate. */
#include "lib/policy/guard_private.h"

static const struct rate failure_rate = {.interval_ns = SECOND_NS, .burst = 60};

static struct pace *failures_from(struct guard *guard, const struct address *address)
{
    /* One IPv6 host commonly has a whole /64. */
    struct slice network = {(const char *)address->bytes, 8};
    return &guard->failures[slice_hash(network) % FAILURE_BUCKETS];
}

/* Returns the refusal, or NULL. */
static const char *judge_key(const struct policy_set *policies, struct slice secret, struct instant now,
                             struct caller *caller, struct last_use **use)
{
    /* The time taken tells a guesser nothing: only hashes are compared, and only after the map's own keyed
     * hash of them has matched. */
    struct digest hash = sha256(secret);
    const struct key_holder *holder = map_get(&policies->by_key, digest_slice(&hash));
    if (!holder)
        return "unknown_key";
    if (holder->contested)
        return "contested_credential";
    caller->client = holder->client;
    caller->key_id = holder->key->id;
    *use = holder->client->uses[holder->key - holder->client->policy->keys];
    if (now.wall_ms < holder->key->not_before_ms)
        return "key_not_yet_valid";
    return now.wall_ms >= holder->key->expires_ms ? "key_expired" : NULL;
}

/* Every failed login reads the same, so that it says nothing of what exists. */
static bool refuse_login(struct pace *failures, struct instant now, struct caller *caller, struct error *err)
{
    if (!failures || pace_take(failures, failure_rate, now.steady_ns))
        return fail(err, ERROR_UNAUTHENTICATED, "the credential is not valid");
    caller->allowance.retry_after_s = whole_seconds(pace_wait_ns(failures, failure_rate, now.steady_ns));
    return fail(err, ERROR_THROTTLED, "too many failed logins have come from this address");
}

static bool check_address(const struct address *address, struct caller *caller, struct error *err)
{
    const struct policy *policy = caller->client->policy;
    if (!policy->limits_addresses || networks_contain(&policy->allow_ips, address))
        return true;
    caller->refusal = "address_not_allowed";
    return fail(err, ERROR_DENIED, "this client may not call from the address %s", caller->address);
}

enum admission guard_admit_at(struct guard *guard, const struct policy_set *policies,
                              const struct attempt *attempt, struct instant now, struct caller *caller,
                              struct error *err)
{
    *caller = (struct caller){0};
    struct address address = address_of_caller(attempt->peer, attempt->forwarded_for, &guard->proxies);
    address_format(&address, caller->address);
    if (attempt->kind == CREDENTIAL_NONE || attempt->secret.len == 0) {
        caller->refusal = "no_credential";
        fail(err, ERROR_UNAUTHENTICATED, "send an API key in X-API-Key, or a token in Authorization: Bearer");
        return ADMISSION_REFUSED;
    }
    struct last_use *use = NULL;
    caller->refusal = attempt->kind == CREDENTIAL_KEY
                          ? judge_key(policies, attempt->secret, now, caller, &use)
                          : "unknown_issuer";
    if (!caller->refusal && client_is_suspended(caller->client, now))
        caller->refusal = "client_suspended";
    if (caller->refusal) {
        refuse_login(failures_from(guard, &address), now, caller, err);
        return ADMISSION_REFUSED;
    }
    if (!check_address(&address, caller, err))
        return ADMISSION_REFUSED;
    last_use_note(use, now.wall_ms / SECOND_MS);
    return rate_take(caller, now, err) ? ADMITTED : ADMISSION_REFUSED;
}

enum admission guard_admit(struct guard *guard, const struct policy_set *policies,
                           const struct attempt *attempt, struct caller *caller, struct error *err)
{
    return guard_admit_at(guard, policies, attempt, instant_now(), caller, err);
}
