#include "lib/base/encode.h"
#include "lib/store/databricks.h"
#include "lib/store/identity.h"

/* Azure Databricks's application in Entra, the same in every tenant. */
#define ENTRA_RESOURCE "2ff814a6-3304-4ab8-85cb-cd0e6f879c1d"

#define ACCOUNT_PLACEHOLDER "{account_id}"

/* NULL on any failure. It is brief, as the token and the caller's own request have yet to follow. */
static const json_t *read_well_known(const struct cloud *cloud, const char *base, const char *name,
                                     struct arena *arena)
{
    SCOPED(http_response_release) struct http_response response = {0};
    struct http_request request = {
        .url = arena_printf(arena, "%s%s.well-known/%s", base,
                            slice_ends_with(slice_of(base), SLICE("/")) ? "" : "/", name),
        .ca_file = cloud->config->ca_file,
        .timeout_ms = cloud->config->timeout / 8,
        .max_body_bytes = 1 << 20,
    };
    struct error ignored;
    return http_send(&request, &response, &ignored) && http_succeeded(&response)
               ? store_reply_json(&response, arena)
               : NULL;
}

/* A secret goes there, so it must be no less protected than the workspace. */
static bool may_follow(const struct cloud *cloud, const char *address, struct arena *arena)
{
    struct url url;
    return address && url_parse(address, arena, &url) &&
           (strcmp(url.scheme, "https") == 0 || strcmp(url.scheme, cloud->endpoint.scheme) == 0);
}

static const char *discover_endpoint(const struct cloud *cloud, const char *workspace, struct arena *arena)
{
    const json_t *config = read_well_known(cloud, workspace, "databricks-config", arena);
    const char *base = member_text(config, "oidc_endpoint"), *account = member_text(config, "account_id");
    const char *gap = base ? strstr(base, ACCOUNT_PLACEHOLDER) : NULL;
    if (gap)
        base = account ? arena_printf(arena, "%.*s%s%s", (int)(gap - base), base, account,
                                      gap + strlen(ACCOUNT_PLACEHOLDER))
                       : NULL;
    if (!base || !may_follow(cloud, base, arena))
        return NULL;
    const char *endpoint =
        member_text(read_well_known(cloud, base, "oauth-authorization-server", arena), "token_endpoint");
    return may_follow(cloud, endpoint, arena) ? endpoint : NULL;
}

static const char *token_endpoint(struct databricks *databricks, struct arena *arena)
{
    const struct cloud *cloud = &databricks->cloud;
    const char *known = databricks->settings.token_endpoint ?: databricks->discovered_endpoint;
    if (known)
        return known;
    const char *workspace = arena_printf(arena, "%s://%s", cloud->endpoint.scheme, cloud->endpoint.host);
    const char *found = discover_endpoint(cloud, workspace, arena);
    databricks->discovered_endpoint = found ? must_strdup(found) : NULL;
    return found ?: arena_printf(arena, "%s/oidc/v1/token", workspace);
}

static bool fetch_from_databricks(struct credential_source *source, struct arena *arena,
                                  struct credential *out, struct error *err)
{
    struct databricks *databricks = CONTAINER_OF(source, struct databricks, cloud.credentials);
    const struct databricks_config *settings = &databricks->settings;
    bool is_exchange = settings->credentials == DATABRICKS_OIDC;
    const char *proof = is_exchange ? identity_read_token(settings->oidc_token_file, arena, err)
                                    : settings->entra.client_secret;
    if (!proof)
        return false;
    SCOPED(buf_release) struct buf form = {0};
    query_add(&form, "grant_type",
              is_exchange ? "urn:ietf:params:oauth:grant-type:token-exchange" : "client_credentials");
    query_add(&form, "scope", settings->scope);
    if (is_exchange) {
        query_add(&form, "subject_token_type", "urn:ietf:params:oauth:token-type:jwt");
        query_add(&form, "subject_token", proof);
        query_add(&form, "client_id", settings->entra.client_id); /* none under an account-wide policy */
    }
    struct http_request request = identity_form(token_endpoint(databricks, arena), &form);
    request.user = is_exchange ? NULL : settings->entra.client_id;
    request.password = is_exchange ? NULL : proof;
    return identity_ask_token(&databricks->cloud, request, proof, arena, out, err);
}

static bool fetch_from_entra(struct credential_source *source, struct arena *arena, struct credential *out,
                             struct error *err)
{
    const struct databricks *databricks = CONTAINER_OF(source, struct databricks, cloud.credentials);
    return entra_fetch(&databricks->settings.entra, &databricks->cloud, ENTRA_RESOURCE, arena, out, err);
}

