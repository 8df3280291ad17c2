/* The URIs that name schemas. Results live in the arena. */
#pragma once

#include "lib/base/arena.h"

/* RFC 3986's resolution of a reference against a base. Neither has a fragment. */
const char *uri_resolve(struct arena *arena, const char *base, struct slice reference);

/* Cuts the fragment off *uri and returns it, percent-decoded and without its "#". */
struct slice uri_take_fragment(struct arena *arena, struct slice *uri);

/* Text whose escapes are malformed is taken as it stands. */
struct slice uri_decode(struct arena *arena, struct slice text);

const char *uri_of_path(struct arena *arena, const char *path);

bool uri_is_absolute(struct slice uri);
