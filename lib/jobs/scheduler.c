#include "lib/jobs/scheduler.h"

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

/* False if stopped first. */
static bool wait_until(struct latch *stop, int64_t due_ms)
{
    for (int64_t left_ms; (left_ms = due_ms - clock_now_ms()) > 0;)
        if (latch_wait_for(stop, left_ms < LONGEST_WAIT_MS ? left_ms : LONGEST_WAIT_MS))
            return false;
    return !latch_is_set(stop);
}

static void *keep_appointment(void *argument)
{
    struct appointment *appointment = argument;
    int64_t began_ms = clock_now_ms(), due_ms;
    while (cron_next(&appointment->cron, began_ms, &due_ms) && wait_until(appointment->stop, due_ms)) {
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
