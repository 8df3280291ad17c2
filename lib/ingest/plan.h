/* What a delivery remembers of itself: how it was judged, which sinks have it, and where. The plan is made
 * durable before the first write, with the Idempotency-Key or in a reject's claim. A later try follows it,
 * whatever has happened to the schema and the settings since, and so finishes the same delivery. */
#pragma once

#include "lib/base/uuid.h"
#include "lib/config/document.h"

enum progress {
    PROGRESS_UNKNOWN, /* it may be there */
    PROGRESS_FAILED,  /* the quarantine did not take it */
    PROGRESS_STORED,
    PROGRESS_REFUSED, /* for good, so the quarantine keeps it for this sink */
};

struct destination {
    const char *sink;
    const char *folder; /* NULL unless it was written straight to a store */
    enum progress progress;
    struct destination *next;
};

struct plan {
    /* The judgement. `answer` is NULL until there is one. */
    const char *answer;
    bool array_is_record, by_lines; /* how the body was cut into records */
    const char *records;            /* likewise: the table's pointer into an envelope, or NULL */
    struct fields headers;          /* the origin's */
    struct slice refused;           /* a bit for each record, lowest first; those past the end are good */

    struct destination *sinks;
    struct destination remainder; /* of a split, in the quarantine */

    /* The whole body in the quarantine, if an earlier try was refused. Otherwise the id is empty. */
    struct uuid reject_id;
    struct destination reject;
};

/* Finds the sink's destination, or adds one. */
struct destination *plan_destination(struct plan *plan, const char *sink, struct arena *arena);

static inline bool plan_refuses(const struct plan *plan, size_t record)
{
    return record / 8 < plan->refused.len && (unsigned char)plan->refused.ptr[record / 8] >> record % 8 & 1;
}

/* The result lives in the arena. */
json_t *plan_write(const struct plan *plan, struct arena *arena);

/* *out points into `document` and the arena. */
bool plan_read(json_t *document, struct arena *arena, struct plan *out, struct error *err);
