/* Text in a declared charset to UTF-8, a piece at a time. Nothing is guessed and nothing is replaced. */
#pragma once

#include <iconv.h>

#include "lib/base/buf.h"

/* Start from {0}; end with recoder_close(). */
struct recoder {
    const char *charset; /* borrowed; NULL until opened */
    iconv_t converter;
    size_t line, column;
};

/* An unknown charset is ERROR_UNSUPPORTED. */
bool recoder_open(struct recoder *recoder, const char *charset, struct error *err);
void recoder_close(struct recoder *recoder);

/* Appends to `out`. Unless this is the last piece, the start of a character may be left in *text. */
bool recoder_add(struct recoder *recoder, struct slice *text, bool is_last, struct buf *out,
                 struct error *err);
