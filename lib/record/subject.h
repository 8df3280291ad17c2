/* A record's subject: the person whom it is about, at the table's "subject" pointer. Threads: any. */
#pragma once

#include "lib/record/node.h"

/* Room for a number's plain spelling. One that would be longer keeps the spelling that it was sent in. */
struct subject_room {
    char text[80];
};

/* The one spelling of a string or a number, by which subjects are compared: a string unescaped, and a number
 * in plain decimal. So "42", "\u00342", 42, 42.0 and 4.2e1 are one subject, and "042" is another. Any other
 * value, and NULL, gives an empty slice, which names nobody. The result lies in the node or in *room. */
struct slice subject_spelling(const struct node *value, struct subject_room *room);

static inline struct slice subject_of(const struct node *record, struct slice pointer,
                                      struct subject_room *room)
{
    return subject_spelling(node_at(record, pointer), room);
}
