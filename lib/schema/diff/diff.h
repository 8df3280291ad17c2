/* Compares two schemas by what they accept, so that moving a definition or rewording a title is no change. */
#pragma once

#include "lib/schema/schema.h"

enum risk { RISK_NO, RISK_UNKNOWN, RISK_YES };

struct schema_change {
    const char *pointer; /* into a record, with "*" for any item or any other property */
    const char *message;
    enum risk sender; /* whether a record that used to pass can now be refused */
    enum risk reader; /* whether a record can now land that the old schema ruled out */
    struct schema_change *next;
};

/* NULL if nothing changed. The list lives in the arena. A new optional property counts as safe, although a
 * sender might be using its name already. */
const struct schema_change *schema_diff(const struct schema *before, const struct schema *after,
                                        struct arena *arena);
