/* Who sent something, when, under which id and with which headers. It is made once, and passed whole to the
 * pipeline, the sinks, the quarantine and the usage events. */
#pragma once

#include "lib/base/fields.h"
#include "lib/base/uuid.h"

struct origin {
    struct uuid id;
    int64_t time_ms;
    const char *client;    /* borrowed */
    struct fields headers; /* borrowed: only those that its records need, and so never a credential */
};
