/* A gateway as a provider reaches it. Calls block. */
#pragma once

#include "lib/base/uuid.h"
#include "lib/config/document.h"
#include "lib/net/http.h"
#include "lib/schema/schema.h"

struct send_client {
    const char *url;        /* with no final slash */
    const char *credential; /* a whole header */
    const char *ca_file, *schema_version;
    unsigned retries;
    bool dry_run;
};

struct send_request {
    const char *table, *content_type;
    struct slice body;
    struct slice packed;         /* the same as gzip, if the caller has that already */
    const char *idempotency_key; /* NULL for a fresh one */
    int64_t declared_bytes; /* if set, a Content-Length to claim, for a body that must be refused unread */
};

/* Start from {0}; end with send_reply_release(). */
struct send_reply {
    long status;
    json_t *json;     /* NULL unless the body is JSON */
    bool is_repeat;   /* the gateway had this Idempotency-Key before the first try */
    bool was_retried; /* after a try that may have taken effect */
};

/* True if a reply came, whatever its status. What can be retried has been. */
bool send_post(const struct send_client *client, const struct send_request *request, struct send_reply *reply,
               struct error *err);
void send_reply_release(struct send_reply *reply);

/* Describes a reply that ends the work, as ERROR_CONFIG if the call was at fault. Returns false. */
bool send_reply_fail(const struct send_reply *reply, struct error *err);

/* The reply of GET /api. Ownership: the caller's. */
json_t *send_get_tables(const struct send_client *client, struct error *err);

/* Ownership: the arena's. */
const struct schema *send_get_schema(const struct send_client *client, const char *table, struct arena *arena,
                                     struct error *err);

/* Appends the struct uuid of each of this sender's requests that is still in a buffer. */
bool send_find_buffered(const struct send_client *client, const char *table, struct buf *ids,
                        struct error *err);

/* Waits for as long as the request is in a buffer. */
bool send_await(const struct send_client *client, const char *table, const struct uuid *id, bool *has_landed,
                struct error *err);
