#include "lib/base/budget.h"

bool lease_grow(struct lease *lease, size_t bytes)
{
    if (!lease || !lease->budget)
        return true;
    struct budget *budget = lease->budget;
    lease->could_never_fit = bytes > budget->limit - lease->held;
    size_t used = __atomic_load_n(&budget->used, __ATOMIC_RELAXED);
    do {
        if (bytes > budget->limit - used)
            return false;
    } while (!__atomic_compare_exchange_n(&budget->used, &used, used + bytes, true, __ATOMIC_RELAXED,
                                          __ATOMIC_RELAXED));
    lease->held += bytes;
    return true;
}

void lease_shrink(struct lease *lease, size_t bytes)
{
    if (!lease || !lease->budget)
        return;
    lease->held -= bytes;
    __atomic_fetch_sub(&lease->budget->used, bytes, __ATOMIC_RELAXED);
}

bool lease_fail(const struct lease *lease, struct error *err)
{
    if (!lease || !lease->budget)
        return fail(err, ERROR_BUSY, "out of memory");
    if (lease->could_never_fit)
        return fail(err, ERROR_TOO_LARGE, "this body needs more memory than limits.memory_bytes (%zu) allows",
                    lease->budget->limit);
    return fail(err, ERROR_BUSY, "other requests hold all of limits.memory_bytes (%zu)",
                lease->budget->limit);
}
