/* One record's XML as a tree, and that tree as JSON with the types and lists that a schema asks for. */
#pragma once

#include "lib/base/buf.h"
#include "lib/schema/shape.h"

/* An attribute is a child too, and stands before the elements. */
struct xml_element {
    const char *name, *prefix; /* `prefix` may be NULL */
    struct slice text;         /* all that stands directly inside it */
    size_t line;
    bool is_attribute, is_nil;
    struct xml_element *parent, *first, *last, *next;

    /* Scratch for the conversion, which gathers children under their keys. */
    struct slice key;
    struct xml_element *next_alike, *last_alike;
};

/* The first child that is not an attribute, or NULL. */
struct xml_element *xml_first_element(const struct xml_element *parent);

/* Whether `root` holds records of that shape, and is not one itself. It goes by the first child, which must
 * be complete, and by whether the next has the same name. */
bool xml_wraps_records(const struct xml_element *root, bool first_repeats, struct shape *shape);

/* Appends compact JSON. `scratch` must outlive the call only. */
void xml_element_write(struct xml_element *element, struct shape *shape, struct arena *scratch,
                       struct buf *out);
