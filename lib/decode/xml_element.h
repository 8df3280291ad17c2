/* One record's XML as a tree, and that tree as JSON with the types and lists that a schema asks for. */
#pragma once

#include "lib/base/buf.h"
#include "lib/schema/shape.h"

/* An attribute is a child too. It stands before the elements, unless it was handed down. */
struct xml_element {
    const char *name, *prefix; /* `prefix` may be NULL */
    struct slice text;         /* all that stands directly inside it */
    struct slice type;         /* its xsi:type */
    size_t line;
    bool is_attribute, is_nil;
    const char *wrapper; /* of an attribute that was handed down, the element that had it */
    struct xml_element *parent, *first, *last, *next, *first_handed_down;

    /* Scratch for the conversion, which gathers children under their keys. */
    struct slice key;
    struct xml_element *next_alike, *last_alike;
};

/* The first child that is not an attribute, or NULL. */
struct xml_element *xml_first_element(const struct xml_element *parent);

/* Whether `root` holds records of that shape, and is not one itself. It goes by the first child, which must
 * be complete, and by whether the next has the same name. */
bool xml_wraps_records(const struct xml_element *root, bool first_repeats, struct shape *shape);

/* What the `count` attribute of a wrapper says, or -1 if it has none or its items have a field of that name.
 */
int64_t xml_stated_count(const struct xml_element *wrapper, const struct shape *item);

/* Gives an item the attributes of the element that wraps it, which has no place of its own in JSON.
 * If `scratch` runs out, `out` is marked as failed. */
void xml_hand_down(struct xml_element *item, bool skips_count, struct arena *scratch, struct buf *out);

/* Appends compact JSON. `scratch` must outlive the call only. */
void xml_element_write(struct xml_element *element, struct shape *shape, struct arena *scratch,
                       struct buf *out);
