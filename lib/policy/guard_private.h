/* The inside of the guard, for the rest of lib/policy and its tests. */
#pragma once

#include "lib/policy/guard.h"
#include "lib/policy/policy_private.h"
#include "lib/policy/shares.h"

enum { FAILURE_BUCKETS = 1 << 14, STRANGER_BUCKETS = 1 << 10 };

struct guard {
    struct arena arena;
    struct networks proxies;
    int64_t leeway_ms;
    struct keyring *keyring;
    struct token_cache *tokens;
    struct accounts *accounts;
    struct shares *shares; /* NULL without a fleet */
    struct ticker *saver;
    int64_t load_at_ms;
    bool save_is_failing;
    uint64_t edition; /* of the policy set that was adopted last */

    /* Failed logins, by a hash of the address. A collision costs little, as no good credential is refused. */
    struct pace failures[FAILURE_BUCKETS];
    size_t strangers_held[STRANGER_BUCKETS]; /* likewise by address */
};

/* Both clocks, read once for a request. */
struct instant {
    int64_t wall_ms, steady_ns;
    int64_t step_ms; /* how far the wall clock is ahead of the trusted time */
};

static inline struct instant instant_now(void)
{
    struct clock_reading now = clock_read();
    return (struct instant){now.wall_ms, clock_steady_us() * 1000, now.wall_ms - now.trusted_ms};
}

/* Setting the clock refills no quota. */
static inline int64_t quota_day(struct instant now)
{
    return (now.wall_ms - now.step_ms) / DAY_MS;
}

/* Nor does setting it back revive a key. */
static inline int64_t latest_ms(struct instant now)
{
    return now.step_ms < 0 ? now.wall_ms - now.step_ms : now.wall_ms;
}

static inline bool client_is_suspended(const struct client *client, struct instant now)
{
    return now.steady_ns / 1000000 >= client->suspend_at_ms;
}

/* What a credential proves. */
struct verdict {
    const char *refusal;         /* NULL for a good one */
    const struct client *client; /* these three are known for a genuine one, even if it has expired */
    const char *key_id;
    struct last_use *use;
    const struct sender *sender; /* if the credential says which; otherwise the policy does */
    bool must_wait;              /* no verdict yet */
    bool lacks_keys;             /* none is possible: the issuer's keys cannot be fetched now */
};

/* One credential, put to its authenticator. */
struct login {
    struct guard *guard;
    const struct policy_set *policies;
    const struct attempt *attempt;
    struct slice credential;
    struct instant now;
    int64_t presented_ms; /* when it came: a token does not expire during its own request */
    bool may_compute;     /* otherwise a signature that has not been verified yet means `must_wait` */
    bool may_wait;
    const struct address *asker; /* whose ration pays for fetching unknown keys; NULL fetches none */
};

/* One way to name the client from a request's head. The rows are in admit.c. Threads: any. */
struct authenticator {
    /* Its credential, in the head or in the arena; empty if there is none. */
    struct slice (*find)(const struct attempt *attempt, struct arena *arena);

    /* Optional. A proxy in front may add a credential of its own, which says nothing about the caller. If
     * this says so, a later row's credential that is not foreign is judged instead, where there is one. */
    bool (*is_foreign)(const struct login *login);

    /* A browser shows it unasked, so it counts for nothing in a request that another site has caused. */
    bool is_ambient;

    /* Blocks only if `may_wait`. */
    struct verdict (*judge)(const struct login *login);
};

extern const struct authenticator jwt_authenticator, key_authenticator, sender_key_authenticator,
    bearer_key_authenticator, basic_authenticator, certificate_authenticator;

/* For an attempt with a signer. */
struct verdict webhook_judge(const struct login *login);

/* The sender in whose own place the request shows a key, or NULL. */
const struct sender *sender_showing_key(const struct attempt *attempt);

/* Trimmed; empty if absent. */
static inline struct slice attempt_header(const struct attempt *attempt, const char *name)
{
    return slice_trim(slice_of(fields_find(attempt->headers, name, strcasecmp)));
}

/* What follows the scheme in the Authorization header; empty for another scheme. */
static inline struct slice attempt_authorization(const struct attempt *attempt, struct slice scheme)
{
    struct slice rest = attempt_header(attempt, "Authorization"), first;
    return slice_split(&rest, ' ', &first) && slice_equal_nocase(first, scheme) ? slice_trim(rest)
                                                                                : SLICE("");
}

/* guard_admit() and guard_take_quota(), at a given time. */
enum admission guard_admit_at(struct guard *guard, const struct policy_set *policies,
                              const struct attempt *attempt, struct instant now, struct caller *caller,
                              struct error *err);
enum admission quota_take(struct caller *caller, size_t records, struct instant now, bool may_wait,
                          struct error *err);

int64_t quota_used(struct account *account, struct instant now);

/* Counts a request against the caller's rate, and fills in its allowance. */
bool rate_take(struct caller *caller, struct instant now, struct error *err);

static inline int64_t whole_seconds(int64_t duration_ns)
{
    return duration_ns > 0 ? (duration_ns + SECOND_NS - 1) / SECOND_NS : 1;
}
