/* A Bloom filter of every key that a gateway with no fleet remembers, so that a new key needs no look-up. It
 * is made only once many keys have come, filled from the database a little at a time, and made again when it
 * is full. Threads: any may add and ask; one fills. */
#pragma once

#include <pthread.h>

#include "lib/base/digest.h"
#include "lib/state/db.h"

/* Start from {0}. */
struct key_filter {
    pthread_mutex_t mutex;
    uint64_t *words;
    size_t word_count, added;
    enum { FILTER_NONE, FILTER_FILLING, FILTER_WHOLE } stage;
    int64_t next_row, last_row; /* of those that are still to be read */
};

void key_filter_add(struct key_filter *filter, const struct digest *key);

/* True only if the key is certainly unknown. */
bool key_filter_lacks(struct key_filter *filter, const struct digest *key);

/* Begins it afresh, if that is due. The caller then adds the keys that have yet to reach the database. */
bool key_filter_renew(struct key_filter *filter, struct db *db);

/* Reads a few more rows, while it is filling. */
void key_filter_fill(struct key_filter *filter, struct db *db);

/* It may be used again. */
void key_filter_release(struct key_filter *filter);
