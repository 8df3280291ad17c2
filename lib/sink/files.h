/* The sink that keeps each parcel as a file in a store. */
#pragma once

#include "lib/sink/sink.h"

struct sink *files_open(const struct store_driver *driver, json_t *settings, const struct option_scope *scope,
                        struct error *err);

/* For a sink that has a store, with or without a buffer in front: the folder that the layout gives a
 * parcel, and the one under which all of a table's files in a zone lie. */
const char *files_folder(struct sink *sink, const struct parcel *parcel, struct arena *arena);
const char *files_table_folder(struct sink *sink, enum zone zone, const char *table, struct arena *arena);

/* Where records that were planned for this key lie: a Delta table has names of its own. */
const char *files_landed_key(const struct sink *sink, const char *key, struct arena *arena);

/* Its "layout" setting. */
const char *files_layout(struct sink *sink);

/* What follows the id in the names of a quarantined body and its reason. */
#define BODY_SUFFIX ".body"
#define REASON_SUFFIX ".reason.json"
