/* Passes entries on to the sink as the parcels that they were, in order and many at a time. */
#pragma once

#include "lib/buffer/haul.h"

/* Sends one window of the entries from *offset on that no planned file takes. Moves *offset past those
 * that are done with, up to the first that failed, and sets *time_ms to the time of the last of them. */
bool relay_some(struct haul *haul, uint64_t *offset, int64_t *time_ms, struct error *err);
