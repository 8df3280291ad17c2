/* A log is a folder of segments, and a segment a file of entries. Its name gives its place in the log, the
 * time when it was begun, the marker that starts each of its entries, and the version of the format. */
#pragma once

#include "lib/buffer/entry.h"
#include "lib/buffer/key_keeper.h"

struct segment {
    uint64_t number;
    struct uuid id;
    uint64_t size;         /* that it should have: the file may have lost its end, or be gone */
    uint64_t acknowledged; /* as far as is known. A crash can have torn only what comes after. */
};

/* A run of a segment's bytes. */
struct extent {
    uint64_t start, end;
};

static inline uint64_t extent_size(struct extent extent)
{
    return extent.end - extent.start;
}

struct segments {
    struct segment *items;
    size_t count;
};

struct segment_name {
    char text[80];
};

struct segment_name segment_name(const struct segment *segment);
char *segment_path(const char *folder, const struct segment *segment); /* free() it */

/* The files beside a segment have its name, with another ending. */
#define SEAL_ENDING ".seal"
#define CHECKPOINT_ENDING ".checkpoint"
char *segment_side_path(const char *folder, const struct segment *segment, const char *ending);

/* The random end of the id. No sender knows it, so no body can pose as an entry after a damaged stretch. */
static inline const char *segment_marker(const struct segment *segment)
{
    return segment->id.text + UUID_LENGTH - ENTRY_MARKER_BYTES;
}

/* Oldest first, with those of which only the seal is left. No such folder is none. A segment in another
 * format is ERROR_CONFIG. */
bool segments_list(const char *folder, struct arena *arena, struct segments *out, struct error *err);

/* A segment's seal is a file beside it that says how much of the segment was acknowledged, and under which
 * keys. Without it a segment that is cut short would pass for a torn write, and one that is deleted would
 * never be missed. Nothing is acknowledged on its strength, so a write to it that fails is let pass.
 * Start from {.fd = -1}; end with seal_close(). Threads: one at a time. */
struct seal {
    int fd;
    uint64_t size;
};

void seal_open(struct seal *seal, const char *folder, const struct segment *segment);

/* Records the keys of a group that is durable, and whose first entry is at `offset`. */
void seal_add_keys(struct seal *seal, const struct delivery *group, uint64_t offset);

/* Records that the segment is sound up to `end` and, if `is_final`, that nothing after that counts. */
void seal_close(struct seal *seal, uint64_t end, bool is_final);

/* Has the keeper forget, for good and once only, the keys of the entries that lay in that extent. */
bool seal_forget_keys(const char *folder, const struct segment *segment, struct extent lost,
                      struct key_keeper *keeper, const char *sink, struct error *err);
