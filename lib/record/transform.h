/* A table's "transform": what is dropped, hashed and stamped after validation. Threads: any. */
#pragma once

#include "lib/config/options.h"
#include "lib/record/reader.h"

/* Ownership: the scope's arena. */
const struct transform *transform_read(json_t *settings, const struct option_scope *scope, struct error *err);

/* Whether it drops or hashes anything, so that the quarantine holds what `incoming` must not. */
bool transform_hides_data(const struct transform *transform);

struct stamp {
    const char *id, *client;
    int64_t time_ms;
};

/* Appends the record as compact JSON, with no newline. What is not named keeps its bytes. */
void transform_apply(const struct transform *transform, const struct record *record,
                     const struct stamp *stamp, struct buf *out);
