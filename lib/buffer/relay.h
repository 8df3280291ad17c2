/* Passes entries on to the sink as the parcels that they were, in order and many at a time. */
#pragma once

#include "lib/buffer/flush.h"

/* Sends one window of the entries from *offset on that are still owed and that no written file has, and moves
 * *offset and the checkpoint past it. A table that fails is blocked, and stays behind in the checkpoint.
 * Sets *time_ms to the time of the last entry that is done with. */
bool relay_some(struct flush *flush, uint64_t *offset, int64_t *time_ms, struct error *err);
