/* Amazon S3, and servers that speak its protocol. */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>

#include "lib/base/clock.h"
#include "lib/base/encode.h"
#include "lib/base/log.h"
#include "lib/base/name.h"
#include "lib/config/stand_in.h"
#include "lib/store/cloud_list.h"
#include "lib/store/identity.h"
#include "lib/store/sigv4.h"

enum s3_credentials { S3_AUTO, S3_KEYS, S3_WEB_IDENTITY, S3_CONTAINER, S3_INSTANCE };

struct s3_config {
    const char *bucket, *prefix, *region, *endpoint;
    enum { S3_ADDRESSING_AUTO, S3_ADDRESSING_PATH, S3_ADDRESSING_HOST } addressing;
    enum s3_credentials credentials;
    const char *access_key_id, *secret_access_key, *session_token;
    const char *role_arn, *web_identity_token_file, *sts_endpoint;
    const char *metadata_endpoint;
    struct cloud_config cloud;
};

struct s3 {
    struct cloud cloud;
    struct s3_config settings; /* completed from the environment */
    const char *session_name;
    const char *container_token, *container_token_file;
    _Atomic bool lacks_conditions; /* the service has refused If-None-Match */
};

#define LONGEST_LINK_MS (7 * DAY_MS)

static struct s3 *s3_of(struct store *store)
{
    return CONTAINER_OF(store, struct s3, cloud.store);
}

static bool hash_file(const char *path, struct digest *out, struct error *err)
{
    SCOPED(fd_release) int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail(err, ERROR_UNAVAILABLE, "cannot read %s: %m", path);
    EVP_MD_CTX *state = sha256_begin();
    char block[32 << 10];
    ssize_t length;
    while ((length = TEMP_FAILURE_RETRY(read(fd, block, sizeof block))) > 0)
        sha256_add(state, (struct slice){block, (size_t)length});
    bool whole = length == 0 || fail(err, ERROR_UNAVAILABLE, "cannot read %s: %m", path);
    *out = sha256_end(state);
    return whole;
}

static struct sigv4 sigv4_of(const struct cloud_call *call)
{
    return (struct sigv4){&call->credential, s3_of(&call->cloud->store)->settings.region, clock_now_ms(),
                          call->cloud->endpoint.host, call->path};
}

static bool s3_authorize(struct cloud_call *call, struct http_request *attempt, struct error *err)
{
    if (!call->body_hash.text[0]) {
        struct digest digest;
        if (!attempt->body.path)
            digest = sha256(attempt->body.bytes);
        else if (!hash_file(attempt->body.path, &digest, err))
            return false;
        call->body_hash = digest_to_hex(digest);
    }
    struct sigv4 sigv4 = sigv4_of(call);
    sigv4_authorize(&sigv4, buf_text(&call->query), call->body_hash.text, attempt, &call->arena);
    return true;
}

static void s3_prepare_put(struct cloud_call *call, bool replace)
{
    if (!replace)
        http_add_header(&call->request, "If-None-Match: *");
}

/* Some look-alikes refuse a conditional write. There, a look comes first, and then a plain write. */
static void s3_put(struct store *store, struct put *put)
{
    struct s3 *s3 = s3_of(store);
    if ((put->replace || !s3->lacks_conditions) &&
        (cloud_upload(&s3->cloud, put) != FAULT_UNSUPPORTED || put->replace))
        return;
    struct store_entry entry;
    put->result = cloud_stat(store, put->key, &entry, &put->error) ? PUT_EXISTED : PUT_FAILED;
    if (put->result == PUT_EXISTED || put->error.kind != ERROR_NOT_FOUND)
        return;
    cloud_overwrite(&s3->cloud, put);
    if (put->result == PUT_CREATED && !atomic_exchange(&s3->lacks_conditions, true))
        log_event(LOG_INFO, "no_conditional_writes", LOG_TEXT("bucket", s3->cloud.container),
                  LOG_TEXT("message", "the service lacks If-None-Match, so each write looks first"));
}

/* In an encoded listing a plus sign is a space, as in a form. */
static bool decode_key(const char *text, struct buf *out)
{
    for (struct slice rest = slice_of(text), piece; slice_split(&rest, '+', &piece);) {
        if (!percent_decode(out, piece))
            return false;
        if (piece.ptr[piece.len] == '+')
            buf_add_char(out, ' ');
    }
    return !out->failed;
}

