#include "handlers/handler.h"

#include <assert.h>

#include "lib/base/clock.h"
#include "lib/config/document.h"

const char *request_header(const struct request *request, const char *name)
{
    return fields_find(request->headers, name, strcasecmp);
}

const char *request_query(const struct request *request, const char *name)
{
    return fields_find(request->query, name, strcmp);
}

bool request_query_bool(const struct request *request, const char *name, bool *out, struct error *err)
{
    const char *value = request_query(request, name);
    if (!value)
        return true;
    *out = !*value || strcasecmp(value, "true") == 0 || strcmp(value, "1") == 0;
    return *out || strcasecmp(value, "false") == 0 || strcmp(value, "0") == 0 ||
           fail(err, ERROR_INVALID, "%s must be true or false", name);
}

bool request_query_int(const struct request *request, const char *name, int64_t min, int64_t max,
                       int64_t *out, struct error *err)
{
    const char *value = request_query(request, name);
    return !value || (slice_to_int(slice_of(value), out) && *out >= min && *out <= max) ||
           fail(err, ERROR_INVALID, "%s must be a whole number from %lld to %lld", name, (long long)min,
                (long long)max);
}

bool request_query_choice(const struct request *request, const char *name, const char *const *choices,
                          int *out, struct error *err)
{
    const char *value = request_query(request, name);
    SCOPED(buf_release) struct buf listed = {0};
    for (int i = 0; value && choices[i]; i++) {
        if (strcasecmp(value, choices[i]) == 0) {
            *out = i;
            return true;
        }
        buf_printf(&listed, "%s%s", !i ? "" : choices[i + 1] ? ", " : " or ", choices[i]);
    }
    return !value || fail(err, ERROR_INVALID, "%s must be %s", name, buf_text(&listed));
}

bool request_query_time(const struct request *request, const char *name, int64_t *out, struct error *err)
{
    const char *value = request_query(request, name);
    return !value || time_parse(slice_of(value), out) ||
           fail(err, ERROR_INVALID,
                "%s must be a time such as 2026-03-01T08:00:00Z (in a query, write + as %%2B)", name);
}

bool request_check_query(const struct request *request, struct error *err)
{
    for (size_t i = 0; i < request->query.count; i++) {
        const struct field *given = &request->query.items[i];
        bool is_known = slice_in_words(slice_of(given->name), request->route->parameters, slice_equal);
        if (!is_known && *given->name && strcmp(given->name, "code") != 0)
            return fail(err, ERROR_INVALID, "query parameter %zu is not one that this route takes", i + 1);
        if (is_known && request_query(request, given->name) != given->value)
            return fail(err, ERROR_INVALID, "the query parameter %s is repeated", given->name);
    }
    return true;
}

json_t *request_json(struct request *request, struct error *err)
{
    json_t *json = document_keep(&request->arena, request->body.len
                                                      ? document_parse(buf_slice(&request->body), "body", err)
                                                      : json_object());
    if (json_is_object(json))
        return json;
    return fail_null(err, ERROR_INVALID, "%s", json ? "the body must be a JSON object" : err->message);
}

void request_defer(struct request *request, handler_fn *next, void *state)
{
    assert(request->route->lane == LANE_LOOP);
    request->resume_with = next;
    request->handler_state = state;
}

void request_resume(struct request *request)
{
    request->wake(request);
}

bool reply_bytes(struct request *request, unsigned status, const char *content_type, struct slice body)
{
    request->reply.status = status;
    request->reply.content_type = content_type;
    request->reply.body.len = 0;
    buf_add(&request->reply.body, body);
    return true;
}

bool reply_json(struct request *request, unsigned status, json_t *body)
{
    reply_bytes(request, status, "application/json", SLICE(""));
    document_write(&request->reply.body, body);
    buf_add_char(&request->reply.body, '\n');
    json_decref(body);
    return true;
}

bool reply_page(struct request *request, struct slice html)
{
    reply_bytes(request, 200, "text/html; charset=utf-8", SLICE(""));
    for (const char *link; request->ends_in_slash && (link = memmem(html.ptr, html.len, "\"./", 3));) {
        buf_printf(&request->reply.body, "%.*s\".", (int)(link - html.ptr), html.ptr);
        html = slice_after(html, (size_t)(link - html.ptr) + 1);
    }
    buf_add(&request->reply.body, html);
    return true;
}

void reply_member(struct request *request, const char *key, const char *json)
{
    struct buf *body = &request->reply.body;
    if (body->failed)
        return;
    body->len -= strlen("}\n");
    buf_printf(body, ",\"%s\":%s}\n", key, json);
}

void reply_list(struct request *request, const char *key)
{
    reply_member(request, key, "[]");
}

bool reply_item(struct request *request, json_t *item, struct error *err)
{
    json_auto_t *owned = item;
    struct buf *body = &request->reply.body;
    if (!owned || !buf_check(body, err))
        return false;
    body->len -= strlen("]}\n");
    if (body->ptr[body->len - 1] != '[')
        buf_add_char(body, ',');
    document_write(body, owned);
    buf_add_text(body, "]}\n");
    return buf_check(body, err);
}

void reply_header(struct request *request, const char *name, const char *value)
{
    struct reply *reply = &request->reply;
    assert(reply->header_count < REPLY_MAX_HEADERS);
    reply->headers[reply->header_count++] = (struct field){name, value};
}
