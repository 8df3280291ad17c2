/* What the cloud stores share: one signed call and what its failure means, then files, then settings. */
#include <inttypes.h>
#include <sys/stat.h>

#include "lib/base/encode.h"
#include "lib/store/cloud.h"

enum {
    RETRIES = 6,
    MAX_KEY_BYTES = 1024,
    MAX_SCOUTS = 4,
};

#define OUTAGE_MEMORY_MS (3 * SECOND_MS)

struct cloud_call cloud_call_begin(struct cloud *cloud, const char *method, const char *action,
                                   const char *key)
{
    struct cloud_call call = {.cloud = cloud, .action = action, .key = key};
    call.request = (struct http_request){
        .method = method,
        .ca_file = cloud->config->ca_file,
        .timeout_ms = cloud->config->timeout,
        .stall_ms = cloud->config->timeout / 2, /* leaves time to try again after a reply that never came */
        .bulky = true,
        .retries = RETRIES,
    };
    call.path = cloud_path(&call, cloud->endpoint.path, key);
    return call;
}

void cloud_call_release(struct cloud_call *call)
{
    http_response_release(&call->response);
    buf_release(&call->query);
    arena_release(&call->arena);
}

const char *cloud_path(struct cloud_call *call, const char *base, const char *key)
{
    SCOPED(buf_release) struct buf encoded = {0};
    percent_encode_path(&encoded, slice_of(call->cloud->prefix));
    percent_encode_path(&encoded, slice_of(key));
    must_have(encoded.failed ? NULL : &encoded); /* a shortened path would name another file */
    return arena_printf(&call->arena, "%s/%s", base, buf_text(&encoded));
}

const char *cloud_url(struct cloud_call *call)
{
    const struct url *endpoint = &call->cloud->endpoint;
    return arena_printf(&call->arena, "%s://%s%s%s%s", endpoint->scheme, endpoint->host, call->path,
                        call->query.len ? "?" : "", buf_text(&call->query));
}

static enum fault fault_of(const struct cloud_service *service, long status, struct reason reason)
{
    for (const struct fault_rule *rule = service->rules; rule->fault; rule++)
        if ((!rule->code || strcmp(rule->code, reason.code) == 0) &&
            (!rule->status || rule->status == status) &&
            slice_starts_with(slice_of(reason.message), slice_of(rule->message_start)))
            return rule->fault;
    if (status == 401)
        return FAULT_CREDENTIAL;
    if (status == 403)
        return FAULT_PERMISSION;
    return status < 400 || status == 404 || status == 405 ? FAULT_ADDRESS : FAULT_OTHER;
}

static bool sign_try(struct http_hooks *hooks, struct http_request *attempt, struct error *err)
{
    struct cloud_call *call = CONTAINER_OF(hooks, struct cloud_call, hooks);
    struct cloud *cloud = call->cloud;
    if (!credential_get(&cloud->credentials, &call->arena, &call->credential, err))
        call->fault = FAULT_CREDENTIAL;
    else if (!cloud->service->authorize(call, attempt, err))
        call->fault = FAULT_OTHER;
    return call->fault == FAULT_ADDRESS;
}

static bool wants_retry(struct http_hooks *hooks, const struct http_response *response)
{
    struct cloud_call *call = CONTAINER_OF(hooks, struct cloud_call, hooks);
    if (http_succeeded(response))
        return false;
    enum fault fault =
        fault_of(call->cloud->service, response->status, store_reply_reason(response, &call->arena));
    if (fault != FAULT_CREDENTIAL || call->renewed)
        return fault == FAULT_PASSING;
    call->renewed = true;
    return credential_distrust(&call->cloud->credentials, &call->credential);
}

static bool fail_call(const struct cloud_call *call, struct error *err)
{
    const struct cloud *cloud = call->cloud;
    return fail_within(err, "cannot %s %s in the %s %s", call->action, call->key,
                       cloud->service->container_kind, cloud->container);
}

