/* One signed call to a cloud store, and what its failure means. */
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

static bool fits(const struct fault_rule *rule, long status, struct reason reason)
{
    return (!rule->code || strcmp(rule->code, reason.code) == 0) &&
           (!rule->status || rule->status == status) &&
           slice_starts_with(slice_of(reason.message), slice_of(rule->message_start));
}

static enum fault fault_of(const struct cloud_service *service, long status, struct reason reason)
{
    for (const struct fault_rule *rule = service->rules; rule->fault; rule++)
        if (fits(rule, status, reason))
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

static const char *diagnosis_of(struct cloud_call *call)
{
    switch (call->fault) {
    case FAULT_ADDRESS:
        return "the address is wrong";
    case FAULT_CLOCK:
        return "this machine's clock is wrong";
    case FAULT_CREDENTIAL:
        return "the credential was refused";
    case FAULT_PERMISSION:
        return "permission was denied";
    case FAULT_NO_CONTAINER:
        return arena_printf(&call->arena, "the %s does not exist", call->cloud->service->container_kind);
    case FAULT_NO_FILE:
        return "there is no such file";
    default:
        return "the service refused";
    }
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
    error_set(err, kind, "%s (%s)", diagnosis_of(call),
              reason_text(status, reason, secrets, COUNT_OF(secrets), &call->arena));
    return fail_call(call, err);
}

static bool fail_unanswered(const struct cloud_call *call, struct error *err)
{
    if (call->fault == FAULT_ADDRESS && !call->response.status)
        error_prefix(err, "the address is wrong or the service is down");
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
    bool succeeded =
        answered ? http_succeeded(&call->response) || fail_refused(call, err) : fail_unanswered(call, err);
    if (is_outage)
        report_back(cloud, &admission, err);
    return succeeded;
}
