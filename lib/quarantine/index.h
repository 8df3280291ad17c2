/* A SQLite index of the quarantine, which makes listing, grouping and capping quick. The store is the truth:
 * the index can be deleted, and a refresh rebuilds it. Threads: any. */
#pragma once

#include "lib/base/file.h"
#include "lib/sink/sink.h"
#include "lib/state/state.h"

enum { REASON_FORMAT = 2 };

extern const struct db_file rejects_db;

/* Beside a kept body: that a replay has begun, and that it has ended. */
#define CLAIM_SUFFIX ".claim.json"
#define REPLAYED_SUFFIX ".replayed.json"

/* Touches no file. The sink must have a store. */
struct reject_index *index_open(struct sink *sink, struct state *state);
void index_close(struct reject_index *index); /* NULL is fine */

/* Notes a reject that has just been kept under `stem`, its key with no suffix. Never blocks. */
void index_note(struct reject_index *index, const char *stem, struct slice reason);

/* Keeps each client's total in memory from now on, and blocks to read them. */
void index_track_totals(struct reject_index *index);

/* Adds to a client's total unless that would pass `max`. Never blocks. */
bool index_charge(struct reject_index *index, const char *table, const char *client, int64_t bytes,
                  int64_t max);

/* The rest block. */

/* Brings a table's entries into line with the store, which other replicas and people also change. */
bool index_refresh(struct reject_index *index, const char *table, struct error *err);

/* Whether there is a file yet. A gateway that has refused nothing needs none. */
bool index_exists(const struct reject_index *index);

/* Refreshes every table that has files in the store, in the settings or not. Unless `again`, it does so only
 * for an index that has not been through this: a new one, or one that has replaced a damaged one. */
bool index_survey(struct reject_index *index, bool again, struct error *err);

/* When it last did that; INT64_MAX if it never has. */
bool index_survey_time(struct reject_index *index, int64_t *out_ms, struct error *err);

/* Warns of each client whose rejects have reached the cap. It writes nothing. */
void index_examine_totals(const char *state_folder, int64_t max_bytes, struct reporter *reporter);

/* The tables that have rejects, sorted. */
bool index_tables(struct reject_index *index, struct arena *arena, struct strings *out, struct error *err);

/* What a table's settings last said about keeping its rejects, for when the table has gone. */
struct table_retention {
    int64_t own_ms; /* 0 if it followed the defaults */
    bool hides_data;
};

bool index_remember_retention(struct reject_index *index, const char *table, struct table_retention retention,
                              struct error *err);
bool index_recall_retention(struct reject_index *index, const char *table, struct table_retention *out,
                            struct error *err);

/* The place of the entry that was added last, for a filter's `max_row`. */
bool index_last_row(struct reject_index *index, int64_t *out, struct error *err);

/* index_refresh() on a background thread, waited for only briefly. *complete says whether it finished. */
bool index_refresh_briefly(struct reject_index *index, const char *table, bool *complete, struct error *err);

enum reject_state { REJECT_ANY, REJECT_WAITING, REJECT_REPLAYED };

struct reject_filter {
    const char *table;
    const char *id, *client;    /* NULL is any */
    int64_t since_ms, until_ms; /* 0 is no bound; `until_ms` itself is left out */
    const char *past_id;        /* a cursor: only those that come after it */
    const char *cause; /* a cause's id, or NULL; it counts once index_find_cause() has set the next */
    const char *cause_text;
    enum reject_state state;
    bool oldest_first;
    int64_t max_row; /* leaves out what was added later; 0 is no bound */

    /* Only those kept before this, unless it is 0. Where the reason does not say when that was, it is when
     * the index first saw it, or with `trusts_time` the time of an upload. */
    int64_t kept_before_ms;
    bool trusts_time;
};

struct reject_entry {
    struct uuid id;
    const char *stem, *client;
    bool replayed;
    json_t *reason; /* the arena's */
};

/* Fails, naming the version, for a reject of a later release. It is listed, and otherwise left alone. */
bool reject_check_format(const struct reject_entry *entry, struct error *err);

struct reject_page {
    struct reject_entry *entries;
    size_t count;
    bool more;
};

bool index_select(struct reject_index *index, const struct reject_filter *filter, size_t max,
                  struct arena *arena, struct reject_page *out, struct error *err);

/* Looks up the filter's `cause`, if it has one. ERROR_INVALID if that is not of the form of a cause's id. */
bool index_find_cause(struct reject_index *index, struct reject_filter *filter, struct arena *arena,
                      struct error *err);

/* How many match on all pages, and how many of those have not been replayed. */
struct reject_counts {
    int64_t all, waiting;
};

bool index_count(struct reject_index *index, const struct reject_filter *filter, struct reject_counts *out,
                 struct error *err);

/* What rejects that have not been replayed first went wrong on, whatever the filter's cause and state:
 * {"causes": [{"id", "pointer", "keyword", "message", "count", "ids"}], "cause_count"}. It lists the `max`
 * commonest, and "ids" are the newest few. NULL on failure. */
json_t *index_causes(struct reject_index *index, const struct reject_filter *filter, size_t max,
                     struct error *err);

/* Note a change that the caller has made in the store. Neither blocks. */
void index_note_replayed(struct reject_index *index, const char *stem);
void index_note_removed(struct reject_index *index, const char *stem);
