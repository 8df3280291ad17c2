/* A schema as OpenAPI 3.1 wants it: in draft 2020-12, and as named parts that refer only to each other. */
#pragma once

#include "lib/schema/schema.h"

#define COMPONENT_PREFIX "#/components/schemas/"

/* Appends members of "components.schemas", each after a comma: `name` for the schema itself, and
 * `name`.Something for each subschema that it refers to, in any file. Numbers keep their spelling. */
void schema_write_components(const struct schema *schema, const char *name, struct buf *out);
