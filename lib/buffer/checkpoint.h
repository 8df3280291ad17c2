/* What the drain has done with the oldest segment, and what it is about to do: checkpoint.json. */
#pragma once

#include "lib/buffer/segment.h"

/* A file to make from a segment. It holds the entries of its routes, in the order of the log. */
struct planned_file {
    const char *key;
    bool gzip;
    json_t *routes; /* a list of strings */
    enum file_state { FILE_PENDING, FILE_WRITTEN, FILE_REFUSED } state;
};

/* Start from {0}; end with checkpoint_release(). */
struct checkpoint {
    struct arena arena;
    struct segment segment; /* with a plan, its size is where the files end */
    uint64_t delivered;     /* every entry before this offset is done with */
    bool has_plan;
    struct planned_file *files;
    size_t file_count;
};

/* What was saved for this segment, or a fresh start. A checkpoint of a later release is ERROR_CONFIG. */
bool checkpoint_load(const char *folder, const struct segment *segment, struct checkpoint *out,
                     struct error *err);
bool checkpoint_save(const char *folder, const struct checkpoint *checkpoint, struct error *err);
void checkpoint_release(struct checkpoint *checkpoint);
