#include "server/respond.h"

#include <gnutls/gnutls.h>

#include "handlers/problem.h"
#include "lib/base/clock.h"
#include "server/router.h"

enum { STREAM_FETCH_BYTES = 2 << 20, STREAM_SEND_BYTES = 64 << 10, USUAL_RETRY_AFTER_S = 2 };

static void add_common_headers(struct request *request)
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
    if (status == 409 || status == 429 || status == 503) {
        int64_t seconds = allowance->retry_after_s ? allowance->retry_after_s : USUAL_RETRY_AFTER_S;
        reply_header(request, "Retry-After", arena_printf(&request->arena, "%lld", (long long)seconds));
    }
}

static void fetch_chunk(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    struct stream *stream = request->reply.stream;
    struct error err;
    fail(&err, ERROR_UNAVAILABLE, "the file ended early");
    uint64_t left = stream->size - exchange->chunk_offset;
    exchange->stream_failed =
        !stream->read(stream, exchange->chunk_offset, left < STREAM_FETCH_BYTES ? left : STREAM_FETCH_BYTES,
                      &exchange->chunk, &err) ||
        !exchange->chunk.len;
    if (exchange->stream_failed)
        request->cause = arena_text(&request->arena, slice_of(err.message));
}

static ssize_t read_stream(void *context, uint64_t offset, char *into, size_t room)
{
    struct exchange *exchange = context;
    if (exchange->stream_failed)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    struct error err;
    if (!router_confirm(exchange, &err)) {
        exchange->request.cause = "the caller's access ended during the download";
        exchange->stream_failed = true;
        return MHD_CONTENT_READER_END_WITH_ERROR;
    }
    size_t sent = offset - exchange->chunk_offset;
    if (sent == exchange->chunk.len) {
        exchange->chunk_offset = offset;
        exchange->chunk.len = 0;
        return exchange_go_off_loop(exchange, fetch_chunk) ? 0 : MHD_CONTENT_READER_END_WITH_ERROR;
    }
    size_t size = exchange->chunk.len - sent < room ? exchange->chunk.len - sent : room;
    memcpy(into, exchange->chunk.ptr + sent, size);
    exchange_await_client(exchange, offset + size);
    return (ssize_t)size;
}

enum MHD_Result respond(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    struct reply *reply = &request->reply;
    struct error err;
    if (!buf_check(&reply->body, &err)) {
        buf_release(&reply->body);
        reply->body.reservation = NULL;
        reply_error(request, &err);
    }
    add_common_headers(request);
    if (request->app->stopping)
        reply_header(request, "Connection", "close");
    exchange->phase = PHASE_REPLYING;
    exchange->chunk.reservation = &request->reservation;
    exchange_await_client(exchange, reply->body.len);

    struct MHD_Response *response =
        reply->stream
            ? MHD_create_response_from_callback(reply->stream->size, STREAM_SEND_BYTES, read_stream, exchange,
                                                NULL)
            : MHD_create_response_from_buffer(reply->body.len, reply->body.ptr, MHD_RESPMEM_PERSISTENT);
    if (!response)
        return MHD_NO;
    for (size_t i = 0; i < reply->header_count; i++)
        MHD_add_response_header(response, reply->headers[i].name, reply->headers[i].value);
    enum MHD_Result queued = MHD_queue_response(exchange->connection->mhd, reply->status, response);
    MHD_destroy_response(response);
    return queued;
}

static void add_last_reply(struct buf *out, struct request *request)
{
    const struct reply *reply = &request->reply;
    add_common_headers(request);
    buf_printf(out, "HTTP/1.1 %u %s\r\nConnection: close\r\nContent-Length: %zu\r\n", reply->status,
               MHD_get_reason_phrase_for(reply->status), reply->body.len);
    for (size_t i = 0; i < reply->header_count; i++)
        buf_printf(out, "%s: %s\r\n", reply->headers[i].name, reply->headers[i].value);
    buf_add(out, SLICE("\r\n"));
    buf_add(out, buf_slice(&reply->body));
}

/* The reply is small and nothing is queued before it, so one write that does not wait takes it whole. */
static void send_past_library(const struct connection *connection, const struct buf *text)
{
    if (connection->site->tls)
        gnutls_record_send(
            MHD_get_connection_info(connection->mhd, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session,
            text->ptr, text->len);
    else
        send(connection_fd(connection), text->ptr, text->len, MSG_DONTWAIT);
}

void respond_out_of_turn(struct exchange *exchange)
{
    SCOPED(buf_release) struct buf text = {0};
    add_last_reply(&text, &exchange->request);
    send_past_library(exchange->connection, &text);
    exchange->phase = PHASE_REPLYING;
}

static void add_lone_problem(struct buf *out, enum problem problem, const char *detail)
{
    struct request request = {.id = uuid_new(clock_now_ms())};
    reply_problem(&request, problem, detail, NULL);
    add_last_reply(out, &request);
    buf_release(&request.reply.body);
    arena_release(&request.arena);
}

void respond_to_silent_connection(struct connection *connection)
{
    SCOPED(buf_release) struct buf text = {0};
    add_lone_problem(&text, PROBLEM_TOO_SLOW, "the headers did not arrive within limits.header_timeout");
    if (!connection->site->tls) /* where the handshake may not have ended */
        send_past_library(connection, &text);
}

void respond_to_stalled_connection(struct connection *connection)
{
    SCOPED(buf_release) struct buf text = {0};
    add_lone_problem(&text, PROBLEM_UNAVAILABLE,
                     "the storage does not answer, and may yet take this request");
    send_past_library(connection, &text);
    shutdown(connection_fd(connection), SHUT_WR);
}

void respond_to_unwanted_connection(int fd, const char *why)
{
    SCOPED(buf_release) struct buf text = {0};
    add_lone_problem(&text, PROBLEM_UNAVAILABLE, why);
    send(fd, text.ptr, text.len, MSG_DONTWAIT);
    shutdown(fd, SHUT_WR);
    recv(fd, NULL, INT32_MAX, MSG_TRUNC | MSG_DONTWAIT); /* unread input would turn the close into a reset */
}