static bool add_object(struct cloud_call *call, const xmlNode *object, bool is_encoded, struct entries *page)
{
    SCOPED(buf_release) struct buf decoded = {0};
    const char *name = element_text(object, "Key", &call->arena);
    int64_t size, modified_ms;
    if ((is_encoded && !decode_key(name, &decoded)) ||
        !slice_to_int(slice_of(element_text(object, "Size", &call->arena)), &size) ||
        !time_parse(slice_of(element_text(object, "LastModified", &call->arena)), &modified_ms))
        return false;
    entries_add_file(page, call->cloud, is_encoded ? buf_text(&decoded) : name, size, modified_ms);
    return true;
}

static bool s3_list(struct store *store, struct listing *listing, struct arena *arena, struct error *err)
{
    struct cloud *cloud = &s3_of(store)->cloud;
    SCOPED(cloud_call_release)
    struct cloud_call call = cloud_call_begin(cloud, "GET", "list", listing->folder);
    call.path = *cloud->endpoint.path ? cloud->endpoint.path : "/";
    query_add(&call.query, "continuation-token", listing->cursor);
    query_add(&call.query, "encoding-type", "url"); /* XML cannot carry every name */
    query_add(&call.query, "list-type", "2");
    query_add(&call.query, "max-keys", arena_printf(&call.arena, "%zu", listing_page_size(listing)));
    query_add(&call.query, "prefix", arena_printf(&call.arena, "%s%s/", cloud->prefix, listing->folder));
    if (!cloud_send_listing(&call, listing->cursor, err))
        return false;

    const xmlNode *result = store_reply_xml(&call.response, &call.arena);
    bool goes_on = slice_equal(slice_of(element_text(result, "IsTruncated", &call.arena)), SLICE("true"));
    const char *cursor = goes_on ? element_text(result, "NextContinuationToken", arena) : NULL;
    if (!element_is(result, "ListBucketResult") || (goes_on && !cursor))
        return cloud_fail_garbled(&call, err);
    bool is_encoded = element_text(result, "EncodingType", &call.arena) != NULL;
    struct entries page = {.arena = arena};
    for (const xmlNode *node = result->children; node; node = node->next)
        if (element_is(node, "Contents") && !add_object(&call, node, is_encoded, &page))
            return cloud_fail_garbled(&call, err);
    entries_finish(&page, listing, cursor);
    return true;
}

static bool s3_sign(struct store *store, const char *key, int64_t *expires_ms, struct buf *url,
                    struct error *err)
{
    struct cloud *cloud = &s3_of(store)->cloud;
    SCOPED(cloud_call_release) struct cloud_call call = cloud_call_begin(cloud, "GET", "sign", key);
    if (!credential_get(&cloud->credentials, &call.arena, &call.credential, err))
        return false;
    struct sigv4 sigv4 = sigv4_of(&call);
    sigv4.time_ms -= sigv4.time_ms % SECOND_MS;
    if (*expires_ms > sigv4.time_ms + LONGEST_LINK_MS)
        *expires_ms = sigv4.time_ms + LONGEST_LINK_MS;
    if (call.credential.expires_ms && *expires_ms > call.credential.expires_ms)
        *expires_ms = call.credential.expires_ms;
    int64_t seconds = (*expires_ms - sigv4.time_ms) / SECOND_MS;
    sigv4_presign(&sigv4, seconds > 0 ? seconds : 1, &call.query, &call.arena);
    buf_add_text(url, cloud_url(&call));
    return buf_check(&call.query, err) && buf_check(url, err);
}

static const struct fault_rule s3_rules[] = {
    {"AuthorizationHeaderMalformed", FAULT_ADDRESS}, /* the wrong region */
    {"ConditionalRequestConflict", FAULT_PASSING},
    {"EntityTooLarge", FAULT_TOO_LARGE},
    {"ExpiredToken", FAULT_CREDENTIAL},
    {"InvalidAccessKeyId", FAULT_CREDENTIAL},
    {"InvalidToken", FAULT_CREDENTIAL},
    {"InvalidTokenId", FAULT_CREDENTIAL},
    {"NoSuchBucket", FAULT_NO_CONTAINER},
    {"NoSuchKey", FAULT_NO_FILE},
    {"NotImplemented", FAULT_UNSUPPORTED},
    {"OperationAborted", FAULT_PASSING},
    {"PreconditionFailed", FAULT_EXISTS},
    {"RequestTimeTooSkewed", FAULT_CLOCK},
    {"RequestTimeout", FAULT_PASSING},
    {"SignatureDoesNotMatch", FAULT_CREDENTIAL},
    {"TokenRefreshRequired", FAULT_CREDENTIAL},
    {0},
};

