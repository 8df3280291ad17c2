#include "lib/base/thread.h"

#include <sched.h>
#include <signal.h>

#include "lib/base/clock.h"

bool thread_try_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    bool started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_setname_np(*thread, name);
    return started;
}

pthread_t thread_start(const char *name, void *(*run)(void *), void *argument)
{
    pthread_t thread;
    must_have(thread_try_start(&thread, name, run, argument) ? &thread : NULL);
    return thread;
}

bool cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, int64_t deadline_ms)
{
    struct timespec deadline = {deadline_ms / SECOND_MS, deadline_ms % SECOND_MS * 1000000};
    return pthread_cond_clockwait(cond, mutex, CLOCK_MONOTONIC, &deadline) == 0;
}

void latch_set(struct latch *latch)
{
    LOCKED(&latch->mutex);
    latch->is_set = true;
    pthread_cond_broadcast(&latch->changed);
}

bool latch_is_set(struct latch *latch)
{
    if (!latch->is_set)
        return false;
    LOCKED(&latch->mutex); /* waits for the setter to let go, since the caller may now free it */
    return true;
}

void latch_wait(struct latch *latch)
{
    LOCKED(&latch->mutex);
    while (!latch->is_set)
        pthread_cond_wait(&latch->changed, &latch->mutex);
}

bool latch_wait_for(struct latch *latch, int64_t duration_ms)
{
    int64_t deadline = clock_steady_ms() + duration_ms;
    LOCKED(&latch->mutex);
    while (!latch->is_set && cond_wait_until(&latch->changed, &latch->mutex, deadline))
        continue;
    return latch->is_set;
}

struct ticker {
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool poked, stopping;
    int64_t period_ms;
    void (*tick)(void *context);
    void *context;
};

static bool await_tick(struct ticker *ticker)
{
    int64_t deadline = clock_steady_ms() + ticker->period_ms;
    LOCKED(&ticker->mutex);
    while (!ticker->poked && !ticker->stopping && cond_wait_until(&ticker->changed, &ticker->mutex, deadline))
        continue;
    ticker->poked = false;
    return !ticker->stopping;
}

static void *run_ticker(void *argument)
{
    struct ticker *ticker = argument;
    while (await_tick(ticker))
        ticker->tick(ticker->context);
    return NULL;
}

struct ticker *ticker_start(const char *name, int64_t period_ms, void (*tick)(void *context), void *context)
{
    struct ticker *ticker = must_alloc(sizeof *ticker);
    *ticker = (struct ticker){.period_ms = period_ms, .tick = tick, .context = context};
    ticker->thread = thread_start(name, run_ticker, ticker);
    return ticker;
}

static void raise_flag(struct ticker *ticker, bool *flag)
{
    LOCKED(&ticker->mutex);
    *flag = true;
    pthread_cond_signal(&ticker->changed);
}

void ticker_poke(struct ticker *ticker)
{
    raise_flag(ticker, &ticker->poked);
}

void ticker_stop(struct ticker *ticker)
{
    if (!ticker)
        return;
    raise_flag(ticker, &ticker->stopping);
    pthread_join(ticker->thread, NULL);
    free(ticker);
}

int64_t backoff_ms(unsigned attempt, int64_t first_ms, int64_t max_ms)
{
    int64_t ceiling = first_ms;
    for (; attempt && ceiling < max_ms; attempt--)
        ceiling *= 2;
    ceiling = ceiling < max_ms ? ceiling : max_ms;
    return ceiling - arc4random_uniform((uint32_t)(ceiling / 2 + 1));
}

size_t core_count(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (size_t)CPU_COUNT(&allowed) : 1;
}
