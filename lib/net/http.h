/* The one HTTP client. Certificates are verified, redirects are failures, the usual proxy variables are
 * obeyed, and each thread reuses its connections. Threads: any; calls block. */
#pragma once

#include "lib/base/buf.h"
#include "lib/base/thread.h"

/* Bytes to send or store: in memory, or the whole of a file. */
struct content {
    struct slice bytes;
    const char *path; /* used in place of `bytes` when set */
};

/* Takes a stream a piece at a time. False stops the transfer, with the consumer's error. */
struct consumer {
    bool (*consume)(struct consumer *consumer, struct slice piece, struct error *err);
};

/* One part of a multipart/form-data body. */
struct http_part {
    const char *name;
    const char *filename; /* NULL for a text field */
    struct content content;
};

enum { HTTP_MOST_HEADERS = 24 };

struct http_request {
    const char *method;                     /* NULL is GET */
    const char *url;                        /* sent as it is: encode it first */
    const char *headers[HTTP_MOST_HEADERS]; /* "Name: value"; ends at NULL */
    const char *user, *password;            /* HTTP Basic */
    struct content body;
    const struct http_part *parts; /* ends at an entry with no name */

    const char *ca_file;     /* a private CA */
    bool direct;             /* never through a proxy */
    bool decompress;         /* ask for gzip, and undo it */
    int64_t timeout_ms;      /* for all tries together; 0 is 30 seconds */
    size_t most_body_bytes;  /* of a reply that is kept in memory; 0 is 16 MiB */
    struct consumer *reader; /* takes a 2xx reply's body in place of response->body */
    struct latch *cancel;    /* ends the call soon after it is set; may be NULL */

    /* Further tries after a lost connection, 408, 429, 500, 502, 503 or 504, with jitter and as
     * Retry-After asks. Only for requests that are safe to repeat. */
    unsigned retries;
};

/* Start from {0}; end with http_response_release(). */
struct http_response {
    long status;
    struct buf body, headers;
    unsigned tries;
};

/* True if a reply came, whatever its status. Otherwise ERROR_UNAVAILABLE, with a message that names the
 * host and the cause but never a query or a credential. */
bool http_send(const struct http_request *request, struct http_response *response, struct error *err);

/* Empty if absent. The name is in any letter case. */
struct slice http_response_header(const struct http_response *response, const char *name);

void http_response_release(struct http_response *response);
