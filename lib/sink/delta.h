/* Parcels into a sink's Delta tables. The sink has `delta`, and all but the first call block. */
#pragma once

#include "lib/delta/delta.h"
#include "lib/sink/sink.h"

struct delta_table *sink_delta_table(struct sink *sink, const char *table);

/* Commits a parcel's records, once for its id. PUT_FAILED comes with the error. */
enum put_result sink_delta_deliver(struct sink *sink, const struct parcel *parcel, struct error *err);
bool sink_delta_withdraw(struct sink *sink, const struct parcel *parcel, struct error *err);

/* Stands in for a Delta sink, and gathers parcels and withdrawals of one table into one commit. Unlike any
 * other sink it blocks in submit(), and what it calls stored is in the table only after delta_batch_commit().
 * Ownership: the arena's. Threads: one at a time. */
struct sink *delta_batch_open(struct sink *sink, const char *table, const struct columns *columns,
                              struct arena *arena, struct error *err);
bool delta_batch_commit(struct sink *sink, struct error *err);
