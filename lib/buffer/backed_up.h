/* A log in a backup. The drain goes on after a backup is taken, so the backup's segments may since have been
 * delivered. Therefore a backup marks them, and the drain leaves a note in the sink's store as it finishes a
 * marked one. A restored segment that has such a note is not delivered again. All of this blocks. */
#pragma once

#include "lib/buffer/segment.h"

/* Is given each file, open, with its name within the log's folder. */
typedef bool log_file_taker(void *context, const char *name, int fd, struct error *err);

/* Hands over what makes a sound log, while its owner goes on writing and draining. */
bool log_back_up(const char *folder, log_file_taker *take, void *context, struct error *err);

struct restored_log {
    size_t delivered; /* segments that are known to have been */
    size_t waiting;   /* the others, which have these bytes, from this time on */
    uint64_t bytes;
    int64_t since_ms;
    bool has_set_aside;
};

/* Marks the segments in `folder` as restored. `store` is the sink's, and may be NULL or away. */
bool log_mark_restored(const char *folder, struct store *store, struct restored_log *out, struct error *err);

/* For the drain, with the same store. The first fails if a restored segment's note cannot be looked for. */
bool segment_was_delivered(const char *folder, const struct segment *segment, struct store *store, bool *out,
                           struct error *err);

/* True if it left a note. No failure of that holds up a drain. */
bool segment_note_delivered(const char *folder, const struct segment *segment, struct store *store);
void segment_unmark(const char *folder, const struct segment *segment);
