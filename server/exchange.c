#include "server/exchange.h"

#include <stdio.h>

#include "handlers/handlers.h"
#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/base/metrics.h"
#include "lib/base/trouble.h"
#include "server/respond.h"
#include "server/router.h"

enum { GIVE_UP_AFTER_MS = STALL_MS + 5000, STREAM_FETCH_BYTES = 2 << 20 };

static const struct limits *limits_of(const struct connection *connection)
{
    return &connection->site->app->gateway->settings->limits;
}

/* Sets the deadline by which a client must have sent, or read, that much of a body. */
static void await_client(struct exchange *exchange, uint64_t bytes)
{
    const struct limits *limits = limits_of(exchange->connection);
    int64_t now = clock_steady_ms();
    if (!exchange->clients_turn_ms)
        exchange->clients_turn_ms = now;
    int64_t earned = exchange->clients_turn_ms + (int64_t)bytes * SECOND_MS / limits->min_body_rate;
    /* A fast start buys a sender no silence later, during which it would go on holding memory. */
    if (exchange->phase == PHASE_BODY && earned > now)
        earned = now;
    exchange->connection->deadline_ms = earned + limits->body_timeout_ms;
}

static void wake(struct request *request)
{
    struct exchange *exchange = CONTAINER_OF(request, struct exchange, request);
    if (connection_is_on_this_thread(exchange->connection) && exchange->in_handler)
        exchange->woke_early = true;
    else
        connection_resume(exchange->connection);
}

static void run_off_loop(struct task *task)
{
    struct exchange *exchange = CONTAINER_OF(task, struct exchange, task);
    exchange->work(exchange);
    connection_resume(exchange->connection);
}

/* Suspends the connection, runs `work` on a thread that may block, and resumes. False if the queue is full.
 */
