/* A store's credential: fixed, or fetched from an identity service and renewed before it expires. One
 * caller renews it while the others carry on with the old one, or wait if that has run out. Threads: any. */
#pragma once

#include "lib/base/arena.h"
#include "lib/net/http.h"

struct credential {
    const char *id, *secret, *token; /* any may be NULL */
    int64_t expires_ms;              /* 0 is never */
    uint64_t generation;             /* the source's own */
};

/* Start from {.current = ...} or {.fetch = ...}; end with credential_source_release(). */
struct credential_source {
    struct credential current;
    /* Blocks for a bounded time. What *out points to lives in the arena. */
    bool (*fetch)(struct credential_source *source, struct arena *arena, struct credential *out,
                  struct error *err);

    pthread_mutex_t mutex;
    pthread_cond_t fetched;
    struct arena arena;
    bool fetching;
    int64_t renew_at_ms, usable_until_ms, distrusted_at_ms;
    struct error failure; /* of the last fetch */
};

/* The copy lives in the arena. */
bool credential_get(struct credential_source *source, struct arena *arena, struct credential *out,
                    struct error *err);

/* Reports that the service refused `used`. True if credential_get() would now give another. */
bool credential_distrust(struct credential_source *source, const struct credential *used);

void credential_source_release(struct credential_source *source);
