/* Unity Catalog volumes, through Databricks's Files API. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "lib/base/encode.h"
#include "lib/config/stand_in.h"
#include "lib/store/cloud_list.h"
#include "lib/store/entra.h"
#include "lib/store/identity.h"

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

#define FILES "/api/2.0/fs/files"
#define DIRECTORIES "/api/2.0/fs/directories"

#define DIGITS "0123456789"
#define ID_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_.:/+=~"

static struct databricks *databricks_of(struct store *store)
{
    return CONTAINER_OF(store, struct databricks, cloud.store);
}

static bool databricks_authorize(struct cloud_call *call, struct http_request *attempt, struct error *err)
{
    (void)err;
    const char *workspace = databricks_of(&call->cloud->store)->settings.workspace_id;
    http_add_header(attempt, arena_printf(&call->arena, "Authorization: Bearer %s", call->credential.token));
    if (workspace)
        http_add_header(attempt, arena_printf(&call->arena, "X-Databricks-Workspace-Id: %s", workspace));
    return true;
}

static void databricks_prepare_put(struct cloud_call *call, bool replace)
{
    query_add(&call->query, "overwrite", replace ? "true" : "false"); /* left out, it means true */
}

/* A missing file and a missing volume get the same code. */
static enum fault explain_absence(struct cloud *cloud)
{
    SCOPED(cloud_call_release) struct cloud_call call = cloud_call_begin(cloud, "HEAD", "find", "the root");
    call.path = arena_printf(&call.arena, DIRECTORIES "%s", databricks_of(&cloud->store)->volume_path);
    call.is_second_look = true;
    struct error ignored;
    if (cloud_send(&call, &ignored))
        return FAULT_NO_FILE;
    return call.response.status == 404 ? FAULT_NO_CONTAINER : FAULT_OTHER;
}

/* Holds a download against the start of what is to be written. */
struct comparison {
    struct consumer consumer;
    struct slice bytes;
    int fd; /* in place of the bytes, unless it is negative */
    uint64_t offset;
    bool differs;
};

static bool compare_piece(struct consumer *consumer, struct slice piece, struct error *err)
{
    struct comparison *ours = CONTAINER_OF(consumer, struct comparison, consumer);
    SCOPED(heap_release) char *block = ours->fd < 0 ? NULL : must_alloc(piece.len + 1);
    ssize_t length = block ? TEMP_FAILURE_RETRY(pread(ours->fd, block, piece.len, (off_t)ours->offset)) : 0;
    if (length < 0)
        return fail(err, ERROR_UNAVAILABLE, "cannot read the file to be written: %m");
    struct slice expected =
        block ? (struct slice){block, (size_t)length} : slice_after(ours->bytes, ours->offset);
    ours->offset += piece.len;
    ours->differs = !slice_starts_with(expected, piece);
    return !ours->differs || fail(err, ERROR_CONFLICT, "it is another file");
}

/* A file of another size is not this one. If it is the start of this one, an upload was cut short. */
static void settle_clash(struct cloud *cloud, struct put *put, uint64_t size_there)
{
    const char *path = put->content.path;
    SCOPED(fd_release) int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    struct stat file = {.st_size = (off_t)put->content.bytes.len};
    if (path && (fd < 0 || fstat(fd, &file) != 0)) {
        put->result = PUT_FAILED;
        error_set(&put->error, ERROR_UNAVAILABLE, "cannot read %s: %m", path);
        return;
    }
    if (size_there == (uint64_t)file.st_size)
        return;
    struct comparison ours = {
        {compare_piece}, put->content.bytes, fd, .differs = size_there > (uint64_t)file.st_size};
    if (!ours.differs &&
        cloud_get(&cloud->store, put->key, (struct byte_range){0}, &ours.consumer, &put->error)) {
        cloud_overwrite(cloud, put);
    } else {
        put->result = ours.differs ? PUT_EXISTED : PUT_FAILED;
        put->error.kind = ERROR_UNAVAILABLE;
    }
}

/* "It exists" says only that the name is taken, perhaps by a folder, so it needs a second look. */
static void databricks_put(struct store *store, struct put *put)
{
    struct cloud *cloud = &databricks_of(store)->cloud;
    struct store_entry entry;
    if (cloud_upload(cloud, put) != FAULT_EXISTS || put->replace)
        return;
    if (cloud_stat(store, put->key, &entry, &put->error)) {
        settle_clash(cloud, put, entry.size);
        return;
    }
    put->result = PUT_FAILED;
    if (put->error.kind == ERROR_NOT_FOUND)
        error_set(&put->error, ERROR_UNAVAILABLE, "cannot write %s: something else is in its place",
                  put->key);
}