static const struct cloud_service s3_service = {
    .container_kind = "bucket",
    .rules = s3_rules,
    .authorize = s3_authorize,
    .prepare_put = s3_prepare_put,
};

/* "amazonaws.com", or its like in the region's partition. */
static const char *s3_domain(const char *region)
{
    return slice_starts_with(slice_of(region), SLICE("cn-")) ? "amazonaws.com.cn" : "amazonaws.com";
}

static bool bucket_is_valid(const char *bucket)
{
    struct slice rest = slice_of(bucket), label;
    bool valid = false;
    while (slice_split(&rest, '.', &label) && (valid = name_is_valid(label)))
        continue;
    return valid;
}

/* Consoles show such addresses. With the bucket added again, files would land in a folder of its name. */
static bool names_bucket(const struct url *endpoint, const char *bucket, struct arena *arena)
{
    struct slice host = slice_of(endpoint->host);
    return slice_ends_with(slice_of(endpoint->path), slice_of(arena_printf(arena, "/%s", bucket))) ||
           slice_starts_with(host, slice_of(arena_printf(arena, "%s.s3.", bucket))) ||
           slice_starts_with(host, slice_of(arena_printf(arena, "%s.s3-", bucket)));
}

static bool locate_bucket(struct s3 *s3, const struct option_scope *scope, struct error *err)
{
    struct s3_config *settings = &s3->settings;
    const char *bucket = s3->cloud.container = cloud_setting(scope, settings->bucket, NULL);
    if (!bucket_is_valid(bucket))
        return option_fail(scope, "bucket", err,
                           "must be a bare name such as \"raw\"; a folder goes in prefix");
    const char *region = settings->region = cloud_setting(scope, settings->region, "AWS_REGION")
                                                ?: cloud_setting(scope, NULL, "AWS_DEFAULT_REGION") ?: "us-east-1";
    if (!name_is_valid(slice_of(region)))
        return option_fail(scope, "region", err, "must be a name such as \"eu-west-1\"");

    const char *given = cloud_setting(scope, settings->endpoint, "AWS_ENDPOINT_URL_S3")
                            ?: cloud_setting(scope, NULL, "AWS_ENDPOINT_URL");
    struct url *endpoint = &s3->cloud.endpoint;
    if (!cloud_read_url(scope, "endpoint",
                        given ?: arena_printf(scope->arena, "s3.%s.%s", region, s3_domain(region)), endpoint,
                        err))
        return false;
    if (names_bucket(endpoint, bucket, scope->arena))
        return option_fail(scope, "endpoint", err, "must be the service's address, without the bucket");
    /* Amazon's certificate does not cover a bucket with a dot in its name. */
    bool fits_host = !given && !strpbrk(bucket, "._ABCDEFGHIJKLMNOPQRSTUVWXYZ");
    if (settings->addressing == S3_ADDRESSING_HOST ||
        (settings->addressing == S3_ADDRESSING_AUTO && fits_host))
        endpoint->host = arena_printf(scope->arena, "%s.%s", bucket, endpoint->host);
    else
        endpoint->path = arena_printf(scope->arena, "%s/%s", endpoint->path, bucket);
    return true;
}

#define CONTAINER_SERVICE "http://169.254.170.2"
#define INSTANCE_SERVICE "http://169.254.169.254"

static bool finish_keys(struct credential *keys, const char *expiration, struct error *err)
{
    return (keys->id && keys->secret && time_parse(slice_of(expiration), &keys->expires_ms)) ||
           fail(err, ERROR_UNAVAILABLE, "the identity service's reply holds no keys with an expiry");
}

