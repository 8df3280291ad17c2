/* A log in use: a thread that commits arriving parcels in groups, and the segments that await the drain.
 * Threads: any, but the calls for the drain come from one. */
#pragma once

#include "lib/buffer/column_files.h"
#include "lib/buffer/key_keeper.h"
#include "lib/buffer/segment.h"
#include "lib/receipts/receipts.h"

struct backlog_config {
    struct sink *sink; /* in whose name deliveries end */
    const char *folder, *state_folder;
    int64_t flush_ms, file_bytes, max_bytes;
    struct key_keeper *keys;       /* may be NULL */
    struct receipts *receipts;     /* may be NULL */
    struct column_finder *columns; /* may be NULL */
};

/* Says what has become of an entry, for its request's receipt. `file` may be NULL. Blocks. */
static inline void note_entry(const struct backlog_config *config, const struct parcel *entry,
                              enum receipt_state state, const char *file)
{
    if (entry->zone == ZONE_INCOMING)
        receipts_note_in_bulk(config->receipts,
                              &(struct receipt_note){&entry->origin, entry->table, config->sink->name, file,
                                                     state, entry->records});
}

/* The segment that the drain has come to, as far as it is durable. */
struct backlog_front {
    struct segment segment;
    bool sealed; /* it will grow no more */
    bool is_oldest, is_newest;
};

struct backlog_status {
    uint64_t bytes; /* not yet delivered */
    int64_t age_ms; /* of the oldest of them */
    bool accepting;
    struct error error; /* why not */
};

/* Takes over segments that an earlier run left, which must be synced. `config` outlives the backlog. */
struct backlog *backlog_start(const struct backlog_config *config, struct segments found);

/* Ends every delivery in flight, and frees the backlog. The drain must have stopped. NULL is fine. */
void backlog_close(struct backlog *backlog);

/* Never blocks. Ends in OUTCOME_BUFFERED or OUTCOME_RETRY. */
void backlog_append(struct backlog *backlog, struct delivery *delivery);

struct backlog_status backlog_status(struct backlog *backlog);

/* Seals the open segment whatever its age, and cuts a pause of the drain short. */
void backlog_hurry(struct backlog *backlog);

/* Ends the drain's waits, now and from now on. */
void backlog_dismiss(struct backlog *backlog);

enum backlog_turn { TURN_SEGMENT, TURN_RETRY, TURN_DISMISSED };

/* The rest is for the drain. This waits for a sealed segment or, if `eager`, for any entry that it has not
 * seen. A segment is sealed for its age only here, so that while the drain is busy segments grow to their
 * full size. If `retry_ms`, a time on the steady clock, is not 0, the wait also ends then or on a hurry. */
enum backlog_turn backlog_await(struct backlog *backlog, bool eager, int64_t retry_ms,
                                struct backlog_front *front);
void backlog_pause(struct backlog *backlog, int64_t duration_ms);

/* The front is delivered up to an entry of this time. */
void backlog_advance(struct backlog *backlog, uint64_t offset, int64_t time_ms);

/* The front is gone; or it stays, and the drain is done with it until backlog_rewind(). */
void backlog_drop_front(struct backlog *backlog);
void backlog_pass_front(struct backlog *backlog, const struct backlog_front *front);
void backlog_rewind(struct backlog *backlog);

/* Names, as the keys of an object, tables that cannot be delivered. They are refused before the log is quite
 * full, so that the others still have room. */
void backlog_set_failing(struct backlog *backlog, json_t *tables, bool only_these);

/* Frees the room that is held for the drain, if the disk is short of it; and takes that room back. */
bool backlog_spend_reserve(struct backlog *backlog);
void backlog_keep_reserve(struct backlog *backlog);
