/* A table's "transform": what is dropped, hashed and stamped after validation. Threads: any. */
#pragma once

#include "lib/base/origin.h"
#include "lib/config/options.h"
#include "lib/record/reader.h"

enum { TRANSFORM_MAX_RULES = 64 };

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

/* A set of rules is a mask, with bit i for rules[i]. A table's own rules come first. */
struct transform {
    struct transform_rule rules[TRANSFORM_MAX_RULES];
    size_t rule_count;
    uint64_t dropping, hashing;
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

/* Appends the record as compact JSON, with no newline. What is not named keeps its bytes. */
void transform_apply(const struct transform *transform, const struct record *record,
                     const struct origin *origin, struct buf *out);

/* The same for a record that has landed, perhaps before some of the rules were made. It is not stamped, and
 * what has the form of a hash is not hashed again. */
void transform_catch_up(const struct transform *transform, const struct record *record, struct buf *out);
