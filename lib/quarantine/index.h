/* A SQLite index of the quarantine, which makes listing, grouping and capping quick. The store is the truth:
 * the index can be deleted, and a refresh rebuilds it. Threads: any. */
#pragma once

#include "lib/sink/sink.h"

/* Beside a kept body: that a replay has begun, and that it has ended. */
#define CLAIM_SUFFIX ".claim.json"
#define REPLAYED_SUFFIX ".replayed.json"

/* Touches no file. The sink must have a store. */
struct reject_index *index_open(struct sink *sink, const char *state_folder);
void index_close(struct reject_index *index); /* NULL is fine */

/* Notes a reject that has just been kept under `stem`, its key with no suffix. Never blocks. */
void index_note(struct reject_index *index, const char *stem, struct slice reason);

/* Keeps each client's total in memory from now on, and blocks to read them. */
void index_track_totals(struct reject_index *index);

/* Adds to a client's total unless that would pass `most`. Never blocks. */
bool index_charge(struct reject_index *index, const char *client, int64_t bytes, int64_t most);

/* The rest block. */

/* Brings a table's entries into line with the store, which other replicas and people also change. */
bool index_refresh(struct reject_index *index, const char *table, struct error *err);

/* The same on a background thread, waited for only briefly. *complete says whether it finished. */
bool index_refresh_briefly(struct reject_index *index, const char *table, bool *complete, struct error *err);

struct reject_filter {
    const char *table;
    const char *id, *client;    /* NULL is any */
    int64_t since_ms, until_ms; /* 0 is no bound; `until_ms` itself is left out */
    const char *past_id;        /* a cursor: only those that come after it */
    bool oldest_first;
};

struct reject_entry {
    struct uuid id;
    const char *stem, *client;
    bool replayed;
    json_t *reason; /* the arena's */
};

struct reject_page {
    struct reject_entry *entries;
    size_t count;
    bool more;
};

bool index_select(struct reject_index *index, const struct reject_filter *filter, size_t most,
                  struct arena *arena, struct reject_page *out, struct error *err);

/* What rejects that have not been replayed first went wrong on, commonest first:
 * [{"pointer", "keyword", "message", "count", "ids"}], where "ids" are the newest few. NULL on failure. */
json_t *index_causes(struct reject_index *index, const struct reject_filter *filter, struct error *err);

/* Note a change that the caller has made in the store. Neither blocks. */
void index_note_replayed(struct reject_index *index, const char *stem);
void index_note_removed(struct reject_index *index, const char *stem);
