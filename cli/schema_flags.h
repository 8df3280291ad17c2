/* What the commands that name schema files share. */
#pragma once

#include "cli/command.h"

/* clang-format off */
#define FLAGS_OF_SCHEMA_FILES \
    {"draft", "DRAFT", "For a schema with no $schema: 4, 6, 7, 2019-09 or 2020-12 (the default)."}, \
    {"ref", "URI=DIR", "Read a $ref that starts with URI from under DIR. May be repeated."}
/* clang-format on */

/* Compiles a schema as those flags direct, and with the "refs" of `settings` unless that is NULL.
 * Ownership: schema_unref() the result. */
struct schema *call_schema(struct call *call, const struct settings *settings, const char *path,
                           struct error *err);

/* Prints "file:line: pointer: message" for each, for people. */
void print_violations(const char *file, const struct violations *list);

/* For a command that is about to judge records by a table's schema. NULL is fine. */
void print_schema_warnings(const struct table_version *version);
void print_warnings_of(const struct schema *schema); /* not NULL */
