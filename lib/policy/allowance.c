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
        int64_t left = policy->records_per_day - account_records(account, quota_day(now));
        add_item(allowance->policy, "records", "qw", policy->records_per_day, DAY_MS / SECOND_MS);
        add_item(allowance->state, "records", "rt", left > 0 ? left : 0, seconds_to_midnight(now));
    }
}

bool rate_take(struct caller *caller, struct instant now, struct error *err)
{
    struct rate rate = caller->client->policy->rate;
    struct pace *pace = &caller->client->account->pace;
    bool taken = !rate.burst || pace_take(pace, rate, now.steady_ns);
    state_allowance(caller, now);
    if (taken)
        return true;
    caller->refusal = "rate_exceeded";
    caller->allowance.retry_after_s = whole_seconds(pace_wait_ns(pace, rate, now.steady_ns));
    return fail(err, ERROR_THROTTLED, "this client's rate of %g requests a second is used up",
                (double)SECOND_NS / (double)rate.interval_ns);
}

bool quota_take(struct caller *caller, size_t records, struct instant now, struct error *err)
{
    int64_t max = caller->client->policy->records_per_day;
    if (!max || !records)
        return true;
    caller->quota_day = quota_day(now);
    bool taken = account_take(caller->client->account, caller->quota_day, (int64_t)records, max);
    state_allowance(caller, now);
    if (taken)
        return true;
    caller->refusal = "quota_exceeded";
    if ((int64_t)records > max)
        return fail(err, ERROR_TOO_LARGE,
                    "%zu records are more than this client's quota of %" PRId64 " a day", records, max);
    caller->allowance.retry_after_s = seconds_to_midnight(now);
    return fail(err, ERROR_THROTTLED,
                "this client's quota of %" PRId64
                " records a day has no room for %zu more until midnight UTC",
                max, records);
}

enum admission guard_take_quota(struct guard *guard, struct caller *caller, size_t records, bool may_wait,
                                struct error *err)
{
    (void)guard, (void)may_wait;
    return !caller->client->policy->records_per_day || quota_take(caller, records, instant_now(), err)
               ? ADMITTED
               : ADMISSION_REFUSED;
}

void guard_return_quota(struct guard *guard, const struct caller *caller, size_t records)
{
    (void)guard;
    if (caller->client->policy->records_per_day)
        account_give_back(caller->client->account, caller->quota_day, (int64_t)records);
}

struct holdings *client_holdings(const struct client *client)
{
    return &client->account->holdings;
}
