/* The PostgreSQL driver. It keeps nothing in a session, so it works through a pooler in transaction mode.
 *
 * Statements are written once for both databases: "?" and "?1" are parameters here too, and in migrations
 * SQLite's types become PostgreSQL's. As in SQLite, a concern has one write transaction at a time, unless its
 * file says that it locks rows. Unlike there, a statement that fails spoils its transaction. */
#pragma once

#include "lib/config/options.h"
#include "lib/state/db.h"

struct fleet_settings {
    const char *postgres; /* a libpq connection string; NULL without a fleet */
    const char *schema, *password_file, *name;
    int64_t lease_ms;
};

/* The database's clock in milliseconds, for use in a statement. */
#define POSTGRES_NOW_MS "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"

/* Looks at the connection string, and connects to nothing. */
bool postgres_check_settings(const struct fleet_settings *fleet, const struct option_scope *scope,
                             struct error *err);

/* As db_connect(), for the concern's tables in the fleet's schema. */
struct db *postgres_connect(const struct fleet_settings *fleet, const struct db_file *file,
                            struct error *err);

/* In place of db_begin(): a transaction that only reads, sees one moment, and holds up no writer. */
void postgres_begin_snapshot(struct db *db);

/* Connects and migrates nothing. NULL unless the concern's tables are there, and of this release. */
struct db *postgres_look(const struct fleet_settings *fleet, const struct db_file *file);

/* Connects, and sees that these concerns' tables can be read or made. It writes nothing. */
bool postgres_probe(const struct fleet_settings *fleet, const struct db_file *const *files, size_t count,
                    struct error *err);
