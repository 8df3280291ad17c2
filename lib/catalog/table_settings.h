/* The "defaults" and "tables" settings. */
#pragma once

#include "lib/catalog/load.h"

/* Fills in all but the versions of a table that has its name. What it reads lives in the arena. */
bool table_configure(struct table *table, const struct load *load, struct arena *arena, struct error *err);

/* Reads "defaults" by itself, for what applies with no table, and so that a mistake shows before any exists.
 */
bool table_read_defaults(struct catalog *catalog, const struct load *load, struct error *err);

/* Appends each member of a table's entry, or of "defaults", that is its transform or may be meant as one. */
void table_collect_transforms(json_t *entry, json_t *list);
