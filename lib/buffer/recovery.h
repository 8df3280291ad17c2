/* What an earlier run left in a log's folder. */
#pragma once

#include "lib/buffer/backlog.h"

/* For the log's new owner: makes the segments safe to rely on, and tells the keeper of their receipts. */
bool recover_log(const struct backlog_config *config, struct arena *arena, struct segments *out,
                 struct error *err);

/* For anyone: the bytes still to deliver from the segments that were begun by that time. */
bool measure_log(const char *folder, int64_t begun_by_ms, uint64_t *bytes, struct error *err);