static bool go_off_loop(struct exchange *exchange, enum lane lane, void (*work)(struct exchange *exchange))
{
    const struct app *app = exchange->request.app;
    exchange->work = work;
    exchange->task.run = run_off_loop;
    exchange->task.owner = &router_holdings(exchange)->memory; /* as its reservation has it */
    if (!pool_submit(lane == LANE_SLOW ? app->slow_lane : app->gateway->waiters, &exchange->task))
        return false;
    connection_suspend(exchange->connection);
    return true;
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

static ssize_t read_stream(struct exchange *exchange, uint64_t offset, char *into, size_t room)
{
    if (exchange->stream_failed)
        return -1;
    struct error err;
    if (!router_confirm(exchange, &err)) {
        exchange->request.cause = "the caller's access ended during the download";
        exchange->stream_failed = true;
        return -1;
    }
    size_t sent = offset - exchange->chunk_offset;
    if (sent == exchange->chunk.len) {
        exchange->chunk_offset = offset;
        exchange->chunk.len = 0;
        return go_off_loop(exchange, LANE_SLOW, fetch_chunk) ? 0 : -1;
    }
    size_t size = exchange->chunk.len - sent < room ? exchange->chunk.len - sent : room;
    memcpy(into, exchange->chunk.ptr + sent, size);
    await_client(exchange, offset + size);
    return (ssize_t)size;
}

static bool respond(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    struct reply *reply = &request->reply;
    struct error err;
    if (!buf_check(&reply->body, &err)) {
        buf_release(&reply->body);
        reply->body.reservation = NULL;
        reply_error(request, &err);
    }
    respond_add_headers(request);
    if (latch_is_set(&request->app->stopping))
        reply_header(request, "Connection", "close");
    exchange->phase = PHASE_REPLYING;
    exchange->chunk.reservation = &request->reservation;
    await_client(exchange, reply->body.len);
    return connection_reply(exchange->connection, reply);
}

static void reply_too_busy(struct request *request)
{
    reply_problem(request, PROBLEM_UNAVAILABLE, "too many requests are waiting their turn", NULL);
}

static void admit_waiting(struct exchange *exchange)
{
    exchange->attempt.may_wait = true;
    router_admit(exchange);
}

static void verify_waiting(struct exchange *exchange)
{
    exchange->attempt.may_wait = true;
    router_verify(exchange);
}

static bool begin_body(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    exchange->phase = PHASE_BODY;
    request->body.expected = exchange->declared_bytes; /* a promise costs nothing, so it reserves nothing */
    /* A reply queued now closes the connection, so a refusal with no body to spare waits for the next call.
     */
    if (request->reply.status && exchange->has_body) {
        connection_linger(exchange->connection);
        return respond(exchange);
    }
    await_client(exchange, 0);
    return true;
}

static bool begin(struct connection *connection, const struct request_line *line)
{
    struct exchange *exchange = connection->exchange = must_alloc(sizeof *exchange);
    exchange->connection = connection;
    exchange->request.is_head = strcmp(line->method, "HEAD") == 0;
    exchange->started_us = exchange->judged_us = clock_steady_us();

    struct request *request = &exchange->request;
    request->app = connection->site->app;
    request->catalog = gateway_catalog(request->app->gateway);
    request->reservation.budget = &request->app->gateway->budget;
    request->arena.reservation = request->body.reservation = &request->reservation;
    request->time_ms = clock_now_ms();
    request->id = uuid_new(request->time_ms);
    request->wake = wake;
    request->method = arena_text(&request->arena, slice_of(line->method));
    if (!router_match(exchange, line))
        return begin_body(exchange);
    exchange->attempt =
        (struct attempt){request->headers,
                         request->query,
                         connection->peer,
                         .certificate = connection_certificate(connection),
                         .signer = request->route->access == ACCESS_SIGNED ? request->name : NULL,
                         .brings_records = request->route->handle == handle_ingest};
    attempt_read(&exchange->attempt, &request->arena);
    if (router_admit(exchange) == ADMISSION_MUST_WAIT) {
        if (go_off_loop(exchange, LANE_QUICK, admit_waiting))
            return true;
        reply_too_busy(request);
    }
    return begin_body(exchange);
}

static bool take_body(struct exchange *exchange, struct slice piece)
{
    struct request *request = &exchange->request;
    struct error err;
    exchange->received_bytes += piece.len;
    if (router_check_size(exchange, exchange->received_bytes, &err) && router_confirm(exchange, &err) &&
        (reservation_grow(&exchange->unproven, piece.len) ||
         fail(&err, ERROR_BUSY, "too many webhooks are waiting for their signatures to be checked"))) {
        buf_add(&request->body, piece);
        await_client(exchange, exchange->received_bytes);
        if (buf_check(&request->body, &err))
            return true;
    }
    reply_error(request, &err);
    respond_out_of_turn(exchange->connection, request);
    exchange->phase = PHASE_REPLYING;
    connection_linger(exchange->connection);
    return false;
}

static void call(struct exchange *exchange, handler_fn *handler)
{
    struct request *request = &exchange->request;
    struct error err;
    request->resume_with = NULL;
    if (!handler(request, &err) || (!request->resume_with && !buf_check(&request->reply.body, &err))) {
        request->reply.header_count = 0;
        buf_release(&request->reply.body);
        request->reply.body.reservation = NULL;
        reply_error(request, &err);
    }
}

static void call_route(struct exchange *exchange)
{
    call(exchange, exchange->request.route->handle);
}

static bool handle(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    struct error err;
    if (!request->reply.status && exchange->attempt.signer && !request->caller.client &&
        router_verify(exchange) == ADMISSION_MUST_WAIT) {
        if (go_off_loop(exchange, LANE_QUICK, verify_waiting))
            return true;
        reply_too_busy(request);
    }
    if (exchange->phase == PHASE_BODY && !request->reply.status && !router_readmit(exchange, &err))
        reply_error(request, &err);
    if (exchange->phase == PHASE_BODY && !request->reply.status) {
        exchange->phase = PHASE_HANDLING;
        /* The reply to a change is small, and must go out whatever memory is left. */
        if (strcmp(request->route->method, "GET") == 0 &&
            (request->route->lane != LANE_LOOP || request->caller.client))
            request->reply.body.reservation = &request->reservation;
        if (request->route->lane == LANE_LOOP)
            request->resume_with = request->route->handle;
        else if (go_off_loop(exchange, request->route->lane, call_route))
            return true;
        else
            reply_too_busy(request);
    }
    exchange->waiting_since_ms = 0;
    while (request->resume_with) {
        exchange->woke_early = false;
        exchange->in_handler = true;
        call(exchange, request->resume_with);
        exchange->in_handler = false;
        if (request->resume_with && !exchange->woke_early) {
            exchange->waiting_since_ms = exchange->was_given_up ? 0 : clock_steady_ms();
            connection_hold(exchange->connection);
            return true;
        }
    }
    if (exchange->was_given_up) {
        request->reply.status = 503; /* for the access log */
        return false;
    }
    exchange->clients_turn_ms = 0;
    return respond(exchange);
}

static bool step(struct exchange *exchange, struct slice piece)
{
    if (exchange->phase == PHASE_HEAD)
        return begin_body(exchange);
    if (exchange->phase == PHASE_REPLYING)
        return false; /* it has been told that it was too slow */
    return piece.len ? take_body(exchange, piece) : handle(exchange);
}

/* Answers 503 for a request that has waited long while a disk hangs. A call to a disk cannot be cancelled,
 * so the exchange itself lives on until its work returns. */
static void give_up_if_stalled(struct exchange *exchange, int64_t now_ms)
{
    if (!exchange->waiting_since_ms || now_ms - exchange->waiting_since_ms < GIVE_UP_AFTER_MS || !stall_any())
        return;
    exchange->waiting_since_ms = 0;
    exchange->was_given_up = true;
    respond_without_request(exchange->connection, PROBLEM_UNAVAILABLE,
                            "the storage does not answer, and may yet take this request");
    shutdown(exchange->connection->fd, SHUT_WR);
}

static void tick(struct connection *connection, int64_t now_ms, bool is_late)
{
    struct exchange *exchange = connection->exchange;
    if (exchange)
        give_up_if_stalled(exchange, now_ms);
    if (is_late && connection->is_fresh &&
        !connection->site->tls) /* where the handshake may not have ended */
        respond_without_request(connection, PROBLEM_TOO_SLOW,
                                "the headers did not arrive within limits.header_timeout");
    if (!is_late || !exchange || exchange->phase != PHASE_BODY)
        return;
    reply_problem(&exchange->request, PROBLEM_TOO_SLOW,
                  "the body arrived too slowly for limits.body_timeout and limits.body_rate", NULL);
    respond_out_of_turn(connection, &exchange->request);
    exchange->phase = PHASE_REPLYING;
}

/* For a client that left before any reply, as nginx has it. */
enum { STATUS_CLIENT_LEFT = 499 };

static struct metric requests = {
    .name = "landfall_requests_total",
    .help = "HTTP requests, by route and status.",
    .type = METRIC_COUNTER,
    .labels = {"route", "status"},
};

static struct metric durations = {
    .name = "landfall_request_duration_seconds",
    .help = "Time from a request's headers to the end of its reply.",
    .type = METRIC_HISTOGRAM,
    .labels = {"route"},
};

static void count(const char *route, unsigned status, int64_t duration_us)
{
    /* A loop mostly answers the same thing again, so it keeps the series that it last used. */
    static _Thread_local struct {
        const char *route;
        unsigned status;
        struct series *requests, *durations;
    } last;
    if (route != last.route || status != last.status) {
        char digits[12];
        snprintf(digits, sizeof digits, "%u", status);
        last = (typeof(last)){route, status, metric_series(&requests, LABELS(route, digits)),
                              metric_series(&durations, LABELS(route))};
    }
    series_add(last.requests, 1);
    series_observe_us(last.durations, duration_us);
}

/* The route's pattern is logged and never the URL, which may hold a key. */
static void access_log(const struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    const struct caller *caller = &request->caller;
    const char *route = request->route ? request->route->path : "none";
    unsigned status = request->reply.status ? request->reply.status : STATUS_CLIENT_LEFT;
    int64_t duration_us = clock_steady_us() - exchange->started_us;
    count(route, status, duration_us);
    log_event(status >= 500   ? LOG_ERROR
              : status >= 400 ? LOG_WARNING
                              : LOG_INFO,
              "request", LOG_TEXT("id", request->id.text),
              LOG_TEXT("method", request->route ? request->route->method : NULL), LOG_TEXT("route", route),
              LOG_TEXT("table", request->table ? request->table->name : NULL), LOG_NUMBER("status", status),
              LOG_TEXT("client", caller->client ? client_name(caller->client) : NULL),
              LOG_TEXT("key_id", caller->key_id),
              LOG_TEXT("address", caller->address[0] ? caller->address : NULL),
              LOG_NUMBER("bytes", exchange->received_bytes), LOG_NUMBER("accepted", request->accepted),
              LOG_NUMBER("rejected", request->rejected), LOG_NUMBER("duration_us", duration_us),
              LOG_TEXT("refusal", caller->refusal), LOG_TEXT("cause", request->cause));
}

static void end(struct exchange *exchange, bool whole)
{
    struct request *request = &exchange->request;
    struct connection *connection = exchange->connection;
    /* A reset can come between a resume and its step, and what has landed must still be counted. */
    if (request->resume_with)
        call(exchange, request->resume_with);
    struct stream *stream = request->reply.stream;
    if (stream && stream->end && !exchange->request.is_head)
        stream->end(stream, whole && !exchange->stream_failed);
    access_log(exchange);

    /* The library closes a silent connection first; this is for one that sends its next headers by drips. */
    connection->deadline_ms =
        clock_steady_ms() + limits_of(connection)->idle_timeout_ms + limits_of(connection)->header_timeout_ms;
    connection->exchange = NULL;
    seat_release(&connection->seat);
    reservation_shrink(&exchange->unproven, exchange->unproven.held);
    arena_release(&request->arena);
    buf_release(&request->body);
    buf_release(&request->reply.body);
    buf_release(&exchange->chunk);
    catalog_release(&request->catalog);
    free(exchange);
}

const struct http_events exchange_events = {
    .begin = begin, .step = step, .read_stream = read_stream, .end = end, .tick = tick};