/* The settings go before the environment, and there Databricks's variables before Azure's. */
static enum databricks_credentials kind_given(const struct databricks_config *settings,
                                              const struct option_scope *scope)
{
    const struct entra *entra = &settings->entra;
    if (cloud_setting(scope, settings->token, NULL))
        return DATABRICKS_TOKEN;
    if (settings->oidc_token_file)
        return DATABRICKS_OIDC;
    if (entra->federated_token_file)
        return DATABRICKS_WORKLOAD_IDENTITY;
    if (entra->client_secret)
        return entra->tenant_id ? DATABRICKS_SERVICE_PRINCIPAL : DATABRICKS_OAUTH;
    if (!entra->client_id && cloud_setting(scope, NULL, "DATABRICKS_TOKEN"))
        return DATABRICKS_TOKEN;
    if (cloud_setting(scope, NULL, "DATABRICKS_CLIENT_SECRET"))
        return DATABRICKS_OAUTH;
    if (cloud_setting(scope, NULL, "DATABRICKS_OIDC_TOKEN_FILEPATH"))
        return DATABRICKS_OIDC;
    if (cloud_setting(scope, NULL, "AZURE_CLIENT_SECRET"))
        return DATABRICKS_SERVICE_PRINCIPAL;
    if (cloud_setting(scope, NULL, "AZURE_FEDERATED_TOKEN_FILE"))
        return DATABRICKS_WORKLOAD_IDENTITY;
    return cloud_setting(scope, NULL, "IDENTITY_ENDPOINT") ? DATABRICKS_MANAGED_IDENTITY : DATABRICKS_AUTO;
}

static bool lacks_credential(const struct option_scope *scope, struct error *err)
{
    return option_fail(scope, NULL, err,
                       "has no credential: set token, client_id and client_secret, oidc_token_file, the "
                       "DATABRICKS_* variables, or \"credentials\": \"managed_identity\"");
}

static bool use_oauth(struct databricks *databricks, const struct option_scope *scope, struct error *err)
{
    struct databricks_config *settings = &databricks->settings;
    struct entra *client = &settings->entra;
    client->client_id = cloud_setting(scope, client->client_id, "DATABRICKS_CLIENT_ID");
    client->client_secret = cloud_setting(scope, client->client_secret, "DATABRICKS_CLIENT_SECRET");
    settings->oidc_token_file =
        cloud_setting(scope, settings->oidc_token_file, "DATABRICKS_OIDC_TOKEN_FILEPATH");
    if (settings->credentials == DATABRICKS_OIDC ? !settings->oidc_token_file
                                                 : !client->client_id || !client->client_secret)
        return lacks_credential(scope, err);
    databricks->cloud.credentials.fetch = fetch_from_databricks;
    return cloud_tidy_url(scope, "token_endpoint", &settings->token_endpoint, err);
}

static bool use_entra(struct databricks *databricks, enum entra_proof proof, const struct option_scope *scope,
                      struct error *err)
{
    entra_read_environment(&databricks->settings.entra, scope);
    databricks->cloud.credentials.fetch = fetch_from_entra;
    return entra_use(&databricks->settings.entra, proof, scope, err);
}

bool databricks_choose_credentials(struct databricks *databricks, const struct option_scope *scope,
                                   struct error *err)
{
    struct databricks_config *settings = &databricks->settings;
    struct credential *fixed = &databricks->cloud.credentials.current;
    if (settings->token && (settings->entra.client_id || settings->entra.client_secret))
        return option_fail(scope, "token", err, "cannot go with client_id or client_secret");
    settings->credentials = settings->credentials ?: kind_given(settings, scope);
    switch (settings->credentials) {
    case DATABRICKS_TOKEN:
        fixed->token = cloud_setting(scope, settings->token, "DATABRICKS_TOKEN");
        return fixed->token || lacks_credential(scope, err);
    case DATABRICKS_OAUTH:
    case DATABRICKS_OIDC:
        return use_oauth(databricks, scope, err);
    case DATABRICKS_SERVICE_PRINCIPAL:
        return use_entra(databricks, ENTRA_SECRET, scope, err);
    case DATABRICKS_WORKLOAD_IDENTITY:
        return use_entra(databricks, ENTRA_FEDERATED_TOKEN, scope, err);
    case DATABRICKS_MANAGED_IDENTITY:
        return use_entra(databricks, ENTRA_MANAGED_IDENTITY, scope, err);
    default:
        return lacks_credential(scope, err);
    }
}
