/* Azure Blob storage, with or without a hierarchical namespace (Data Lake Storage). */
#include "lib/store/azure.h"

#include "lib/base/encode.h"

enum { LARGEST_PAGE = 5000 };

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
    if (azure_read_settings(azure, scope, err) && azure_use_credentials(azure, scope, err))
        return &azure->cloud.store;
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
