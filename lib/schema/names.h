/* A fixed set of strings in the order that the schema gives them: an object's properties, or an enum. */
#pragma once

#include "lib/base/arena.h"

struct name {
    const char *text; /* borrowed */
    uint32_t length;
    uint8_t settled; /* a copy of the rule's, which saves looking at most rules */
    bool required;
    const struct rule *rule; /* NULL unless "properties" has this name */
};

struct names {
    struct name *items;
    uint32_t *slots; /* each is an index plus 1, or 0; NULL when the names are few */
    uint32_t count, mask;
};

void names_reserve(struct names *names, struct arena *arena, size_t max);

/* Returns the name's entry, which is new unless it was added before. */
struct name *names_add(struct names *names, struct slice text);

const struct name *names_find(const struct names *names, struct slice text);

static inline struct slice name_text(const struct name *name)
{
    return (struct slice){name->text, name->length};
}

static inline bool name_is(const struct name *name, struct slice text)
{
    return slice_equal_short(name_text(name), text);
}
