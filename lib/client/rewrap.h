/* A table with "records" takes only envelopes, and a file's one envelope may hold more than a request can. So
 * each record is given an envelope of its own, with the values that the table adds from it. */
#pragma once

#include "lib/decode/body.h"

/* Appends the record in such an envelope. `context` is as in struct envelope; NULL has no values. */
void rewrap_record(const struct envelope *envelope, const struct schema *schema, struct slice record,
                   const struct buf *context, struct buf *out);

/* In place of format->convert(), and for JSON too: emits such envelopes. Where values may follow the records
 * that need them, the input is first copied to a temporary file. */
bool rewrap_all(const struct body_format *format, struct body_source *source, struct error *err);
