/* Runs jobs at the times of their cron expressions, each on a thread of its own, so that no job waits for
 * another or overlaps itself. Firings that pass during a run become one more run. */
#pragma once

#include "lib/base/thread.h"
#include "lib/schedule/cron.h"

/* It should return soon after `stop` is set. */
typedef void scheduled_fn(void *context, struct latch *stop);

/* Threads: these three are for the one that owns the scheduler. */
struct scheduler *scheduler_new(void);
void scheduler_add(struct scheduler *scheduler, const struct cron *cron, scheduled_fn *run, void *context);

/* Sets `stop`, and waits for the runs in progress. NULL is fine. */
void scheduler_free(struct scheduler *scheduler);
