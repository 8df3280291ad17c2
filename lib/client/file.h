/* Sends one file to a table, and puts what the gateway refuses in terms of the file's lines. */
#pragma once

#include "lib/client/batch.h"
#include "lib/client/client.h"
#include "lib/client/ledger.h"

/* `line` and `column` are 0 where they are unknown. `pointer` and `keyword` may be NULL. */
struct send_problem {
    size_t line, column;
    const char *pointer, *keyword, *message;
};

struct send_job {
    const struct send_client *client;
    const char *table, *sender; /* `sender` is the client that the gateway takes us for */
    const struct schema *schema;
    struct body_options options;
    const char *path, *charset;
    size_t batch_records, batch_bytes;
    enum send_choice choice;
    struct buf *awaited; /* optional: gets the struct uuid of each request that may still be in a buffer */

    void (*on_problem)(struct send_job *job, const struct send_problem *problem);
    void (*on_progress)(struct send_job *job, uint64_t done, uint64_t total);

    /* The outcome. `repeated` are those of the `accepted` that an earlier run had landed. */
    bool has_skipped; /* records that the ledger has as landed, under ids that it does not keep */
    size_t accepted, repeated, rejected, blocked, requests, problems;
};

/* A fault of the file is a problem, and not a failure. False means that no other file would fare better. */
bool send_file(struct send_job *job, struct error *err);
