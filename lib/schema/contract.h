/* A schema for those who must meet it: its fields in words, and records that pass. Threads: any. */
#pragma once

#include "lib/base/buf.h"
#include "lib/schema/schema.h"

/* Visits each field, in the schema's order, as {"pointer", "type", "required", "limits": [...],
 * "description"?}, where a step of * stands for a list's items or a map's values. `take` gets the reference.
 * "required" is null for a field that only some forms of the record have. *is_whole says whether the schema
 * was small enough to go through. */
typedef bool contract_field_fn(void *context, json_t *field, struct error *err);
bool contract_each_field(const struct schema *schema, contract_field_fn *take, void *context, bool *is_whole,
                         struct error *err);

/* From the most telling to the plainest. */
enum example_kind { EXAMPLE_OWN, EXAMPLE_FULL, EXAMPLE_REQUIRED, EXAMPLE_KINDS };

/* The schema's own first example, or one made of all its fields or only the required ones. NULL if that does
 * not pass the schema, as a made-up string seldom matches a pattern. Ownership: the arena's. */
const struct node *contract_example(const struct schema *schema, const struct validate_options *options,
                                    enum example_kind kind, struct arena *arena);
