/* Who sent something, when, and under which id. It is made once, and passed whole to the pipeline, the
 * sinks, the quarantine and the usage events. */
#pragma once

#include "lib/base/uuid.h"

struct origin {
    struct uuid id;
    int64_t time_ms;
    const char *client; /* borrowed */
};