static bool read_level(struct cloud *cloud, const char *folder, struct entries *out, struct error *err)
{
    const char *token = NULL;
    do {
        SCOPED(cloud_call_release) struct cloud_call call = cloud_call_begin(cloud, "GET", "list", folder);
        call.path = cloud_path(&call, DIRECTORIES, folder);
        query_add(&call.query, "page_token", token);
        if (!cloud_send(&call, err))
            return call.fault == FAULT_NO_FILE;
        const json_t *page = store_reply_json(&call.response, &call.arena), *item;
        if (!json_is_object(page))
            return cloud_fail_garbled(&call, err);
        size_t i;
        json_array_foreach (json_object_get(page, "contents"), i, item) {
            const char *name = member_text(item, "name");
            if (!name)
                continue;
            const char *path = arena_printf(&call.arena, "%s%s/%s", cloud->prefix, folder, name);
            if (json_is_true(json_object_get(item, "is_directory")))
                entries_add_folder(out, cloud, path);
            else
                entries_add_file(out, cloud, path, json_integer_value(json_object_get(item, "file_size")),
                                 json_integer_value(json_object_get(item, "last_modified")));
        }
        token = member_text(page, "next_page_token");
        token = token ? arena_text(out->arena, slice_of(token)) : NULL;
    } while (token);
    return true;
}

static bool databricks_list(struct store *store, struct listing *listing, struct arena *arena,
                            struct error *err)
{
    struct databricks *databricks = databricks_of(store);
    return tree_list(&databricks->tree, &databricks->cloud, listing, arena, err);
}

static const struct fault_rule databricks_rules[] = {
    {"ENDPOINT_NOT_FOUND", FAULT_ADDRESS},
    {NULL, FAULT_CREDENTIAL, 403, "Invalid access token"},
    {NULL, FAULT_CREDENTIAL, 403, "Token is expired"},
    {NULL, FAULT_NO_FILE, 404},
    {"ABORTED", FAULT_PASSING},
    {NULL, FAULT_EXISTS, 409},
    {0},
};

static const struct cloud_service databricks_service = {
    .container_kind = "volume",
    .rules = databricks_rules,
    .authorize = databricks_authorize,
    .prepare_put = databricks_prepare_put,
    .explain_absence = explain_absence,
};

/* The first value that the query gives for `start`, such as "w=", if it has only these characters. */
static const char *query_value(const char *query, struct slice start, const char *characters,
                               struct arena *arena)
{
    for (struct slice rest = slice_of(query), pair; slice_split(&rest, '&', &pair);) {
        if (!slice_starts_with(pair, start))
            continue;
        SCOPED(buf_release) struct buf value = {0};
        bool fits = percent_decode(&value, slice_after(pair, start.len)) && value.len &&
                    strspn(buf_text(&value), characters) == value.len;
        return fits ? arena_text(arena, buf_slice(&value)) : NULL;
    }
    return NULL;
}

/* An address from the browser will do: its page is dropped, and its "w=" or "o=" names the workspace. */
static bool locate_workspace(struct databricks *databricks, const struct option_scope *scope,
                             struct error *err)
{
    struct databricks_config *settings = &databricks->settings;
    struct url *endpoint = &databricks->cloud.endpoint;
    const char *host = cloud_setting(scope, settings->host, "DATABRICKS_HOST");
    if (!host || !url_parse(host, scope->arena, endpoint) || endpoint->has_user) {
        option_fail(scope, "host", err, "must be the workspace's address, here or in DATABRICKS_HOST");
        if (host || !stand_in_excuses(err) ||
            !url_parse(stand_in_word(scope->arena, "host"), scope->arena, endpoint))
            return false;
    }
    endpoint->path = FILES;
    settings->workspace_id = cloud_setting(scope, settings->workspace_id, NULL)
                                 ?: query_value(endpoint->query, SLICE("w="), ID_CHARACTERS, scope->arena)
                                 ?: query_value(endpoint->query, SLICE("o="), DIGITS, scope->arena);
    return true;
}

