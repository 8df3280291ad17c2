/* JSON Schema's patterns are ECMA-262, which PCRE2 reads differently in places. */
#pragma once

#include "lib/base/buf.h"

enum ecma_purpose {
    ECMA_TO_MATCH,     /* what only PCRE2 knows, such as (?i), is let through */
    ECMA_TO_CHECK_ONLY /* the result compiles if the source is well formed, but may match other text */
};

/* Appends the pattern as PCRE2 must be given it. Returns false if it uses syntax that ECMA-262 lacks. */
bool ecma_translate(struct slice source, enum ecma_purpose purpose, struct buf *out);
