/* landfall.json, read and checked. */
#pragma once

#include "lib/config/options.h"
#include "lib/receipts/receipts.h"
#include "lib/schema/schema.h"
#include "lib/state/postgres.h"

#define DEFAULT_SINK "landing"

/* Parsed records count their lengths in 32 bits. */
#define MAX_BODY_BYTES (INT64_C(2) << 30)

struct limits {
    int64_t body_bytes, webhook_bytes, depth, memory_bytes, connections;
    int64_t header_timeout_ms, body_timeout_ms, idle_timeout_ms;
    int64_t min_body_rate;    /* bytes a second that a body must average once body_timeout has passed */
    int64_t quarantine_bytes; /* for each client; 0 is no cap */
};

struct tls_settings {
    const char *certificate, *key; /* both or neither */
    const char *client_ca;         /* NULL asks for no client certificates */
};

struct settings {
    struct arena arena;
    struct option_scope scope; /* for modules that read a section; its arena is for the start-up thread */
    struct slice text;         /* as it was written */
    json_t *document;          /* with secrets in place */

    const char *listen, *public_url;
    const char *schemas, *policies, *state;
    int64_t loops; /* 0 is one a core */
    struct limits limits;
    struct tls_settings tls;
    struct fleet_settings fleet;
    struct receipt_settings receipts;
    struct strings trusted_proxies;
    int64_t jwt_leeway_ms, idempotency_ttl_ms;
    const char *metrics_listen;
    const char *swagger_ui; /* a folder that holds a copy, for closed networks */
    const char *quarantine; /* a sink's name */

    const struct schema_mapping *mappings; /* from "refs" */
    size_t mapping_count;

    /* Sections that their own modules read; NULL when absent. */
    json_t *sinks, *refs, *defaults, *tables, *usage, *audit, *sources, *pulls, *publish;
};

/* Errors are ERROR_CONFIG. Ownership: settings_free() the result. */
struct settings *settings_load(const char *path, struct error *err);
void settings_free(struct settings *settings);
