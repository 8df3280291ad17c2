/* JSON's numbers and strings as Avro's primitive and logical types. */
#pragma once

#include <avro.h>

#include "lib/base/buf.h"
#include "lib/record/node.h"

struct avro_scalar {
    const struct node *json;
    const struct node *declaration; /* the type as the schema's text gives it */
    bool is_default;                /* a schema spells a decimal's default as bytes */
    struct buf *scratch;
};

/* Sets a value that is no record, array, map or union. Returns NULL, or else why it does not fit. */
const char *avro_scalar_set(avro_value_t *value, const struct avro_scalar *scalar);
