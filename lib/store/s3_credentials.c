#include "lib/base/clock.h"
#include "lib/store/identity.h"
#include "lib/store/s3.h"

#define CONTAINER_SERVICE "http://169.254.170.2"
#define INSTANCE_SERVICE "http://169.254.169.254"

static const struct s3 *s3_of(struct credential_source *source)
{
    return CONTAINER_OF(source, struct s3, cloud.credentials);
}

static bool finish_keys(struct credential *keys, const char *expiration, struct error *err)
{
    return (keys->id && keys->secret && time_parse(slice_of(expiration), &keys->expires_ms)) ||
           fail(err, ERROR_UNAVAILABLE, "the identity service's reply holds no keys with an expiry");
}

static bool fetch_by_web_identity(struct credential_source *source, struct arena *arena,
                                  struct credential *out, struct error *err)
{
    const struct s3 *s3 = s3_of(source);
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
    const struct s3 *s3 = s3_of(source);
    const char *token = s3->container_token;
    if (s3->container_token_file && !(token = identity_read_token(s3->container_token_file, arena, err)))
        return false;
    return ask_for_keys(s3, metadata_request(s3->settings.metadata_endpoint, "Authorization", token, arena),
                        token, arena, out, err);
}

static const char *ask_for_text(const struct s3 *s3, struct http_request request, const char *token,
                                struct arena *arena, struct error *err)
{
    SCOPED(http_response_release) struct http_response response = {0};
    if (!identity_ask(&s3->cloud, request, token, arena, &response, err))
        return NULL;
    return arena_text(arena, slice_trim(buf_slice(&response.body)));
}

static bool fetch_from_instance(struct credential_source *source, struct arena *arena, struct credential *out,
                                struct error *err)
{
    const struct s3 *s3 = s3_of(source);
    const char *service = s3->settings.metadata_endpoint;
    struct http_request request = metadata_request(arena_printf(arena, "%s/latest/api/token", service),
                                                   "x-aws-ec2-metadata-token-ttl-seconds", "300", arena);
    request.method = "PUT";
    const char *token = ask_for_text(s3, request, NULL, arena, err);
    if (!token)
        return false;
    request = metadata_request(arena_printf(arena, "%s/latest/meta-data/iam/security-credentials/", service),
                               "x-aws-ec2-metadata-token", token, arena);
    const char *role = ask_for_text(s3, request, token, arena, err);
    if (!role)
        return false;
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
                       "AWS_SECRET_ACCESS_KEY");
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
                           "(AWS_WEB_IDENTITY_TOKEN_FILE)");
    s3->session_name = cloud_setting(scope, NULL, "AWS_ROLE_SESSION_NAME") ?: "landfall";
    settings->sts_endpoint = cloud_setting(scope, settings->sts_endpoint, "AWS_ENDPOINT_URL_STS")
                                 ?: cloud_setting(scope, NULL, "AWS_ENDPOINT_URL");
    if (!settings->sts_endpoint)
        settings->sts_endpoint =
            arena_printf(scope->arena, "sts.%s.%s", settings->region, s3_domain(settings->region));
    s3->cloud.credentials.fetch = fetch_by_web_identity;
    return cloud_tidy_url(scope, "sts_endpoint", &settings->sts_endpoint, err);
}

static const char *container_url(const struct s3_config *settings, const struct option_scope *scope)
{
    const char *path = cloud_setting(scope, NULL, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    if (!path)
        return cloud_setting(scope, settings->metadata_endpoint, "AWS_CONTAINER_CREDENTIALS_FULL_URI");
    return arena_printf(scope->arena, "%s/%s", settings->metadata_endpoint ?: CONTAINER_SERVICE,
                        path + (*path == '/'));
}

static bool use_container(struct s3 *s3, const struct option_scope *scope, struct error *err)
{
    s3->settings.metadata_endpoint = container_url(&s3->settings, scope);
    s3->container_token = cloud_setting(scope, NULL, "AWS_CONTAINER_AUTHORIZATION_TOKEN");
    s3->container_token_file = cloud_setting(scope, NULL, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    s3->cloud.credentials.fetch = fetch_from_container;
    return s3->settings.metadata_endpoint ||
           option_fail(
               scope, NULL, err,
               "container credentials need metadata_endpoint, AWS_CONTAINER_CREDENTIALS_RELATIVE_URI or "
               "AWS_CONTAINER_CREDENTIALS_FULL_URI");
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

bool s3_choose_credentials(struct s3 *s3, const struct option_scope *scope, struct error *err)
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
            "\"credentials\": \"instance\" for an EC2 role");
    }
}
