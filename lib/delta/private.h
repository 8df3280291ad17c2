/* What the parts of lib/delta share. */
#pragma once

#include "lib/base/thread.h"
#include "lib/delta/delta.h"
#include "lib/delta/log.h"
#include "lib/parquet/reader.h"

/* How long after a commit an engine that writes with no condition may still overwrite it. */
enum { OVERWRITE_WINDOW_MS = 60000 };

struct delta_lake {
    struct store *store;
    const char *layout, *notes;
    struct ticker *ticker;
    struct latch stop;
    _Atomic bool is_probed;

    pthread_mutex_t mutex; /* for the rest */
    struct arena arena;
    struct map by_folder;
    struct delta_table *_Atomic tables; /* only ever added to, at the front */
};

struct delta_table {
    struct delta_lake *lake;
    struct delta_log log;
    const char *notes; /* a folder */
    struct delta_table *next;

    pthread_mutex_t mutex; /* for the next two, and held through a commit */
    struct snapshot snapshot;
    struct columns_id noted;

    /* When upkeep is next due: at that version, and on the steady clock. */
    _Atomic int64_t version, due_version;
    _Atomic bool is_in_upkeep;
    int64_t next_sweep_ms, next_try_ms;
    bool is_verified;
};

/* commit.c */

/* Needs the table's mutex. It succeeds, with an empty snapshot, if there is no table. */
bool delta_refresh(struct delta_table *table, enum delta_use use, struct error *err);

/* Commits the change's actions as they are. ERROR_CONFLICT if a file to remove is gone, or a column's type
 * has changed. */
bool delta_commit_actions(struct delta_change *change, struct error *err);

/* Makes again each noted commit that has been overwritten. It looks at those past the window, and forgets
 * them; and at the others too if `all`. */
bool delta_verify_commits(struct delta_table *table, bool all, struct error *err);

/* data.c */

/* Appends the file's action to the change's. */
bool delta_put_data(struct delta_change *change, const char *folder, const char *id, json_t *partition,
                    struct slice bytes, struct error *err);

/* The same rows under `columns`, with `part` in PART_COLUMN. */
bool delta_mark_rows(struct slice file, const struct columns *columns, const char *part, struct buf *out,
                     struct error *err);

/* Has the change remove files of one partition, and add one with their rows but for those withdrawn. */
bool delta_rewrite(struct delta_change *change, const struct snapshot *snapshot,
                   const struct delta_file *const *files, size_t count, struct error *err);

/* Rewrites each file that has withdrawn rows. */
bool delta_remove_withdrawn(struct delta_change *change, const struct snapshot *snapshot, struct error *err);

bool delta_check_readable(const struct delta_file *file, struct error *err);

/* -1 if there is none. */
ptrdiff_t delta_column_index(const struct columns *columns, const char *name);

/* upkeep.c */

/* Does whatever is due, and logs what fails. */
void delta_keep_up(struct delta_table *table);
