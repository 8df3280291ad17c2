/* The reading half of the pipeline: sorts a body's records into good and bad. It only computes. */
#pragma once

#include "lib/ingest/ingest.h"
#include "lib/ingest/plan.h"
#include "lib/decode/body.h"

/* A record that passed its schema and that a sink will not take. */
struct refusal {
    size_t place; /* among the records that passed */
    struct slice pointer;
    const char *keyword, *message;
};

struct sift {
    struct ingest *ingest;
    struct plan *plan; /* followed if it has an answer; otherwise it is told how the body was judged */
    struct media media;
    struct slice received; /* the body after decompression, which is what the quarantine keeps */
    bool still_packed;     /* because it would not decompress */
    struct slice text;     /* the same as UTF-8 JSON */
    struct buf inflated, converted;

    struct slice good;         /* JSON Lines, in `text` itself when that needs no change */
    struct buf rewritten, bad; /* `bad` is filled only when the table splits */
    struct buf refused;        /* likewise: the plan's bits */
    size_t good_count, bad_count;

    int64_t patience_us; /* if not 0, sift_records() fails with `gave_up` once it has taken this long */
    bool gave_up;
};

/* ERROR_INVALID means that the body is unreadable; other kinds are limits. */
bool sift_decode(struct sift *sift, struct error *err);

/* Fills in the result's violations too, unless it follows the plan. May run again, with `refusals` sorted by
 * place. */
bool sift_records(struct sift *sift, const struct refusal *refusals, size_t refusal_count, struct error *err);

bool sift_splits(const struct sift *sift);

void sift_release(struct sift *sift);
