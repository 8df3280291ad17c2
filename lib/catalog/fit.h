/* Whether a table's settings mean, for its schemas, what the operator must have meant by them. */
#pragma once

#include "lib/catalog/catalog.h"

/* Fails, saying what to mend, for a pointer that misses its field, a secret that would land in clear, and a
 * folder name that would hide a field. */
bool table_check_fit(const struct table *table, struct error *err);

/* Warns of what lands rightly and yet trips some readers. It looks at all of a schema, so it is slow. */
void table_advise(const struct table *table, struct reporter *reporter);
