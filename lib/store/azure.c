/* Azure Blob storage, with or without a hierarchical namespace (Data Lake Storage). */
#include <inttypes.h>

#include "lib/base/clock.h"
#include "lib/base/encode.h"
#include "lib/base/name.h"
#include "lib/config/stand_in.h"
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

enum { LARGEST_PAGE = 5000 };

/* Works out the account, its address and the kind of credential, from the settings, a connection string and
 * the environment. */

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

static bool locate_container(struct azure *azure, const struct option_scope *scope, struct error *err)
{
    struct azure_config *settings = &azure->settings;
    struct url *endpoint = &azure->cloud.endpoint;
    const char *container = azure->cloud.container = cloud_setting(scope, settings->container, NULL);
    if (!name_is_valid(slice_of(container)))
        return option_fail(scope, "container", err,
                           "must be a bare name such as \"raw\"; a folder goes in prefix");
    if (!settings->account && !settings->endpoint) {
        option_fail(scope, NULL, err, "needs account, endpoint or connection_string");
        if (!stand_in_excuses(err))
            return false;
        settings->account = stand_in_word(scope->arena, "account");
    }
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
    /* The account is an emulator's first path segment, and otherwise the host's first label. */
    const char *start = *endpoint->path ? endpoint->path + 1 : endpoint->host;
    if (!settings->account)
        settings->account =
            arena_text(scope->arena, (struct slice){start, strcspn(start, *endpoint->path ? "/" : ".")});
    azure->account_path = endpoint->path;
    endpoint->path = arena_printf(scope->arena, "%s/%s", endpoint->path, container);
    return true;
}

/* Completes the settings, and sets up the endpoint. */
static bool azure_read_settings(struct azure *azure, const struct option_scope *scope, struct error *err)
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
    settings->account =
        cloud_setting(scope, settings->account, settings->endpoint ? NULL : "AZURE_STORAGE_ACCOUNT");
    settings->key = cloud_setting(scope, settings->key, "AZURE_STORAGE_KEY");
    settings->sas = cloud_setting(scope, settings->sas, "AZURE_STORAGE_SAS_TOKEN");
    entra_read_environment(&settings->entra, scope);
    settings->credentials = settings->credentials ?: kind_given(settings);
    if (!settings->credentials && cloud_setting(scope, NULL, "IDENTITY_ENDPOINT"))
        settings->credentials = AZURE_MANAGED_IDENTITY;
    return locate_container(azure, scope, err) &&
           cloud_read_prefix(scope, "prefix", settings->prefix, &azure->cloud.prefix, err);
}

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

/* Sets up cloud.credentials for the kind that settings.credentials names. */
static bool azure_use_credentials(struct azure *azure, const struct option_scope *scope, struct error *err)
{
    static const enum entra_proof proofs[] = {[AZURE_SERVICE_PRINCIPAL] = ENTRA_SECRET,
                                              [AZURE_WORKLOAD_IDENTITY] = ENTRA_FEDERATED_TOKEN,
                                              [AZURE_MANAGED_IDENTITY] = ENTRA_MANAGED_IDENTITY};
    enum azure_credentials kind = azure->settings.credentials;
    if (kind == AZURE_AUTO)
        return option_fail(scope, NULL, err,
                           "has no credential: set key, sas, connection_string, client_secret, the AZURE_* "
                           "variables, or \"credentials\": \"managed_identity\"") ||
               stand_in_excuses(err);
    if (kind == AZURE_KEY || kind == AZURE_SAS)
        return (kind == AZURE_KEY ? use_key : use_sas)(azure, scope, err);
    azure->cloud.credentials.fetch = fetch_token;
    return entra_use(&azure->settings.entra, proofs[kind], scope, err);
}

/* Azure's signatures: on each request, and on download links. */

#define DELEGATION_LIFE_MS (7 * DAY_MS - HOUR_MS) /* a week is the most, by the service's clock */
#define DELEGATION_REUSE_MS HOUR_MS
#define CLOCK_SKEW_MS (15 * MINUTE_MS)

