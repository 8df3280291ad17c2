/* An XML body as JSON, with the types and lists that the table's schema asks for. */
#pragma once

#include "lib/base/buf.h"
#include "lib/schema/schema.h"

/* Appends the records, each on the line where its element opened, so that later errors point into the XML;
 * or "[]" for a wrapper with no records. `charset` is empty unless the sender
 * declared one. What cannot be read is ERROR_INVALID, with the cause and the line. */
bool xml_body_to_json(struct slice xml, const char *charset, const struct schema *schema, unsigned max_depth,
                      struct buf *out, struct error *err);
