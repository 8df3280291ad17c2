/* One member of "pulls": what is asked of which source, and how time is cut into buckets. */
#pragma once

#include "lib/pull/time.h"
#include "lib/schedule/cron.h"

/* From start_ms up to, and not including, end_ms. */
struct span {
    int64_t start_ms, end_ms;
};

#define ALL_TIME ((struct span){INT64_MIN, INT64_MAX})

/* A query with a ? wherever it said $START or $END. */
struct bounded_query {
    const char *sql;
    const bool *is_end; /* for each ? */
    size_t bound_count;
};

/* Never changes once it is read. Threads: any. */
struct pull_job {
    const char *name, *table, *source_name, *time_column;
    const char *client; /* "pull.<first_name>", which no policy can be called */
    /* The name that its checkpoints, spools and parts go by: its own, unless it has been renamed. */
    const char *first_name;
    struct source *source;
    struct bounded_query query;
    struct time_style style;
    int64_t start_ms, bucket_ms, delay_ms;
    int64_t parallel, retries, part_bytes;
    const char *schedule; /* NULL if it runs only by hand */
    struct cron cron;
};

/* Reads the member `name`, with `scope` at "pulls". All but job->source lives in the scope's arena. */
bool pull_job_read(const struct option_scope *scope, const char *name, json_t *settings, struct pull_job *job,
                   struct error *err);

/* The job's buckets that overlap `wanted` and that, at that time, are over and past their delay. */
struct span pull_job_ripe(const struct pull_job *job, struct span wanted, int64_t now_ms);

struct bounded_query bounded_query_parse(struct arena *arena, const char *text);

/* Starts the job's query with these bounds. Ownership: rows_release() the result. */
struct rows *pull_job_query(const struct pull_job *job, struct connection *connection, struct span bounds,
                            struct error *err);

/* For a loosely typed source: the time of each row within any bounds, as a bucket reads it and as it is kept.
 */
struct rows *pull_job_all_times(const struct pull_job *job, struct connection *connection, struct error *err);

/* The job's query for the first rows only, between bounds of any form. */
struct rows *pull_job_sample(const struct pull_job *job, struct connection *connection,
                             struct parameter start, struct parameter end, size_t max_rows,
                             struct error *err);

/* Finds the time column, in another letter case if need be. */
bool pull_job_find_time(const struct pull_job *job, const struct rows *rows, size_t *index,
                        struct error *err);
