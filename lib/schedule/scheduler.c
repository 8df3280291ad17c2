#include "lib/schedule/scheduler.h"

#include <sys/param.h>

#include "lib/base/clock.h"

/* Waits run on the steady clock and schedules on the wall clock, which may be set meanwhile. */
#define LONGEST_WAIT_MS (30 * SECOND_MS)

struct job {
    struct cron cron;
    scheduled_fn *run;
    void *context;
    struct latch *stop;
    pthread_t thread;
    struct job *next;
};

struct scheduler {
    struct latch stop;
    struct job *jobs;
};

/* Waits for the first time that is due after `last_ms`. False if stopped first. */
static bool await_next(const struct job *job, int64_t last_ms)
{
    for (int64_t due_ms, now_ms = clock_now_ms();; now_ms = clock_now_ms()) {
        last_ms = MIN(last_ms, now_ms); /* or a run under a clock that was ahead would put off all others */
        if (!cron_next(&job->cron, last_ms, &due_ms))
            return false;
        if (now_ms >= due_ms)
            return !latch_is_set(job->stop);
        if (latch_wait_for(job->stop, MIN(due_ms - now_ms, LONGEST_WAIT_MS)))
            return false;
    }
}

static void *run_job(void *argument)
{
    struct job *job = argument;
    int64_t began_ms = clock_now_ms();
    while (await_next(job, began_ms)) {
        began_ms = clock_now_ms();
        job->run(job->context, job->stop);
    }
    return NULL;
}

struct scheduler *scheduler_new(void)
{
    return must_alloc(sizeof(struct scheduler));
}

void scheduler_add(struct scheduler *scheduler, const struct cron *cron, scheduled_fn *run, void *context)
{
    struct job *job = must_alloc(sizeof *job);
    *job = (struct job){*cron, run, context, &scheduler->stop, .next = scheduler->jobs};
    job->thread = thread_start("schedule", run_job, job);
    scheduler->jobs = job;
}

void scheduler_free(struct scheduler *scheduler)
{
    if (!scheduler)
        return;
    latch_set(&scheduler->stop);
    for (struct job *each = scheduler->jobs, *next; each; each = next) {
        next = each->next;
        pthread_join(each->thread, NULL);
        free(each);
    }
    free(scheduler);
}
