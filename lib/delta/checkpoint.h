/* A snapshot as a Parquet file, with a row for each action. */
#pragma once

#include "lib/delta/snapshot.h"

/* Applies a checkpoint, or one part of it. */
bool delta_checkpoint_read(struct snapshot *snapshot, struct slice file, struct error *err);

/* Writes the same actions, or those of one part, as edit() leaves them. Fields that we do not know are lost.
 */
bool delta_checkpoint_edit(struct slice file, void (*edit)(void *context, json_t *action), void *context,
                           struct buf *out, struct error *err);

/* Leaves out what has expired by `now_ms`. */
bool delta_checkpoint_write(const struct snapshot *snapshot, int64_t now_ms, struct buf *file, int64_t *rows,
                            struct error *err);
