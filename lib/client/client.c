#include "lib/client/client.h"

#include <inttypes.h>

#include "lib/base/clock.h"
#include "lib/base/encode.h"
#include "lib/base/thread.h"
#include "lib/decode/body.h"

enum { MIN_GZIP_BYTES = 1024, STATUS_CONFLICT = 409, FIRST_POLL_MS = 100, MAX_POLL_MS = 2000 };

/* The gateway is still at work on an earlier try of the same request. */
static bool is_in_progress(struct http_hooks *hooks, const struct http_response *response)
{
    (void)hooks;
    return response->status == STATUS_CONFLICT;
}

static struct http_request request_to(const struct send_client *client, const char *url)
{
    static struct http_hooks hooks = {.wants_retry = is_in_progress};
    return (struct http_request){
        .url = url,
        .headers = {client->credential},
        .ca_file = client->ca_file,
        .retries = client->retries,
        .timeout_ms = 30 * MINUTE_MS,
        .stall_ms = 2 * MINUTE_MS,
        .hooks = &hooks,
    };
}

static const char *table_url(const struct send_client *client, const char *table, const char *rest,
                             bool dry_run, struct buf *url)
{
    buf_printf(url, "%s/api/", client->url);
    percent_encode(url, slice_of(table));
    buf_printf(url, "%s%s", rest, dry_run ? "?dry_run=true" : "");
    if (client->schema_version) {
        buf_printf(url, "%cschema_version=", dry_run ? '&' : '?');
        percent_encode(url, slice_of(client->schema_version));
    }
    return buf_text(url);
}

static void read_reply(const struct http_response *response, struct send_reply *reply)
{
    reply->status = response->status;
    reply->json = json_loadb(buf_slice(&response->body).ptr, response->body.len, JSON_ALLOW_NUL, NULL);
    /* A client whose policy names a sender is told 200 also of what was refused and kept. */
    if (reply->status == 200 && json_object_get(reply->json, "kept"))
        reply->status = json_integer_value(json_object_get(reply->json, "accepted")) ? 207
                        : json_object_get(reply->json, "errors")                     ? 422
                                                                                     : 400;
    reply->was_retried = response->repeated;
    reply->is_repeat = !response->repeated && http_response_header(response, "Idempotent-Replayed").len;
}

bool send_post(const struct send_client *client, const struct send_request *request, struct send_reply *reply,
               struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(buf_release) struct buf url = {0}, packed = {0};
    struct http_request post =
        request_to(client, table_url(client, request->table, "", client->dry_run, &url));
    post.method = "POST";
    post.body.bytes = request->body;
    http_add_header(&post, arena_printf(&arena, "Content-Type: %s", request->content_type));
    struct uuid fresh = uuid_new(clock_now_ms());
    if (!client->dry_run)
        http_add_header(&post,
                        arena_printf(&arena, "Idempotency-Key: %s",
                                     request->idempotency_key ? request->idempotency_key : fresh.text));
    if (request->declared_bytes) {
        http_add_header(&post, arena_printf(&arena, "Content-Length: %" PRId64, request->declared_bytes));
        post.timeout_ms = 30 * SECOND_MS;
    } else if (request->body.len >= MIN_GZIP_BYTES) {
        if (!request->packed.len && !body_gzip(request->body, &packed, err))
            return false;
        post.body.bytes = request->packed.len ? request->packed : buf_slice(&packed);
        http_add_header(&post, "Content-Encoding: gzip");
    }
    SCOPED(http_response_release) struct http_response response = {0};
    if (!http_send(&post, &response, err))
        return false;
    read_reply(&response, reply);
    return true;
}

void send_reply_release(struct send_reply *reply)
{
    json_decref(reply->json);
    *reply = (struct send_reply){0};
}

bool send_reply_fail(const struct send_reply *reply, struct error *err)
{
    const char *detail = json_string_value(json_object_get(reply->json, "detail"));
    bool is_wrong_call = reply->status < 408;
    if (!detail)
        detail = is_wrong_call ? "that is not a Landfall reply; check --url" : "it gave no reason";
    return fail(err, is_wrong_call ? ERROR_CONFIG : ERROR_UNAVAILABLE, "the gateway answered %ld: %s",
                reply->status, detail);
}

