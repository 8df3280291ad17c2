/* Asks identity services for credentials, on a cloud store's behalf. Results live in the arena. */
#pragma once

#include "lib/store/cloud.h"

/* Sends the request with the store's CA and a share of its timeout. Any status but 2xx is a failure, whose
 * message leaves `secret` out. */
bool identity_ask(const struct cloud *cloud, struct http_request request, const char *secret,
                  struct arena *arena, struct http_response *response, struct error *err);

/* The same, for a reply in OAuth's form. */
bool identity_ask_token(const struct cloud *cloud, struct http_request request, const char *secret,
                        struct arena *arena, struct credential *out, struct error *err);

/* A request that posts a form, which it borrows. */
struct http_request identity_form(const char *url, const struct buf *form);

/* Platforms replace such a file while we run, so it is read for each use. NULL on failure. */
const char *identity_read_token(const char *path, struct arena *arena, struct error *err);
