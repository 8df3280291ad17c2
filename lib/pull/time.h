/* A job's "time_format": how a bucket's bounds are written, and how its time column is read. */
#pragma once

#include "lib/source/source.h"

enum { PATTERN_MAX_BYTES = 48 };

struct time_style {
    enum { STYLE_ISO, STYLE_EPOCH, STYLE_PATTERN } kind;
    int64_t ticks_per_second; /* of an epoch count */
    const char *unit;         /* the same as Java names it */
    char pattern[PATTERN_MAX_BYTES];
};

struct bound_text {
    char text[4 * PATTERN_MAX_BYTES];
};

/* Takes "iso", "epoch_seconds" and its kin, or a pattern in Java's letters or strftime's. */
bool time_style_parse(const char *text, struct time_style *out, struct error *err);

struct bound_text time_style_write(const struct time_style *style, int64_t time_ms);

/* A date or timestamp is read as such, in UTC if it has no zone, and anything else by the style. */
bool time_style_read(const struct time_style *style, struct value value, int64_t *time_ms);

/* Appends a pattern in Java's letters. */
void time_style_describe(const struct time_style *style, struct buf *out);
