#include "lib/publish/ckan.h"

#include "lib/base/clock.h"
#include "lib/config/document.h"

/* An error is a message, or a tree of them by field. */
static void describe(struct buf *out, const char *field, json_t *error)
{
    const char *key;
    json_t *member;
    if (json_string_length(error))
        buf_printf(out, "%s%s%s%s", out->len ? "; " : "", field ? field : "", field ? ": " : "",
                   json_string_value(error));
    for (size_t i = 0; i < json_array_size(error); i++)
        describe(out, field, json_array_get(error, i));
    json_object_foreach (error, key, member)
        if (strcmp(key, "__type") != 0)
            describe(out, strcmp(key, "message") == 0 ? field : key, member);
}

static json_t *read_reply(const char *action, const struct http_response *response, struct error *err)
{
    struct slice body = buf_slice(&response->body);
    json_auto_t *reply = json_loadb(body.ptr, body.len, JSON_DECODE_ANY, NULL);
    json_t *result = json_object_get(reply, "result"), *error = json_object_get(reply, "error");
    if (response->status == 200 && json_is_true(json_object_get(reply, "success")) && result)
        return json_incref(result);
    if (!error && !json_is_string(reply)) {
        fail(err, ERROR_UNAVAILABLE, "%s: the portal answered %ld, and not as CKAN does", action,
             response->status);
        return NULL;
    }
    SCOPED(buf_release) struct buf text = {0};
    describe(&text, NULL, error ? error : reply);
    const char *type = document_string(error, "__type");
    fail(err, strcmp(type, "Not Found Error") == 0 ? ERROR_NOT_FOUND : ERROR_UNAVAILABLE,
         "CKAN refused %s (%ld%s%s): %s", action, response->status, *type ? " " : "", type, buf_text(&text));
    return NULL;
}

static const struct http_part *form_of(json_t *arguments, const struct ckan_upload *upload,
                                       struct arena *arena)
{
    struct http_part *parts = arena_alloc(arena, (json_object_size(arguments) + 2) * sizeof *parts),
                     *next = parts;
    const char *key;
    json_t *value;
    json_object_foreach (arguments, key, value)
        *next++ = (struct http_part){.name = key, .content.bytes = slice_of(json_string_value(value))};
    *next = (struct http_part){.name = "upload", .filename = upload->filename, .content.path = upload->path};
    return parts;
}

json_t *ckan_call(const struct ckan *ckan, const char *action, json_t *arguments,
                  const struct ckan_upload *upload, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(buf_release) struct buf body = {0};
    if (!upload)
        document_write(&body, arguments);
    struct http_request request = {
        .method = "POST",
        .url = arena_printf(&arena, "%s/api/3/action/%s", ckan->url, action),
        /* CKAN 2.9 reads the second by default, and 2.11 only the first. */
        .headers = {arena_printf(&arena, "Authorization: %s", ckan->api_key),
                    arena_printf(&arena, "X-CKAN-API-Key: %s", ckan->api_key),
                    upload ? NULL : "Content-Type: application/json"},
        .body.bytes = buf_slice(&body),
        .parts = upload ? form_of(arguments, upload, &arena) : NULL,
        .ca_file = ckan->ca_file,
        .timeout_ms = ckan->timeout_ms + (upload ? HOUR_MS : 0),
        .cancel = ckan->cancel,
        .at_most_once = true,
    };
    SCOPED(http_response_release) struct http_response response = {0};
    if (http_send(&request, &response, err))
        return read_reply(action, &response, err);
    fail_within(err, "%s", action);
    return NULL;
}
