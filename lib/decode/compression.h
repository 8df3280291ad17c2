/* Gzip, deflate and zstd, whole or a piece at a time. Threads: one at a time for a stream. */
#pragma once

#include "lib/base/buf.h"

enum body_encoding { ENCODING_NONE, ENCODING_GZIP, ENCODING_DEFLATE, ENCODING_ZSTD };

/* Reads the header's value, which may be NULL. An unknown encoding is ERROR_UNSUPPORTED. */
bool body_encoding_parse(const char *content_encoding, enum body_encoding *out, struct error *err);

/* Appends to `out`. Damaged input is ERROR_INVALID, and inflating past `max_bytes` ERROR_TOO_LARGE. */
bool body_inflate(struct slice packed, enum body_encoding encoding, size_t max_bytes, struct buf *out,
                  struct error *err);

/* Gzip and zstd data may be many members, end to end. Ownership: inflater_release(), which takes NULL too. */
struct inflater *inflater_new(enum body_encoding encoding);
void inflater_release(struct inflater **inflater);

/* Takes bytes off *packed and appends at most `max_bytes` to `out`. If it appends fewer, *packed is used up;
 * otherwise call it again, even with nothing left. Damaged data is ERROR_INVALID. */
bool inflater_add(struct inflater *inflater, struct slice *packed, size_t max_bytes, struct buf *out,
                  struct error *err);

/* Fails unless the data ended where it may. */
bool inflater_finish(const struct inflater *inflater, struct error *err);

/* Appends one gzip member. Members may be joined to make one file. */
bool body_gzip(struct slice bytes, struct buf *out, struct error *err);

/* The same in pieces. Start the stream from {0}, and end it with deflateEnd(). */
struct z_stream_s;
bool gzip_begin(struct z_stream_s *stream, int level, struct error *err);
bool gzip_add(struct z_stream_s *stream, struct slice bytes, bool is_last, struct buf *out,
              struct error *err);
