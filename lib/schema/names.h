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

/* Names are short, and a call to memcmp() costs more than comparing them. */
static inline bool name_is(const struct name *name, struct slice text)
{
    const char *a = name->text, *b = text.ptr;
    size_t length = text.len;
    if (name->length != length)
        return false;
    if (length >= 8) {
        for (size_t i = 0; i + 8 < length; i += 8)
            if (memcmp(a + i, b + i, 8) != 0)
                return false;
        return memcmp(a + length - 8, b + length - 8, 8) == 0;
    }
    if (length >= 4)
        return memcmp(a, b, 4) == 0 && memcmp(a + length - 4, b + length - 4, 4) == 0;
    return length == 0 || (a[0] == b[0] && a[length / 2] == b[length / 2] && a[length - 1] == b[length - 1]);
}
