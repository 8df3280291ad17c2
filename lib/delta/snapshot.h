/* What a Delta table's log adds up to at one version. It trusts nothing in the log: damage is ERROR_INVALID.
 * Threads: one at a time. */
#pragma once

#include <jansson.h>

#include "lib/base/digest.h"
#include "lib/table/columns.h"

struct delta_file {
    const char *path; /* decoded, from the table's folder */
    char *add;        /* its action as JSON, or NULL once it has been removed */
    int64_t size;
    int64_t time_ms; /* when it was written, or removed */
    bool has_deletion_vector;
    bool is_outside; /* the log names it by an absolute address */
    char *spelling;  /* of the path in the log, which a remove must repeat */
    char key[];      /* the path, a NUL, and its deletion vector's id */
};

/* Where the log says that a file lay, once its real folder's name has been erased. */
#define ERASED_FOLDER "_erased/"

/* Start from SNAPSHOT_EMPTY; end with snapshot_release(). */
struct snapshot {
    int64_t version, checkpoint_version; /* -1 for none */
    struct digest last_commit;
    json_t *protocol, *metadata;
    json_t *transactions;    /* by appId */
    struct map files;        /* live and removed */
    struct columns *columns; /* set by snapshot_check() */
    bool missed_renaming; /* a file was removed by a name in ERASED_FOLDER, and may be here by its old one */
};

#define SNAPSHOT_EMPTY ((struct snapshot){.version = -1, .checkpoint_version = -1})

void snapshot_release(struct snapshot *snapshot);

/* After a failure of either, the snapshot can only be released. The second moves it on by one version. */
bool snapshot_apply_action(struct snapshot *snapshot, json_t *action, struct error *err);
bool snapshot_apply_commit(struct snapshot *snapshot, struct slice text, struct error *err);

/* A commit's actions, as a list. Ownership: json_decref(). */
json_t *commit_parse(struct slice text, struct error *err);

/* By its path as the log spells it. NULL if the table has never had it, or has forgotten. */
const struct delta_file *snapshot_file(const struct snapshot *snapshot, const char *spelling);

/* In the order of their paths. The list is the arena's, and its items are the snapshot's. */
const struct delta_file **snapshot_live_files(const struct snapshot *snapshot, struct arena *arena,
                                              size_t *count);

void snapshot_forget_removed(struct snapshot *snapshot, int64_t before_ms);

enum delta_use {
    DELTA_READ,
    DELTA_APPEND,
    DELTA_MAINTAIN, /* compact, checkpoint and vacuum */
    DELTA_DELETE,
};

/* ERROR_UNSUPPORTED names the feature that forbids that use of a table. */
bool snapshot_check(struct snapshot *snapshot, enum delta_use use, struct error *err);

/* One of the table's properties, or "". */
const char *snapshot_property(const struct snapshot *snapshot, const char *name);

/* A property such as "interval 7 days". One that cannot be read is FOR_EVER_MS, so that nothing expires. */
int64_t snapshot_retention_ms(const struct snapshot *snapshot, const char *name, int64_t fallback_ms);

#define FOR_EVER_MS (INT64_MAX / 2)

int64_t snapshot_file_retention_ms(const struct snapshot *snapshot);
struct strings snapshot_partition_columns(const struct snapshot *snapshot, struct arena *arena);
