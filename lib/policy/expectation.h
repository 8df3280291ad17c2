/* How often a client is meant to deliver, by its policy's "expect_every". Threads: any. */
#pragma once

#include "lib/policy/policy.h"

#define ANY_TABLE "*"

struct expectation {
    const char *table; /* in any letter case, or ANY_TABLE */
    int64_t every_ms;
};

/* From index 0, and NULL past the last. It lasts as long as the client. */
const struct expectation *client_expectation(const struct client *client, size_t index);
