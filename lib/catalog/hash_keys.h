/* Which key each hashed field has had, so that a changed key cannot break joins unnoticed. There is one file
 * a table under <state>/hash-keys. All of this blocks. */
#pragma once

#include "lib/catalog/catalog.h"

/* Fails if a field was hashed with another key before, and the settings do not confirm the new one. */
bool hash_keys_check(const struct table *table, const char *state, struct error *err);

/* Notes the keys of every table that is not stopped. Call it before any record is hashed. */
bool hash_keys_remember(const struct catalog *catalog, const char *state, struct error *err);
