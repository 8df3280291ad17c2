/* Idempotency-Key: all that the pipeline and the buffers know of the store of keys. Threads: any. */
#pragma once

#include "lib/idempotency/key_store.h"
#include "lib/sink/sink.h"

/* Call it before the sinks' buffers start, so that it sees the keys in their logs. */
struct idempotency *idempotency_open(struct state *state, int64_t ttl_ms, struct sink *const *sinks,
                                     size_t sink_count, struct error *err);

/* Call it once no request is in flight, and before the sinks close. NULL is fine. */
void idempotency_close(struct idempotency *keys);

/* A key belongs to one client and one table, and a body to one version of the schema. */
struct digest idempotency_key_digest(const char *client, const char *table, struct slice key);
struct digest idempotency_body_digest(const char *version, struct slice body);

/* One request at a time may hold a key: another gets ERROR_CONFLICT, here or, if it is on another replica,
 * from its KEY_STORE_FIND. */
bool idempotency_hold(struct idempotency *keys, const struct digest *key, struct error *err);
void idempotency_release(struct idempotency *keys, const struct digest *key);

/* For the holder, before it writes: fails if another replica may have taken the key. Never blocks. */
bool idempotency_check_hold(struct idempotency *keys, const struct digest *key, struct error *err);

/* For the holder: whether KEY_STORE_FIND is known to be needless. Never blocks. */
bool idempotency_is_new(struct idempotency *keys, const struct digest *key);

/* For the holder of the job's key. Never blocks. */
void idempotency_submit(struct idempotency *keys, struct key_store_job *job);

/* What a buffer's log keeps with the records. `answer` is NULL unless that write completes the request. */
struct slice idempotency_key_tag(const struct key_store_entry *entry, const char *answer,
                                 struct arena *arena);
