/* Takes the packaging off a body: its compression, and the form around an uploaded file. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/buf.h"

/* The types always describe `bytes`, even after a failure, so that what is kept can be read again. */
struct package {
    struct slice bytes;
    const char *content_type, *content_encoding; /* as in HTTP; may be NULL */
};

/* Whether there is packaging, which may hold far more than its size shows. */
bool package_is_packed(const struct package *package);

/* What is made lives in the arena, under its reservation. Damage is ERROR_INVALID, and more than `max_bytes`
 * ERROR_TOO_LARGE. */
bool package_unpack(struct package *package, size_t max_bytes, struct arena *arena, struct error *err);

/* Has a file's name say what the headers do not, or say only in general. */
void package_name(struct package *package, const char *file_name, struct arena *arena);
