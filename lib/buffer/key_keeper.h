/* A key tag becomes durable in the same write as its records. Its keeper remembers it for longer than the
 * log does, and so can tell a retry from a first try. Threads: any. */
#pragma once

#include "lib/base/digest.h"
#include "lib/sink/sink.h"

struct key_keeper {
    /* This sink's log has the parcel, of which only the id, time and key tag are to be read. Called before
     * the parcel is acknowledged, and again after a restart. Must not block. */
    void (*note)(struct key_keeper *keeper, const char *sink, const struct parcel *parcel);

    /* Makes all that was noted or forgotten durable, before the log lets go of it. Blocks. */
    bool (*save)(struct key_keeper *keeper, struct error *err);

    /* This sink's log has lost the request, so a retry is to be stored again. `key` is what its key tag
     * began with. Must not block. */
    void (*forget)(struct key_keeper *keeper, const char *sink, const struct digest *key,
                   const struct uuid *id);

    /* NULL without a fleet. Whether another replica's log has the parcel too, and is the one to deliver it.
     * That is known once its note has been saved. */
    bool (*is_surplus)(struct key_keeper *keeper, const char *sink, const struct parcel *parcel);
};
