/* Why records were refused, by a schema or by a sink. Messages name fields and never quote values. */
#pragma once

#include <jansson.h>

#include "lib/base/arena.h"

enum { VIOLATIONS_LISTED = 100 };

struct violation {
    size_t record;
    size_t line;          /* where the record starts in the sender's text; 0 if it has no such place */
    struct slice pointer; /* into the record */
    const char *keyword, *message;
};

/* Start from {.arena = ...}. Only the first VIOLATIONS_LISTED are kept. */
struct violations {
    struct arena *arena;
    struct violation *items;
    size_t count;
    size_t record; /* set by the caller: the record that is being judged */
    size_t skip;   /* set by the caller: how many more to pass over before the list begins */
};

static inline bool violations_full(const struct violations *list)
{
    return list->count >= VIOLATIONS_LISTED;
}

/* Copies the pointer, shortening a huge one. `keyword` must be a literal. */
void violations_add(struct violations *list, struct slice pointer, const char *keyword, const char *format,
                    ...) PRINTF_LIKE(4, 5);

/* The "errors" list of replies and reason files. Ownership: the caller's. */
json_t *violations_to_json(const struct violations *list);