static bool locate_volume(struct databricks *databricks, const struct option_scope *scope, struct error *err)
{
    struct cloud *cloud = &databricks->cloud;
    struct slice path = slice_trim(slice_of(databricks->settings.path));
    slice_take(&path, SLICE("dbfs:"));
    if (!cloud_read_prefix(scope, "path", path.ptr, &cloud->prefix, err))
        return false;
    struct slice rest = slice_of(cloud->prefix), root, catalog, schema, volume;
    if (!slice_split(&rest, '/', &root) || !slice_equal(root, SLICE("Volumes")) ||
        !slice_split(&rest, '/', &catalog) || !slice_split(&rest, '/', &schema) ||
        !slice_split(&rest, '/', &volume))
        return option_fail(scope, "path", err, "must start with /Volumes/<catalog>/<schema>/<volume>");
    cloud->container = arena_printf(scope->arena, "%.*s.%.*s.%.*s", SLICE_ARG(catalog), SLICE_ARG(schema),
                                    SLICE_ARG(volume));
    SCOPED(buf_release) struct buf encoded = {0};
    percent_encode_path(&encoded, (struct slice){root.ptr, (size_t)(volume.ptr - root.ptr) + volume.len});
    databricks->volume_path = arena_printf(scope->arena, "/%s", buf_text(&encoded));
    return true;
}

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
                       "DATABRICKS_* variables, or \"credentials\": \"managed_identity\"") ||
           stand_in_excuses(err);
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

/* Sets up cloud.credentials, once cloud.endpoint is known. */
static bool databricks_choose_credentials(struct databricks *databricks, const struct option_scope *scope,
                                          struct error *err)
{
    static const enum entra_proof proofs[] = {[DATABRICKS_SERVICE_PRINCIPAL] = ENTRA_SECRET,
                                              [DATABRICKS_WORKLOAD_IDENTITY] = ENTRA_FEDERATED_TOKEN,
                                              [DATABRICKS_MANAGED_IDENTITY] = ENTRA_MANAGED_IDENTITY};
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
    case DATABRICKS_AUTO:
        return lacks_credential(scope, err);
    default:
        entra_read_environment(&settings->entra, scope);
        databricks->cloud.credentials.fetch = fetch_from_entra;
        return entra_use(&settings->entra, proofs[settings->credentials], scope, err);
    }
}

static void databricks_close(struct store *store)
{
    struct databricks *databricks = databricks_of(store);
    tree_release(&databricks->tree);
    credential_source_release(&databricks->cloud.credentials);
    free(databricks->discovered_endpoint);
    free(databricks);
}

static struct store *databricks_open(const void *config, const struct option_scope *scope, struct error *err)
{
    struct databricks *databricks = must_alloc(sizeof *databricks);
    databricks->settings = *(const struct databricks_config *)config;
    databricks->cloud =
        (struct cloud){{&databricks_driver}, &databricks_service, &databricks->settings.cloud};
    databricks->tree.read_level = read_level;
    if (locate_workspace(databricks, scope, err) && locate_volume(databricks, scope, err) &&
        databricks_choose_credentials(databricks, scope, err)) {
        databricks->cloud.store.location = arena_printf(scope->arena, "/%s", databricks->cloud.prefix);
        return &databricks->cloud.store;
    }
    databricks_close(&databricks->cloud.store);
    return NULL;
}

static const char *const credentials_names[] = {
    "auto", "token", "oauth", "oidc", "service_principal", "workload_identity", "managed_identity", NULL};

static const struct option_spec databricks_options[] = {
    {OPTION(struct databricks_config, host, OPTION_STRING),
     .help = "The workspace's address. By default `DATABRICKS_HOST`."},
    {OPTION(struct databricks_config, path, OPTION_STRING), .required = true,
     .help = "`/Volumes/<catalog>/<schema>/<volume>`, and perhaps a folder in it."},
    {OPTION(struct databricks_config, workspace_id, OPTION_STRING),
     .help = "For a host that several workspaces share."},
    {OPTION(struct databricks_config, token, OPTION_STRING), .help = "A personal access token."},
    {OPTION(struct databricks_config, credentials, OPTION_CHOICE), .choices = credentials_names,
     .help = "The kind of credentials. By default it is chosen from the settings and the environment."},
    {OPTION(struct databricks_config, oidc_token_file, OPTION_PATH),
     .help = "A token that a federation policy accepts."},
    ENTRA_OPTIONS(struct databricks_config),
    {OPTION(struct databricks_config, token_endpoint, OPTION_STRING),
     .help = "Where OAuth tokens come from. By default it is discovered."},
    {OPTION(struct databricks_config, scope, OPTION_STRING), .fallback = "all-apis",
     .help = "The scope of the OAuth token."},
    CLOUD_OPTIONS(struct databricks_config, "2m"), /* a try may be silent for a minute, as in the SDK */
    {0},
};
DESCRIBE_OPTIONS(databricks_options, "settings.sinks.*.=databricks");

const struct store_driver databricks_driver = {
    .name = "databricks",
    .options = databricks_options,
    .config_size = sizeof(struct databricks_config),
    .writers = 10, /* the service's own limit */
    .open = databricks_open,
    .close = databricks_close,
    .put = databricks_put,
    .get = cloud_get,
    .stat = cloud_stat,
    .list = databricks_list,
    .remove = cloud_remove,
};
