/* Writes groups of parcels to the end of one segment. Threads: one at a time; calls block. */
#pragma once

#include "lib/buffer/segment.h"

/* Start from {.folder = ..., .fd = -1, .seal.fd = -1}; end with appender_close(). */
struct appender {
    const char *folder;
    int fd;                 /* -1 between segments */
    struct segment segment; /* its size counts only what is durable. The next one's number follows on. */
    ino_t inode;
    bool was_restored; /* its file had been deleted. It must be closed before the next commit. */
    struct seal seal;
    struct buf pending;
    json_t *saved_columns; /* its keys are the ids that this segment's entries name */
};

/* Writes the deliveries' parcels, beginning a segment if none is open, and syncs once. On failure none of
 * them counts, and the segment is closed: a second sync could succeed with the data lost. */
bool appender_commit(struct appender *appender, const struct delivery *group, struct error *err);

/* Ends the segment, and seals it. The appender may be used again. */
void appender_close(struct appender *appender);
