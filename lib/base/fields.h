/* A request's headers, or the parameters of its query. */
#pragma once

#include <strings.h>

#include "lib/base/slice.h"

struct field {
    const char *name, *value;
};

struct fields {
    struct field *items;
    size_t count;
};

/* The first value under that name, by strcmp() for a query and strcasecmp() for headers. NULL if absent. */
static inline const char *fields_find(struct fields fields, const char *name, typeof(strcmp) compare)
{
    for (size_t i = 0; i < fields.count; i++)
        if (compare(fields.items[i].name, name) == 0)
            return fields.items[i].value;
    return NULL;
}
