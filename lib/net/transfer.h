/* One try of an HTTP request, on libcurl. Private to lib/net. */
#pragma once

#include "lib/net/http.h"

enum transfer_result {
    TRANSFER_ANSWERED,
    TRANSFER_UNSENT, /* nothing reached the server */
    TRANSFER_LOST,   /* the server may have acted */
    TRANSFER_FAILED, /* another try would not help */
};

/* `request->timeout_ms` must be set. *deadline_ms is on the steady clock, and moves later for a bulky
 * request. Fills *err for every result but TRANSFER_ANSWERED. */
enum transfer_result transfer_run(const struct http_request *request, int64_t *deadline_ms,
                                  struct http_response *response, struct error *err);