static const char *signature_of(struct slice key, const struct buf *text, struct arena *arena)
{
    SCOPED(buf_release) struct buf encoded = {0};
    struct digest digest = hmac_sha256(key, buf_slice(text));
    base64_encode(&encoded, digest_slice(&digest));
    return arena_text(arena, buf_slice(&encoded));
}

static const char *header_value(const struct http_request *request, const char *name)
{
    size_t length = strlen(name);
    for (const char *const *header = request->headers; *header; header++)
        if (strncmp(*header, name, length) == 0 && (*header)[length] == ':')
            return *header + length + strlen(": ");
    return "";
}

static bool add_shared_key(struct cloud_call *call, struct http_request *attempt, struct error *err)
{
    const struct azure *azure = azure_of(&call->cloud->store);
    SCOPED(buf_release) struct buf text = {0};
    static const char *const sorted_names[] = {"x-ms-blob-type", "x-ms-date", "x-ms-version"};
    /* The empty lines stand for standard headers that we never send. */
    buf_printf(&text, "%s\n\n\n", attempt->method);
    if (call->body_size)
        buf_printf(&text, "%" PRIu64, call->body_size);
    buf_printf(&text, "\n\n%s\n\n\n\n%s\n\n%s\n", header_value(attempt, "Content-Type"),
               header_value(attempt, "If-None-Match"), header_value(attempt, "Range"));
    for (size_t i = 0; i < COUNT_OF(sorted_names); i++)
        if (*header_value(attempt, sorted_names[i]))
            buf_printf(&text, "%s:%s\n", sorted_names[i], header_value(attempt, sorted_names[i]));
    buf_printf(&text, "/%s%s", azure->settings.account, call->path);
    for (struct slice rest = buf_slice(&call->query), pair, name;
         slice_split(&rest, '&', &pair) && slice_split(&pair, '=', &name);) {
        buf_printf(&text, "\n%.*s:", SLICE_ARG(name));
        percent_decode(&text, pair);
    }
    http_add_header(attempt,
                    arena_printf(&call->arena, "Authorization: SharedKey %s:%s", azure->settings.account,
                                 signature_of(azure->key, &text, &call->arena)));
    return buf_check(&text, err);
}

static bool azure_authorize(struct cloud_call *call, struct http_request *attempt, struct error *err)
{
    http_add_header(attempt,
                    arena_printf(&call->arena, "x-ms-date: %s", http_date_format(clock_now_ms()).text));
    http_add_header(attempt, "x-ms-version: " AZURE_API_VERSION);
    const char *token = call->credential.token;
    switch (azure_of(&call->cloud->store)->settings.credentials) {
    case AZURE_KEY:
        return add_shared_key(call, attempt, err);
    case AZURE_SAS:
        attempt->url = arena_printf(&call->arena, "%s%c%s", attempt->url, call->query.len ? '&' : '?', token);
        return true;
    default:
        http_add_header(attempt, arena_printf(&call->arena, "Authorization: Bearer %s", token));
        return true;
    }
}

/* A user delegation key's description, in the order in which a link signs it. */
static const struct {
    const char *element, *parameter;
} delegation_fields[] = {
    {"SignedOid", "skoid"},  {"SignedTid", "sktid"},   {"SignedStart", "skt"},
    {"SignedExpiry", "ske"}, {"SignedService", "sks"}, {"SignedVersion", "skv"},
};

