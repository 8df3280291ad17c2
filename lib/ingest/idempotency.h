/* Idempotency-Key: the pipeline, run so that a retry stores nothing twice. */
#pragma once

#include "lib/ingest/ingest.h"

enum idempotency_outcome {
    IDEMPOTENCY_FRESH,      /* the result is this run's own; a twin in flight fails it with ERROR_CONFLICT */
    IDEMPOTENCY_REPEATED,   /* the result is the first try's, and nothing more was stored */
    IDEMPOTENCY_KEY_REUSED, /* the key belongs to another body; the result is INGEST_FAILED */
};

/* Call it before gateway_start(), so that it sees the keys in the buffers' logs. */
struct idempotency *idempotency_open(struct gateway *gateway, struct error *err);

/* Call it once no request is in flight, and before the gateway closes. NULL is fine. */
void idempotency_close(struct idempotency *keys);

/* Stands in for ingest_start(), and likewise never blocks and ends in ingest->done, by when *outcome is
 * set. It may replace ingest->id and time_ms with the first try's. `key` is copied. Threads: any. */
void idempotency_start(struct idempotency *keys, struct ingest *ingest, struct slice key,
                       enum idempotency_outcome *outcome);
