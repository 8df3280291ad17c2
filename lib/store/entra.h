/* Tokens from Microsoft Entra, for any store that takes them. Private to lib/store. */
#pragma once

#include "lib/store/cloud.h"

enum entra_proof { ENTRA_SECRET, ENTRA_FEDERATED_TOKEN, ENTRA_MANAGED_IDENTITY };

/* A driver's config has this as its member `entra`, and ENTRA_OPTIONS in its table. */
struct entra {
    const char *tenant_id, *client_id, *client_secret, *federated_token_file, *authority, *metadata_endpoint;

    /* Set by entra_use(). */
    enum entra_proof proof;
    const char *identity_header;
};

/* clang-format off */
#define ENTRA_OPTIONS(owner) \
    {OPTION_AS("tenant_id", owner, entra.tenant_id, OPTION_STRING), .help = "The Entra tenant."}, \
    {OPTION_AS("client_id", owner, entra.client_id, OPTION_STRING), .help = "The service principal, or a user-assigned identity."}, \
    {OPTION_AS("client_secret", owner, entra.client_secret, OPTION_STRING), .help = "The service principal's secret."}, \
    {OPTION_AS("federated_token_file", owner, entra.federated_token_file, OPTION_PATH), .help = "The token for `workload_identity`."}, \
    {OPTION_AS("authority", owner, entra.authority, OPTION_STRING), .help = "The address of Entra's sign-in service."}, \
    {OPTION_AS("metadata_endpoint", owner, entra.metadata_endpoint, OPTION_STRING), .help = "Where `managed_identity` gets its token."}
/* clang-format on */

/* Completes the settings from the AZURE_* variables. */
void entra_read_environment(struct entra *entra, const struct option_scope *scope);

/* Checks that they hold what this proof needs. */
bool entra_use(struct entra *entra, enum entra_proof proof, const struct option_scope *scope,
               struct error *err);

/* `resource` is the service's URI, or its application's id. */
bool entra_fetch(const struct entra *entra, const struct cloud *cloud, const char *resource,
                 struct arena *arena, struct credential *out, struct error *err);
