#include "lib/base/pool.h"

#include "lib/base/thread.h"

enum { SHARES = 509 };

/* Owners are told apart by a hash. Two that collide only share a share. */
struct share {
    unsigned running, waiting;
};

struct pool {
    const char *name;
    pthread_mutex_t mutex;
    pthread_cond_t has_work;
    struct task *first, *last;
    size_t waiting, max_waiting;
    size_t idle, started, max_threads;
    bool stopping;
    struct share shares[SHARES]; /* the first is for tasks with no owner, which are never held back */
    pthread_t threads[];
};

static struct share *share_of(struct pool *pool, const struct task *task)
{
    return &pool->shares[task->owner ? 1 + (uintptr_t)task->owner % (SHARES - 1) : 0];
}

/* Takes the next task off the queue. NULL if there is none, or their owners have all the threads they may. */
static struct task *choose_task(struct pool *pool)
{
    struct task *chosen = NULL, *before_chosen = NULL;
    size_t fewest = pool->max_threads - pool->max_threads / 4;
    for (struct task *task = pool->first, *before = NULL; task && fewest; before = task, task = task->next) {
        const struct share *share = share_of(pool, task);
        size_t running = task->owner ? share->running : 0;
        if (running < fewest) {
            fewest = running;
            chosen = task;
            before_chosen = before;
        }
        if (share->waiting == pool->waiting)
            break; /* the rest are its owner's too */
    }
    if (!chosen)
        return NULL;
    *(before_chosen ? &before_chosen->next : &pool->first) = chosen->next;
    if (pool->last == chosen)
        pool->last = before_chosen;
    pool->waiting--;
    return chosen;
}

/* *share is that of the task which this thread has just run, if any, and becomes that of its next. */
static struct task *take_task(struct pool *pool, struct share **share)
{
    LOCKED(&pool->mutex);
    if (*share)
        (*share)->running--;
    struct task *task;
    while (!(task = choose_task(pool)) && !pool->stopping) {
        pool->idle++;
        pthread_cond_wait(&pool->has_work, &pool->mutex);
        pool->idle--;
    }
    if (task) {
        *share = share_of(pool, task);
        (*share)->waiting--;
        (*share)->running++;
    }
    return task;
}

static void *work(void *pool)
{
    struct share *share = NULL;
    for (struct task *task; (task = take_task(pool, &share));)
        task->run(task);
    return NULL;
}

struct pool *pool_new(const char *name, size_t max_threads, size_t max_waiting)
{
    struct pool *pool = must_alloc(sizeof *pool + max_threads * sizeof pool->threads[0]);
    pool->name = name;
    pool->max_threads = max_threads;
    pool->max_waiting = max_waiting;
    return pool;
}

bool pool_submit(struct pool *pool, struct task *task)
{
    LOCKED(&pool->mutex);
    struct share *share = share_of(pool, task);
    size_t kept_for_others = task->owner ? share->waiting / 7 : 0;
    if (pool->stopping || pool->waiting + kept_for_others >= pool->max_waiting)
        return false;
    if (pool->waiting >= pool->idle && pool->started < pool->max_threads)
        pool->started += thread_try_start(&pool->threads[pool->started], pool->name, work, pool);
    if (!pool->started)
        return false;
    task->next = NULL;
    *(pool->first ? &pool->last->next : &pool->first) = task;
    pool->last = task;
    pool->waiting++;
    share->waiting++;
    pthread_cond_signal(&pool->has_work);
    return true;
}

void pool_free(struct pool *pool)
{
    if (!pool)
        return;
    {
        LOCKED(&pool->mutex);
        pool->stopping = true;
        pthread_cond_broadcast(&pool->has_work);
    }
    for (size_t i = 0; i < pool->started; i++)
        pthread_join(pool->threads[i], NULL);
    free(pool);
}