static bool get(const struct send_client *client, const char *url, struct http_response *response,
                struct error *err)
{
    struct http_request request = request_to(client, url);
    if (!http_send(&request, response, err))
        return false;
    struct slice type = http_response_header(response, "Content-Type");
    if (http_succeeded(response) && memmem(type.ptr, type.len, "json", strlen("json")))
        return true;
    SCOPED(send_reply_release) struct send_reply reply = {0};
    read_reply(response, &reply);
    return send_reply_fail(&reply, err);
}

json_t *send_get_tables(const struct send_client *client, struct error *err)
{
    SCOPED(heap_release) char *url = must_printf("%s/api", client->url);
    SCOPED(http_response_release) struct http_response response = {0};
    return get(client, url, &response, err) ? document_parse(buf_slice(&response.body), url, err) : NULL;
}

static void release_schema(void *schema)
{
    schema_unref(schema);
}

const struct schema *send_get_schema(const struct send_client *client, const char *table, struct arena *arena,
                                     struct error *err)
{
    SCOPED(buf_release) struct buf url = {0};
    SCOPED(http_response_release) struct http_response response = {0};
    if (!get(client, table_url(client, table, "/schema", false, &url), &response, err))
        return NULL;
    struct schema_loader_options options = {0};
    struct schema_loader *loader = schema_loader_new(&options);
    struct schema *schema = schema_compile_text(loader, buf_slice(&response.body), table, err);
    schema_loader_free(loader);
    if (schema)
        arena_defer(arena, release_schema, schema);
    return schema;
}

static json_t *get_receipts(const struct send_client *client, const char *table, const char *how,
                            const char *id, struct error *err)
{
    SCOPED(buf_release) struct buf url = {0};
    SCOPED(http_response_release) struct http_response response = {0};
    table_url(&(struct send_client){client->url}, table, "/deliveries", false, &url);
    buf_printf(&url, "%s%s", how, id);
    return get(client, buf_text(&url), &response, err)
               ? document_parse(buf_slice(&response.body), url.ptr, err)
               : NULL;
}

static bool is_in_state(const json_t *receipt, const char *state)
{
    return strcmp(document_string(receipt, "state"), state) == 0;
}

/* A list of times to come can be incomplete only for a replica that is down, and not for an old power cut,
 * which takes no buffer's receipts. */
static bool check_all_are_up(const struct send_client *client, const char *table, struct error *err)
{
    json_auto_t *page =
        get_receipts(client, table, "?since=", time_format(clock_now_ms() + DAY_MS).text, err);
    if (json_is_false(json_object_get(page, "complete")))
        return fail(err, ERROR_UNAVAILABLE,
                    "cannot tell whether all that was sent before has landed, as a replica is down");
    return page != NULL;
}

bool send_find_buffered(const struct send_client *client, const char *table, struct buf *ids,
                        struct error *err)
{
    for (struct uuid cursor = {0}, id;;) {
        json_auto_t *page = get_receipts(client, table, "?cursor=", cursor.text, err);
        if (json_is_false(json_object_get(page, "complete")) && !check_all_are_up(client, table, err))
            return false;
        size_t i;
        json_t *receipt;
        json_array_foreach (json_object_get(page, "deliveries"), i, receipt)
            if (is_in_state(receipt, "buffered") && uuid_parse(slice_of(document_string(receipt, "id")), &id))
                buf_add(ids, (struct slice){(const char *)&id, sizeof id});
        if (!uuid_parse(slice_of(document_string(page, "next")), &cursor))
            return page != NULL;
    }
}

bool send_await(const struct send_client *client, const char *table, const struct uuid *id, bool *has_landed,
                struct error *err)
{
    for (unsigned polls = 0;; polls++) {
        json_auto_t *receipt = get_receipts(client, table, "/", id->text, err);
        if (!receipt) {
            err->kind = ERROR_UNAVAILABLE;
            return fail_within(err, "request %s was accepted, but its receipt cannot be had", id->text);
        }
        *has_landed = is_in_state(receipt, "landed");
        if (!is_in_state(receipt, "buffered"))
            return true;
        latch_wait_for(&(struct latch){0}, backoff_ms(polls, FIRST_POLL_MS, MAX_POLL_MS));
    }
}
