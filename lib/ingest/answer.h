/* A result as text, to be given again to a retry. */
#pragma once

#include "lib/ingest/ingest.h"

/* JSON, in the arena. */
const char *answer_write(const struct ingest_result *result, struct arena *arena);

/* What *out points to lives in the arena. */
bool answer_read(const char *answer, struct arena *arena, struct ingest_result *out, struct error *err);
