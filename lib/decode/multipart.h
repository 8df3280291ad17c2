/* The one file in a multipart/form-data body (RFC 7578). */
#pragma once

#include "lib/base/error.h"
#include "lib/base/slice.h"

/* All of it lies in the body. */
struct form_file {
    struct slice name, type, content; /* `type` may be empty */
};

/* The value of a parameter in a header such as `text/csv; charset="utf-8"`, without its quotes. If there is
 * none, .ptr is NULL. */
struct slice header_parameter(struct slice header, const char *name);

/* Fields that are not files are passed over. Errors are ERROR_INVALID. */
bool multipart_file(struct slice content_type, struct slice body, struct form_file *out, struct error *err);
