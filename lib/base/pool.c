#include "lib/base/pool.h"

#include "lib/base/thread.h"

struct pool {
    const char *name;
    pthread_mutex_t mutex;
    pthread_cond_t has_work;
    struct task *first, *last;
    size_t waiting, most_waiting;
    size_t idle, started, most_threads;
    bool stopping;
    pthread_t threads[];
};

static struct task *take_task(struct pool *pool)
{
    LOCKED(&pool->mutex);
    while (!pool->first && !pool->stopping) {
        pool->idle++;
        pthread_cond_wait(&pool->has_work, &pool->mutex);
        pool->idle--;
    }
    struct task *task = pool->first;
    if (task) {
        pool->first = task->next;
        pool->waiting--;
    }
    return task;
}

static void *work(void *pool)
{
    for (struct task *task; (task = take_task(pool));)
        task->run(task);
    return NULL;
}

struct pool *pool_new(const char *name, size_t most_threads, size_t most_waiting)
{
    struct pool *pool = must_alloc(sizeof *pool + most_threads * sizeof pool->threads[0]);
    pool->name = name;
    pool->most_threads = most_threads;
    pool->most_waiting = most_waiting;
    return pool;
}

bool pool_submit(struct pool *pool, struct task *task)
{
    LOCKED(&pool->mutex);
    if (pool->stopping || pool->waiting >= pool->most_waiting)
        return false;
    if (pool->waiting >= pool->idle && pool->started < pool->most_threads)
        pool->started += thread_try_start(&pool->threads[pool->started], pool->name, work, pool);
    if (!pool->started)
        return false;
    task->next = NULL;
    *(pool->first ? &pool->last->next : &pool->first) = task;
    pool->last = task;
    pool->waiting++;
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
