/* Small tools for threads. Every wait here runs on the steady clock. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "lib/base/alloc.h"

static inline pthread_mutex_t *mutex_acquire(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

static inline void mutex_release(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

/* Holds the mutex until the end of the scope. */
#define LOCKED(mutex) \
    SCOPED(mutex_release) __attribute__((unused)) pthread_mutex_t *held_ = mutex_acquire(mutex)

/* Starts a joinable thread that takes no signals. `name`, up to 15 characters, shows in top and gdb. */
bool thread_try_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/* For the threads that a start-up needs: like must_alloc(), it does not fail. */
pthread_t thread_start(const char *name, void *(*run)(void *), void *argument);

/* False once the deadline, a clock_steady_ms() value, has passed. */
bool cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, int64_t deadline_ms);

/* A flag that is set once and that threads wait for: "done", or "stop". Start from {0}. */
struct latch {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    _Atomic bool is_set;
};

/* A waiter may free the latch as soon as it sees it set. */
void latch_set(struct latch *latch);
bool latch_is_set(struct latch *latch);
void latch_wait(struct latch *latch);

/* A sleep that the latch cuts short. Returns whether it is set. */
bool latch_wait_for(struct latch *latch, int64_t duration_ms);

/* Calls tick(context) on a thread of its own, `period_ms` after the start and after each call's end. */
struct ticker *ticker_start(const char *name, int64_t period_ms, void (*tick)(void *context), void *context);

/* Brings the next call forward to now. Threads: any. */
void ticker_poke(struct ticker *ticker);

/* Waits for a call in progress, then frees the ticker. NULL is fine. */
void ticker_stop(struct ticker *ticker);

/* The wait before try number `attempt` + 1: doubling from `first_ms` up to `max_ms`, with jitter. */
int64_t backoff_ms(unsigned attempt, int64_t first_ms, int64_t max_ms);

/* The cores that this process may use. */
size_t core_count(void);
