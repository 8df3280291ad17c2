#include "lib/store/identity.h"

#include "lib/base/clock.h"

#define UNSTATED_LIFE_MS (10 * MINUTE_MS)

bool identity_ask(const struct cloud *cloud, struct http_request request, const char *secret,
                  struct arena *arena, struct http_response *response, struct error *err)
{
    request.ca_file = cloud->config->ca_file;
    request.timeout_ms = cloud->config->timeout / 2; /* the caller's own request needs the rest */
    request.retries = 3;
    request.max_body_bytes = 1 << 20;
    if (!http_send(&request, response, err))
        return false;
    if (http_succeeded(response))
        return true;
    struct url url = {.host = "the identity service"};
    url_parse(request.url, arena, &url);
    return fail(err, ERROR_UNAVAILABLE, "%s answered %s", url.host,
                reason_text(response->status, store_reply_reason(response, arena), &secret, 1, arena));
}

/* Azure gives its numbers as strings. */
static bool read_seconds(const json_t *reply, const char *name, int64_t *ms)
{
    const json_t *value = json_object_get(reply, name);
    int64_t seconds = json_integer_value(value);
    bool found = json_is_integer(value) || slice_to_int(slice_of(json_string_value(value)), &seconds);
    if (!found || seconds < 0 || seconds > UINT32_MAX)
        return false;
    *ms = seconds * SECOND_MS;
    return true;
}

bool identity_ask_token(const struct cloud *cloud, struct http_request request, const char *secret,
                        struct arena *arena, struct credential *out, struct error *err)
{
    SCOPED(http_response_release) struct http_response response = {0};
    int64_t asked_ms = clock_now_ms(), life_ms = UNSTATED_LIFE_MS;
    if (!identity_ask(cloud, request, secret, arena, &response, err))
        return false;
    const json_t *reply = store_reply_json(&response, arena);
    out->token = member_text(reply, "access_token");
    if (!out->token)
        return fail(err, ERROR_UNAVAILABLE, "the identity service's reply holds no access_token");
    /* A managed identity's token may come from a cache, with the "expires_in" of the day that it was made. */
    read_seconds(reply, "expires_in", &life_ms);
    if (!read_seconds(reply, "expires_on", &out->expires_ms))
        out->expires_ms = asked_ms + life_ms;
    return true;
}

struct http_request identity_form(const char *url, const struct buf *form)
{
    return (struct http_request){
        .method = "POST",
        .url = url,
        .headers = {"Content-Type: application/x-www-form-urlencoded"},
        .body.bytes = buf_slice(form),
    };
}

const char *identity_read_token(const char *path, struct arena *arena, struct error *err)
{
    SCOPED(buf_release) struct buf content = {0};
    return file_read(path, &content, err) ? arena_text(arena, slice_trim(buf_slice(&content))) : NULL;
}
