/* The two halves of a bucket's journey, for pull_run.c: from the source to a spool, and on to the sinks. */
#pragma once

#include "lib/pull/ledger.h"
#include "lib/pull/run.h"

/* What a run's threads share. */
struct pull_context {
    const struct pull_run *run;
    const struct table *table;
    const struct table_version *version;
    struct pull_ledger *ledger;
    const char *spool_folder;
    _Atomic bool handover_checked, spelling_checked; /* each is probed once in a run */
    const struct span *batched; /* in the copy with which a bucket is delivered to Delta sinks */
};

/* Queries the bucket. On success it is BUCKET_SPOOLED, durably, but in a dry run only its counts change.
 * `text` is working memory for both halves. */
bool bucket_fetch(struct pull_context *context, struct connection *connection, struct bucket *bucket,
                  struct buf *text, struct error *err);

/* Delivers the parts that remain, and ends in BUCKET_DONE. If the spool is of no more use, it fails and the
 * bucket is BUCKET_OPEN again. */
bool bucket_deliver(const struct pull_context *context, struct bucket *bucket, struct buf *text,
                    struct error *err);

/* Whether what remains of a spooled bucket is on this replica's disk. */
bool bucket_spool_is_here(const struct pull_context *context, const struct bucket *bucket);

/* Gives up a spool, so that the bucket is fetched afresh and replaces whatever it has delivered. */
bool bucket_reopen(const struct pull_context *context, struct bucket *bucket, struct error *err);

const char *bucket_spool_path(const struct pull_context *context, struct span bucket, struct arena *arena);

/* Runs a part through the pipeline, or only judges it, and adds its rows to the bucket's counts. With
 * "on_invalid": "reject", an invalid row is ERROR_INVALID. A part that is in flight is checkpointed. */
bool part_ingest(const struct pull_context *context, struct bucket *bucket, size_t number, struct slice text,
                 bool judge_only, struct error *err);
