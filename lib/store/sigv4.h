/* AWS Signature Version 4, for S3. libcurl's own signer mishandles queries and paths before 8.14. */
#pragma once

#include "lib/store/credential.h"

struct sigv4 {
    const struct credential *credential;
    const char *region;
    int64_t time_ms;
    const char *host, *path; /* as they are sent */
};

/* Adds the headers that sign the request; they live in the arena. `query` is encoded and sorted, and
 * `body_hash` is the body's SHA-256 in hex. */
void sigv4_authorize(const struct sigv4 *sigv4, const char *query, const char *body_hash,
                     struct http_request *request, struct arena *arena);

/* Fills an empty query with what lets anyone GET the path for so long. */
void sigv4_presign(const struct sigv4 *sigv4, int64_t seconds, struct buf *query, struct arena *arena);
