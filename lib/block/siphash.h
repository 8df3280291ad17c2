/* SipHash-2-4 with a result of 128 bits: a keyed hash that is quick enough for every record. OpenSSL's takes
 * longer to set up than this takes in all. Threads: any. */
#pragma once

#include "lib/base/slice.h"

/* A key, or a hash. Its bytes are the same on every machine. */
struct sip_block {
    uint64_t halves[2]; /* little-endian */
};

struct sip_block siphash(const struct sip_block *key, struct slice text);
