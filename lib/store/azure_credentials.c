#include "lib/base/encode.h"
#include "lib/store/azure.h"

#define STORAGE_RESOURCE "https://storage.azure.com/"

static bool fetch_token(struct credential_source *source, struct arena *arena, struct credential *out,
                        struct error *err)
{
    const struct azure *azure = CONTAINER_OF(source, struct azure, cloud.credentials);
    return entra_fetch(&azure->settings.entra, &azure->cloud, STORAGE_RESOURCE, arena, out, err);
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

static bool use_entra(struct azure *azure, enum entra_proof proof, const struct option_scope *scope,
                      struct error *err)
{
    azure->cloud.credentials.fetch = fetch_token;
    return entra_use(&azure->settings.entra, proof, scope, err);
}

bool azure_use_credentials(struct azure *azure, const struct option_scope *scope, struct error *err)
{
    switch (azure->settings.credentials) {
    case AZURE_KEY:
        return use_key(azure, scope, err);
    case AZURE_SAS:
        return use_sas(azure, scope, err);
    case AZURE_SERVICE_PRINCIPAL:
        return use_entra(azure, ENTRA_SECRET, scope, err);
    case AZURE_WORKLOAD_IDENTITY:
        return use_entra(azure, ENTRA_FEDERATED_TOKEN, scope, err);
    case AZURE_MANAGED_IDENTITY:
        return use_entra(azure, ENTRA_MANAGED_IDENTITY, scope, err);
    default:
        return option_fail(scope, NULL, err,
                           "has no credential: set key, sas, connection_string, client_secret, the AZURE_* "
                           "variables, or \"credentials\": \"managed_identity\"");
    }
}
