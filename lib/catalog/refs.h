/* The "refs" setting, which maps URI prefixes to folders for $ref. */
#pragma once

#include "lib/catalog/settings.h"
#include "lib/schema/schema.h"

/* Sets the options' mappings, which live in the arena. Threads: any. */
bool refs_read(const struct settings *settings, struct arena *arena, struct schema_loader_options *options,
               struct error *err);
