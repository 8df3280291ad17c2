/* What type each place in a record has, for giving it a column. Unlike a shape, an outline is worked out
 * whole, and tells what all branches of a schema agree on from what only one says. It is a guide: a valid
 * record may still hold something else where a branch left the type open. */
#pragma once

#include "lib/schema/decimal.h"
#include "lib/schema/shape.h"

struct outline_member {
    struct slice key;
    const struct outline *outline; /* NULL for a name that is only required */
    bool is_required;
    bool is_conditional; /* only some branches declare it */
    /* In some branch it may be null but not missing; and the other way round. */
    bool prefers_null, prefers_missing;
};

struct outline {
    unsigned types;    /* TYPE_ bits */
    bool is_recursive; /* it contains itself, or was too involved to work out; nothing else is known then */

    const char *format; /* that every string has, or NULL */

    const struct decimal *lower, *upper; /* NULL where numbers have no bound */
    bool has_scale;                      /* whether numbers have at most `scale` decimals */
    int64_t scale;

    struct outline_member *members; /* in the schema's order */
    size_t member_count;
    const struct outline *other_member; /* NULL if nothing is said of them, or if there can be none */

    const struct outline *item; /* likewise */
    bool is_tuple;
};

/* Outlines live in the arena and borrow the schema. Places with the same subschema may share one. */
const struct outline *outline_of_schema(const struct schema *schema, struct arena *arena);
