/* The verdict on one request's credential, address and rate. */
#include "lib/policy/guard_private.h"
#include "lib/policy/token.h"

enum { KEYS_RETRY_AFTER_S = 5 };

static const struct rate failure_rate = {.interval_ns = SECOND_NS, .burst = 60};

static struct pace *failures_from(struct guard *guard, const struct address *address)
{
    return &guard->failures[address_hash(address) % FAILURE_BUCKETS];
}

static struct verdict judge_key(const struct policy_set *policies, struct slice secret, int64_t now_ms)
{
    /* The time taken tells a guesser nothing: only hashes are compared, and only after the map's own keyed
     * hash of them has matched. */
    struct digest hash = sha256(secret);
    const struct key_holder *holder = map_get(&policies->by_key, digest_slice(&hash));
    if (!holder || holder->contested)
        return (struct verdict){.refusal = holder ? "contested_credential" : "unknown_key"};
    const struct api_key *key = holder->key;
    return (struct verdict){
        .client = holder->client,
        .key_id = key->id,
        .use = holder->client->uses[key - holder->client->policy->keys],
        .refusal = now_ms >= key->expires_ms     ? "key_expired"
                   : now_ms < key->not_before_ms ? "key_not_yet_valid"
                                                 : NULL,
    };
}

/* A proxy in front may add a token of its own, which says nothing about the caller. */
static struct slice deciding_key(const struct policy_set *policies, const struct attempt *attempt)
{
    if (attempt->kind == CREDENTIAL_KEY)
        return attempt->secret;
    return attempt->spare_key.len && !token_is_for(policies, attempt->secret) ? attempt->spare_key
                                                                              : SLICE("");
}

/* Every failed login reads the same, so that it says nothing of what exists. */
static bool check_login(const struct verdict *verdict, struct pace *failures, struct instant now,
                        struct caller *caller, struct error *err)
{
    caller->client = verdict->client;
    caller->key_id = verdict->key_id;
    caller->refusal = verdict->refusal;
    if (verdict->lacks_keys) {
        caller->refusal = "signing_keys_unavailable";
        caller->allowance.retry_after_s = KEYS_RETRY_AFTER_S;
        return fail(err, ERROR_UNAVAILABLE, "the issuer's signing keys could not be fetched");
    }
    if (!caller->refusal && client_is_suspended(caller->client, now))
        caller->refusal = "client_suspended";
    if (!caller->refusal)
        return true;
    /* What is not even a token is no guess, and cost nothing to refuse. */
    if (caller->refusal == token_malformed || pace_take(failures, failure_rate, now.steady_ns))
        return fail(err, ERROR_UNAUTHENTICATED, "the credential is not valid");
    caller->allowance.retry_after_s = whole_seconds(pace_wait_ns(failures, failure_rate, now.steady_ns));
    return fail(err, ERROR_THROTTLED,
                "the credential is not valid, and too many such have come from this address");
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
    struct pace *failures = failures_from(guard, &address);
    /* Signatures are slow to check, so tokens from an address that keeps failing go off the loop. */
    bool may_compute = attempt->may_wait || pace_turns_left(failures, failure_rate, now.steady_ns) > 1;
    struct effort effort = {may_compute, attempt->may_wait, &address};
    struct slice key = deciding_key(policies, attempt);
    struct verdict verdict = key.len ? judge_key(policies, key, latest_ms(now))
                                     : judge_token(guard, policies, attempt->secret, effort, now.wall_ms);
    if (verdict.must_wait)
        return ADMISSION_MUST_WAIT;
    if (!check_login(&verdict, failures, now, caller, err) || !check_address(&address, caller, err))
        return ADMISSION_REFUSED;
    last_use_note(verdict.use, now.wall_ms / SECOND_MS);
    return rate_take(caller, now, err) ? ADMITTED : ADMISSION_REFUSED;
}

enum admission guard_admit(struct guard *guard, const struct policy_set *policies,
                           const struct attempt *attempt, struct caller *caller, struct error *err)
{
    return guard_admit_at(guard, policies, attempt, instant_now(), caller, err);
}

bool guard_confirm(struct guard *guard, const struct policy_set *policies, const struct attempt *attempt,
                   int64_t admitted_ms, struct caller *caller, struct error *err)
{
    struct instant now = instant_now();
    struct address address = address_of_caller(attempt->peer, attempt->forwarded_for, &guard->proxies);
    struct slice key = deciding_key(policies, attempt);
    struct verdict verdict = key.len ? judge_key(policies, key, latest_ms(now))
                                     : judge_token(guard, policies, attempt->secret,
                                                   (struct effort){.may_compute = true}, admitted_ms);
    if (!verdict.refusal && verdict.client->account != caller->client->account)
        verdict.refusal = "contested_credential"; /* it has passed to another client */
    return check_login(&verdict, failures_from(guard, &address), now, caller, err) &&
           check_address(&address, caller, err);
}
