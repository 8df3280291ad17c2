/* Where a gateway keeps its state: in a folder, and in a fleet also in PostgreSQL. Threads: any. */
#pragma once

#include <pthread.h>

#include "lib/base/uuid.h"
#include "lib/state/postgres.h"

struct state {
    const char *folder;
    const struct fleet_settings *fleet; /* NULL without a fleet */

    /* The state's own. */
    pthread_mutex_t mutex;
    struct uuid replica;
    struct session *session;
};

/* Names this state folder for as long as it lasts, whatever host it is on. It is made on first use. Blocks.
 */
bool state_replica_id(struct state *state, struct uuid *out, struct error *err);

/* Fails with ERROR_CONFIG if the folder has been in a fleet, and the settings now name none. */
bool state_check_fleet(const struct state *state, struct error *err);

/* As postgres_probe(), and true without a fleet. */
bool state_probe(const struct state *state, const struct db_file *const *files, size_t count,
                 struct error *err);

/* As postgres_look(), and NULL without a fleet. It brings nothing in. */
struct db *state_look(const struct state *state, const struct db_file *file);

/* As db_connect(). In a fleet a shared concern is in PostgreSQL and never in its file, whose rows the first
 * connection brings in. */
struct db *state_connect(struct state *state, const struct db_file *file, struct error *err);

/* For one who keeps a connection in *db: makes it, or replaces it if it is spoilt. */
bool state_reconnect(struct state *state, const struct db_file *file, struct db **db, struct error *err);

/* Takes in the rows of that concern's file in another folder, as a fleet takes in a new replica's. */
bool state_merge(struct state *state, const struct db_file *file, const char *folder, struct error *err);

/* For a concern's bring_in(): copies a table's rows. With no `on_conflict` clause, a row that is there stays.
 */
bool db_copy_table(struct db *from, struct db *to, const char *table, const char *on_conflict,
                   struct error *err);

/* The same for rows of any source. `model` is a SQLite file that has the table. */
bool db_insert_rows(struct db_rows *rows, struct db *model, struct db *to, const char *table,
                    const char *on_conflict, struct error *err);

/* Fails with ERROR_CONFIG if the file in that folder is from a later release. It changes nothing. */
bool db_check_version(const char *folder, const struct db_file *file, struct error *err);
