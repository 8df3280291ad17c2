/* How a table has its bodies read. All zero is the default. */
#pragma once

struct body_options {
    const char *records;           /* a JSON Pointer to the records within each value of a body, or NULL */
    const struct csv_options *csv; /* NULL when nothing is set */
};
