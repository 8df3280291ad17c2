/* What requests in flight may hold between them: memory (limits.memory_bytes), or connections. */
#pragma once

#include "lib/base/error.h"

struct budget {
    size_t limit;
    size_t used; /* changed atomically */
};

/* The totals of one client's leases. */
struct holdings {
    size_t memory, connections;
};

/* One request's share. Threads: one at a time. A NULL lease, or one with no budget, allows everything. */
struct lease {
    struct budget *budget;
    size_t held;
    size_t *owner_held;   /* see lease_assign(); changed atomically */
    bool could_never_fit; /* why the last lease_grow() failed */
};

/* Counts the lease, from now on, in the total of one client's leases. A client with several cannot take the
 * last of what the others have left, so that no few clients can starve the rest. Call it at most once. */
void lease_assign(struct lease *lease, size_t *owner_held);

bool lease_grow(struct lease *lease, size_t bytes);
void lease_shrink(struct lease *lease, size_t bytes);

/* Explains a failed allocation under this lease, as ERROR_TOO_LARGE or ERROR_BUSY. Returns false. */
bool lease_fail(const struct lease *lease, struct error *err);
