/* Delta Lake tables in a store, which any number of writers share with no other service.
 * Threads: any, but one at a time for a change. All but the first three calls block. */
#pragma once

#include <jansson.h>

#include "lib/store/store.h"
#include "lib/table/format.h"

/* The tables of one sink. `layout` is the part of the sink's that follows {table}, and each of its folders of
 * the form name=value is a partition column. Both arguments outlive the lake. */
struct delta_lake *delta_lake_new(struct store *store, const char *layout);

/* It notes its latest commits and each table's columns under <state>/delta. Call it before any other use. */
void delta_lake_set_notes(struct delta_lake *lake, const char *state, const char *sink);

/* It lasts as long as the lake. */
struct delta_table *delta_lake_table(struct delta_lake *lake, const char *folder);

/* Moves upkeep to a thread. Until then it is done within the commit that makes it due. */
void delta_lake_start(struct delta_lake *lake);
void delta_lake_free(struct delta_lake *lake); /* NULL is fine */

/* The folder of notes on a table, or NULL if this machine has never committed to it through that sink. */
const char *delta_find_notes(struct arena *arena, const char *state, const char *sink, const char *folder);

/* The names of the sinks that have such notes. */
struct strings delta_noted_sinks(struct arena *arena, const char *state);

/* One commit in the making. Set the first members, begin it, add to it and commit it. Whatever fails, it is
 * safe to make the same change again. */
struct delta_change {
    struct delta_table *table;
    /* Optional. The table remembers each app_id's latest number, and takes none that is not higher; or, if
     * they are unordered, any but the latest. */
    const char *app_id;
    int64_t number;
    bool is_unordered;
    bool is_replaceable; /* its files are parts that a later change may withdraw */

    bool is_done;     /* the table has it, so that adding and committing do nothing */
    uint64_t rescued; /* how many of its records have something in _rescued */

    struct columns *columns; /* the table's, with those of the files added */
    json_t *adds, *removes;  /* lists of actions' bodies */
    json_t *withdrawn;       /* its keys are parts */
    bool keeps_rows;         /* it only moves them between files */
    bool deletes_rows;       /* it only takes some away */
};

bool delta_begin(struct delta_change *change, struct error *err);

/* Whether a change that has begun is to a table with PART_COLUMN. */
bool delta_has_parts(const struct delta_change *change);

/* Has a replaceable change create the table, or give it PART_COLUMN, even if it adds no rows. */
bool delta_expect_parts(struct delta_change *change, const struct columns *columns, struct error *err);

/* Writes the records as a data file in `folder`, a store's key within the table's, and creates the table if
 * there is none. `id` names the file, and is the same for the same records and for no others. ERROR_INVALID
 * or ERROR_TOO_LARGE is the records' fault. */
bool delta_add(struct delta_change *change, const char *folder, const char *id, const struct columns *columns,
               struct file_source *lines, struct error *err);

/* The commit will also remove the rows that the table had under this id. */
void delta_withdraw(struct delta_change *change, const char *id);

bool delta_commit(struct delta_change *change, struct error *err);
void delta_change_release(struct delta_change *change);

/* ERROR_INVALID names a column that the table has with another type. Any other error is about the table or
 * its store. Unless it `may_connect`, it asks a cloud only to confirm a misfit in the columns that were
 * noted. */
bool delta_would_take(struct delta_table *table, const struct columns *columns, bool may_connect,
                      struct error *err);

struct delta_live_file {
    struct store_entry entry;
    const json_t *partition; /* from each partition column to a string or null */
};

/* A table at one version. All of it lives in the arena. */
struct delta_view {
    struct store *store;
    const struct columns *columns; /* NULL if there is no table yet */
    struct delta_live_file *files; /* in the order of their keys */
    size_t count;
};

bool delta_view(struct delta_table *table, struct arena *arena, struct delta_view *out, struct error *err);

/* Gives `lines` the file's records, as a file format's read() does. */
bool delta_read(const struct delta_view *view, const struct delta_live_file *file, bool adds_partition,
                struct consumer *lines, struct error *err);

/* Gives `parts` the id of each row's part, where it has one. */
bool delta_read_parts(const struct delta_view *view, const struct delta_live_file *file,
                      struct consumer *parts, struct error *err);
