/* The disk buffer: a sink that answers once a parcel is in its log, and drains the log into another sink. */
#pragma once

#include "lib/quarantine/quarantine.h"
#include "lib/sink/sink.h"

/* Reads a sink's "buffer" setting, true or an object, and touches no file. The result owns `wrapped`,
 * also on failure. Until it is started, it passes deliveries straight through, as commands want. */
struct sink *buffer_open(struct sink *wrapped, json_t *settings, const struct option_scope *scope,
                         const char *state_folder, struct error *err);

/* Takes the log's lock, recovers the log, and starts to drain it. */
bool buffer_start(struct sink *buffer, struct quarantine *quarantine, struct error *err);

/* Ends the drain, after which the quarantine is no longer used. The log still takes parcels. */
void buffer_stop_draining(struct sink *buffer);

/* Fails if state/ holds a backlog for a sink that is not among these, or that has no buffer now. */
bool buffer_check_orphans(const char *state_folder, struct sink *const *sinks, size_t count,
                          struct error *err);
