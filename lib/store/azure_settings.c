/* Works out the account, its address and the kind of credential, from the settings, a connection string and
 * the environment. */
#include "lib/base/name.h"
#include "lib/store/azure.h"

/* What "UseDevelopmentStorage=true" stands for. The key is the emulator's published one. */
#define EMULATOR_CONNECTION \
    "AccountName=devstoreaccount1;BlobEndpoint=http://127.0.0.1:10000/devstoreaccount1;AccountKey=" \
    "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="

static const char *connection_field(const char *connection, const char *name, struct arena *arena)
{
    struct slice rest = slice_of(connection), pair, field;
    while (slice_split(&rest, ';', &pair))
        if (slice_split(&pair, '=', &field) && slice_equal_nocase(slice_trim(field), slice_of(name)))
            return arena_text(arena, slice_trim(pair));
    return NULL;
}

/* What the settings give for themselves goes first. */
static bool read_connection(struct azure_config *settings, const struct option_scope *scope,
                            struct error *err)
{
    struct arena *arena = scope->arena;
    const char *connection = settings->connection_string;
    if (strpbrk(connection, "\"'")) /* Docker's --env-file keeps them */
        return option_fail(scope, "connection_string", err, "must not have quotation marks in it");
    if (slice_equal_nocase(slice_of(connection_field(connection, "UseDevelopmentStorage", arena)),
                           SLICE("true")))
        connection = EMULATOR_CONNECTION;
    settings->account = settings->account ?: connection_field(connection, "AccountName", arena);
    settings->endpoint = settings->endpoint ?: connection_field(connection, "BlobEndpoint", arena);
    settings->key = settings->key ?: connection_field(connection, "AccountKey", arena);
    settings->sas = settings->sas ?: connection_field(connection, "SharedAccessSignature", arena);
    if (!settings->account && !settings->endpoint)
        return option_fail(scope, "connection_string", err, "holds neither AccountName nor BlobEndpoint");
    if (!settings->endpoint)
        settings->endpoint = arena_printf(
            arena, "%s://%s.blob.%s",
            connection_field(connection, "DefaultEndpointsProtocol", arena) ?: "https", settings->account,
            connection_field(connection, "EndpointSuffix", arena) ?: "core.windows.net");
    return true;
}

static enum azure_credentials kind_given(const struct azure_config *settings)
{
    if (settings->key)
        return AZURE_KEY;
    if (settings->sas)
        return AZURE_SAS;
    if (settings->entra.client_secret)
        return AZURE_SERVICE_PRINCIPAL;
    return settings->entra.federated_token_file ? AZURE_WORKLOAD_IDENTITY : AZURE_AUTO;
}

static void read_environment(struct azure_config *settings, const struct option_scope *scope)
{
    settings->account =
        cloud_setting(scope, settings->account, settings->endpoint ? NULL : "AZURE_STORAGE_ACCOUNT");
    settings->key = cloud_setting(scope, settings->key, "AZURE_STORAGE_KEY");
    settings->sas = cloud_setting(scope, settings->sas, "AZURE_STORAGE_SAS_TOKEN");
    entra_read_environment(&settings->entra, scope);
}

/* The account is an emulator's first path segment, and otherwise the host's first label. */
static const char *account_in(const struct url *endpoint, struct arena *arena)
{
    struct slice rest = slice_of(*endpoint->path ? endpoint->path + 1 : endpoint->host), name = SLICE("");
    slice_split(&rest, *endpoint->path ? '/' : '.', &name);
    return arena_text(arena, name);
}

static bool locate_container(struct azure *azure, const struct option_scope *scope, struct error *err)
{
    struct azure_config *settings = &azure->settings;
    struct url *endpoint = &azure->cloud.endpoint;
    const char *container = azure->cloud.container = cloud_setting(scope, settings->container, NULL);
    if (!name_is_valid(slice_of(container)))
        return option_fail(scope, "container", err,
                           "must be a bare name such as \"raw\"; a folder goes in prefix");
    if (!settings->account && !settings->endpoint)
        return option_fail(scope, NULL, err, "needs account, endpoint or connection_string");
    if (settings->account && !name_is_valid(slice_of(settings->account)))
        return option_fail(scope, "account", err, "must be a bare name; an address goes in endpoint");
    const char *address = cloud_setting(scope, settings->endpoint, NULL)
                              ?: arena_printf(scope->arena, "%s.blob.core.windows.net", settings->account);
    if (!cloud_read_url(scope, "endpoint", address, endpoint, err))
        return false;
    if (strstr(endpoint->host, ".dfs.core."))
        return option_fail(scope, "endpoint", err, "must be the account's blob address, not its dfs address");
    if (*endpoint->path && strstr(endpoint->host, ".blob.core."))
        return option_fail(scope, "endpoint", err, "must be the account's address, without the container");
    settings->account = settings->account ?: account_in(endpoint, scope->arena);
    azure->account_path = endpoint->path;
    endpoint->path = arena_printf(scope->arena, "%s/%s", endpoint->path, container);
    return true;
}

bool azure_read_settings(struct azure *azure, const struct option_scope *scope, struct error *err)
{
    struct azure_config *settings = &azure->settings;
    /* The environment's connection string must not send another account's data to its own. */
    bool names_account = settings->account || settings->endpoint;
    settings->connection_string = cloud_setting(scope, settings->connection_string,
                                                names_account ? NULL : "AZURE_STORAGE_CONNECTION_STRING");
    settings->credentials = settings->credentials ?: kind_given(settings);
    if (settings->connection_string && !read_connection(settings, scope, err))
        return false;
    settings->credentials = settings->credentials ?: kind_given(settings);
    read_environment(settings, scope);
    settings->credentials = settings->credentials ?: kind_given(settings);
    if (!settings->credentials && cloud_setting(scope, NULL, "IDENTITY_ENDPOINT"))
        settings->credentials = AZURE_MANAGED_IDENTITY;
    return locate_container(azure, scope, err) &&
           cloud_read_prefix(scope, "prefix", settings->prefix, &azure->cloud.prefix, err);
}
