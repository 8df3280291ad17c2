/* Whether a record sent now would land: what probes find, and what real writes have met. Threads: any. */
#pragma once

#include "lib/gateway/gateway.h"

/* For a command: probes all sinks at once, and blocks. Gives {"status": "ok" or "failing", "sinks": [{"name",
 * "type", "ok", "error", ...}], "state": [{"name", "error"}]}, where "state" lists only what fails.
 * Ownership: the caller's. */
json_t *health_probe_sinks(struct gateway *gateway);

struct health *health_start(struct gateway *gateway);
void health_stop(struct health *health); /* NULL is fine */

/* The same report, from probes that are at most a moment old, so that callers cannot load the sinks. Blocks
 * for a bounded time: a probe that is overdue has failed. */
json_t *health_report(struct health *health);

/* As a background thread last found it. Real writes have no say here: a replica that is taken out of service
 * gets none that could show it to be well again. Never blocks. */
bool health_can_write_state(const struct health *health);
