#include "lib/store/entra.h"

#include "lib/base/encode.h"
#include "lib/config/stand_in.h"
#include "lib/store/identity.h"

#define PUBLIC_AUTHORITY "https://login.microsoftonline.com"
#define MACHINE_IDENTITY_SERVICE "http://169.254.169.254/metadata/identity/oauth2/token"

void entra_read_environment(struct entra *entra, const struct option_scope *scope)
{
    entra->tenant_id = cloud_setting(scope, entra->tenant_id, "AZURE_TENANT_ID");
    entra->client_id = cloud_setting(scope, entra->client_id, "AZURE_CLIENT_ID");
    entra->client_secret = cloud_setting(scope, entra->client_secret, "AZURE_CLIENT_SECRET");
    entra->federated_token_file =
        cloud_setting(scope, entra->federated_token_file, "AZURE_FEDERATED_TOKEN_FILE");
    entra->authority = cloud_setting(scope, entra->authority, "AZURE_AUTHORITY_HOST");
}

bool entra_use(struct entra *entra, enum entra_proof proof, const struct option_scope *scope,
               struct error *err)
{
    entra->proof = proof;
    if (proof == ENTRA_MANAGED_IDENTITY) {
        entra->metadata_endpoint =
            cloud_setting(scope, entra->metadata_endpoint, "IDENTITY_ENDPOINT") ?: MACHINE_IDENTITY_SERVICE;
        entra->identity_header = cloud_setting(scope, NULL, "IDENTITY_HEADER");
        return cloud_tidy_url(scope, "metadata_endpoint", &entra->metadata_endpoint, err);
    }
    bool is_secret = proof == ENTRA_SECRET;
    if (!entra->tenant_id || !entra->client_id ||
        !(is_secret ? entra->client_secret : entra->federated_token_file))
        return option_fail(scope, NULL, err, "needs all of tenant_id, client_id and %s",
                           is_secret ? "client_secret" : "federated_token_file") ||
               stand_in_excuses(err);
    entra->authority = entra->authority ?: PUBLIC_AUTHORITY;
    return cloud_tidy_url(scope, "authority", &entra->authority, err);
}

static bool fetch_from_authority(const struct entra *entra, const struct cloud *cloud, const char *resource,
                                 struct arena *arena, struct credential *out, struct error *err)
{
    bool is_federated = entra->proof == ENTRA_FEDERATED_TOKEN;
    const char *proof =
        is_federated ? identity_read_token(entra->federated_token_file, arena, err) : entra->client_secret;
    if (!proof)
        return false;
    bool has_slash = slice_ends_with(slice_of(resource), SLICE("/"));
    SCOPED(buf_release) struct buf form = {0};
    query_add(&form, "grant_type", "client_credentials");
    query_add(&form, "client_id", entra->client_id);
    query_add(&form, "scope", arena_printf(arena, "%s%s.default", resource, has_slash ? "" : "/"));
    query_add(&form, is_federated ? "client_assertion" : "client_secret", proof);
    if (is_federated)
        query_add(&form, "client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
    const char *url = arena_printf(arena, "%s/%s/oauth2/v2.0/token", entra->authority, entra->tenant_id);
    return identity_ask_token(cloud, identity_form(url, &form), proof, arena, out, err);
}

bool entra_fetch(const struct entra *entra, const struct cloud *cloud, const char *resource,
                 struct arena *arena, struct credential *out, struct error *err)
{
    if (entra->proof != ENTRA_MANAGED_IDENTITY)
        return fetch_from_authority(entra, cloud, resource, arena, out, err);
    /* App Service, Functions and Container Apps give a header to send. A virtual machine has none. */
    const char *header = entra->identity_header;
    SCOPED(buf_release) struct buf query = {0};
    query_add(&query, "api-version", header ? "2019-08-01" : "2018-02-01");
    query_add(&query, "resource", resource);
    query_add(&query, "client_id", entra->client_id);
    struct http_request request = {
        .url = arena_printf(arena, "%s?%s", entra->metadata_endpoint, buf_text(&query)),
        .headers = {header ? arena_printf(arena, "X-IDENTITY-HEADER: %s", header) : "Metadata: true"},
        .direct = true,
    };
    return identity_ask_token(cloud, request, header, arena, out, err);
}