static bool fail_refused(struct cloud_call *call, struct error *err)
{
    const struct cloud_service *service = call->cloud->service;
    long status = call->response.status;
    struct reason reason = store_reply_reason(&call->response, &call->arena);
    call->fault = fault_of(service, status, reason);
    if (call->fault == FAULT_NO_FILE && service->explain_absence && !call->is_second_look)
        call->fault = service->explain_absence(call->cloud);

    enum error_kind kind = call->fault == FAULT_NO_FILE     ? ERROR_NOT_FOUND
                           : call->fault == FAULT_TOO_LARGE ? ERROR_TOO_LARGE
                                                            : ERROR_UNAVAILABLE;
    const char *secrets[] = {call->credential.token, call->credential.secret, call->credential.id};
    const char *const diagnoses[FAULT_PASSING + 1] = {
        [FAULT_ADDRESS] = "the address is wrong",
        [FAULT_CLOCK] = "this machine's clock is wrong",
        [FAULT_CREDENTIAL] = "the credential was refused",
        [FAULT_PERMISSION] = "permission was denied",
        [FAULT_NO_CONTAINER] = arena_printf(&call->arena, "the %s does not exist", service->container_kind),
        [FAULT_NO_FILE] = "there is no such file",
    };
    error_set(err, kind, "%s (%s)", diagnoses[call->fault] ?: "the service refused",
              reason_text(status, reason, secrets, COUNT_OF(secrets), &call->arena));
    return fail_call(call, err);
}

bool cloud_fail_garbled(struct cloud_call *call, struct error *err)
{
    call->fault = FAULT_ADDRESS;
    error_set(err, ERROR_UNAVAILABLE,
              "the address may be wrong: %s did not answer as this kind of store does",
              call->cloud->endpoint.host);
    return fail_call(call, err);
}

/* While the service is down a few calls scout for its return, and the rest fail at once. Otherwise each
 * caller in a queue would wait out the timeouts of all before it. An outage that nobody is watching is soon
 * forgotten, or the next burst would be refused for it, however much later. */
struct admission {
    uint64_t answers_before;
    bool is_scout;
};

static bool admit(struct cloud *cloud, struct admission *admission, struct error *err)
{
    LOCKED(&cloud->mutex);
    if (!cloud->scouts && clock_steady_ms() - cloud->outage_seen_ms > OUTAGE_MEMORY_MS)
        cloud->is_down = false;
    if (cloud->is_down && cloud->scouts >= MAX_SCOUTS) {
        *err = cloud->outage;
        return false;
    }
    *admission = (struct admission){cloud->answers, cloud->is_down};
    cloud->scouts += admission->is_scout;
    return true;
}

/* `outage` is NULL if the service dealt with the call. One call's bad luck, while others succeed, is none. */
static void report_back(struct cloud *cloud, const struct admission *admission, const struct error *outage)
{
    LOCKED(&cloud->mutex);
    cloud->scouts -= admission->is_scout;
    if (!outage) {
        cloud->answers++;
        cloud->is_down = false;
    } else if (cloud->answers == admission->answers_before) {
        cloud->is_down = true;
        cloud->outage = *outage;
        cloud->outage_seen_ms = clock_steady_ms();
    }
}

