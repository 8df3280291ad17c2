/* Parcels into a sink's Delta tables. The sink has `delta`, and all but the first call block. */
#pragma once

#include "lib/delta/delta.h"
#include "lib/sink/sink.h"

struct delta_table *sink_delta_table(struct sink *sink, const char *table);

/* Commits a parcel's records, once for its id; or adds them to its batch. PUT_FAILED comes with the error. */
enum put_result sink_delta_deliver(struct sink *sink, const struct parcel *parcel, struct error *err);
bool sink_delta_withdraw(struct sink *sink, const struct parcel *parcel, struct error *err);

/* Parcels and withdrawals of one table that each Delta sink commits together. Other sinks take no notice of
 * it. Start from {0}; end with parcel_batch_release(). */
struct parcel_batch {
    const char *table;
    struct delta_change *changes;
    size_t count;
};

/* Takes all of a table's sinks. If none keeps Delta tables, `count` stays 0. */
bool parcel_batch_begin(struct parcel_batch *batch, const char *table, const struct columns *columns,
                        struct sink *const *sinks, size_t count, struct error *err);
bool parcel_batch_commit(struct parcel_batch *batch, struct error *err);
void parcel_batch_release(struct parcel_batch *batch);
