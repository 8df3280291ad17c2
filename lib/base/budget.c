#include "lib/base/budget.h"

#include <assert.h>

void reservation_assign(struct reservation *reservation, size_t *owner_held)
{
    assert(!reservation->owner_held);
    reservation->owner_held = owner_held;
    __atomic_fetch_add(owner_held, reservation->held, __ATOMIC_RELAXED);
}

/* What must stay free grows with what the owner holds, so each greedy owner leaves an eighth of what it
 * found. An owner's only reservation is never held back, so that a body which fits the budget can get in. */
static size_t kept_for_others(const struct reservation *reservation, size_t bytes)
{
    size_t owned = reservation->owner_held ? __atomic_load_n(reservation->owner_held, __ATOMIC_RELAXED) : 0;
    size_t kept = owned > reservation->held ? (owned + bytes) / 7 : 0;
    return kept < reservation->budget->limit ? kept : reservation->budget->limit;
}

bool reservation_grow(struct reservation *reservation, size_t bytes)
{
    if (!reservation || !reservation->budget)
        return true;
    struct budget *budget = reservation->budget;
    size_t ceiling = budget->limit - kept_for_others(reservation, bytes);
    size_t used = __atomic_load_n(&budget->used, __ATOMIC_RELAXED);
    do {
        if (bytes > (used < ceiling ? ceiling - used : 0)) {
            reservation->could_never_fit = bytes > budget->limit - reservation->held;
            return false;
        }
    } while (!__atomic_compare_exchange_n(&budget->used, &used, used + bytes, true, __ATOMIC_RELAXED,
                                          __ATOMIC_RELAXED));
    reservation->held += bytes;
    if (reservation->owner_held)
        __atomic_fetch_add(reservation->owner_held, bytes, __ATOMIC_RELAXED);
    return true;
}

void reservation_shrink(struct reservation *reservation, size_t bytes)
{
    if (!reservation || !reservation->budget)
        return;
    reservation->held -= bytes;
    if (reservation->owner_held)
        __atomic_fetch_sub(reservation->owner_held, bytes, __ATOMIC_RELAXED);
    __atomic_fetch_sub(&reservation->budget->used, bytes, __ATOMIC_RELAXED);
}

bool reservation_fail(const struct reservation *reservation, struct error *err)
{
    if (!reservation || !reservation->budget)
        return fail(err, ERROR_BUSY, "out of memory");
    if (reservation->could_never_fit)
        return fail(err, ERROR_TOO_LARGE, "this body needs more memory than limits.memory_bytes (%zu) allows",
                    reservation->budget->limit);
    return fail(err, ERROR_BUSY, "other requests hold too much of limits.memory_bytes (%zu)",
                reservation->budget->limit);
}
