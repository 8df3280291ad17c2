/* A kept body lands only once, whoever sends it again: a replay, another replica's, or its sender's retry.
 * Each first writes a claim beside it, put-if-absent, that fixes the id and the plan of the delivery, and
 * whoever comes after follows that claim. `stem` is the body's key with no suffix. All of this blocks. */
#pragma once

#include "lib/base/digest.h"
#include "lib/base/uuid.h"
#include "lib/store/store.h"

struct claim {
    struct uuid id;     /* that the records land under */
    const char *sha256; /* of the body that is landing, which may be a corrected one */
    const char *owner;  /* who is at work on it; empty once they have stopped */
    int64_t claimed_ms;
    json_t *plan; /* NULL in a claim of format 1 */
    bool is_finished;
};

/* ERROR_NOT_FOUND if there is none. What *out points to lives in the arena. */
bool claim_read(struct store *store, const char *stem, struct arena *arena, struct claim *out,
                struct error *err);

/* PUT_EXISTED means that someone else was first. */
enum put_result claim_write(struct store *store, const char *stem, const struct claim *claim, bool replace,
                            struct error *err);
enum put_result claim_finish(struct store *store, const char *stem, const struct uuid *id, struct error *err);

/* For a delivery of which nothing was stored. */
bool claim_withdraw(struct store *store, const char *stem, struct error *err);
