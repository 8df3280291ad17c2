#include "lib/base/budget.h"

void lease_assign(struct lease *lease, size_t *owner_held)
{
    lease->owner_held = owner_held;
    __atomic_fetch_add(owner_held, lease->held, __ATOMIC_RELAXED);
}

/* What must stay free grows with what the owner holds, so each greedy owner leaves an eighth of what it
 * found. An owner's only lease is never held back, so that a body which fits the budget can get in. */
static size_t kept_for_others(const struct lease *lease, size_t bytes)
{
    size_t owned = lease->owner_held ? __atomic_load_n(lease->owner_held, __ATOMIC_RELAXED) : 0;
    size_t kept = owned > lease->held ? (owned + bytes) / 7 : 0;
    return kept < lease->budget->limit ? kept : lease->budget->limit;
}

bool lease_grow(struct lease *lease, size_t bytes)
{
    if (!lease || !lease->budget)
        return true;
    struct budget *budget = lease->budget;
    size_t ceiling = budget->limit - kept_for_others(lease, bytes);
    size_t used = __atomic_load_n(&budget->used, __ATOMIC_RELAXED);
    do {
        if (bytes > (used < ceiling ? ceiling - used : 0)) {
            lease->could_never_fit = bytes > budget->limit - lease->held;
            return false;
        }
    } while (!__atomic_compare_exchange_n(&budget->used, &used, used + bytes, true, __ATOMIC_RELAXED,
                                          __ATOMIC_RELAXED));
    lease->held += bytes;
    if (lease->owner_held)
        __atomic_fetch_add(lease->owner_held, bytes, __ATOMIC_RELAXED);
    return true;
}

void lease_shrink(struct lease *lease, size_t bytes)
{
    if (!lease || !lease->budget)
        return;
    lease->held -= bytes;
    if (lease->owner_held)
        __atomic_fetch_sub(lease->owner_held, bytes, __ATOMIC_RELAXED);
    __atomic_fetch_sub(&lease->budget->used, bytes, __ATOMIC_RELAXED);
}

bool lease_fail(const struct lease *lease, struct error *err)
{
    if (!lease || !lease->budget)
        return fail(err, ERROR_BUSY, "out of memory");
    if (lease->could_never_fit)
        return fail(err, ERROR_TOO_LARGE, "this body needs more memory than limits.memory_bytes (%zu) allows",
                    lease->budget->limit);
    return fail(err, ERROR_BUSY, "other requests hold too much of limits.memory_bytes (%zu)",
                lease->budget->limit);
}
