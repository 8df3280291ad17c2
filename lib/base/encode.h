/* Bytes as text, and back. Each function appends to `out`; decoders return false on malformed input. */
#pragma once

#include "lib/base/buf.h"

void hex_encode(struct buf *out, struct slice bytes);
bool hex_decode(struct buf *out, struct slice text);

/* Standard base64 is padded; the URL alphabet is not. The decoders take their own alphabet only. */
void base64_encode(struct buf *out, struct slice bytes);
bool base64_decode(struct buf *out, struct slice text);
void base64url_encode(struct buf *out, struct slice bytes);
bool base64url_decode(struct buf *out, struct slice text);

/* Keeps A-Z a-z 0-9 - _ . ~ and, in a path, the slashes. */
void percent_encode(struct buf *out, struct slice bytes);
void percent_encode_path(struct buf *out, struct slice path);
bool percent_decode(struct buf *out, struct slice text);

/* A JSON string with its quotes. Bytes that are not UTF-8 become U+FFFD. */
void json_quote(struct buf *out, struct slice text);

/* Starts a member of the object that `out` has open, with a comma unless it is the first. */
void json_add_key(struct buf *out, struct slice key);

/* One RFC 4180 field. Text that a spreadsheet would run as a formula gets a leading apostrophe. */
void csv_quote(struct buf *out, struct slice text);

/* The length of the well-formed UTF-8 character that starts `text`, or 0. */
size_t utf8_char_length(struct slice text);
