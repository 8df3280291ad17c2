/* A receipt becomes durable in the same write as its records. Its keeper remembers it for longer than the
 * log does, and so can tell a retry from a first try. Threads: any. */
#pragma once

#include "lib/base/digest.h"
#include "lib/sink/sink.h"

struct receipt_keeper {
    /* This sink's log has the parcel, of which only the id, time and receipt are to be read. Called before
     * the parcel is acknowledged, and again after a restart. Must not block. */
    void (*note)(struct receipt_keeper *keeper, const char *sink, const struct parcel *parcel);

    /* Makes all that was noted or forgotten durable, before the log lets go of it. Blocks. */
    bool (*save)(struct receipt_keeper *keeper, struct error *err);

    /* This sink's log has lost the request, so a retry is to be stored again. `key` is what its receipt
     * began with. Must not block. */
    void (*forget)(struct receipt_keeper *keeper, const char *sink, const struct digest *key,
                   const struct uuid *id);

    /* NULL without a fleet. Whether another replica's log has the parcel too, and is the one to deliver it.
     * That is known once its note has been saved. */
    bool (*is_surplus)(struct receipt_keeper *keeper, const char *sink, const struct parcel *parcel);
};
