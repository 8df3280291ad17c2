/* When buckets were pulled, which the names of their files do not tell. */
#pragma once

#include <jansson.h>

#include "lib/state/state.h"

/* The table's buckets that began before that time and were not delivered by then, as an object from each
 * one's start, in decimal milliseconds, to true; or to null if the release that delivered it did not note
 * when. If it `only_looks`, it writes nothing. Blocks. Ownership: the caller's. */
json_t *pulls_find_late_buckets(struct state *state, const char *table, int64_t before_ms, bool only_looks,
                                struct error *err);
