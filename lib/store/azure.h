/* Shared by the parts of the Azure Blob store. Private to lib/store. */
#pragma once

#include "lib/store/cloud_list.h"
#include "lib/store/entra.h"

#define AZURE_API_VERSION "2021-12-02"

enum azure_credentials {
    AZURE_AUTO,
    AZURE_KEY,
    AZURE_SAS,
    AZURE_SERVICE_PRINCIPAL,
    AZURE_WORKLOAD_IDENTITY,
    AZURE_MANAGED_IDENTITY,
};

struct azure_config {
    const char *container, *prefix, *account, *endpoint, *connection_string;
    enum azure_credentials credentials;
    const char *key, *sas;
    struct entra entra;
    struct cloud_config cloud;
};

struct azure {
    struct cloud cloud;
    struct azure_config settings;        /* completed from the connection string and the environment */
    const char *account_path;            /* cloud.endpoint.path without the container */
    struct slice key;                    /* decoded */
    struct credential_source delegation; /* the key with which a token's holder signs links */
    struct tree tree;
};

static inline struct azure *azure_of(struct store *store)
{
    return CONTAINER_OF(store, struct azure, cloud.store);
}

/* Completes the settings, and sets up the endpoint. */
bool azure_read_settings(struct azure *azure, const struct option_scope *scope, struct error *err);

/* Sets up cloud.credentials for the kind that settings.credentials names. */
bool azure_use_credentials(struct azure *azure, const struct option_scope *scope, struct error *err);

bool azure_authorize(struct cloud_call *call, struct http_request *attempt, struct error *err);
bool azure_sign(struct store *store, const char *key, int64_t *expires_ms, struct buf *url,
                struct error *err);
bool azure_fetch_delegation(struct credential_source *source, struct arena *arena, struct credential *out,
                            struct error *err);
