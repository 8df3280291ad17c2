/* A table's "csv" setting, which settles what a file leaves open. */
#pragma once

#include "lib/config/options.h"

/* Each is NULL or empty when unset. */
struct csv_options {
    const char *delimiter, *decimal; /* one character each */
    const char *charset;
    struct strings date_format;
};

/* Reads `setting` over `inherited`, which may be NULL. Ownership: the scope's arena's. */
const struct csv_options *csv_options_read(json_t *setting, const struct csv_options *inherited,
                                           const struct option_scope *scope, struct error *err);

/* As a setting again, or NULL for NULL. Ownership: the caller's. */
json_t *csv_options_describe(const struct csv_options *options);
