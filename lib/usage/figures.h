/* The totals that events add up to. Everything here blocks. Threads: any. */
#pragma once

#include "lib/usage/usage.h"

extern const struct db_file usage_db;

/* For a command: adds the event files that are new, or with `rebuild` counts them all afresh. It takes its
 * turn after a server's own roll-up. If it fails, the totals are still right for the files that they list. */
bool usage_roll_up(struct usage *usage, bool rebuild, struct error *err);

/* For the server: has the worker bring the totals up to date, and waits a few seconds at most for that. */
void usage_catch_up(struct usage *usage);

enum usage_period { USAGE_BY_MONTH, USAGE_BY_DAY, USAGE_ALL_TIME };

struct usage_query {
    const char *table, *client; /* NULL is all */
    int64_t since_ms, until_ms; /* whole days in UTC, up to but not including `until`; 0 is no bound */
    enum usage_period period;
    bool by_client;
    bool counts_refused; /* adds "refused", in records, to "rejected", which is in bodies */
    int64_t created_ms;  /* of `client`, so that an earlier holder of its name is left out; 0 if unknown */
};

/* Ownership: db_release() the result. */
struct db *usage_figures_open(const struct usage *usage, struct error *err);

/* A row for each period, table and perhaps client that saw traffic, newest first:
 * {"month" or "day", "table", "client"?, "uploads", "records", "bytes", "rejected", "downloads"}, and then
 * "last_delivery" if by client, and otherwise "clients". Ownership: the caller's. */
json_t *usage_figures(struct db *db, const struct usage_query *query, struct error *err);

/* The same rows one at a time, for when there may be many. `take` gets the reference, and may fail the call.
 */
typedef bool usage_row_fn(void *context, json_t *row, struct error *err);
bool usage_each_row(struct db *db, const struct usage_query *query, usage_row_fn *take, void *context,
                    struct error *err);

/* When the last roll-up began that ran to its end, or null. Ownership: the caller's. */
json_t *usage_updated(struct db *db, struct error *err);

/* Replies cover this many months before the current one. */
enum { USAGE_PAST_MONTHS = 12 };

/* The first moment of the month that is `months_back` before the one of `time_ms`. */
int64_t month_start_ms(int64_t time_ms, int months_back);
