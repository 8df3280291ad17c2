/* Near misses: the one judge of whether a name was meant to be another. */
#pragma once

#include "lib/base/slice.h"

/* Whether the two differ at most in letter case, '-', '_' and spaces. */
bool typo_same_letters(struct slice a, struct slice b);

/* Whether `typed` is not `known`, yet has the same letters or is one slip away: a character added, lost or
 * changed, or two neighbours swapped. Names under four letters have no slips, as too many are real words. */
bool typo_of(struct slice typed, struct slice known);

/* For a message: `; did you mean "known"?` once typo_consider() has been given such a name, and until then
 * "". Start from {typed}. */
struct hint {
    struct slice typed;
    char text[160];
};

void typo_consider(struct hint *hint, const char *known);
