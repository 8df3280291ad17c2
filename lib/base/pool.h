/* Worker threads behind a bounded queue. Threads start as work needs them. One owner's tasks run in order,
 * and a free thread goes to the owner that has the fewest. No owner gets the last of the threads or of the
 * queue. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Lives inside the caller's own struct, which CONTAINER_OF finds again. */
struct task {
    void (*run)(struct task *task);
    const void *owner; /* on whose behalf it runs, only ever compared; may be NULL */
    struct task *next;
};

struct pool *pool_new(const char *name, size_t max_threads, size_t max_waiting);

/* False when the queue is full. Never blocks. Threads: any. */
bool pool_submit(struct pool *pool, struct task *task);

/* Runs what is queued, then frees the pool. NULL is fine. */
void pool_free(struct pool *pool);
