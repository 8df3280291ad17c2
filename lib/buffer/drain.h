/* The thread that delivers a backlog, oldest segment first, and retries for as long as it takes. A table
 * that fails is left behind for a while, and holds up no other. */
#pragma once

#include "lib/buffer/backlog.h"
#include "lib/quarantine/quarantine.h"

/* All of these are borrowed until drain_stop(). The drain delivers to the sink behind config->sink. */
struct drain *drain_start(const struct backlog_config *config, struct backlog *backlog,
                          struct quarantine *quarantine, bool gzip);

/* Waits for what is in flight, and saves its place. NULL is fine. */
void drain_stop(struct drain *drain);
