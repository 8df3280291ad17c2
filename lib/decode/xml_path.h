/* Follows an envelope's pointers through XML, as its elements open and close. A step is an element's name,
 * with or without its prefix, and the last may be an attribute's. The first may name the root, or leave it
 * out as the conversion to JSON does. */
#pragma once

#include "lib/record/envelope.h"

/* A set of pointers has bit i for the envelope's context.items[i], and this for its records. */
#define XML_PATH_RECORDS (UINT64_C(1) << ENVELOPE_MAX_VALUES)

/* Start from {&envelope}. */
struct xml_path {
    const struct envelope *envelope;
    struct slice below_root[ENVELOPE_MAX_VALUES + 1];
    uint64_t passing[ENVELOPE_MAX_STEPS + 1]; /* the pointers that go on into each open element */
    size_t depth;
};

/* Returns the pointers that end at this element. `prefix` may be NULL. */
uint64_t xml_path_enter(struct xml_path *path, const char *name, const char *prefix);

/* The same for an attribute of the element that was just entered. */
uint64_t xml_path_attribute(const struct xml_path *path, const char *name, const char *prefix);

static inline void xml_path_leave(struct xml_path *path)
{
    path->depth--;
}
