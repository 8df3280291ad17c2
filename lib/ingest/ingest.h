/* The one pipeline: read, validate, transform, then deliver or quarantine. It serves HTTP, replay,
 * `validate` and SQL pull. */
#pragma once

#include "lib/catalog/gateway.h"

enum ingest_verdict {
    INGEST_FAILED,     /* `error` says why, and its kind whether to retry; nothing is promised */
    INGEST_STORED,     /* in every sink; in a dry run, it would be */
    INGEST_BUFFERED,   /* durable, and for at least one sink still in the disk buffer */
    INGEST_SPLIT,      /* some records are durable, and the rest are in bad_records */
    INGEST_UNREADABLE, /* for bad_files; `error` has the cause */
    INGEST_INVALID,    /* for bad_records; nothing landed */
};

struct ingest_result {
    enum ingest_verdict verdict;
    size_t accepted, rejected; /* records. Under INGEST_INVALID, all count as rejected. */
    size_t bytes;              /* of the accepted records */
    bool kept;                 /* whether what was refused is in the quarantine */
    bool over_cap;             /* it is not, because the client has filled its share */
    struct violations violations;
    struct error error;
};

/* The caller fills in the first part, and keeps it and all that it points to until `done`. */
struct ingest {
    struct gateway *gateway;
    const struct table *table;
    const struct table_version *version;
    struct origin origin;
    struct slice body;                           /* followed by BUF_PADDING readable bytes */
    const char *content_type, *content_encoding; /* as in HTTP; may be NULL */
    struct arena
        *arena; /* holds the result and all working memory, under its lease; the pipeline's until `done` */

    bool dry_run;
    bool direct;          /* past any disk buffer */
    bool replace;         /* see struct parcel */
    bool keep_nothing;    /* leave the quarantine alone, and so land nothing unless every record is good */
    struct latch *cancel; /* see struct parcel */
    struct slice receipt;

    /* Optional: a last say on the number of records, before anything lands. Must not block. */
    bool (*admit)(struct ingest *ingest, size_t records, struct error *err);
    void (*done)(
        struct ingest *ingest); /* once, on any thread, perhaps within ingest_start(); must not block */
    void *context;

    struct ingest_result result;
    struct latch *finished; /* ingest_run()'s own */
};

/* Never blocks: a large body is read on a worker. */
void ingest_start(struct ingest *ingest);

/* For callers that may block, who need not set `done`. Reads the body on this thread. */
void ingest_run(struct ingest *ingest);
