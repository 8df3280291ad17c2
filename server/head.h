/* A request's headers and query, checked and copied out of libmicrohttpd. */
#pragma once

#include "server/exchange.h"

/* Fills in the request's fields, `has_body` and `declared_bytes`. Refuses what a proxy in front might frame
 * differently, which the library lets through. */
bool head_read(struct exchange *exchange, const char *version, struct error *err);

/* Percent-decodes into the arena. NULL if the text is malformed or holds a NUL. */
const char *head_decode(struct arena *arena, struct slice text);
