/* ECMA-262 regular expressions, matched by PCRE2 within a bounded amount of work. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/error.h"

/* The arena owns the result, which borrows `source`. Threads: any may then match with it. */
const struct pattern *pattern_compile(struct arena *arena, struct slice source, struct error *err);
struct slice pattern_source(const struct pattern *pattern);

enum pattern_result { PATTERN_MISSES, PATTERN_MATCHES, PATTERN_GAVE_UP };

/* Looks anywhere in `text`, which is UTF-8. A long search takes its steps from *work, and gives up when that
 * falls below zero. */
enum pattern_result pattern_search(const struct pattern *pattern, struct slice text, int64_t *work);

/* For the "regex" format. */
bool pattern_is_well_formed(struct slice source);
