/* CKAN's action API. Threads: any; calls block. */
#pragma once

#include <jansson.h>

#include "lib/net/http.h"

struct ckan {
    const char *url, *api_key, *ca_file;
    int64_t timeout_ms;
    struct latch *cancel;
};

struct ckan_upload {
    const char *path, *filename;
};

/* Returns the action's result, which may be JSON's null. With an `upload`, which may be NULL, the arguments
 * must be strings. CKAN's own "not found" is ERROR_NOT_FOUND, and all else ERROR_UNAVAILABLE.
 * Nothing is tried twice, as a write may have been done. Ownership: json_decref() the result. */
json_t *ckan_call(const struct ckan *ckan, const char *action, json_t *arguments,
                  const struct ckan_upload *upload, struct error *err);