static bool fetch_by_web_identity(struct credential_source *source, struct arena *arena,
                                  struct credential *out, struct error *err)
{
    const struct s3 *s3 = CONTAINER_OF(source, struct s3, cloud.credentials);
    const char *token = identity_read_token(s3->settings.web_identity_token_file, arena, err);
    if (!token)
        return false;
    SCOPED(buf_release) struct buf form = {0};
    query_add(&form, "Action", "AssumeRoleWithWebIdentity");
    query_add(&form, "Version", "2011-06-15");
    query_add(&form, "RoleArn", s3->settings.role_arn);
    query_add(&form, "RoleSessionName", s3->session_name);
    query_add(&form, "WebIdentityToken", token);
    SCOPED(http_response_release) struct http_response response = {0};
    if (!identity_ask(&s3->cloud, identity_form(s3->settings.sts_endpoint, &form), token, arena, &response,
                      err))
        return false;

    const xmlNode *result =
        element_child(store_reply_xml(&response, arena), "AssumeRoleWithWebIdentityResult");
    const xmlNode *keys = element_child(result, "Credentials");
    out->id = element_text(keys, "AccessKeyId", arena);
    out->secret = element_text(keys, "SecretAccessKey", arena);
    out->token = element_text(keys, "SessionToken", arena);
    return finish_keys(out, element_text(keys, "Expiration", arena), err);
}

/* A metadata service belongs to this machine, so no proxy could reach the right one. */
static struct http_request metadata_request(const char *url, const char *header, const char *token,
                                            struct arena *arena)
{
    return (struct http_request){
        .url = url, .direct = true, .headers = {token ? arena_printf(arena, "%s: %s", header, token) : NULL}};
}

static bool ask_for_keys(const struct s3 *s3, struct http_request request, const char *token,
                         struct arena *arena, struct credential *out, struct error *err)
{
    SCOPED(http_response_release) struct http_response response = {0};
    if (!identity_ask(&s3->cloud, request, token, arena, &response, err))
        return false;
    const json_t *keys = store_reply_json(&response, arena);
    out->id = member_text(keys, "AccessKeyId");
    out->secret = member_text(keys, "SecretAccessKey");
    out->token = member_text(keys, "Token");
    return finish_keys(out, member_text(keys, "Expiration"), err);
}

static bool fetch_from_container(struct credential_source *source, struct arena *arena,
                                 struct credential *out, struct error *err)
{
    const struct s3 *s3 = CONTAINER_OF(source, struct s3, cloud.credentials);
    const char *token = s3->container_token;
    if (s3->container_token_file && !(token = identity_read_token(s3->container_token_file, arena, err)))
        return false;
    return ask_for_keys(s3, metadata_request(s3->settings.metadata_endpoint, "Authorization", token, arena),
                        token, arena, out, err);
}

static bool fetch_from_instance(struct credential_source *source, struct arena *arena, struct credential *out,
                                struct error *err)
{
    const struct s3 *s3 = CONTAINER_OF(source, struct s3, cloud.credentials);
    const char *service = s3->settings.metadata_endpoint;
    struct http_request request = metadata_request(arena_printf(arena, "%s/latest/api/token", service),
                                                   "x-aws-ec2-metadata-token-ttl-seconds", "300", arena);
    request.method = "PUT";
    SCOPED(http_response_release) struct http_response response = {0};
    if (!identity_ask(&s3->cloud, request, NULL, arena, &response, err))
        return false;
    const char *token = arena_text(arena, slice_trim(buf_slice(&response.body)));
    request = metadata_request(arena_printf(arena, "%s/latest/meta-data/iam/security-credentials/", service),
                               "x-aws-ec2-metadata-token", token, arena);
    if (!identity_ask(&s3->cloud, request, token, arena, &response, err))
        return false;
    const char *role = arena_text(arena, slice_trim(buf_slice(&response.body)));
    request.url = arena_printf(arena, "%s%s", request.url, role);
    return ask_for_keys(s3, request, token, arena, out, err);
}

/* The three belong together, so they come all from the settings or all from the environment. */
static bool use_keys(struct s3 *s3, const struct option_scope *scope, struct error *err)
{
    const struct s3_config *settings = &s3->settings;
    bool is_set = settings->access_key_id || settings->secret_access_key;
    struct credential *keys = &s3->cloud.credentials.current;
    keys->id = cloud_setting(scope, settings->access_key_id, is_set ? NULL : "AWS_ACCESS_KEY_ID");
    keys->secret = cloud_setting(scope, settings->secret_access_key, is_set ? NULL : "AWS_SECRET_ACCESS_KEY");
    keys->token = cloud_setting(scope, settings->session_token, is_set ? NULL : "AWS_SESSION_TOKEN");
    return (keys->id && keys->secret) ||
           option_fail(scope, NULL, err,
                       "needs both access_key_id and secret_access_key, or both AWS_ACCESS_KEY_ID and "
                       "AWS_SECRET_ACCESS_KEY") ||
           stand_in_excuses(err);
}

