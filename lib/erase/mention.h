/* Looks for subjects in bytes that cannot be read as records. A mention is a whole value: "u-1" is not in
 * "u-12" or "u-1.b". It is also found behind JSON's, XML's and URLs' escapes, in UTF-16 and Latin-1, in
 * base64 and in compressed data, as far as that is sound. Threads: any. */
#pragma once

#include <jansson.h>

#include "lib/erase/subjects.h"

bool mentions(const struct subjects *subjects, struct slice data);

/* For Landfall's own words, where a short number is a count or a place, and nobody's name. */
bool message_mentions(const struct subjects *subjects, struct slice message);

/* What takes the place of such a message. */
#define ERASED_MESSAGE "(erased)"

/* Messages never quote a value, but they name fields, and a map's keys can be people. This blanks each
 * pointer and message that mentions one, in a reason, a claim, an answer or a plan. Returns whether it found
 * any. */
bool mask_mentions(const struct subjects *subjects, json_t *document);
