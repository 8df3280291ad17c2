/* Text in a declared charset to UTF-8, a piece at a time. A label means what it means to a browser, by the
 * WHATWG Encoding Standard. Nothing is guessed and nothing is replaced. */
#pragma once

#include "lib/base/buf.h"

/* Start from {0}; end with recoder_close(). */
struct recoder {
    struct UConverter *converter; /* NULL until opened */
    const struct charset *charset;
    const char *label;
    size_t mark_bytes; /* still to skip */
    size_t line, column;
    bool after_return;
};

/* Whether that is one of UTF-8's labels, and whether it is one of UTF-16's. */
bool charset_is_utf8(const char *label);
bool charset_is_utf16(const char *label);

/* `head` is how the text starts: a byte-order mark there overrules the label, which is borrowed.
 * An unknown label is ERROR_UNSUPPORTED. */
bool recoder_open(struct recoder *recoder, const char *label, struct slice head, struct error *err);
void recoder_close(struct recoder *recoder);

/* Appends to `out`, without the mark. A piece may end within a character, unless it is the last. */
bool recoder_add(struct recoder *recoder, struct slice text, bool is_last, struct buf *out,
                 struct error *err);
