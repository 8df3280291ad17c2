/* The memory that requests in flight may hold between them (limits.memory_bytes). */
#pragma once

#include "lib/base/error.h"

struct budget {
    size_t limit;
    size_t used; /* changed atomically */
};

/* One request's share. Threads: one at a time. A NULL lease, or one with no budget, allows everything. */
struct lease {
    struct budget *budget;
    size_t held;
    size_t *owner_held;   /* see lease_assign(); changed atomically */
    bool could_never_fit; /* why the last lease_grow() failed */
};

/* Counts the lease, from now on, in the total of one client's leases. The end of the budget is kept from a
 * client that holds much in several of them, so that it cannot starve the others. Call it at most once. */
void lease_assign(struct lease *lease, size_t *owner_held);

bool lease_grow(struct lease *lease, size_t bytes);
void lease_shrink(struct lease *lease, size_t bytes);

/* Explains a failed allocation under this lease, as ERROR_TOO_LARGE or ERROR_BUSY. Returns false. */
bool lease_fail(const struct lease *lease, struct error *err);