/* The credential's id is the description, a field a line, and its secret is the key in base64. */
static bool azure_fetch_delegation(struct credential_source *source, struct arena *arena,
                                   struct credential *out, struct error *err)
{
    struct azure *azure = CONTAINER_OF(source, struct azure, delegation);
    SCOPED(cloud_call_release)
    struct cloud_call call = cloud_call_begin(&azure->cloud, "POST", "sign", "links");
    int64_t now_ms = clock_now_ms();
    call.path = arena_printf(&call.arena, "%s/", azure->account_path);
    query_add(&call.query, "comp", "userdelegationkey");
    query_add(&call.query, "restype", "service");
    http_add_header(&call.request, "Content-Type: application/xml");
    call.request.body.bytes = slice_of(arena_printf(
        &call.arena,
        "<?xml version=\"1.0\" encoding=\"utf-8\"?><KeyInfo><Start>%s</Start><Expiry>%s</Expiry></KeyInfo>",
        time_format(now_ms - CLOCK_SKEW_MS).text, time_format(now_ms + DELEGATION_LIFE_MS).text));
    if (!cloud_send(&call, err)) {
        *out = (struct credential){.expires_ms = now_ms + MINUTE_MS};
        return call.fault == FAULT_PERMISSION; /* a plain no, remembered as a credential with no key */
    }
    const xmlNode *key = store_reply_xml(&call.response, &call.arena);
    *out = (struct credential){"", element_text(key, "Value", arena),
                               .expires_ms = now_ms + DELEGATION_REUSE_MS};
    for (size_t i = 0; i < COUNT_OF(delegation_fields); i++)
        out->id = arena_printf(arena, "%s%s\n", out->id,
                               element_text(key, delegation_fields[i].element, arena) ?: "");
    return out->secret || cloud_fail_garbled(&call, err);
}

static bool find_link_key(struct cloud_call *call, int64_t *expires_ms, struct buf *key, struct error *err)
{
    struct azure *azure = azure_of(&call->cloud->store);
    if (azure->settings.credentials == AZURE_SAS)
        return fail(err, ERROR_UNSUPPORTED, "a SAS cannot sign links");
    if (azure->settings.credentials == AZURE_KEY) {
        buf_add(key, azure->key);
        return true;
    }
    if (!credential_get(&azure->delegation, &call->arena, &call->credential, err))
        return false;
    if (!call->credential.secret)
        return fail(err, ERROR_UNSUPPORTED,
                    "signing links needs the role Storage Blob Delegator on the account");
    int64_t last_ms = call->credential.expires_ms - DELEGATION_REUSE_MS + DELEGATION_LIFE_MS;
    *expires_ms = *expires_ms < last_ms ? *expires_ms : last_ms;
    return base64_decode(key, slice_of(call->credential.secret)) || cloud_fail_garbled(call, err);
}

static bool azure_sign(struct store *store, const char *key, int64_t *expires_ms, struct buf *url,
                       struct error *err)
{
    struct azure *azure = azure_of(store);
    SCOPED(cloud_call_release) struct cloud_call call = cloud_call_begin(&azure->cloud, "GET", "sign", key);
    SCOPED(buf_release) struct buf link_key = {0}, text = {0};
    if (!find_link_key(&call, expires_ms, &link_key, err))
        return false;

    /* A value a line. Those left empty are the start, the policy or correlation id, the addresses, the
     * protocol, the snapshot, the encryption scope and five reply headers. */
    struct time_text expiry = time_format(*expires_ms);
    buf_printf(&text, "r\n\n%s\n/blob/%s/%s/%s%s\n", expiry.text, azure->settings.account,
               azure->cloud.container, azure->cloud.prefix, key);
    if (call.credential.id) {
        struct slice rest = slice_of(call.credential.id), value;
        for (size_t i = 0; i < COUNT_OF(delegation_fields) && slice_split(&rest, '\n', &value); i++)
            query_add(&call.query, delegation_fields[i].parameter, arena_text(&call.arena, value));
        buf_printf(&text, "%s\n\n", call.credential.id); /* then no authorised or unauthorised user */
    }
    buf_add_text(&text, "\n\n\n" AZURE_API_VERSION "\nb\n\n\n\n\n\n\n");

    query_add(&call.query, "sv", AZURE_API_VERSION);
    query_add(&call.query, "sr", "b");
    query_add(&call.query, "sp", "r");
    query_add(&call.query, "se", expiry.text);
    query_add(&call.query, "sig", signature_of(buf_slice(&link_key), &text, &call.arena));
    buf_add_text(url, cloud_url(&call));
    return buf_check(&text, err) && buf_check(&call.query, err) && buf_check(url, err);
}

