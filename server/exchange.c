#include "server/exchange.h"

#include "handlers/problem.h"
#include "lib/base/clock.h"
#include "lib/base/trouble.h"
#include "server/access_log.h"
#include "server/credential.h"
#include "server/head.h"
#include "server/respond.h"
#include "server/router.h"

enum { GIVE_UP_AFTER_MS = STALL_MS + 5000 };

static const struct limits *limits_of(const struct connection *connection)
{
    return &connection->site->app->gateway->settings->limits;
}

void exchange_await_client(struct exchange *exchange, uint64_t bytes)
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

bool exchange_fail_too_large(const struct exchange *exchange, struct error *err)
{
    return fail(err, ERROR_TOO_LARGE, "the body is larger than the limit of %llu bytes (body_bytes)",
                (unsigned long long)exchange->max_bytes);
}

static void wake(struct request *request)
{
    struct exchange *exchange = CONTAINER_OF(request, struct exchange, request);
    struct loop *loop = exchange->connection->loop;
    if (loop_is_current(loop) && exchange->in_handler)
        exchange->woke_early = true;
    else
        loop_wake(loop, exchange);
}

static void suspend(struct exchange *exchange)
{
    exchange->connection->deadline_ms = 0;
    MHD_suspend_connection(exchange->connection->mhd);
}

static void run_off_loop(struct task *task)
{
    struct exchange *exchange = CONTAINER_OF(task, struct exchange, task);
    exchange->work(exchange);
    loop_wake(exchange->connection->loop, exchange);
}

bool exchange_go_off_loop(struct exchange *exchange, void (*work)(struct exchange *exchange))
{
    exchange->work = work;
    exchange->task.run = run_off_loop;
    exchange->task.owner = &router_holdings(exchange)->memory; /* as its reservation has it */
    if (!pool_submit(exchange->request.app->gateway->waiters, &exchange->task))
        return false;
    suspend(exchange);
    return true;
}

static void reply_too_busy(struct request *request)
{
    reply_problem(request, PROBLEM_UNAVAILABLE, "too many requests are waiting their turn", NULL);
}

static struct exchange *new_exchange(struct MHD_Connection *mhd, const char *method)
{
    struct connection *connection =
        MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    struct exchange *exchange = connection->exchange = must_alloc(sizeof *exchange);
    connection->is_fresh = false;
    exchange->connection = connection;
    exchange->method = method;
    exchange->is_head = strcmp(method, "HEAD") == 0;
    exchange->started_us = exchange->judged_us = clock_steady_us();
    exchange->attempt.peer = MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr;

    struct request *request = &exchange->request;
    request->app = connection->site->app;
    request->catalog = gateway_catalog(request->app->gateway);
    request->reservation.budget = &request->app->gateway->budget;
    request->arena.reservation = request->body.reservation = &request->reservation;
    request->time_ms = clock_now_ms();
    request->id = uuid_new(request->time_ms);
    request->wake = wake;
    return exchange;
}

static void admit_waiting(struct exchange *exchange)
{
    exchange->attempt.may_wait = true;
    router_admit(exchange);
}

/* False if the connection has been suspended. A refusal is left in the reply. */
static bool examine_head(struct exchange *exchange, const char *url, const char *version)
{
    struct request *request = &exchange->request;
    struct error err;
    if (!head_read(exchange, version, &err))
        return reply_error(request, &err);
    if (!router_match(exchange, url))
        return true;
    credential_find(request, &exchange->attempt);
    if (router_admit(exchange) != ADMISSION_MUST_WAIT)
        return true;
    if (exchange_go_off_loop(exchange, admit_waiting))
        return false;
    reply_too_busy(request);
    return true;
}

static enum MHD_Result begin_body(struct exchange *exchange)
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
    exchange_await_client(exchange, 0);
    return MHD_YES;
}

