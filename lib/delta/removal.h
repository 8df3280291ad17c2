/* Takes rows out of a Delta table for good. It is safe beside other writers and engines, and a run that was
 * cut short is finished by the next. Threads: any. It blocks. */
#pragma once

#include "lib/base/thread.h"
#include "lib/delta/delta.h"

struct delta_removal {
    bool only_counts;   /* and changes nothing */
    struct latch *stop; /* optional; it then fails with ERROR_BUSY */
    /* Optional. It is asked before each commit that removes rows, and before each deletion. */
    bool (*may_delete)(struct delta_removal *removal, struct error *err);

    /* These are added to as it goes, so they also tell of a run that fails. */
    uint64_t rows, files; /* of the latest version */
    uint64_t old_files;   /* deleted with such rows in them: earlier versions', and those never committed */
    uint64_t log_files;   /* commits and checkpoints that were written again */
};

struct delta_erasure {
    struct delta_removal removal;
    /* Is shown each row as a record, with its partition columns, and also a partition's values alone. */
    bool (*picks)(struct delta_erasure *erasure, const struct node *record);
    /* Optional. Whether a text names the same people, as another engine's note of a DELETE may. */
    bool (*is_named_in)(struct delta_erasure *erasure, struct slice text);
    /* Optional. Hears of each data file that has been searched. False stops the run. */
    bool (*searched)(struct delta_erasure *erasure, uint64_t bytes, struct error *err);
};

/* Leaves nothing of the picked rows in any data file, in the log, or in this machine's copies of commits.
 * No table is success. It may wait a minute for a file that another engine has written and not committed. */
bool delta_erase(struct delta_table *table, struct delta_erasure *erasure, struct error *err);

/* For the other machines that write the table: deletes their copies of the commits that an erasure changed.
 */
bool delta_forget_erased(struct delta_table *table, struct error *err);

struct delta_expiry {
    struct delta_removal removal;
    int64_t before_ms;
    int64_t grace_ms; /* for which a file stays after it has left the table, for the queries that are reading
                         it */
    /* Optional. Whether rows that are dated so came later all the same. */
    bool (*is_spared)(struct delta_expiry *expiry, int64_t time_ms);
};

/* Removes the rows that arrived before that time, and has the table date its later rows. */
bool delta_expire(struct delta_table *table, struct delta_expiry *expiry, struct error *err);
