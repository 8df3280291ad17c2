/* Unity Catalog volumes, through Databricks's Files API. */
#include "lib/store/databricks.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "lib/base/encode.h"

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

static void add_item(struct cloud_call *call, const json_t *item, struct entries *out)
{
    const char *name = member_text(item, "name");
    if (!name)
        return;
    const char *path = arena_printf(&call->arena, "%s%s/%s", call->cloud->prefix, call->key, name);
    if (json_is_true(json_object_get(item, "is_directory")))
        entries_add_folder(out, call->cloud, path);
    else
        entries_add_file(out, call->cloud, path, json_integer_value(json_object_get(item, "file_size")),
                         json_integer_value(json_object_get(item, "last_modified")));
}

/* Replaces *token with the next page's, or NULL. */
static bool read_page(struct cloud *cloud, const char *folder, const char **token, struct entries *out,
                      struct error *err)
{
    SCOPED(cloud_call_release) struct cloud_call call = cloud_call_begin(cloud, "GET", "list", folder);
    call.path = cloud_path(&call, DIRECTORIES, folder);
    query_add(&call.query, "page_token", *token);
    *token = NULL;
    if (!cloud_send(&call, err))
        return call.fault == FAULT_NO_FILE;
    const json_t *page = store_reply_json(&call.response, &call.arena);
    if (!json_is_object(page))
        return cloud_fail_garbled(&call, err);
    const json_t *contents = json_object_get(page, "contents");
    for (size_t i = 0; i < json_array_size(contents); i++)
        add_item(&call, json_array_get(contents, i), out);
    const char *next = member_text(page, "next_page_token");
    if (next)
        *token = arena_text(out->arena, slice_of(next));
    return true;
}

static bool read_level(struct cloud *cloud, const char *folder, struct entries *out, struct error *err)
{
    const char *token = NULL;
    while (read_page(cloud, folder, &token, out, err))
        if (!token)
            return true;
    return false;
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
    if (!host || !url_parse(host, scope->arena, endpoint) || endpoint->has_user)
        return option_fail(scope, "host", err, "must be the workspace's address, here or in DATABRICKS_HOST");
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
    if (slice_starts_with(path, SLICE("dbfs:")))
        path = slice_after(path, strlen("dbfs:"));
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
        databricks_choose_credentials(databricks, scope, err))
        return &databricks->cloud.store;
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
