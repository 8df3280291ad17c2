/* The verdict on one request's credential, address and rate. */
#include "lib/policy/guard_private.h"
#include "lib/policy/token.h"

/* The first row that finds a credential judges the request. */
static const struct authenticator *const authenticators[] = {
    &jwt_authenticator,        &key_authenticator,   &sender_key_authenticator,
    &bearer_key_authenticator, &basic_authenticator, &certificate_authenticator,
};
_Static_assert(COUNT_OF(authenticators) <= MAX_AUTHENTICATORS, "an attempt has no room for them all");

enum { KEYS_RETRY_AFTER_S = 5 };

static const struct rate failure_rate = {.interval_ns = SECOND_NS, .burst = 60};

static struct pace *failures_from(struct guard *guard, const struct address *address)
{
    return &guard->failures[address_hash(address) % FAILURE_BUCKETS];
}

static bool is_from_another_site(const struct attempt *attempt)
{
    return slice_in_words(attempt_header(attempt, "Sec-Fetch-Site"), "cross-site same-site", slice_equal);
}

void attempt_read(struct attempt *attempt, struct arena *arena)
{
    for (size_t i = 0; i < COUNT_OF(authenticators); i++) {
        if (authenticators[i]->is_ambient && is_from_another_site(attempt))
            continue;
        attempt->credentials[i] = authenticators[i]->find(attempt, arena);
        if (attempt->credentials[i].len && !authenticators[i]->is_foreign)
            break;
    }
    const char *hops = NULL;
    for (size_t i = 0; i < attempt->headers.count; i++) {
        const struct field *field = &attempt->headers.items[i];
        if (strcasecmp(field->name, "X-Forwarded-For") == 0)
            hops = hops ? arena_printf(arena, "%s,%s", hops, field->value) : field->value;
    }
    attempt->forwarded_for = slice_of(hops);
}

/* The first row from `row` on that has found a credential, or the count of rows. */
static size_t next_found(const struct attempt *attempt, size_t row)
{
    while (row < COUNT_OF(authenticators) && !attempt->credentials[row].len)
        row++;
    return row;
}

static bool is_foreign(struct login login, size_t row)
{
    login.credential = login.attempt->credentials[row];
    return authenticators[row]->is_foreign && authenticators[row]->is_foreign(&login);
}

bool attempt_has_credential(const struct attempt *attempt, const struct policy_set *policies)
{
    for (size_t row = 0; (row = next_found(attempt, row)) < COUNT_OF(authenticators); row++)
        if (!authenticators[row]->is_ambient ||
            !is_foreign((struct login){.policies = policies, .attempt = attempt}, row))
            return true;
    return false;
}

static struct verdict authenticate(struct login login)
{
    const struct attempt *attempt = login.attempt;
    if (attempt->signer)
        return webhook_judge(&login);
    size_t row = next_found(attempt, 0), other = row;
    if (row == COUNT_OF(authenticators))
        return (struct verdict){.refusal = "no_credential"};
    do
        other = next_found(attempt, other + 1);
    while (other < COUNT_OF(authenticators) && is_foreign(login, other));
    if (other < COUNT_OF(authenticators) && is_foreign(login, row))
        row = other;
    login.credential = attempt->credentials[row];
    return authenticators[row]->judge(&login);
}

static const struct sender *sender_of(const struct attempt *attempt, const struct verdict *verdict)
{
    if (!attempt->brings_records)
        return NULL;
    if (verdict->client && !verdict->refusal)
        return verdict->sender ?: verdict->client->policy->sender;
    return attempt->signer ? NULL : sender_showing_key(attempt);
}

size_t *guard_note_stranger(struct guard *guard, const struct attempt *attempt, struct caller *caller)
{
    struct address address = address_of_caller(attempt->peer, attempt->forwarded_for, &guard->proxies);
    address_format(&address, caller->address);
    return &guard->strangers_held[address_hash(&address) % STRANGER_BUCKETS];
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
    if (!attempt->signer && next_found(attempt, 0) == COUNT_OF(authenticators)) {
        caller->refusal = "no_credential";
        fail(err, ERROR_UNAUTHENTICATED, "send an API key in X-API-Key, or a token in Authorization: Bearer");
        return ADMISSION_REFUSED;
    }
    struct pace *failures = failures_from(guard, &address);
    /* Signatures are slow to check, so tokens from an address that keeps failing go off the loop. */
    bool may_compute = attempt->may_wait || pace_turns_left(failures, failure_rate, now.steady_ns) > 1;
    struct verdict verdict = authenticate(
        (struct login){guard, policies, attempt, .now = now, .presented_ms = now.wall_ms,
                       .may_compute = may_compute, .may_wait = attempt->may_wait, .asker = &address});
    if (verdict.must_wait)
        return ADMISSION_MUST_WAIT;
    caller->sender = sender_of(attempt, &verdict);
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
    struct verdict verdict = authenticate((struct login){guard, policies, attempt, .now = now,
                                                         .presented_ms = admitted_ms, .may_compute = true});
    if (!verdict.refusal && verdict.client->account != caller->client->account)
        verdict.refusal = "contested_credential"; /* it has passed to another client */
    caller->sender = sender_of(attempt, &verdict);
    return check_login(&verdict, failures_from(guard, &address), now, caller, err) &&
           check_address(&address, caller, err);
}
