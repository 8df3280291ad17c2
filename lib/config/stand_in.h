/* Reading a gateway's folder where its secrets are not set, as in its owner's CI. Each one that is missing
 * gets a stand-in of the right shape, so that everything around it is still checked.
 *
 * This is a mode of the whole process, for commands that connect to nothing and land nothing. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/error.h"

/* `reporter` is warned of each thing that goes unchecked, and must last as long as settings are read.
 * Threads: before any has started. */
void stand_ins_allow(struct reporter *reporter);

/* If they are allowed, warns of the missing secret that `why` describes and returns true. */
bool stand_in_excuses(const struct error *why);

/* Whether one may be part of the value of `key`. None may where the value says what there is to check. */
bool stand_in_suits(const char *key);

/* A word to put in place of the secret `name`. */
const char *stand_in_word(struct arena *arena, const char *name);

/* What to use for a value of `key` that holds such a word: `text` itself, or one of the shape that the key
 * needs. */
const char *stand_in_shape(struct arena *arena, const char *key, const char *text);

/* Whether `text`, which may be NULL, was made from a stand-in. */
bool stand_in_within(const char *text);
