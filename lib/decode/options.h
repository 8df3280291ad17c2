/* How a table has its bodies read. All zero is the default. */
#pragma once

#include "lib/record/envelope.h"

struct body_options {
    struct envelope envelope;
    const struct csv_options *csv; /* NULL when nothing is set */
};
