/* Where in a request its credential is. */
#pragma once

#include "handlers/handler.h"

/* Fills in `kind`, `secret` and `forwarded_for`, which last as long as the request. Only the first
 * credential present is taken, and an empty one is not present. */
void credential_find(struct request *request, struct attempt *attempt);
