/* "${NAME}" and "${file:PATH}" in strings. "$${" stands for a literal "${". */
#pragma once

#include "lib/config/options.h"

/* Replaces them in every string under `json`, in place. A file's final line end is dropped. An unset
 * variable or unreadable file is an ERROR_CONFIG that names the key, unless stand_in.h allows for it. */
bool secrets_expand(const struct option_scope *scope, json_t *json, struct error *err);
