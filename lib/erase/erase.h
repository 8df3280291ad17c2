/* Erases people from every copy that Landfall has made. An erasure is first written down, with hashes in
 * place of its values, and is then run by whichever process gets to it: the command that asked, or any
 * server. Every step is safe to repeat, so a try that is cut short or fails is finished by a later one.
 * Threads: any. All but eraser_open() block. Ownership: each json_t result is the caller's; NULL is failure.
 */
#pragma once

#include "lib/audit/audit.h"
#include "lib/gateway/gateway.h"

extern const struct db_file erasures_db;

enum { ERASURE_MAX_VALUES = 1000000 };

struct pulls;
struct publisher;

/* Touches nothing. All three are borrowed. */
struct eraser *eraser_open(struct gateway *gateway, struct pulls *pulls, struct publisher *publisher);
void eraser_start(struct eraser *eraser); /* for the server: runs what is waiting, now and later */
void eraser_close(struct eraser *eraser); /* NULL is fine */

struct erasure_order {
    const struct slice *values; /* as subject_spelling() gives them */
    size_t value_count;
    struct strings tables; /* none means all */
    bool only_counts, blocks;
    int64_t timeout_ms; /* for a buffer that does not move, or a lock that is held; 0 for the default */
    struct actor actor;
};

/* A status is {"id", "state", "dry_run", "block", "subjects", "tables", "actor", "created", "finished",
 * "progress", "records", "places", "unreachable"}: docs/personal-data.md has the details. */
typedef void erasure_watcher(const json_t *status);

/* Writes the erasure down, and gives its status. If an unfinished one is of the same people and tables, that
 * is taken up again. A mistake in the order is ERROR_INVALID. */
json_t *erasure_submit(struct eraser *eraser, const struct erasure_order *order, struct error *err);

/* The same, and runs it or follows whoever does, to its last status. A count then writes nothing. */
json_t *erasure_run(struct eraser *eraser, const struct erasure_order *order, erasure_watcher *watch,
                    struct error *err);

/* Lets the subjects' new records in again. */
bool erasure_unblock(struct eraser *eraser, const struct erasure_order *order, size_t *ended,
                     struct error *err);

json_t *erasure_status(struct eraser *eraser, const char *id, struct error *err);

/* A list of statuses, newest first, without the counts. */
json_t *erasure_list(struct eraser *eraser, int64_t max, struct error *err);
