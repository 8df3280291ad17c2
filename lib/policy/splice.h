/* Changes one value in a JSON text and leaves every other byte alone: a person's layout, their spelling of
 * numbers and their line ends. The text must be valid JSON, with no NUL.
 * A path is like "keys/0/expires", and all but its last step must exist. */
#pragma once

#include <jansson.h>

#include "lib/base/buf.h"

/* Replaces the value, or else adds it last; "keys/-" adds to a list. Takes the reference. */
void splice_set(struct buf *text, const char *path, json_t *value);

void splice_remove(struct buf *text, const char *path);
