/* Keeps chosen tables current on a CKAN portal. Threads: any. All but publisher_open() may block.
 * What the caller got wrong is ERROR_INVALID, and a dataset that is not registered ERROR_NOT_FOUND.
 * Those that take an actor go into the audit trail. Ownership: each json_t result is the caller's. */
#pragma once

#include "lib/audit/audit.h"
#include "lib/gateway/gateway.h"
#include "lib/state/db.h"

extern const struct db_file publish_db;

/* Reads the "publish" setting, which may be absent, and touches no file or network. `public_url` is where
 * the gateway's own links point; it may be NULL, for the settings' own. */
struct publisher *publisher_open(struct gateway *gateway, const char *public_url, struct error *err);

/* Reports the datasets of which no extract can be made, or that an upgrade narrows; a fleet's only if it
 * `connects`. It writes nothing. */
void publisher_check(struct publisher *publisher, bool connects, struct reporter *reporter);

/* For the server: publishes new and edited datasets, follows the schedule, and renews links. */
bool publisher_start(struct publisher *publisher, struct error *err);
void publisher_close(struct publisher *publisher); /* NULL is fine */

/* The portal's address, or NULL if publishing is not set up. */
const char *publisher_portal(const struct publisher *publisher);

/* Appends {"table_name", "origin"} for all that the allow-list permits. If the SQL source fails, the landed
 * tables have still been added. */
bool publisher_choices(struct publisher *publisher, json_t *choices, struct error *err);

/* Every dataset, with its fields, its ids and its last attempt. */
json_t *publisher_datasets(struct publisher *publisher, struct error *err);

/* Registers a dataset, or changes the fields that are given, and returns it. A "version" among them is the
 * one that the edit began from, or 0 for none: ERROR_CONFLICT if that is not the dataset's. */
json_t *publisher_register(struct publisher *publisher, struct actor actor, const char *table_name,
                           json_t *fields, struct error *err);

/* Has the server check the dataset's data at once. */
bool publisher_request(struct publisher *publisher, struct actor actor, const char *table_name,
                       struct error *err);

/* Does that here and now, after any run in progress, and returns the attempt, failed or not. */
json_t *publisher_run(struct publisher *publisher, struct actor actor, const char *table_name,
                      struct error *err);

/* Whether the landed table may have an extract, in a store or on the portal. */
bool publisher_has_extract(struct publisher *publisher, const char *table_name, bool *out, struct error *err);

/* For a table that has lost records: a run that leaves no earlier extract in the store, even if it fails. */
bool publisher_remake(struct publisher *publisher, const char *table_name, bool *has_changed,
                      struct error *err);

/* Deletes the extracts, then the portal's resource. What fails is tried again by the server. */
bool publisher_remove(struct publisher *publisher, struct actor actor, const char *table_name,
                      struct error *err);

/* The latest attempts, newest first; of all datasets if `table_name` is NULL. */
json_t *publisher_log(struct publisher *publisher, const char *table_name, int64_t max, struct error *err);

/* Appends Prometheus text. It comes from the log, and so covers the runs of commands too. */
void publisher_export_metrics(struct publisher *publisher, struct buf *out);

/* What follows /published/ in a link, and its query. Absent parts are NULL. */
struct signed_link {
    const char *path, *expires, *signature;
};

/* The store in which a good link's file lies, with the file in *out. Any other link is ERROR_DENIED. */
struct store *publisher_follow(struct publisher *publisher, const struct signed_link *link,
                               struct arena *arena, struct store_entry *out, struct error *err);
