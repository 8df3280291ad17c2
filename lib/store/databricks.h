/* Shared by the Databricks store and the ways in which it comes by its token. Private to lib/store. */
#pragma once

#include "lib/store/cloud_list.h"
#include "lib/store/entra.h"

enum databricks_credentials {
    DATABRICKS_AUTO,
    DATABRICKS_TOKEN,
    DATABRICKS_OAUTH,
    DATABRICKS_OIDC,
    DATABRICKS_SERVICE_PRINCIPAL,
    DATABRICKS_WORKLOAD_IDENTITY,
    DATABRICKS_MANAGED_IDENTITY,
};

struct databricks_config {
    const char *host, *path, *workspace_id;
    enum databricks_credentials credentials;
    const char *token, *oidc_token_file, *token_endpoint, *scope;
    struct entra entra; /* its client_id and client_secret serve Databricks's own OAuth too */
    struct cloud_config cloud;
};

/* cloud.prefix is the whole path, from "Volumes/" on. */
struct databricks {
    struct cloud cloud;
    struct databricks_config settings; /* completed from the environment */
    const char *volume_path;           /* "/Volumes/catalog/schema/volume", encoded */
    char *discovered_endpoint;         /* for tokens; only the one thread that is fetching touches it */
    struct tree tree;
};

/* Sets up cloud.credentials, once cloud.endpoint is known. */
bool databricks_choose_credentials(struct databricks *databricks, const struct option_scope *scope,
                                   struct error *err);