static enum MHD_Result take_body(struct exchange *exchange, struct slice piece)
{
    struct request *request = &exchange->request;
    struct error err;
    exchange->received_bytes += piece.len;
    if (exchange->received_bytes > exchange->max_bytes) {
        exchange_fail_too_large(exchange, &err);
    } else if (router_confirm(exchange, &err)) {
        buf_add(&request->body, piece);
        exchange_await_client(exchange, exchange->received_bytes);
        if (buf_check(&request->body, &err))
            return MHD_YES;
    }
    reply_error(request, &err);
    respond_out_of_turn(exchange);
    connection_linger(exchange->connection);
    return MHD_NO;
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

static enum MHD_Result handle(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    struct error err;
    if (exchange->phase == PHASE_BODY && !request->reply.status && !router_readmit(exchange, &err))
        reply_error(request, &err);
    if (exchange->phase == PHASE_BODY && !request->reply.status) {
        exchange->phase = PHASE_HANDLING;
        /* The reply to a change is small, and must go out whatever memory is left. */
        if (strcmp(request->route->method, "GET") == 0 && (request->route->blocks || request->caller.client))
            request->reply.body.reservation = &request->reservation;
        if (!request->route->blocks)
            request->resume_with = request->route->handle;
        else if (exchange_go_off_loop(exchange, call_route))
            return MHD_YES;
        else
            reply_too_busy(request);
    }
    exchange->connection->waiting_since_ms = 0;
    while (request->resume_with) {
        exchange->woke_early = false;
        exchange->in_handler = true;
        call(exchange, request->resume_with);
        exchange->in_handler = false;
        if (request->resume_with && !exchange->woke_early) {
            exchange->connection->waiting_since_ms = exchange->was_given_up ? 0 : clock_steady_ms();
            suspend(exchange);
            return MHD_YES;
        }
    }
    if (exchange->was_given_up) {
        request->reply.status = 503; /* for the access log */
        return MHD_NO;
    }
    exchange->clients_turn_ms = 0;
    return respond(exchange);
}

enum MHD_Result exchange_step(void *unused, struct MHD_Connection *mhd, const char *url, const char *method,
                              const char *version, const char *data, size_t *data_size, void **state)
{
    (void)unused;
    struct exchange *exchange = *state;
    if (!exchange) {
        *state = exchange = new_exchange(mhd, method);
        if (!examine_head(exchange, url, version))
            return MHD_YES;
    }
    if (exchange->phase == PHASE_HEAD)
        return begin_body(exchange);
    if (exchange->phase == PHASE_REPLYING)
        return MHD_NO; /* it has been told that it was too slow */
    struct slice piece = {data, *data_size};
    *data_size = 0;
    return piece.len ? take_body(exchange, piece) : handle(exchange);
}

void exchange_time_out(struct connection *connection)
{
    struct exchange *exchange = connection->exchange;
    if (!exchange && connection->is_fresh)
        respond_to_silent_connection(connection);
    if (!exchange || exchange->phase != PHASE_BODY)
        return;
    reply_problem(&exchange->request, PROBLEM_TOO_SLOW,
                  "the body arrived too slowly for limits.body_timeout and limits.body_rate", NULL);
    respond_out_of_turn(exchange);
}

void exchange_give_up(struct connection *connection, int64_t now_ms)
{
    if (!connection->waiting_since_ms || now_ms - connection->waiting_since_ms < GIVE_UP_AFTER_MS ||
        !stall_any())
        return;
    connection->waiting_since_ms = 0;
    connection->exchange->was_given_up = true;
    respond_to_stalled_connection(connection);
}

void exchange_end(void *unused, struct MHD_Connection *mhd, void **state, enum MHD_RequestTerminationCode how)
{
    (void)unused, (void)mhd;
    struct exchange *exchange = *state;
    if (!exchange)
        return;
    *state = NULL;
    struct request *request = &exchange->request;
    struct connection *connection = exchange->connection;
    struct stream *stream = request->reply.stream;
    if (stream && stream->end && !exchange->is_head)
        stream->end(stream, how == MHD_REQUEST_TERMINATED_COMPLETED_OK && !exchange->stream_failed);
    access_log(exchange);

    /* The library closes a silent connection first; this is for one that sends its next headers by drips. */
    connection->deadline_ms =
        clock_steady_ms() + limits_of(connection)->idle_timeout_ms + limits_of(connection)->header_timeout_ms;
    connection->exchange = NULL;
    connection->waiting_since_ms = 0;
    seat_release(&connection->seat);
    arena_release(&request->arena);
    buf_release(&request->body);
    buf_release(&request->reply.body);
    buf_release(&exchange->chunk);
    catalog_release(&request->catalog);
    free(exchange);
}
