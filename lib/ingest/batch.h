/* A batch of events that each have an id. Their sender may group them otherwise on its next try, so each is
 * a delivery of its own, with its own key, plan, receipt and reject. */
#pragma once

#include "lib/ingest/ingest.h"

/* For `ingest->spread`: runs the pipeline for each event, several at a time, and reports each as an upload.
 * The result is their sum, and a failure if any failed. The arena must have a reservation. */
void batch_start(struct ingest *ingest, struct slice body, const struct sent_event *events, size_t count);
