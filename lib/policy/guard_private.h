/* The inside of the guard, for the rest of lib/policy and its tests. */
#pragma once

#include "lib/policy/accounts.h"
#include "lib/policy/guard.h"
#include "lib/policy/policy_private.h"

enum { FAILURE_BUCKETS = 1 << 14 };

struct guard {
    struct arena arena;
    struct networks proxies;
    int64_t leeway_ms;
    struct keyring *keyring;
    struct token_cache *tokens;
    struct accounts *accounts;
    struct ticker *saver;
    bool save_is_failing;
    uint64_t edition; /* of the policy set that was adopted last */

    /* Failed logins, by a hash of the address. A collision costs little, as no good credential is refused. */
    struct pace failures[FAILURE_BUCKETS];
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
    bool must_wait;  /* no verdict yet */
    bool lacks_keys; /* none is possible: the issuer's keys cannot be fetched now */
};

/* How far the judging of a token may go. */
struct effort {
    bool may_compute; /* otherwise only a token that is already verified is judged */
    bool may_wait;
    const struct address *asker; /* whose ration pays for fetching unknown keys; NULL fetches none */
};

struct verdict judge_token(struct guard *guard, const struct policy_set *policies, struct slice text,
                           struct effort effort, int64_t now_ms);

/* Whether the text is a token that claims an issuer whom some policy names. */
bool token_is_for(const struct policy_set *policies, struct slice text);

/* guard_admit() and guard_take_quota(), at a given time. */
enum admission guard_admit_at(struct guard *guard, const struct policy_set *policies,
                              const struct attempt *attempt, struct instant now, struct caller *caller,
                              struct error *err);
bool quota_take(struct caller *caller, size_t records, struct instant now, struct error *err);

/* Counts a request against the caller's rate, and fills in its allowance. */
bool rate_take(struct caller *caller, struct instant now, struct error *err);

static inline int64_t whole_seconds(int64_t duration_ns)
{
    return duration_ns > 0 ? (duration_ns + SECOND_NS - 1) / SECOND_NS : 1;
}
