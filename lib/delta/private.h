/* What the parts of lib/delta share. */
#pragma once

#include "lib/base/thread.h"
#include "lib/base/uuid.h"
#include "lib/delta/delta.h"
#include "lib/delta/log.h"
#include "lib/parquet/reader.h"

/* How long after a commit an engine that writes with no condition may still overwrite it. */
enum { OVERWRITE_WINDOW_MS = 60000 };

/* When each row arrived, in a table whose rows expire. Any engine's compaction keeps a column. Where it is
 * null, or the table lacks it, the file's name tells. */
#define ARRIVAL_COLUMN "_landfall_arrived"

/* Ends the id of a file that was written from others of the table. */
#define MERGED "-merged"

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

/* Deletes what delta_rewrite() wrote for a change that has met ERROR_CONFLICT or was never committed. Its
 * rows may be ones that have since been erased. */
void delta_discard_rewrites(const struct delta_change *change);

/* names.c. A path is a file's, decoded, from the table's folder. */

/* Whether Landfall named the file. If so, the id's time is that of its latest arrival. */
bool delta_id_of(const char *path, struct uuid *id);
bool delta_is_merged(const char *path);

/* No row of the file arrived later. */
int64_t delta_arrival_ms(const struct snapshot *snapshot, const char *path, int64_t written_ms);

/* From the name of each folder of the form name=value to its value. Ownership: json_decref(). */
json_t *delta_partition_of(struct slice folders);

/* A file that was never committed is made void before it is deleted, by a txn of this name. No commit of ours
 * then adds it. The rows that were not to go are left under delta_remainder_id(), in case it was committed
 * and that commit overwritten. */
const char *delta_void_app_id(const char *path, struct arena *arena);
bool delta_is_void(const struct snapshot *snapshot, const char *path);
struct uuid delta_remainder_id(const struct uuid *id);

/* Of the file with that id, in the same folder. It also takes a key, and then gives one. */
const char *delta_sibling(const char *path, const struct uuid *id, struct arena *arena);

/* data.c */

/* Start from {store, key}; end with data_reader_release(). */
struct data_reader {
    struct store *store;
    const char *key;
    bool is_sparse; /* so little will be read that even a small file is not worth fetching whole */
    struct buf whole;
    struct parquet_reader *rows;
};

/* With no `fields`, selecting them is left to the caller. */
bool data_reader_open(struct data_reader *reader, uint64_t size, const struct parquet_field *fields,
                      struct error *err);
void data_reader_release(struct data_reader *reader);

/* For each column, the value that stands in for a file's own when it is read as records, or NULL. */
const struct parquet_value **delta_stand_ins(const struct columns *columns, const json_t *partition,
                                             bool adds_partition, struct arena *arena);

/* A set of a file's rows has a bit for each, lowest first, and none past its end. */
static inline bool rows_include(struct slice rows, uint64_t number)
{
    return number / 8 < rows.len && (unsigned char)rows.ptr[number / 8] >> number % 8 & 1;
}

/* Appends the file's action to the change's. */
bool delta_put_data(struct delta_change *change, const char *folder, const char *id, json_t *partition,
                    struct slice bytes, struct error *err);

/* The same rows under `columns`, with `part`, unless it is NULL, in PART_COLUMN, and the time in any
 * ARRIVAL_COLUMN. */
bool delta_mark_rows(struct slice file, const struct columns *columns, const char *part, int64_t arrival_ms,
                     struct buf *out, struct error *err);

/* Has the change remove the file. */
bool delta_drop_file(struct delta_change *change, const struct delta_file *file, struct error *err);

/* Has the change remove files of one partition, and add one with their rows, but for those withdrawn and the
 * set `left_out`, which is for a lone file. */
bool delta_rewrite(struct delta_change *change, const struct snapshot *snapshot,
                   const struct delta_file *const *files, size_t count, struct slice left_out,
                   struct error *err);

/* Rewrites each file that has withdrawn rows. */
bool delta_remove_withdrawn(struct delta_change *change, const struct snapshot *snapshot, struct error *err);

bool delta_check_readable(const struct delta_file *file, struct error *err);

/* -1 if there is none. */
ptrdiff_t delta_column_index(const struct columns *columns, const char *name);

ptrdiff_t delta_arrival_index(const struct columns *columns);

/* delta.c */

/* Takes over `columns`. The result has a column of that name. */
struct columns *delta_with_column(struct columns *columns, const char *name, enum parquet_type type);

/* scrub.c */

struct delta_erasure;

/* Takes out of the log what it says of the rows of files that are `doomed`, or neither live nor `present`.
 * Both are sets of paths. */
bool delta_scrub_log(struct delta_table *table, struct snapshot *snapshot, const struct map *doomed,
                     const struct map *present, struct delta_erasure *erasure, struct error *err);

/* upkeep.c */

/* Does whatever is due, and logs what fails. */
void delta_keep_up(struct delta_table *table);