static bool use_web_identity(struct s3 *s3, const struct option_scope *scope, struct error *err)
{
    struct s3_config *settings = &s3->settings;
    settings->role_arn = cloud_setting(scope, settings->role_arn, "AWS_ROLE_ARN");
    settings->web_identity_token_file =
        cloud_setting(scope, settings->web_identity_token_file, "AWS_WEB_IDENTITY_TOKEN_FILE");
    if (!settings->role_arn || !settings->web_identity_token_file)
        return option_fail(scope, NULL, err,
                           "a web identity needs role_arn (AWS_ROLE_ARN) and web_identity_token_file "
                           "(AWS_WEB_IDENTITY_TOKEN_FILE)") ||
               stand_in_excuses(err);
    s3->session_name = cloud_setting(scope, NULL, "AWS_ROLE_SESSION_NAME") ?: "landfall";
    settings->sts_endpoint = cloud_setting(scope, settings->sts_endpoint, "AWS_ENDPOINT_URL_STS")
                                 ?: cloud_setting(scope, NULL, "AWS_ENDPOINT_URL");
    if (!settings->sts_endpoint)
        settings->sts_endpoint =
            arena_printf(scope->arena, "sts.%s.%s", settings->region, s3_domain(settings->region));
    s3->cloud.credentials.fetch = fetch_by_web_identity;
    return cloud_tidy_url(scope, "sts_endpoint", &settings->sts_endpoint, err);
}

