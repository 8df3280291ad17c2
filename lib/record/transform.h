/* A table's "transform": what is dropped, hashed, added and stamped after validation. Threads: any. */
#pragma once

#include "lib/base/origin.h"
#include "lib/config/options.h"
#include "lib/record/reader.h"

enum { TRANSFORM_MAX_RULES = 64, TRANSFORM_MAX_ADDITIONS = ENVELOPE_MAX_VALUES / 2 };

/* TRANSFORM_KEEP changes nothing. It is the operator's word that a secret may land. */
enum transform_action { TRANSFORM_DROP, TRANSFORM_HASH, TRANSFORM_KEEP };

struct hash_key {
    struct slice secret;
    char fingerprint[9]; /* tells keys apart, and is too short to tell what one is */
    bool confirmed;      /* the settings give this fingerprint */
};

struct transform_rule {
    enum transform_action action;
    const char *pointer;
    struct slice *steps; /* still escaped */
    size_t length;
    const struct hash_key *key; /* for TRANSFORM_HASH */
    bool inherited;             /* from "defaults" */
};

/* A top-level field that each record gets from its request. */
struct addition {
    struct slice name;             /* with a NUL after it */
    const char *header, *envelope; /* one of these */
};

/* A set of rules is a mask, with bit i for rules[i]. A table's own rules come first. */
struct transform {
    struct transform_rule rules[TRANSFORM_MAX_RULES];
    size_t rule_count;
    uint64_t dropping, hashing;
    struct addition additions[TRANSFORM_MAX_ADDITIONS];
    size_t addition_count;
    struct strings context;     /* the `envelope` of each addition that has one, in their order */
    struct slice stamp;         /* the field's name; empty for none */
    const struct hash_key *key; /* NULL if there is none */
};

/* The rules of `defaults`, which may be NULL, add to those in `settings`. With no settings it is all that
 * `defaults` is. Ownership: the scope's arena. */
const struct transform *transform_read(json_t *settings, const struct transform *defaults,
                                       const struct option_scope *scope, struct error *err);

/* Whether it drops or hashes anything, so that the quarantine holds what `incoming` must not. */
bool transform_hides_data(const struct transform *transform);

/* The rules that name the field at this pointer, or something that holds it. `transform` may be NULL. */
uint64_t transform_rules_over(const struct transform *transform, struct slice pointer);

static inline bool transform_drops(const struct transform *transform, struct slice pointer)
{
    return transform && transform_rules_over(transform, pointer) & transform->dropping;
}

/* NULL if it adds no such field, or is NULL. */
const struct addition *transform_addition(const struct transform *transform, struct slice name);

/* The fields that are added to the records of one envelope. Start from {.reservation = ...}, and end with
 * added_release(). */
struct added {
    struct reservation *reservation;
    const struct node *fields; /* an object; NULL until they are gathered */
    struct buf landing;        /* the same as JSON, past the rules that drop and hash */
    struct buf text;
    struct reader *reader;
};

/* `values` has JSON for each of the transform's `context`, or is empty there. What is lacking is not added.
 */
bool transform_gather(const struct transform *transform, const struct origin *origin,
                      const struct slice *values, struct added *added, struct error *err);
void added_release(struct added *added);

/* Appends the record as compact JSON, with no newline. What is not named keeps its bytes. An added field
 * takes the place of the record's own of that name. */
void transform_apply(const struct transform *transform, const struct record *record,
                     const struct origin *origin, const struct added *added, struct buf *out);

/* The same for a record that has landed, perhaps before some of the rules were made. It is not stamped, and
 * what has the form of a hash is not hashed again. */
void transform_catch_up(const struct transform *transform, const struct record *record, struct buf *out);
