/* The first records of a dry run, as they would land. It only computes. */
#pragma once

#include "lib/ingest/ingest.h"

enum { PREVIEW_MAX_ROWS = 100 };

/* Sets the result's `preview` from the JSON Lines that the sinks would get. For a typed table each row is
 * an object of all its columns, as a reader would find them. Large records make it shorter than was asked. */
bool preview_write(struct ingest *ingest, struct slice lines, struct error *err);
