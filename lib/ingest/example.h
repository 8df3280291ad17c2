/* Bodies that a table takes, for showing to its providers. It only computes. Threads: any. */
#pragma once

#include "lib/gateway/gateway.h"

/* From each content type to the text of a body with one record. Every one has been read and judged as an
 * upload would be, and a type for which none passed is left out. Ownership: the caller's. */
json_t *example_bodies(struct gateway *gateway, const struct table *table,
                       const struct table_version *version);
