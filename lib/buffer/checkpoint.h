/* What the drain has done with a segment, and what it is about to do. That is checkpoint.json for the oldest,
 * and a file beside the segment for one that the drain took up while an older one waited. */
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
    uint64_t delivered;     /* every entry before this offset is done with, except that... */
    json_t *behind;         /* ...the tables that are keys here are done with only up to their own offsets */
    const char *path;
    bool was_damaged;
    bool has_plan;
    struct planned_file *files;
    size_t file_count;
};

/* What was saved for this segment, or a fresh start. A checkpoint of a later release is ERROR_CONFIG. */
bool checkpoint_load(const char *folder, const struct segment *segment, bool is_oldest,
                     struct checkpoint *out, struct error *err);
bool checkpoint_save(const struct checkpoint *checkpoint, struct error *err);
void checkpoint_release(struct checkpoint *checkpoint);

/* The offset before which every table is done with, leaving out those that are keys of `except`. */
uint64_t checkpoint_floor(const struct checkpoint *checkpoint, const json_t *except);
