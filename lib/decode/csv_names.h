/* Which property a column's name stands for. Threads: one at a time. */
#pragma once

#include "lib/base/buf.h"
#include "lib/base/map.h"
#include "lib/schema/shape.h"

enum { CSV_MAX_COLUMNS = 4096, CSV_MAX_NAME_BYTES = 255 };

/* Start from {arena}; end with csv_names_release(). */
struct csv_names {
    struct arena *arena;
    struct map spellings; /* from a shape and a folded name to the property */
    struct buf folded;
};

/* The property of `shape` that the first step of a name such as "address.city" stands for, which is taken off
 * *name. It is spelled so; or else differs only in letter case; or else also in spaces, '-' and '_'. One
 * whose own name has the dot comes first. With none, .ptr is NULL and *name is left alone. With two,
 * *is_ambiguous is set. */
struct slice csv_first_property(struct csv_names *names, struct shape *shape, struct slice *name,
                                bool *is_ambiguous);

void csv_names_release(struct csv_names *names);
