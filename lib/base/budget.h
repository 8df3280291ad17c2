/* What requests in flight may hold between them: memory (limits.memory_bytes), or connections. */
#pragma once

#include "lib/base/error.h"

struct budget {
    size_t limit;
    size_t used; /* changed atomically */
};

/* The totals of one client's reservations. */
struct holdings {
    size_t memory, connections;
};

/* One request's share. Threads: one at a time. A NULL reservation, or one with no budget, allows everything.
 */
struct reservation {
    struct budget *budget;
    size_t held;
    size_t *owner_held;   /* see reservation_assign(); changed atomically */
    bool could_never_fit; /* why the last reservation_grow() failed */
};

/* Counts the reservation, from now on, in the total of one client's reservations. A client with several
 * cannot take the last of what the others have left, so that no few clients can starve the rest. Call it at
 * most once. */
void reservation_assign(struct reservation *reservation, size_t *owner_held);

bool reservation_grow(struct reservation *reservation, size_t bytes);
void reservation_shrink(struct reservation *reservation, size_t bytes);

/* Explains a failed allocation under this reservation, as ERROR_TOO_LARGE or ERROR_BUSY. Returns false. */
bool reservation_fail(const struct reservation *reservation, struct error *err);