static void azure_prepare_put(struct cloud_call *call, bool replace)
{
    http_add_header(&call->request, "x-ms-blob-type: BlockBlob");
    if (!replace)
        http_add_header(&call->request, "If-None-Match: *");
}

/* One page of the service's own listing. */
struct blob_page {
    const char *folder;
    bool one_level;
    size_t size;
    const char *marker; /* replaced with the next page's, which lives with the entries */
    bool is_hierarchical;
};

/* A name that XML cannot carry comes percent-encoded, and says so. */
static const char *name_of(const xmlNode *blob, struct arena *arena)
{
    const char *name = element_text(blob, "Name", arena);
    SCOPED(buf_release) struct buf decoded = {0};
    if (name && xmlHasProp(element_child(blob, "Name"), BAD_CAST "Encoded") &&
        percent_decode(&decoded, slice_of(name)))
        return arena_text(arena, buf_slice(&decoded));
    return name;
}

static bool add_blob(struct cloud_call *call, const xmlNode *blob, struct blob_page *page,
                     struct entries *out)
{
    const xmlNode *properties = element_child(blob, "Properties");
    const char *type = element_text(properties, "ResourceType", &call->arena);
    page->is_hierarchical |= type != NULL;
    if (slice_equal(slice_of(type), SLICE("directory")))
        return true;
    int64_t size, modified_ms;
    if (!slice_to_int(slice_of(element_text(properties, "Content-Length", &call->arena)), &size) ||
        !http_date_parse(slice_of(element_text(properties, "Last-Modified", &call->arena)), &modified_ms))
        return false;
    entries_add_file(out, call->cloud, name_of(blob, &call->arena), size, modified_ms);
    return true;
}

static bool read_page(struct cloud *cloud, struct blob_page *page, struct entries *out, struct error *err)
{
    SCOPED(cloud_call_release) struct cloud_call call = cloud_call_begin(cloud, "GET", "list", page->folder);
    call.path = cloud->endpoint.path;
    query_add(&call.query, "comp", "list");
    query_add(&call.query, "delimiter", page->one_level ? "/" : NULL);
    query_add(&call.query, "marker", page->marker);
    query_add(&call.query, "maxresults", arena_printf(&call.arena, "%zu", page->size));
    query_add(&call.query, "prefix", arena_printf(&call.arena, "%s%s/", cloud->prefix, page->folder));
    query_add(&call.query, "restype", "container");
    if (!cloud_send_listing(&call, page->marker, err))
        return false;

    const xmlNode *result = store_reply_xml(&call.response, &call.arena);
    if (!element_is(result, "EnumerationResults"))
        return cloud_fail_garbled(&call, err);
    const xmlNode *blobs = element_child(result, "Blobs");
    for (const xmlNode *node = blobs ? blobs->children : NULL; node; node = node->next) {
        if (element_is(node, "BlobPrefix"))
            entries_add_folder(out, cloud, name_of(node, &call.arena));
        else if (element_is(node, "Blob") && !add_blob(&call, node, page, out))
            return cloud_fail_garbled(&call, err);
    }
    page->marker = element_text(result, "NextMarker", out->arena);
    return true;
}

static bool read_level(struct cloud *cloud, const char *folder, struct entries *out, struct error *err)
{
    struct blob_page page = {folder, .one_level = true, .size = LARGEST_PAGE};
    do {
        if (!read_page(cloud, &page, out, err))
            return false;
    } while (page.marker);
    return true;
}

/* A hierarchical account sorts the slash before every other character, so it is walked as a tree. Only its
 * entries have a ResourceType, by which the first page gives it away. */
static bool azure_list(struct store *store, struct listing *listing, struct arena *arena, struct error *err)
{
    struct azure *azure = azure_of(store);
    if (!tree_owns_cursor(listing->cursor)) {
        struct blob_page page = {listing->folder, .size = listing_page_size(listing),
                                 .marker = listing->cursor};
        struct entries entries = {.arena = arena};
        if (!read_page(&azure->cloud, &page, &entries, err))
            return false;
        if (!page.is_hierarchical || !page.marker || listing->cursor) {
            entries_finish(&entries, listing, page.marker);
            return true;
        }
    }
    return tree_list(&azure->tree, &azure->cloud, listing, arena, err);
}

