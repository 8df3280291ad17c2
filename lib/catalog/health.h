/* Whether the sinks take writes, and whether state/ does. Threads: any. */
#pragma once

#include "lib/catalog/gateway.h"

/* Probes all sinks at once, and blocks. Gives {"status": "ok" or "failing", "sinks": [{"name", "type", "ok",
 * "error", ...}]}. Ownership: the caller's. */
json_t *health_probe_sinks(struct gateway *gateway);

struct health *health_start(struct gateway *gateway);
void health_stop(struct health *health); /* NULL is fine */

/* A probe that is at most a moment old, so that callers cannot load the sinks. Blocks. */
json_t *health_of_sinks(struct health *health);

/* As a background thread last found it. Never blocks. */
bool health_can_write_state(const struct health *health);
