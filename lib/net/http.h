/* The one HTTP client. Certificates are verified, redirects are not followed, the usual proxy variables are
 * obeyed, and each thread reuses its connections. Threads: any; calls block. */
#pragma once

#include "lib/base/buf.h"
#include "lib/base/clock.h"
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

/* A consumer that adds to a buffer. */
struct collector {
    struct consumer consumer;
    struct buf *out;
};

struct collector collector_for(struct buf *out);

/* One part of a multipart/form-data body. */
struct http_part {
    const char *name;
    const char *filename; /* NULL for a text field */
    struct content content;
};

enum { HTTP_MAX_HEADERS = 24 };

struct http_request {
    const char *method;                    /* NULL is GET */
    const char *url;                       /* sent as it is: encode it first */
    const char *headers[HTTP_MAX_HEADERS]; /* "Name: value"; ends at NULL */
    const char *user, *password;           /* HTTP Basic */
    struct content body;
    const struct http_part *parts; /* ends at an entry with no name */

    const char *ca_file;     /* a private CA */
    bool direct;             /* never through a proxy */
    bool decompress;         /* ask for gzip, and undo it */
    int64_t timeout_ms;      /* for all tries together; 0 is 30 seconds */
    size_t max_body_bytes;   /* of a reply that is kept in memory; 0 is 16 MiB */
    struct consumer *reader; /* takes a 2xx reply's body in place of response->body */
    struct latch *cancel;    /* ends the call soon after it is set; may be NULL */

    /* Further tries after a lost connection, 408, 429, 500, 502, 503 or 504, with jitter and as
     * Retry-After asks. Only for requests that are safe to repeat. */
    unsigned retries;
    bool at_most_once; /* on a new connection, as libcurl may send again when a reused one dies unanswered */
    int64_t stall_ms;  /* gives up a try in which no byte has moved for this long; 0 never does */
    bool bulky;        /* a transfer that keeps moving may outlast timeout_ms */
    struct http_hooks *hooks; /* may be NULL */
};

/* Start from {0}; end with http_response_release(). */
struct http_response {
    long status;
    struct buf body, headers;
    unsigned tries;
    bool repeated; /* an earlier try may have taken effect */
};

/* For services that sign requests, or that have reasons of their own to try again. Either may be NULL. */
struct http_hooks {
    /* Completes a fresh copy of the request before each try. False ends the call, with its error. */
    bool (*sign)(struct http_hooks *hooks, struct http_request *attempt, struct error *err);
    /* Asked about each reply that would otherwise be final. */
    bool (*wants_retry)(struct http_hooks *hooks, const struct http_response *response);
};

/* Appends "Name: value", which is borrowed, to request->headers. */
void http_add_header(struct http_request *request, const char *header);

/* True if a reply came, whatever its status. Otherwise ERROR_UNAVAILABLE, with a message that names the
 * host and the cause but never a query or a credential. Once a reader has taken a byte there is no
 * further try. */
bool http_send(const struct http_request *request, struct http_response *response, struct error *err);

static inline bool http_succeeded(const struct http_response *response)
{
    return response->status >= 200 && response->status < 300;
}

/* Empty if absent. The name is in any letter case. */
struct slice http_response_header(const struct http_response *response, const char *name);

void http_response_release(struct http_response *response);

/* Dates such as "Sun, 06 Nov 1994 08:49:37 GMT". */
struct time_text http_date_format(int64_t time_ms);
bool http_date_parse(struct slice text, int64_t *time_ms);
