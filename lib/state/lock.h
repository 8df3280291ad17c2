/* Named locks under state/, which keep a job or a log to one holder among threads and processes. */
#pragma once

#include "lib/base/error.h"

/* Returns a descriptor that holds the lock until it is closed or the process ends. Otherwise -1, with
 * ERROR_CONFLICT if someone else holds it. Never waits. */
int lock_take(const char *state_folder, const char *name, struct error *err);

/* The same for any number of holders at once, who keep lock_take() out. */
int lock_share(const char *state_folder, const char *name, struct error *err);
