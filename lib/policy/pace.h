/* A token bucket in one word: the time at which it will be full again. Threads: any, with no lock. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define SECOND_NS INT64_C(1000000000)

/* One turn comes back every `interval_ns`, and up to `burst` are saved up. */
struct rate {
    int64_t interval_ns, burst;
};

/* Start from {0}, which is full. Times are on the steady clock. */
struct pace {
    _Atomic int64_t full_at_ns;
};

/* How long until there is a turn; 0 or less if there is one now. */
static inline int64_t pace_wait_ns(const struct pace *pace, struct rate rate, int64_t now_ns)
{
    return pace->full_at_ns - now_ns - (rate.burst - 1) * rate.interval_ns;
}

/* Takes a turn if there is one. */
static inline bool pace_take(struct pace *pace, struct rate rate, int64_t now_ns)
{
    int64_t seen = pace->full_at_ns, next;
    do {
        next = (seen > now_ns ? seen : now_ns) + rate.interval_ns;
        if (next - now_ns > rate.burst * rate.interval_ns)
            return false;
    } while (!atomic_compare_exchange_weak(&pace->full_at_ns, &seen, next));
    return true;
}

/* For turns that were taken elsewhere, which may be more than a burst. */
static inline void pace_hold_until(struct pace *pace, int64_t full_at_ns)
{
    int64_t seen = pace->full_at_ns;
    while (seen < full_at_ns && !atomic_compare_exchange_weak(&pace->full_at_ns, &seen, full_at_ns))
        continue;
}

static inline int64_t pace_turns_left(const struct pace *pace, struct rate rate, int64_t now_ns)
{
    int64_t wait_ns = pace_wait_ns(pace, rate, now_ns);
    int64_t turns = wait_ns > 0 ? 0 : 1 - wait_ns / rate.interval_ns;
    return turns < rate.burst ? turns : rate.burst;
}
