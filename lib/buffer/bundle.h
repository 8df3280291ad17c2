/* Rolls a sealed segment into one file for each folder of the sink's layout. */
#pragma once

#include "lib/buffer/flush.h"

/* Plans the files and syncs the plan, unless there is one, then writes those that are still pending,
 * but for the tables that are or become blocked. */
bool bundle_ship(struct flush *flush, struct error *err);

/* Whether the entry is in a planned file that has been written. */
bool bundle_takes(const struct flush *flush, const struct parcel *parcel);