bool cloud_send(struct cloud_call *call, struct error *err)
{
    struct cloud *cloud = call->cloud;
    struct admission admission;
    call->fault = FAULT_OTHER;
    if (strlen(cloud->prefix) + strlen(call->key) > MAX_KEY_BYTES)
        return fail(err, ERROR_INVALID, "a file's name may have at most %d bytes", MAX_KEY_BYTES);
    if (!buf_check(&call->query, err) || !admit(cloud, &admission, err))
        return false;

    call->hooks = (struct http_hooks){sign_try, wants_retry};
    call->request.hooks = &call->hooks;
    call->request.url = cloud_url(call);
    if (admission.is_scout)
        call->request.retries = 2;
    call->fault = FAULT_ADDRESS; /* until a reply, or a failure to sign, says otherwise */
    bool answered = http_send(&call->request, &call->response, err);
    long status = call->response.status;
    bool is_outage = !status || status == 429 || (status >= 500 && status != 501);
    if (!is_outage)
        report_back(cloud, &admission, NULL);
    if (!answered && call->fault == FAULT_ADDRESS && !status)
        error_prefix(err, "the address is wrong or the service is down");
    bool succeeded =
        answered ? http_succeeded(&call->response) || fail_refused(call, err) : fail_call(call, err);
    if (is_outage)
        report_back(cloud, &admission, err);
    return succeeded;
}

/* The operations on one file, which are the same in every cloud. */

enum { MAX_FILE_MIB = 5000 }; /* what all three take in one request */

static struct cloud *cloud_of(struct store *store)
{
    return CONTAINER_OF(store, struct cloud, store);
}

static bool measure(struct content content, uint64_t *size, struct error *err)
{
    struct stat file;
    if (content.path && stat(content.path, &file) != 0)
        return fail(err, ERROR_UNAVAILABLE, "cannot read %s: %m", content.path);
    *size = content.path ? (uint64_t)file.st_size : content.bytes.len;
    return *size <= (uint64_t)MAX_FILE_MIB << 20 ||
           fail(err, ERROR_TOO_LARGE, "a file may have at most %d MiB", MAX_FILE_MIB);
}

enum fault cloud_upload(struct cloud *cloud, struct put *put)
{
    SCOPED(cloud_call_release) struct cloud_call call = cloud_call_begin(cloud, "PUT", "write", put->key);
    call.request.body = put->content;
    http_add_header(&call.request, "Content-Type: application/octet-stream");
    call.cloud->service->prepare_put(&call, put->replace);

    put->result = PUT_FAILED;
    if (measure(put->content, &call.body_size, &put->error) && cloud_send(&call, &put->error)) {
        /* A sign-in page or some other web site may say 200 to anything, and keep nothing. */
        if (call.response.body.len &&
            slice_starts_with(http_response_header(&call.response, "Content-Type"), SLICE("text/html")))
            cloud_fail_garbled(&call, &put->error);
        else
            put->result = PUT_CREATED;
        return FAULT_OTHER;
    }
    if (call.fault == FAULT_EXISTS && !put->replace) {
        /* After a lost reply, the file in the way is our own. */
        put->result = call.response.repeated ? PUT_CREATED : PUT_EXISTED;
    } else if (call.fault == FAULT_NO_FILE) {
        put->error.kind = ERROR_UNAVAILABLE;
    }
    return call.fault;
}

void cloud_overwrite(struct cloud *cloud, struct put *put)
{
    bool replace = put->replace;
    put->replace = true;
    cloud_upload(cloud, put);
    put->replace = replace;
}

void cloud_put(struct store *store, struct put *put)
{
    cloud_upload(cloud_of(store), put);
}

struct download {
    struct consumer consumer;
    struct consumer *target;
    const struct http_response *response;
    bool is_part;
    bool target_stopped;
    struct error target_error;
};

static bool pass_on(struct consumer *consumer, struct slice piece, struct error *err)
{
    struct download *download = CONTAINER_OF(consumer, struct download, consumer);
    if (download->is_part && download->response->status != 206)
        return fail(err, ERROR_UNAVAILABLE, "the service sent the whole file where a part was asked for");
    download->target_stopped = !download->target->consume(download->target, piece, &download->target_error);
    return !download->target_stopped || fail(err, ERROR_UNAVAILABLE, "the reader stopped");
}

