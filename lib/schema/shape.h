/* What a schema expects at a place in a record, for converting data that has no types of its own.
 * A shape looks through $ref, allOf, anyOf, oneOf, then and else. It is a guide and may allow more than the
 * schema does, so what is built from it still needs validating. */
#pragma once

#include "lib/schema/schema.h"

/* A schema that allows "number" has both of the numeric bits. */
enum {
    TYPE_NULL = 1 << NODE_NULL,
    TYPE_BOOLEAN = 1 << NODE_BOOLEAN,
    TYPE_FRACTION = 1 << NODE_NUMBER,
    TYPE_STRING = 1 << NODE_STRING,
    TYPE_ARRAY = 1 << NODE_ARRAY,
    TYPE_OBJECT = 1 << NODE_OBJECT,
    TYPE_INTEGER = TYPE_OBJECT << 1,
    TYPE_NUMBER = TYPE_FRACTION | TYPE_INTEGER,
    TYPE_ANY = (TYPE_INTEGER << 1) - 1,
};

/* Shapes live in the arena and borrow the schema. Each is worked out when first asked for and then
 * remembered, so asking again is cheap and their number follows the schema's size, not the data's.
 * Wherever the schema says nothing the shape is NULL, which every function here accepts.
 * Threads: one at a time for the shapes that come from one root. */
struct shape *shape_of_schema(const struct schema *schema, struct arena *arena);

/* The TYPE_ bits that "type", "enum" and "const" leave. */
unsigned shape_types(const struct shape *shape);

/* Whether "properties" names this key, with a subschema that is not `false`. */
bool shape_declares(const struct shape *shape, struct slice key);

/* Those keys, in the schema's order, from index 0. Past the last, .ptr is NULL. */
struct slice shape_declared_key(const struct shape *shape, size_t index);

/* Whether it is certain that no valid record has a member of this undeclared name here. */
bool shape_forbids(const struct shape *shape, struct slice key);

/* Whether a subschema here has this key in "required". */
bool shape_requires(const struct shape *shape, struct slice key);

/* Whether an "enum" or "const" here has this string. */
bool shape_lists(const struct shape *shape, struct slice text);

/* The first "format" here that is checked, or NULL. */
const char *shape_format(const struct shape *shape);

/* Whether a subschema here says "writeOnly": true, as generators do of a password. */
bool shape_is_write_only(const struct shape *shape);

/* Whether any of its files says so anywhere. Far cheaper than looking at each shape. */
bool schema_has_write_only(const struct schema *schema);

/* How many of an array's first items have shapes of their own. */
size_t shape_tuple_length(const struct shape *shape);

struct shape *shape_of_member(struct shape *shape, struct slice key);

/* Of the members whose names match any pattern of "patternProperties". */
struct shape *shape_of_patterns(struct shape *shape);

struct shape *shape_of_item(struct shape *shape, size_t index);
