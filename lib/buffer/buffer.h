/* The disk buffer: a sink that answers once a parcel is in its log, and drains the log into another sink. */
#pragma once

#include "lib/buffer/column_files.h"
#include "lib/buffer/key_keeper.h"
#include "lib/quarantine/quarantine.h"
#include "lib/receipts/receipts.h"
#include "lib/sink/sink.h"

/* Reads a sink's "buffer" setting, true or an object, and touches no file. The result owns `wrapped`,
 * also on failure. Until it is started, it passes deliveries straight through, as commands want. */
struct sink *buffer_open(struct sink *wrapped, json_t *settings, const struct option_scope *scope,
                         const char *state_folder, struct error *err);

/* Call it before the start. The keeper is used by deliveries that have a key tag, and by the drain. */
void buffer_keep_keys(struct sink *sink, struct key_keeper *keeper);

/* Likewise. Only the drain uses the finder. */
void buffer_find_columns(struct sink *sink, struct column_finder *finder);

/* Likewise. They hear of what the log holds at the start, and of what becomes of each entry. */
void buffer_give_receipts(struct sink *sink, struct receipts *receipts);

/* Takes the log's lock, recovers the log, and starts to drain it. ERROR_CONFLICT if it has an owner. */
bool buffer_start(struct sink *sink, struct quarantine *quarantine, struct error *err);

/* Ends the drain, if there is one, after which the quarantine is no longer used. The log still takes
 * parcels. */
void buffer_stop_draining(struct sink *sink);

/* Asks the log's owner, in whichever process, to deliver what it has without waiting for its age. */
bool buffer_hurry(struct sink *sink, struct error *err);

/* For how long after its first request a file may take more. */
int64_t buffer_flush_ms(struct sink *sink);

struct log_size {
    uint64_t bytes;        /* still to deliver */
    uint64_t last_segment; /* the number of the newest that was counted */
};

#define ALL_SEGMENTS UINT64_MAX

/* Of the segments on disk up to that number, whoever owns them. */
bool buffer_measure(struct sink *sink, uint64_t last_segment, struct log_size *out, struct error *err);

/* Lowers *time_ms to the first arrival among the table's records on disk, whoever owns them. */
bool buffer_first_arrival(struct sink *sink, const char *table, int64_t *time_ms, struct error *err);

/* Fails while the buffer has set anything aside that an operator has not yet seen to. */
bool buffer_check_losses(struct sink *sink, struct error *err);

/* Fails if state/ holds a backlog for a sink that is not among these, or that has no buffer now. */
bool buffer_check_orphans(const char *state_folder, struct sink *const *sinks, size_t count,
                          struct error *err);
