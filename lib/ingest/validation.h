/* The reading half of the pipeline: sorts a body's records into good and bad. It only computes. */
#pragma once

#include "lib/decode/body.h"
#include "lib/ingest/ingest.h"
#include "lib/ingest/plan.h"
#include "lib/ingest/screen.h"

/* A record that passed its schema and that a sink will not take. */
struct refusal {
    size_t place; /* among the records that passed */
    struct slice pointer;
    const char *keyword, *message;
};

struct validation {
    struct ingest *ingest;
    struct plan *plan; /* followed if it has an answer; otherwise it is told how the body was judged */
    bool needs_text;   /* set by a caller who will use validation_open_reader() */
    struct media media;
    struct slice received;    /* the body once unpacked, which is what the quarantine keeps */
    struct slice text;        /* the same as UTF-8 JSON, unless it is converted piece by piece */
    struct slice delivery_id; /* as the sender names it; may be empty */
    const char *records;      /* the table's pointer, if it applies to this body */
    struct buf events;        /* see struct message */
    struct buf unwrapped, converted;

    struct slice good;         /* JSON Lines, in `text` itself when that needs no change */
    struct buf rewritten, bad; /* `bad` is filled only when the table splits */
    struct buf refused;        /* likewise: the plan's bits */
    size_t good_count, bad_count, blocked_count;
    struct screen screen;
    bool sets_all_aside;
    struct added added;
    size_t added_for; /* the envelope, as struct record counts them */

    int64_t patience_us; /* if not 0, validate_records() fails with `gave_up` once it has taken this long */
    bool gave_up;
};

/* ERROR_INVALID means that the body is unreadable; other kinds are limits. Either way, the content type and
 * encoding of the ingest describe `received` from then on. */
bool validation_decode(struct validation *validation, struct error *err);

/* Fills in the result's violations too, unless it follows the plan. May run again, with `refusals` sorted by
 * place. */
bool validate_records(struct validation *validation, const struct refusal *refusals, size_t refusal_count,
                      struct error *err);

/* After that, for a body that is refused whole: fills `bad` with every record that is not blocked. */
bool validation_gather_unblocked(struct validation *validation, struct error *err);

/* For a body that cannot be read. */
bool validation_names_blocked(const struct validation *validation);

/* Digests that no sender's wrapping or spacing changes: of the records alone, and of the whole payload, which
 * the table's `records` has no say in. What cannot be read goes by its bytes. Fails only at a limit. */
bool validation_digest(const struct validation *validation, bool is_unreadable, struct digest *records,
                       struct digest *payload, struct error *err);

/* For one who judges the records itself: a reader of them, and what the table adds to one, which may be NULL.
 */
struct reader *validation_open_reader(const struct validation *validation, bool by_lines,
                                      struct envelope *used);
const struct node *validation_added_to(struct validation *validation, const struct record *record);

bool validation_splits(const struct validation *validation);

void validation_release(struct validation *validation);
