/* Decompression, a piece at a time. Threads: one at a time for an inflater. */
#pragma once

#include "lib/base/buf.h"

enum body_encoding { ENCODING_NONE, ENCODING_GZIP, ENCODING_DEFLATE };

/* Gzip data may be many members, end to end. Ownership: inflater_release(), which takes NULL too. */
struct inflater *inflater_new(enum body_encoding encoding);
void inflater_release(struct inflater **inflater);

/* Takes bytes off *packed and appends at most `max_bytes` to `out`. If it appends fewer, *packed is used up;
 * otherwise call it again, even with nothing left. Damaged data is ERROR_INVALID. */
bool inflater_add(struct inflater *inflater, struct slice *packed, size_t max_bytes, struct buf *out,
                  struct error *err);

/* Fails unless the data ended where it may. */
bool inflater_finish(const struct inflater *inflater, struct error *err);
