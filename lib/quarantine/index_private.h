/* What the index's files share: index.c takes in changes, refresh.c follows the store, query.c answers. */
#pragma once

#include "lib/base/map.h"
#include "lib/quarantine/index.h"
#include "lib/quarantine/tally.h"

struct reject_index {
    struct sink *sink;
    const char *state_folder;
    struct reject_tally *tally; /* in a fleet, in place of `totals` */

    pthread_mutex_t db_mutex; /* taken before `mutex` */
    struct db *db;
    int64_t removals, totals_read_at;

    pthread_mutex_t mutex; /* for the rest; never held across a wait for the disk */
    struct ticker *writer;
    struct change *changes; /* newest first */
    size_t change_bytes;
    bool tracks_totals;
    struct map totals;    /* client to struct total */
    struct map refreshes; /* table to struct refresh */
    struct pool *refreshers;
    pthread_cond_t refreshed;
    _Atomic bool closing;
};

/* With `db_mutex` held: the database, with every noted change in it. */
struct db *index_settle(struct reject_index *index, struct error *err);

/* Settles, taking the mutex itself. */
bool index_flush(struct reject_index *index, struct error *err);

/* For index_note() of a reject whose bytes have not been charged. */
void index_note_found(struct reject_index *index, const char *stem, struct slice reason);

/* Tells the fleet, if there is one, what the index has of a table that has just been refreshed. */
bool index_share_count(struct reject_index *index, const char *table, int64_t began_ms, struct error *err);