static bool use_container(struct s3 *s3, const struct option_scope *scope, struct error *err)
{
    const char **endpoint = &s3->settings.metadata_endpoint;
    const char *path = cloud_setting(scope, NULL, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    *endpoint =
        path ? arena_printf(scope->arena, "%s/%s", *endpoint ?: CONTAINER_SERVICE, path + (*path == '/'))
             : cloud_setting(scope, *endpoint, "AWS_CONTAINER_CREDENTIALS_FULL_URI");
    s3->container_token = cloud_setting(scope, NULL, "AWS_CONTAINER_AUTHORIZATION_TOKEN");
    s3->container_token_file = cloud_setting(scope, NULL, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    s3->cloud.credentials.fetch = fetch_from_container;
    return *endpoint ||
           option_fail(
               scope, NULL, err,
               "container credentials need metadata_endpoint, AWS_CONTAINER_CREDENTIALS_RELATIVE_URI or "
               "AWS_CONTAINER_CREDENTIALS_FULL_URI") ||
           stand_in_excuses(err);
}

static bool use_instance(struct s3 *s3, const struct option_scope *scope, struct error *err)
{
    const char **endpoint = &s3->settings.metadata_endpoint;
    *endpoint = cloud_setting(scope, *endpoint, "AWS_EC2_METADATA_SERVICE_ENDPOINT") ?: INSTANCE_SERVICE;
    s3->cloud.credentials.fetch = fetch_from_instance;
    return cloud_tidy_url(scope, "metadata_endpoint", endpoint, err);
}

/* The settings go before the environment. An instance's role is never assumed unasked. */
static enum s3_credentials detect(const struct s3_config *settings, const struct option_scope *scope)
{
    if (settings->access_key_id || settings->secret_access_key)
        return S3_KEYS;
    if (settings->role_arn || settings->web_identity_token_file)
        return S3_WEB_IDENTITY;
    if (cloud_setting(scope, NULL, "AWS_ACCESS_KEY_ID"))
        return S3_KEYS;
    if (cloud_setting(scope, NULL, "AWS_WEB_IDENTITY_TOKEN_FILE"))
        return S3_WEB_IDENTITY;
    if (cloud_setting(scope, NULL, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") ||
        cloud_setting(scope, NULL, "AWS_CONTAINER_CREDENTIALS_FULL_URI"))
        return S3_CONTAINER;
    return S3_AUTO;
}

/* Sets up cloud.credentials, once settings.region is known. */
static bool s3_choose_credentials(struct s3 *s3, const struct option_scope *scope, struct error *err)
{
    if (!cloud_tidy_url(scope, "metadata_endpoint", &s3->settings.metadata_endpoint, err))
        return false;
    switch (s3->settings.credentials ?: detect(&s3->settings, scope)) {
    case S3_KEYS:
        return use_keys(s3, scope, err);
    case S3_WEB_IDENTITY:
        return use_web_identity(s3, scope, err);
    case S3_CONTAINER:
        return use_container(s3, scope, err);
    case S3_INSTANCE:
        return use_instance(s3, scope, err);
    default:
        return option_fail(
                   scope, NULL, err,
                   "has no credential: set access_key_id and secret_access_key, the AWS_* variables, or "
                   "\"credentials\": \"instance\" for an EC2 role") ||
               stand_in_excuses(err);
    }
}

static void s3_close(struct store *store)
{
    credential_source_release(&s3_of(store)->cloud.credentials);
    free(s3_of(store));
}

static struct store *s3_open(const void *config, const struct option_scope *scope, struct error *err)
{
    struct s3 *s3 = must_alloc(sizeof *s3);
    s3->settings = *(const struct s3_config *)config;
    s3->cloud = (struct cloud){{&s3_driver}, &s3_service, &s3->settings.cloud};
    if (locate_bucket(s3, scope, err) &&
        cloud_read_prefix(scope, "prefix", s3->settings.prefix, &s3->cloud.prefix, err) &&
        s3_choose_credentials(s3, scope, err)) {
        s3->cloud.store.location =
            arena_printf(scope->arena, "s3://%s/%s", s3->settings.bucket, s3->cloud.prefix);
        return &s3->cloud.store;
    }
    s3_close(&s3->cloud.store);
    return NULL;
}

static const char *const addressing_names[] = {"auto", "path", "host", NULL};
static const char *const credentials_names[] = {"auto",      "keys",     "web_identity",
                                                "container", "instance", NULL};

static const struct option_spec s3_options[] = {
    {OPTION(struct s3_config, bucket, OPTION_STRING), .required = true, .help = "It must exist already."},
    {OPTION(struct s3_config, prefix, OPTION_STRING), .help = "A folder for all of this sink's files."},
    {OPTION(struct s3_config, region, OPTION_STRING),
     .help = "By default `AWS_REGION`, `AWS_DEFAULT_REGION` or `us-east-1`."},
    {OPTION(struct s3_config, endpoint, OPTION_STRING),
     .help = "The address of a store that is not Amazon's, without the bucket."},
    {OPTION(struct s3_config, addressing, OPTION_CHOICE), .choices = addressing_names,
     .help = "Where the bucket's name goes. By default `auto`."},
    {OPTION(struct s3_config, credentials, OPTION_CHOICE), .choices = credentials_names,
     .help = "The kind of credentials. By default it is chosen from the settings and the environment."},
    {OPTION(struct s3_config, access_key_id, OPTION_STRING), .help = "For `keys`."},
    {OPTION(struct s3_config, secret_access_key, OPTION_STRING), .help = "For `keys`."},
    {OPTION(struct s3_config, session_token, OPTION_STRING), .help = "For temporary `keys`."},
    {OPTION(struct s3_config, role_arn, OPTION_STRING), .help = "The role that `web_identity` assumes."},
    {OPTION(struct s3_config, web_identity_token_file, OPTION_PATH), .help = "The token for `web_identity`."},
    {OPTION(struct s3_config, sts_endpoint, OPTION_STRING),
     .help = "Where `web_identity` exchanges its token."},
    {OPTION(struct s3_config, metadata_endpoint, OPTION_STRING),
     .help = "Where `container` and `instance` credentials come from."},
    CLOUD_OPTIONS(struct s3_config, "20s"),
    {0},
};
DESCRIBE_OPTIONS(s3_options, "settings.sinks.*.=s3");

const struct store_driver s3_driver = {
    .name = "s3",
    .options = s3_options,
    .config_size = sizeof(struct s3_config),
    .writers = 128,
    .open = s3_open,
    .close = s3_close,
    .put = s3_put,
    .get = cloud_get,
    .stat = cloud_stat,
    .list = s3_list,
    .remove = cloud_remove,
    .sign = s3_sign,
};
