/* A segment's seal is a file beside it that says how much of the segment was acknowledged, and under which
 * keys. Without it a segment that is cut short would pass for a torn write, and one that is deleted would
 * never be missed. Nothing is acknowledged on its strength, so a write to it that fails is let pass. */
#pragma once

#include "lib/buffer/receipts.h"
#include "lib/buffer/segment.h"

/* Start from {.fd = -1}; end with seal_close(). Threads: one at a time. */
struct seal {
    int fd;
    uint64_t size;
};

void seal_open(struct seal *seal, const char *folder, const struct segment *segment);

/* Records the keys of a group that is durable, and whose first entry is at `offset`. */
void seal_add_keys(struct seal *seal, const struct delivery *group, uint64_t offset);

/* Records that the segment is sound up to `end` and, if `is_final`, that nothing after that counts. */
void seal_close(struct seal *seal, uint64_t end, bool is_final);

/* Sets segment->acknowledged, and corrects segment->size by it. False if the segment has no seal. */
bool seal_read(const char *folder, struct segment *segment);

/* Has the keeper forget, for good and once only, the keys of the entries that lay in that extent. */
bool seal_forget_keys(const char *folder, const struct segment *segment, struct extent lost,
                      struct receipt_keeper *keeper, const char *sink, struct error *err);
