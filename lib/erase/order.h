/* From what was asked for to an erasure. It only computes. */
#pragma once

#include "lib/erase/job.h"

/* All of it lives in the arena. */
struct order_reading {
    struct strings tables;   /* that have a subject, by their own names */
    struct slice *spellings; /* each value, and what the tables' transforms would make of it */
    size_t spelling_count;
    size_t usual_count; /* the first so many do for a block, which sees records before they are hashed */
};

bool order_read(const struct erasure_order *order, const struct catalog *catalog, struct arena *arena,
                struct order_reading *out, struct error *err);

/* The status of an erasure that has not begun, with what it will not reach. Ownership: the caller's. */
json_t *order_first_status(const struct erasure_order *order, const struct eraser *eraser,
                           const struct catalog *catalog, const struct order_reading *reading,
                           const struct uuid *id);
