/* What the S3, Azure and Databricks stores share. Each keeps a file at a URL, so a driver supplies only its
 * settings, its signature, its listing and the meaning of its error codes. Private to lib/store. */
#pragma once

#include "lib/base/digest.h"
#include "lib/net/url.h"
#include "lib/store/credential.h"
#include "lib/store/reply.h"
#include "lib/store/store.h"

extern const struct store_driver s3_driver, azure_driver, databricks_driver;

/* A driver's config has this as its member `cloud`, and CLOUD_OPTIONS in its table. */
struct cloud_config {
    const char *ca_file;
    int64_t timeout;
};

/* clang-format off */
#define CLOUD_OPTIONS(owner, default_timeout) \
    {OPTION_AS("ca_file", owner, cloud.ca_file, OPTION_FILE), .help = "A PEM file with a private certificate authority."}, \
    {OPTION_AS("timeout", owner, cloud.timeout, OPTION_DURATION), .fallback = default_timeout, .min = 100, .help = "For one call, with all its tries."}
/* clang-format on */

/* What a refusal means. */
enum fault {
    FAULT_OTHER,
    FAULT_ADDRESS,
    FAULT_CLOCK,
    FAULT_CREDENTIAL,
    FAULT_PERMISSION,
    FAULT_NO_CONTAINER, /* bucket, container or volume */
    FAULT_NO_FILE,
    FAULT_EXISTS,
    FAULT_TOO_LARGE,
    FAULT_UNSUPPORTED, /* the service lacks something that the request uses */
    FAULT_PASSING,     /* worth another try */
};

/* A refusal fits a rule if it fits all that the rule gives. The first that fits counts. */
struct fault_rule {
    const char *code;
    enum fault fault;
    long status;
    const char *message_start;
};

/* One operation. Start with cloud_call_begin(), and end with cloud_call_release(). */
struct cloud_call {
    struct cloud *cloud;
    const char *action, *key; /* for messages: "cannot <action> <key>" */
    const char *path;         /* encoded */
    struct buf query;         /* encoded; add the names in sorted order, as signatures need them so */
    struct http_request request;
    struct http_response response;
    struct arena arena;

    struct credential credential; /* of the latest try */
    struct digest_hex body_hash;  /* the driver's, so that it is worked out once for all tries */
    enum fault fault;             /* after a failure */
    bool renewed, is_second_look;
    uint64_t body_size;
    struct http_hooks hooks;
};

struct cloud_service {
    const char *container_kind;     /* "bucket" */
    const struct fault_rule *rules; /* ends at an empty entry */

    /* Signs one try with call->credential. */
    bool (*authorize)(struct cloud_call *call, struct http_request *attempt, struct error *err);
    /* Adds what an upload needs, above all the condition that keeps an existing file. */
    void (*prepare_put)(struct cloud_call *call, bool replace);
    /* Optional, where a 404 does not say what is missing: FAULT_NO_FILE, or why that is not known.
     * Its own calls set is_second_look. */
    enum fault (*explain_absence)(struct cloud *cloud);
};

/* A driver's own struct starts with this. */
struct cloud {
    struct store store;
    const struct cloud_service *service;
    const struct cloud_config *config;
    struct url endpoint;   /* its path leads to the container */
    const char *container; /* for messages */
    const char *prefix;    /* of every key: empty, or ending in a slash */
    struct credential_source credentials;

    pthread_mutex_t mutex;
    uint64_t answers; /* how many calls the service has dealt with */
    bool is_down;
    unsigned scouts; /* calls in flight that began while it was down */
    struct error outage;
    int64_t outage_seen_ms; /* on the steady clock */
};

/* Settings. These give text without the spaces and line ends that come with pasting, or NULL if none is
 * left. cloud_setting() falls back on the environment variable, if one is named. */
const char *cloud_setting(const struct option_scope *scope, const char *value, const char *variable);
bool cloud_read_url(const struct option_scope *scope, const char *key, const char *text, struct url *out,
                    struct error *err);
bool cloud_read_prefix(const struct option_scope *scope, const char *key, const char *text, const char **out,
                       struct error *err);
/* Checks an optional identity endpoint, and leaves it with a scheme and no final slash. */
bool cloud_tidy_url(const struct option_scope *scope, const char *key, const char **text, struct error *err);

/* A call on the file `key`. A caller that wants another resource replaces `path`. */
struct cloud_call cloud_call_begin(struct cloud *cloud, const char *method, const char *action,
                                   const char *key);
void cloud_call_release(struct cloud_call *call);

/* `base`, a slash, and the prefix and the key, encoded. */
const char *cloud_path(struct cloud_call *call, const char *base, const char *key);
const char *cloud_url(struct cloud_call *call);

/* True for a 2xx. Otherwise sets call->fault, and *err as store.h describes. */
bool cloud_send(struct cloud_call *call, struct error *err);

/* For a 2xx whose content makes no sense. Returns false. */
bool cloud_fail_garbled(struct cloud_call *call, struct error *err);

/* What cloud_put() does. Returns the service's objection, or FAULT_OTHER if it had none. */
enum fault cloud_upload(struct cloud *cloud, struct put *put);

/* The same whatever put->replace says, for a driver that has looked at what is there. */
void cloud_overwrite(struct cloud *cloud, struct put *put);

/* For a driver's table. */
void cloud_put(struct store *store, struct put *put);
bool cloud_get(struct store *store, const char *key, struct byte_range range, struct consumer *consumer,
               struct error *err);
bool cloud_stat(struct store *store, const char *key, struct store_entry *out, struct error *err);
bool cloud_remove(struct store *store, const char *key, struct error *err);
