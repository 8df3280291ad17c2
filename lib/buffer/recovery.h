/* What an earlier run left in a log's folder. */
#pragma once

#include "lib/buffer/backlog.h"
#include "lib/buffer/buffer.h"

/* For the log's new owner: makes the segments safe to rely on, tells the keeper of their keys, and sets
 * damage aside. What a failing disk keeps it from doing is left to the drain. */
bool recover_log(const struct backlog_config *config, struct arena *arena, struct segments *out,
                 struct error *err);

/* For anyone: what is still to deliver from the segments up to that number. */
bool measure_log(const char *folder, uint64_t last_segment, struct log_size *out, struct error *err);

/* For anyone: lowers *time_ms to the first arrival among the table's records that the log has. */
bool find_first_arrival(const char *folder, const char *table, int64_t *time_ms, struct error *err);
