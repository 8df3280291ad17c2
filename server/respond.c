#include "server/respond.h"

#include "lib/base/clock.h"

enum { USUAL_RETRY_AFTER_S = 2 };

void respond_add_headers(struct request *request)
{
    const struct allowance *allowance = &request->caller.allowance;
    unsigned status = request->reply.status;
    reply_header(request, "X-Request-Id", request->id.text);
    if (request->reply.content_type)
        reply_header(request, "Content-Type", request->reply.content_type);
    if (request->route && request->route->access != ACCESS_PUBLIC)
        reply_header(request, "Cache-Control", "no-store");
    if (allowance->policy[0])
        reply_header(request, "RateLimit-Policy", allowance->policy);
    if (allowance->state[0])
        reply_header(request, "RateLimit", allowance->state);
    if (status == 401)
        reply_header(request, "WWW-Authenticate", "Bearer");
    /* Some senders show a password only when asked. A browser would ask its user, and then keep the key. */
    if (status == 401 && request->route && request->route->access == ACCESS_WRITE &&
        !request_header(request, "Sec-Fetch-Mode") && strcmp(request->route->method, "GET") != 0)
        reply_header(request, "WWW-Authenticate", "Basic realm=\"landfall\"");
    if (status == 409 || status == 429 || status == 503) {
        int64_t seconds = allowance->retry_after_s ? allowance->retry_after_s : USUAL_RETRY_AFTER_S;
        reply_header(request, "Retry-After", arena_printf(&request->arena, "%lld", (long long)seconds));
    }
}

void respond_out_of_turn(const struct connection *connection, struct request *request)
{
    const struct reply *reply = &request->reply;
    SCOPED(buf_release) struct buf text = {0};
    respond_add_headers(request);
    buf_printf(&text, "HTTP/1.1 %u %s\r\nConnection: close\r\nContent-Length: %zu\r\n", reply->status,
               status_phrase(reply->status), reply->body.len);
    for (size_t i = 0; i < reply->header_count; i++)
        buf_printf(&text, "%s: %s\r\n", reply->headers[i].name, reply->headers[i].value);
    buf_add(&text, SLICE("\r\n"));
    buf_add(&text, buf_slice(&reply->body));
    connection_write(connection, buf_slice(&text));
}

void respond_without_request(const struct connection *connection, enum problem problem, const char *detail)
{
    struct request request = {.id = uuid_new(clock_now_ms())};
    reply_problem(&request, problem, detail, NULL);
    respond_out_of_turn(connection, &request);
    buf_release(&request.reply.body);
    arena_release(&request.arena);
}
