#include "lib/schedule/scheduler.h"

#include <sys/param.h>

#include "lib/base/clock.h"

/* Waits run on the steady clock and schedules on the wall clock, which may be set meanwhile. */
#define LONGEST_WAIT_MS (30 * SECOND_MS)

struct appointment {
    struct cron cron;
    scheduled_fn *run;
    void *context;
    struct latch *stop;
    pthread_t thread;
    struct appointment *next;
};

struct scheduler {
    struct latch stop;
    struct appointment *appointments;
};

/* Waits for the first time that is due after `last_ms`. False if stopped first. */
static bool await_next(const struct appointment *appointment, int64_t last_ms)
{
    for (int64_t due_ms, now_ms = clock_now_ms();; now_ms = clock_now_ms()) {
        last_ms = MIN(last_ms, now_ms); /* or a run under a clock that was ahead would put off all others */
        if (!cron_next(&appointment->cron, last_ms, &due_ms))
            return false;
        if (now_ms >= due_ms)
            return !latch_is_set(appointment->stop);
        if (latch_wait_for(appointment->stop, MIN(due_ms - now_ms, LONGEST_WAIT_MS)))
            return false;
    }
}

static void *keep_appointment(void *argument)
{
    struct appointment *appointment = argument;
    int64_t began_ms = clock_now_ms();
    while (await_next(appointment, began_ms)) {
        began_ms = clock_now_ms();
        appointment->run(appointment->context, appointment->stop);
    }
    return NULL;
}

struct scheduler *scheduler_new(void)
{
    return must_alloc(sizeof(struct scheduler));
}

void scheduler_add(struct scheduler *scheduler, const struct cron *cron, scheduled_fn *run, void *context)
{
    struct appointment *appointment = must_alloc(sizeof *appointment);
    *appointment =
        (struct appointment){*cron, run, context, &scheduler->stop, .next = scheduler->appointments};
    appointment->thread = thread_start("schedule", keep_appointment, appointment);
    scheduler->appointments = appointment;
}

void scheduler_free(struct scheduler *scheduler)
{
    if (!scheduler)
        return;
    latch_set(&scheduler->stop);
    for (struct appointment *each = scheduler->appointments, *next; each; each = next) {
        next = each->next;
        pthread_join(each->thread, NULL);
        free(each);
    }
    free(scheduler);
}
