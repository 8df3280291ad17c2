/* Keeps refused data with its reason. Threads: any. */
#pragma once

#include "lib/base/file.h"
#include "lib/sink/sink.h"
#include "lib/state/state.h"

/* Touches no file. Both are borrowed. `client_bytes` caps what each client may have kept; 0 is no cap. */
struct quarantine *quarantine_open(struct sink *sink, struct state *state, int64_t client_bytes);
void quarantine_close(struct quarantine *quarantine); /* NULL is fine */

/* For the server: reads what each client has kept so far, for the cap, and watches the disk's room. */
void quarantine_start(struct quarantine *quarantine);

/* NULL, with ERROR_NOT_FOUND, for a quarantine that keeps no files. */
struct reject_index *quarantine_index(struct quarantine *quarantine, struct error *err);

/* The caller owns it, and keeps all that it points to until `done`. */
struct reject {
    struct parcel parcel; /* its zone is one of the bad ones; `reason` is filled in here */
    const char *content_type, *content_encoding; /* the latter only for a body that would not inflate */
    bool is_split;                               /* the body is only the refused records of a request */
    bool is_keyed;                               /* the whole body of a request with an Idempotency-Key */
    bool is_repeat; /* it may be there already, so the cap does not refuse it, nor count it twice */

    /* For records that passed their schema and that sinks refused: they are as they would have landed, past
     * any transform, and a replay sends them as they are, to these sinks only. */
    struct strings sinks;

    const char *sender;  /* the name of the one whose rules a replay follows; may be NULL */
    const char *records; /* of a split, the pointer into the envelopes that it keeps; may be NULL */
    const char *detail;
    const struct violations *violations; /* may be NULL */
    struct arena *arena;                 /* used within quarantine_keep() only; lasts until `done` */
    void (*done)(struct reject *reject); /* once, on any thread, perhaps within the call; must not block */

    bool kept;
    struct error error; /* why not: ERROR_THROTTLED is the cap, and ERROR_UNAVAILABLE an outage, and
                           ERROR_BUSY a disk that is nearly full */

    /* The quarantine's own. */
    struct quarantine *quarantine;
    struct delivery delivery;
    const char *stem;
};

/* Reads `sinks` back from a reason. None means a body as it was sent, which no sink has. */
struct strings reason_sinks(const json_t *reason, struct arena *arena);

/* Never blocks. */
void quarantine_keep(struct quarantine *quarantine, struct reject *reject);

/* The same for callers that may block, who need not set `arena` or `done`. Returns reject->kept. */
bool quarantine_keep_now(struct quarantine *quarantine, struct reject *reject);
