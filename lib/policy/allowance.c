/* Rates and quotas, and how the RateLimit headers state them. */
#include <inttypes.h>
#include <stdio.h>

#include "lib/policy/guard_private.h"

static int64_t seconds_to_midnight(struct instant now)
{
    return (DAY_MS - (now.wall_ms - now.step_ms) % DAY_MS + SECOND_MS - 1) / SECOND_MS;
}

/* Adds `"name";a=1;b=2` to a header's list. */
static void add_item(char list[static ALLOWANCE_SIZE], const char *name, const char keys[static 2],
                     int64_t first, int64_t second)
{
    size_t used = strlen(list);
    snprintf(list + used, ALLOWANCE_SIZE - used, "%s\"%s\";%c=%" PRId64 ";%c=%" PRId64, used ? ", " : "",
             name, keys[0], first, keys[1], second);
}

int64_t quota_used(struct account *account, struct instant now)
{
    return (account->shares ? share_records : account_records)(account, quota_day(now));
}

static void state_allowance(struct caller *caller, struct instant now)
{
    const struct policy *policy = caller->client->policy;
    struct account *account = caller->client->account;
    struct allowance *allowance = &caller->allowance;
    allowance->policy[0] = allowance->state[0] = '\0';
    struct rate rate = policy->rate;
    if (rate.burst) {
        /* The window is the time that a whole burst takes to come back. */
        int64_t window_s = whole_seconds(rate.burst * rate.interval_ns);
        int64_t left = pace_turns_left(&account->pace, rate, now.steady_ns);
        int64_t reset_ns = left ? account->pace.full_at_ns - now.steady_ns
                                : pace_wait_ns(&account->pace, rate, now.steady_ns);
        add_item(allowance->policy, "requests", "qw", window_s * SECOND_NS / rate.interval_ns, window_s);
        add_item(allowance->state, "requests", "rt", left, whole_seconds(reset_ns));
    }
    if (policy->records_per_day) {
        int64_t left = policy->records_per_day - quota_used(account, now);
        add_item(allowance->policy, "records", "qw", policy->records_per_day, DAY_MS / SECOND_MS);
        add_item(allowance->state, "records", "rt", left > 0 ? left : 0, seconds_to_midnight(now));
    }
}

bool rate_take(struct caller *caller, struct instant now, struct error *err)
{
    struct rate rate = caller->client->policy->rate;
    struct account *account = caller->client->account;
    struct pace *pace = &account->pace;
    bool taken = !rate.burst || pace_take(pace, rate, now.steady_ns);
    if (rate.burst && taken && account->shares)
        share_note_turn(account, now.steady_ns);
    state_allowance(caller, now);
    if (taken)
        return true;
    caller->refusal = "rate_exceeded";
    caller->allowance.retry_after_s = whole_seconds(pace_wait_ns(pace, rate, now.steady_ns));
    return fail(err, ERROR_THROTTLED, "this client's rate of %g requests a second is used up",
                (double)SECOND_NS / (double)rate.interval_ns);
}

static void refuse_over_quota(struct caller *caller, size_t records, struct instant now, struct error *err)
{
    int64_t max = caller->client->policy->records_per_day;
    caller->refusal = "quota_exceeded";
    if ((int64_t)records > max) {
        error_set(err, ERROR_TOO_LARGE, "%zu records are more than this client's quota of %" PRId64 " a day",
                  records, max);
        return;
    }
    caller->allowance.retry_after_s = seconds_to_midnight(now);
    error_set(err, ERROR_THROTTLED,
              "this client's quota of %" PRId64 " records a day has no room for %zu more until midnight UTC",
              max, records);
}

enum admission quota_take(struct caller *caller, size_t records, struct instant now, bool may_wait,
                          struct error *err)
{
    struct account *account = caller->client->account;
    int64_t max = caller->client->policy->records_per_day;
    if (!max || !records)
        return ADMITTED;
    int64_t day = caller->quota_day = quota_day(now);
    enum share_outcome outcome;
    if (account->shares)
        outcome = share_take(account, day, (int64_t)records, may_wait);
    else
        outcome = account_take(account, day, (int64_t)records, max) ? SHARE_TAKEN : SHARE_USED_UP;
    if (outcome == SHARE_MUST_WAIT)
        return ADMISSION_MUST_WAIT;
    state_allowance(caller, now);
    if (outcome == SHARE_USED_UP)
        refuse_over_quota(caller, records, now, err);
    else if (outcome == SHARE_UNAVAILABLE)
        error_set(err, ERROR_BUSY, "this client's quota cannot be counted just now");
    return outcome == SHARE_TAKEN ? ADMITTED : ADMISSION_REFUSED;
}

enum admission guard_take_quota(struct guard *guard, struct caller *caller, size_t records, bool may_wait,
                                struct error *err)
{
    (void)guard;
    return caller->client->policy->records_per_day ? quota_take(caller, records, instant_now(), may_wait, err)
                                                   : ADMITTED;
}

void guard_return_quota(struct guard *guard, const struct caller *caller, size_t records)
{
    (void)guard;
    struct account *account = caller->client->account;
    if (caller->client->policy->records_per_day)
        (account->shares ? share_give_back : account_give_back)(account, caller->quota_day, (int64_t)records);
}

struct holdings *client_holdings(const struct client *client)
{
    return &client->account->holdings;
}
