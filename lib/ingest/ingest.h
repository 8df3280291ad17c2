/* The one pipeline: read, validate, transform, then deliver or quarantine. It serves HTTP, replay,
 * `validate` and SQL pull. */
#pragma once

#include "lib/gateway/gateway.h"
#include "lib/sender/sender.h"

enum ingest_verdict {
    INGEST_FAILED,     /* `error` says why, and its kind whether to retry; nothing is promised */
    INGEST_STORED,     /* in every sink; in a dry run, it would be */
    INGEST_BUFFERED,   /* durable, and for at least one sink still in the disk buffer */
    INGEST_SPLIT,      /* some records are durable, and the rest are in bad_records */
    INGEST_UNREADABLE, /* for bad_files; `error` has the cause */
    INGEST_INVALID,    /* for bad_records; nothing landed, unless `partly_stored` */
};

struct ingest_result {
    enum ingest_verdict verdict;
    size_t accepted, rejected; /* records. Under INGEST_INVALID, all count as rejected. */
    size_t blocked;            /* records that are neither, but dropped; 1 for an unreadable body that is */
    size_t bytes;              /* of the accepted records */
    bool kept;                 /* whether what was refused is in the quarantine */
    bool over_cap;             /* it is not, because the client has filled its share */
    bool partly_stored;        /* some sinks have the records, and the reject is only for the others */
    bool repeated;             /* an earlier try had done it all: this is its result */
    bool key_reused;           /* it failed because the key belongs to another body */
    const char *preview;       /* a JSON list, if `preview_rows` were asked for and the body would land */
    struct violations violations;
    struct error error;

    /* If it was spread: the id of each event's delivery, and how many records this try has added. Those stay
     * where they are even if it failed. */
    struct uuid *events;
    size_t event_count, newly_accepted;
};

/* An unreadable body that names a blocked subject is dropped, and not kept. */
static inline bool ingest_is_withheld(const struct ingest_result *result)
{
    return result->verdict == INGEST_UNREADABLE && result->blocked;
}

/* The reject that a replay's body comes from. */
struct replay_source {
    const char *stem;  /* its key in the quarantine's store, with no suffix */
    const char *owner; /* for the claim: the same for all who share a lock, and for no one else */
    struct uuid id;
    bool is_corrected; /* the body is the operator's, in place of the one that was kept */
    bool is_split;     /* see struct reject, for this and the next */
    struct strings sinks;
};

/* A key that stands for the digest of the body. No header can hold it. */
#define KEY_OF_BODY SLICE("\n")

/* The caller fills in the first part, and keeps it and all that it points to until `done`. */
struct ingest {
    struct gateway *gateway;
    const struct table *table;
    const struct table_version *version;
    struct origin origin;                        /* a retry takes the id and time of its first try */
    struct slice body;                           /* followed by BUF_PADDING readable bytes */
    const char *content_type, *content_encoding; /* as in HTTP; may be NULL */
    struct arena *arena; /* holds the result and all working memory, under its reservation; the pipeline's
                            until `done` */

    /* Optional. It unwraps the body, the records are split whatever the table says, and with `keys` its
     * delivery id takes the place of `key`. */
    const struct sender *sender;
    struct fields headers; /* all of them. The origin gets those that the records need. */

    /* Optional, under ingest_start(): takes over a body that has several events with ids. See batch.h. */
    void (*spread)(struct ingest *ingest, struct slice body, const struct sent_event *events, size_t count);

    const char *records; /* if not NULL, in place of the table's pointer; "" for a body with no envelope */

    bool dry_run;
    size_t preview_rows,
        skipped_errors; /* for a dry run: see preview.h; the violations begin after so many */
    bool wants_receipt;
    bool direct;          /* past any disk buffer */
    bool replace;         /* see struct parcel */
    struct latch *cancel; /* see struct parcel */

    /* Optional, and at most one of them: what makes a second try safe. */
    struct slice key; /* an Idempotency-Key, in `keys` */
    struct idempotency *keys;
    const struct replay_source *source;

    /* Optional: a last say on the number of records, before anything lands. Blocks only if `may_wait`. */
    enum admission (*admit)(struct ingest *ingest, size_t records, bool may_wait, struct error *err);
    void (*done)(
        struct ingest *ingest); /* once, on any thread, perhaps within ingest_start(); must not block */
    void *context;

    struct ingest_result result;
};

/* Never blocks: a large body is read on a worker. */
void ingest_start(struct ingest *ingest);

/* For callers that may block, who need not set `done`. Does its work on this thread. */
void ingest_run(struct ingest *ingest);

/* Tells the gateway's observer of a finished run that counts as a delivery. A dry run never does. */
static inline void ingest_report(const struct ingest *ingest, enum via via)
{
    const struct delivery_observer *observer = &ingest->gateway->observer;
    if (observer->finished && !ingest->dry_run)
        observer->finished(observer->context, ingest, via);
}