static const struct fault_rule azure_rules[] = {
    {"AuthenticationFailed", FAULT_CREDENTIAL},
    {"AuthorizationFailure", FAULT_CREDENTIAL, .message_start = "Server failed to authenticate"},
    {"BlobAlreadyExists", FAULT_EXISTS},
    {"BlobNotFound", FAULT_NO_FILE},
    {"ConditionNotMet", FAULT_EXISTS},
    {"ContainerNotFound", FAULT_NO_CONTAINER},
    {"InvalidAuthenticationInfo", FAULT_CREDENTIAL},
    {"InvalidUri", FAULT_ADDRESS},
    {"RequestBodyTooLarge", FAULT_TOO_LARGE},
    {0},
};

static const struct cloud_service azure_service = {
    .container_kind = "container",
    .rules = azure_rules,
    .authorize = azure_authorize,
    .prepare_put = azure_prepare_put,
};

static void azure_close(struct store *store)
{
    struct azure *azure = azure_of(store);
    tree_release(&azure->tree);
    credential_source_release(&azure->delegation);
    credential_source_release(&azure->cloud.credentials);
    free(azure);
}

static struct store *azure_open(const void *config, const struct option_scope *scope, struct error *err)
{
    struct azure *azure = must_alloc(sizeof *azure);
    azure->settings = *(const struct azure_config *)config;
    azure->cloud = (struct cloud){{&azure_driver}, &azure_service, &azure->settings.cloud};
    azure->delegation.fetch = azure_fetch_delegation;
    azure->tree.read_level = read_level;
    if (azure_read_settings(azure, scope, err) && azure_use_credentials(azure, scope, err)) {
        azure->cloud.store.location =
            arena_printf(scope->arena, "abfss://%s@%s.dfs.core.windows.net/%s", azure->settings.container,
                         azure->settings.account, azure->cloud.prefix);
        return &azure->cloud.store;
    }
    azure_close(&azure->cloud.store);
    return NULL;
}

static const char *const credentials_names[] = {
    "auto", "key", "sas", "service_principal", "workload_identity", "managed_identity", NULL,
};

static const struct option_spec azure_options[] = {
    {OPTION(struct azure_config, container, OPTION_STRING), .required = true,
     .help = "It must exist already."},
    {OPTION(struct azure_config, prefix, OPTION_STRING), .help = "A folder for all of this sink's files."},
    {OPTION(struct azure_config, account, OPTION_STRING),
     .help = "By default from `endpoint`, or `AZURE_STORAGE_ACCOUNT`."},
    {OPTION(struct azure_config, endpoint, OPTION_STRING),
     .help = "The account's blob address. By default `https://<account>.blob.core.windows.net`."},
    {OPTION(struct azure_config, connection_string, OPTION_STRING),
     .help = "As the portal gives it, with a key or a SAS."},
    {OPTION(struct azure_config, credentials, OPTION_CHOICE), .choices = credentials_names,
     .help = "The kind of credentials. By default it is chosen from the settings and the environment."},
    {OPTION(struct azure_config, key, OPTION_STRING), .help = "The account's key."},
    {OPTION(struct azure_config, sas, OPTION_STRING), .help = "A shared access signature."},
    ENTRA_OPTIONS(struct azure_config),
    CLOUD_OPTIONS(struct azure_config, "20s"),
    {0},
};
DESCRIBE_OPTIONS(azure_options, "settings.sinks.*.=azure");

const struct store_driver azure_driver = {
    .name = "azure",
    .options = azure_options,
    .config_size = sizeof(struct azure_config),
    .writers = 128,
    .open = azure_open,
    .close = azure_close,
    .put = cloud_put,
    .get = cloud_get,
    .stat = cloud_stat,
    .list = azure_list,
    .remove = cloud_remove,
    .sign = azure_sign,
};
