/* A query that compares times with bounds of another spelling or unit misses rows, and no database says so.
 * These ask for rows whose times are known, and fail with ERROR_INVALID, naming the cause, if they are
 * missed. */
#pragma once

#include "lib/pull/job.h"

/* A time that the query has given. */
struct sighting {
    int64_t time_ms;
    bool is_east; /* it was written with an offset ahead of UTC, and so sorts late as text */
};

/* True, with *out set, if this row can show whether the bucket's other rows were missed: its time compares
 * as text, is not spelt as a bound would be, and is not at the bucket's start. */
bool probe_wants_row(const struct pull_job *job, const struct connection *connection, struct value time,
                     struct span bucket, struct sighting *out);

/* Asks for that row with bounds that only just hold it. */
bool probe_row(const struct pull_job *job, struct connection *connection, struct span bucket,
               struct sighting row, struct error *err);

/* Rows at $END are left to the next bucket, which would never get them from a query that says "> $START". */
bool probe_handover(const struct pull_job *job, struct connection *connection, int64_t end_ms,
                    struct error *err);

/* For a job that has found no row yet: looks for any at all, and then whether a bucket would find it. */
bool probe_emptiness(const struct pull_job *job, struct connection *connection, struct error *err);

/* For the start of a run. Where each row may spell its time in another way, reads them all, and asks for a
 * row of each spelling with its bucket's bounds. */
bool probe_spellings(const struct pull_job *job, struct connection *connection, struct error *err);
