/* The people whom one erasure is about. They are known only by keyed hashes of their spellings, so that an
 * erasure can be stored, resumed and handed to other replicas without keeping what it removes.
 * Threads: any, once it is made. */
#pragma once

#include "lib/base/file.h"
#include "lib/block/siphash.h"
#include "lib/record/node.h"

enum { SUBJECT_MAX_BYTES = 1024 };

struct subjects {
    struct sip_block key;
    struct sip_block *slots; /* a power of two of them, where all zeroes is an empty one */
    size_t mask;
    uint16_t lengths[SUBJECT_MAX_BYTES]; /* that the spellings have, rising, for searching in text */
    size_t length_count;
};

/* Appends the stored form of these spellings, which is the same in whatever order they come. */
void subjects_pack(const struct sip_block *key, const struct slice *spellings, size_t count, struct buf *out);

/* Ownership: subjects_release(). NULL if the bytes are damaged. */
struct subjects *subjects_unpack(const struct sip_block *key, struct slice packed, struct error *err);
void subjects_release(struct subjects **subjects); /* for SCOPED(); NULL is fine */

bool subjects_have(const struct subjects *subjects, struct slice spelling);

/* Whether this string or number is one of them. It may be NULL, or of another type. */
bool subjects_have_value(const struct subjects *subjects, const struct node *value);
