/* From the bytes that were sent to UTF-8 text. */
#pragma once

#include "lib/decode/inflater.h"

struct media {
    enum { MEDIA_JSON, MEDIA_JSON_LINES, MEDIA_XML } kind;
    char charset[48]; /* empty if none is declared, and for JSON in UTF-8 */
};

/* Both read a header's value, which may be NULL, and fail with ERROR_UNSUPPORTED: for multipart bodies,
 * for an unknown charset or for an unknown encoding. Every other type that is not XML is taken as JSON. */
bool media_parse(const char *content_type, struct media *out, struct error *err);
bool body_encoding_parse(const char *content_encoding, enum body_encoding *out, struct error *err);

/* The same check, for a charset that is named elsewhere. `media->kind` must be set. */
bool media_set_charset(struct media *media, struct slice name, struct error *err);

/* These append to `out`. Damaged input is ERROR_INVALID, and inflating past `max_bytes` ERROR_TOO_LARGE. */
bool body_inflate(struct slice packed, enum body_encoding encoding, size_t max_bytes, struct buf *out,
                  struct error *err);
bool body_to_utf8(struct slice text, const char *charset, struct buf *out, struct error *err);

/* Appends one gzip member. Members may be joined to make one file. */
bool body_gzip(struct slice bytes, struct buf *out, struct error *err);
