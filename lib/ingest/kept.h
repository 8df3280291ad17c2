/* How the body of a reject is to be read again. */
#pragma once

#include "lib/ingest/ingest.h"

/* Sets all that the reason says of it: in *ingest, which has its arena, the content type and encoding, the
 * sender, the headers, the pointer and the source; and in *source, `is_split` and `sinks`. Both borrow from
 * `reason`. */
bool ingest_as_kept(struct ingest *ingest, struct replay_source *source, json_t *reason, struct error *err);
