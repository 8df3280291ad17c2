/* Writes a schema that accepts every record it was shown. Memory follows the records' structure, not their
 * number. No value from a record reaches the schema. Threads: one at a time. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/buf.h"
#include "lib/record/node.h"

/* It lives in the arena. */
struct inference *inference_new(struct arena *arena);

/* `was_text` is for a record whose format has no types, so that 12345 is a number only by its looks. Beside
 * 00731, it then counts as a string. */
void inference_add(struct inference *inference, const struct node *record, bool was_text);

/* Appends indented JSON. `closed` forbids the properties that were not seen. */
void inference_write(const struct inference *inference, bool closed, struct buf *out);
