#include "lib/base/encode.h"
#include "lib/store/azure.h"
#include "lib/store/identity.h"

#define STORAGE_RESOURCE "https://storage.azure.com/"
#define PUBLIC_AUTHORITY "https://login.microsoftonline.com"
#define MACHINE_IDENTITY_SERVICE "http://169.254.169.254/metadata/identity/oauth2/token"

static bool fetch_from_authority(struct credential_source *source, struct arena *arena,
                                 struct credential *out, struct error *err)
{
    const struct azure *azure = CONTAINER_OF(source, struct azure, cloud.credentials);
    const struct azure_config *settings = &azure->settings;
    bool is_workload = settings->credentials == AZURE_WORKLOAD_IDENTITY;
    const char *proof = is_workload ? identity_read_token(settings->federated_token_file, arena, err)
                                    : settings->client_secret;
    if (!proof)
        return false;
    SCOPED(buf_release) struct buf form = {0};
    query_add(&form, "grant_type", "client_credentials");
    query_add(&form, "client_id", settings->client_id);
    query_add(&form, "scope", STORAGE_RESOURCE ".default");
    query_add(&form, is_workload ? "client_assertion" : "client_secret", proof);
    if (is_workload)
        query_add(&form, "client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
    const char *url =
        arena_printf(arena, "%s/%s/oauth2/v2.0/token", settings->authority, settings->tenant_id);
    return identity_ask_token(&azure->cloud, identity_form(url, &form), proof, arena, out, err);
}

/* App Service, Functions and Container Apps give a header to send. A virtual machine has none. */
static bool fetch_managed(struct credential_source *source, struct arena *arena, struct credential *out,
                          struct error *err)
{
    const struct azure *azure = CONTAINER_OF(source, struct azure, cloud.credentials);
    const char *header = azure->identity_header;
    SCOPED(buf_release) struct buf query = {0};
    query_add(&query, "api-version", header ? "2019-08-01" : "2018-02-01");
    query_add(&query, "resource", STORAGE_RESOURCE);
    query_add(&query, "client_id", azure->settings.client_id);
    struct http_request request = {
        .url = arena_printf(arena, "%s?%s", azure->settings.metadata_endpoint, buf_text(&query)),
        .headers = {header ? arena_printf(arena, "X-IDENTITY-HEADER: %s", header) : "Metadata: true"},
        .direct = true,
    };
    return identity_ask_token(&azure->cloud, request, header, arena, out, err);
}

static bool use_key(struct azure *azure, const struct option_scope *scope, struct error *err)
{
    SCOPED(buf_release) struct buf key = {0};
    if (!base64_decode(&key, slice_of(azure->settings.key)) || !key.len)
        return option_fail(scope, "key", err, "must be the account's key, in base64");
    azure->key = (struct slice){arena_text(scope->arena, buf_slice(&key)), key.len};
    azure->cloud.credentials.current.secret = azure->settings.key;
    return true;
}

/* The portal offers a SAS bare, after a question mark, or as the end of a whole address. */
static bool use_sas(struct azure *azure, const struct option_scope *scope, struct error *err)
{
    const char *sas = azure->settings.sas ?: "", *mark = strchr(sas, '?');
    sas = mark ? mark + 1 : sas;
    const char *signature = strstr(sas, "sig=");
    if (!signature)
        return option_fail(scope, "sas", err, "must be a shared access signature, which holds \"sig=\"");
    signature += strlen("sig=");
    azure->cloud.credentials.current.token = sas;
    azure->cloud.credentials.current.secret =
        arena_text(scope->arena, (struct slice){signature, strcspn(signature, "&")});
    return true;
}

static bool use_authority(struct azure *azure, const char *proof, const char *proof_name,
                          const struct option_scope *scope, struct error *err)
{
    struct azure_config *settings = &azure->settings;
    if (!settings->tenant_id || !settings->client_id || !proof)
        return option_fail(scope, NULL, err, "needs all of tenant_id, client_id and %s", proof_name);
    settings->authority = settings->authority ?: PUBLIC_AUTHORITY;
    azure->cloud.credentials.fetch = fetch_from_authority;
    return cloud_tidy_url(scope, "authority", &settings->authority, err);
}

static bool use_managed_identity(struct azure *azure, const struct option_scope *scope, struct error *err)
{
    const char **endpoint = &azure->settings.metadata_endpoint;
    *endpoint = cloud_setting(scope, *endpoint, "IDENTITY_ENDPOINT") ?: MACHINE_IDENTITY_SERVICE;
    azure->identity_header = cloud_setting(scope, NULL, "IDENTITY_HEADER");
    azure->cloud.credentials.fetch = fetch_managed;
    return cloud_tidy_url(scope, "metadata_endpoint", endpoint, err);
}

bool azure_use_credentials(struct azure *azure, const struct option_scope *scope, struct error *err)
{
    switch (azure->settings.credentials) {
    case AZURE_KEY:
        return use_key(azure, scope, err);
    case AZURE_SAS:
        return use_sas(azure, scope, err);
    case AZURE_SERVICE_PRINCIPAL:
        return use_authority(azure, azure->settings.client_secret, "client_secret", scope, err);
    case AZURE_WORKLOAD_IDENTITY:
        return use_authority(azure, azure->settings.federated_token_file, "federated_token_file", scope, err);
    case AZURE_MANAGED_IDENTITY:
        return use_managed_identity(azure, scope, err);
    default:
        return option_fail(scope, NULL, err,
                           "has no credential: set key, sas, connection_string, client_secret, the AZURE_* "
                           "variables, or \"credentials\": \"managed_identity\"");
    }
}