bool cloud_get(struct store *store, const char *key, struct byte_range range, struct consumer *consumer,
               struct error *err)
{
    SCOPED(cloud_call_release) struct cloud_call call = cloud_call_begin(cloud_of(store), "GET", "read", key);
    struct download download = {{pass_on}, consumer, &call.response, .is_part = range.offset || range.length};
    call.request.reader = &download.consumer;
    if (download.is_part) {
        bool to_end = !range.length || range.length > INT64_MAX - range.offset;
        const char *last =
            to_end ? "" : arena_printf(&call.arena, "%" PRIu64, range.offset + range.length - 1);
        http_add_header(&call.request,
                        arena_printf(&call.arena, "Range: bytes=%" PRIu64 "-%s", range.offset, last));
    }
    if (cloud_send(&call, err) || call.response.status == 416) /* past the end there is nothing to read */
        return true;
    if (download.target_stopped)
        *err = download.target_error;
    return false;
}

static bool discard(struct consumer *consumer, struct slice piece, struct error *err)
{
    (void)consumer, (void)piece, (void)err;
    return true;
}

bool cloud_stat(struct store *store, const char *key, struct store_entry *out, struct error *err)
{
    SCOPED(cloud_call_release)
    struct cloud_call call = cloud_call_begin(cloud_of(store), "HEAD", "find", key);
    bool found = cloud_send(&call, err);
    if (!found && call.response.status / 100 == 4 && call.fault != FAULT_NO_FILE) {
        /* A reply to HEAD has no body, so it cannot tell a missing file from a missing bucket, or an expired
         * token from a missing right. A GET can. */
        found = cloud_get(store, key, (struct byte_range){0, 1}, &(struct consumer){discard}, err) &&
                cloud_send(&call, err);
    }
    if (!found)
        return false;
    int64_t size, modified_ms;
    if (!slice_to_int(http_response_header(&call.response, "Content-Length"), &size) ||
        !http_date_parse(http_response_header(&call.response, "Last-Modified"), &modified_ms))
        return cloud_fail_garbled(&call, err);
    *out = (struct store_entry){key, (uint64_t)size, modified_ms};
    return true;
}

bool cloud_remove(struct store *store, const char *key, struct error *err)
{
    SCOPED(cloud_call_release)
    struct cloud_call call = cloud_call_begin(cloud_of(store), "DELETE", "delete", key);
    return cloud_send(&call, err) || call.fault == FAULT_NO_FILE;
}

const char *cloud_setting(const struct option_scope *scope, const char *value, const char *variable)
{
    struct slice text = slice_trim(slice_of(value));
    if (!text.len && variable)
        text = slice_trim(slice_of(getenv(variable)));
    return text.len ? arena_text(scope->arena, text) : NULL;
}

bool cloud_read_url(const struct option_scope *scope, const char *key, const char *text, struct url *out,
                    struct error *err)
{
    if (!url_parse(text, scope->arena, out))
        return option_fail(scope, key, err, "must be an http or https address");
    if (out->query || out->has_user)
        return option_fail(scope, key, err, "must hold no query, user or password");
    return true;
}

bool cloud_tidy_url(const struct option_scope *scope, const char *key, const char **text, struct error *err)
{
    struct url url;
    if (!*text)
        return true;
    if (!cloud_read_url(scope, key, *text, &url, err))
        return false;
    *text = arena_printf(scope->arena, "%s://%s%s", url.scheme, url.host, url.path);
    return true;
}

bool cloud_read_prefix(const struct option_scope *scope, const char *key, const char *text, const char **out,
                       struct error *err)
{
    struct slice folder = slice_strip(slice_trim(slice_of(text)), "/");
    if (folder.len && !store_key_is_valid(arena_text(scope->arena, folder)))
        return option_fail(scope, key, err,
                           "must be a folder such as \"raw/landfall\", with no empty, "
                           "\".\" or \"..\" part");
    *out = arena_printf(scope->arena, "%.*s%s", SLICE_ARG(folder), folder.len ? "/" : "");
    return true;
}
