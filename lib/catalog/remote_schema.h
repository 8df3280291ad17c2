/* Schemas that come from a configured URL. Each is kept as a file under state/, and the catalog reads only
 * that file, so that a restart works while the source is down. */
#pragma once

#include "lib/base/thread.h"
#include "lib/catalog/catalog.h"
#include "lib/catalog/settings.h"

/* Reads a table's "schema" setting into the scope's arena. Touches no file or network. */
const struct remote_schema *remote_schema_read(json_t *settings, const struct option_scope *scope,
                                               const char *table, const char *state_folder,
                                               struct error *err);

/* Where the last good copy is kept, under <state>/schemas, which the gateway watches. NULL if a later release
 * keeps its copies there. */
const char *remote_schema_path(const struct remote_schema *remote, struct error *err);

/* Downloads the schema, and replaces the copy if it differs and compiles. Blocks. Threads: any. */
bool remote_schema_refresh(const struct remote_schema *remote, const struct settings *settings,
                           struct latch *cancel, bool *changed, struct error *err);

int64_t remote_schema_period_ms(const struct remote_schema *remote);

/* Differs between tables, and whenever the setting changes. */
const char *remote_schema_identity(const struct remote_schema *remote);
