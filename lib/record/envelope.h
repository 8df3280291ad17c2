/* An envelope is a value that holds records, and beside them perhaps values that belong to all of them. */
#pragma once

#include "lib/base/file.h"

enum { ENVELOPE_MAX_STEPS = 32, ENVELOPE_MAX_VALUES = 32 };

/* Where things are in one, as valid JSON Pointers. Wherever the values that were found are passed, they are
 * a buf of compact JSON for each of `context`, and an empty one for what the envelope lacks. */
struct envelope {
    const char *records; /* the batch, or the one record. NULL if there is no envelope. */
    struct strings context;
};

/* Write the least envelope that holds those values: what goes before the records, and what goes after. */
void envelope_write_start(const struct envelope *envelope, struct buf *out);
void envelope_write_end(const struct envelope *envelope, const struct buf *values, struct buf *out);

size_t pointer_length(struct slice pointer);

/* What is left of a pointer after so many steps, and the next of them. Both are empty past its end. */
struct slice pointer_after(struct slice pointer, size_t steps);
struct slice pointer_step_at(struct slice pointer, size_t depth);

/* Whether `inner` names what `outer` does, or something in it. */
bool pointer_holds(struct slice outer, struct slice inner);
