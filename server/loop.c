/* libmicrohttpd's own polling thread stalls when exactly 128 events are ready, so the waiting is done here.
 */
#include "server/loop.h"

#include <errno.h>
#include <fcntl.h>
#include <microhttpd.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

#include "lib/base/clock.h"
#include "server/tls.h"

enum {
    SWEEP_MS = 100, /* how often deadlines are looked at */
    STREAM_SEND_BYTES = 64 << 10,
    MAX_CORKED_BYTES = 2048,
    MAX_QUIET_TURNS = 4,
    HOLD_MS = 10,
    MAX_HELD = 256,
    MAX_LINGERING = 64,
    LINGER_MS = 30000,
    LAST_CALL_MS = 250,   /* once stopping, for requests that are already on the wire */
    LAST_BYTE_MS = 20000, /* once stopping, for clients that are slow to send or to read */
};

enum { WATCH_DAEMON, WATCH_WAKE, WATCH_LINGERING };

struct loop {
    const struct site *site;
    const struct http_events *events;
    struct seats *seats;
    struct MHD_Daemon *daemon;
    pthread_t thread;
    int wake_fd;
    atomic_size_t connection_count;
    _Atomic int64_t stopping_since_ms;

    pthread_mutex_t mutex; /* for these two, which other threads add to */
    struct connection *woken;
    struct buf arrivals;
    atomic_bool has_mail;

    LIST_HEAD(, connection) connections;
    struct pollfd watched[WATCH_LINGERING + MAX_LINGERING];
    int64_t linger_until_ms[WATCH_LINGERING + MAX_LINGERING];
    size_t watched_count;
    int64_t now_ms, next_sweep_ms;
    size_t held_count;
    unsigned quiet_turns; /* in a row, in which no request moved on */
};

static _Thread_local const struct loop *current_loop;

bool connection_is_on_this_thread(const struct connection *connection)
{
    return connection->loop == current_loop;
}

/* With the mutex held, so that the loop cannot end in between. One ring serves all that piles up. */
static void ring(struct loop *loop)
{
    if (!atomic_exchange(&loop->has_mail, true))
        eventfd_write(loop->wake_fd, 1);
}

void connection_suspend(struct connection *connection)
{
    connection->deadline_ms = 0;
    MHD_suspend_connection(connection->mhd);
}

/* To suspend and resume costs the library three system calls. If it is given no reply, it asks again on each
 * turn instead, which costs less until the turns or the connections are many. */
void connection_hold(struct connection *connection)
{
    struct loop *loop = connection->loop;
    if (connection->mhd && loop->held_count >= MAX_HELD) {
        connection_suspend(connection);
        return;
    }
    connection->deadline_ms = 0;
    connection->held_until_ms = loop->now_ms + HOLD_MS;
    loop->held_count++;
}

static void end_hold(struct connection *connection)
{
    connection->held_until_ms = 0;
    connection->is_woken = false;
    connection->loop->held_count--;
}

void connection_resume(struct connection *connection)
{
    struct loop *loop = connection->loop;
    LOCKED(&loop->mutex);
    connection->next_woken = loop->woken;
    loop->woken = connection;
    ring(loop);
}

void loop_adopt(struct loop *loop, const struct arrival *arrival)
{
    LOCKED(&loop->mutex);
    buf_add(&loop->arrivals, (struct slice){(const char *)arrival, sizeof *arrival});
    if (loop->arrivals.failed)
        close(arrival->fd);
    else
        loop->connection_count++;
    ring(loop);
}

size_t loop_connections(const struct loop *loop)
{
    return loop->connection_count;
}

void connection_linger(struct connection *connection)
{
    if (connection->lingering_fd < 0)
        connection->lingering_fd = fcntl(connection->fd, F_DUPFD_CLOEXEC, 0);
}

static void drain_lingering(struct loop *loop, int64_t now)
{
    enum { DISCARD_BYTES = 1 << 20 };
    for (size_t i = loop->watched_count; i-- > WATCH_LINGERING;) {
        struct pollfd *socket = &loop->watched[i];
        bool open = true;
        if (socket->revents) {
            ssize_t discarded = recv(socket->fd, NULL, DISCARD_BYTES, MSG_TRUNC | MSG_DONTWAIT);
            open = discarded > 0 || (discarded < 0 && errno == EAGAIN);
        }
        if (open && now < loop->linger_until_ms[i])
            continue;
        close(socket->fd);
        *socket = loop->watched[--loop->watched_count];
        loop->linger_until_ms[i] = loop->linger_until_ms[loop->watched_count];
    }
}

static gnutls_session_t tls_session(const struct connection *connection)
{
    return MHD_get_connection_info(connection->mhd, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session;
}

const struct client_certificate *connection_certificate(struct connection *connection)
{
    return connection->tls_peer ? tls_peer_certificate(connection->tls_peer) : NULL;
}

static void free_connection(struct connection *connection)
{
    LIST_REMOVE(connection, link);
    connection->loop->connection_count--;
    tls_peer_free(connection->tls_peer);
    free(connection);
}

/* For one that is held, woken and closed, in either order. */
static void step_without_client(struct connection *connection)
{
    const struct http_events *events = connection->loop->events;
    end_hold(connection);
    if (events->step(connection->exchange, SLICE("")))
        return;
    events->end(connection->exchange, false);
    free_connection(connection);
}

static void on_connection(void *context, struct MHD_Connection *mhd, void **state,
                          enum MHD_ConnectionNotificationCode event)
{
    struct loop *loop = context;
    struct connection *connection = *state;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        *state = connection = must_alloc(sizeof *connection);
        *connection = (struct connection){
            .site = loop->site,
            .peer = MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr,
            .fd = MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
            .is_fresh = true,
            .loop = loop,
            .mhd = mhd,
            .lingering_fd = -1};
        connection->deadline_ms =
            clock_steady_ms() + loop->site->app->gateway->settings->limits.header_timeout_ms;
        LIST_INSERT_HEAD(&loop->connections, connection, link);
        seat_enter(&connection->seat, loop->seats, connection->fd, connection->peer);
        if (loop->site->tls)
            connection->tls_peer = tls_peer_new(loop->site->tls, tls_session(connection));
        loop->connection_count++;
        return;
    }
    seat_leave(&connection->seat);
    int fd = connection->lingering_fd;
    if (fd >= 0 && loop->watched_count < COUNT_OF(loop->watched) && shutdown(fd, SHUT_WR) == 0) {
        loop->linger_until_ms[loop->watched_count] = clock_steady_ms() + LINGER_MS;
        loop->watched[loop->watched_count++] = (struct pollfd){fd, POLLIN};
    } else {
        fd_release(&fd);
    }
    connection->mhd = NULL;
    if (!connection->held_until_ms)
        free_connection(connection);
    else if (connection->is_woken)
        step_without_client(connection);
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *mhd, const char *url,
                                  const char *method, const char *version, const char *data,
                                  size_t *data_size, void **state)
{
    struct loop *loop = context;
    struct connection *connection = *state;
    if (connection && connection->is_woken)
        end_hold(connection);
    if (connection && connection->held_until_ms) {
        if (loop->now_ms >= connection->held_until_ms) {
            end_hold(connection);
            connection_suspend(connection);
        }
        return MHD_YES;
    }
    loop->quiet_turns = 0;
    if (connection) {
        struct slice piece = {data, *data_size};
        *data_size = 0;
        return loop->events->step(connection->exchange, piece) ? MHD_YES : MHD_NO;
    }
    *state = connection = MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    connection->is_fresh = false;
    struct request_line line = {method, url, strcmp(version, MHD_HTTP_VERSION_1_0) == 0};
    return loop->events->begin(connection, &line) ? MHD_YES : MHD_NO;
}

static bool uncork(struct connection *connection)
{
    connection->is_corked = false;
    if (gnutls_record_uncork(tls_session(connection), 0) < 0) {
        shutdown(connection->fd, SHUT_RDWR);
        return false;
    }
    /* The library leaves TCP_CORK on, and pushes its own writes out in this way too. */
    setsockopt(connection->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return true;
}

static void on_request_end(void *context, struct MHD_Connection *mhd, void **state,
                           enum MHD_RequestTerminationCode how)
{
    (void)mhd;
    const struct loop *loop = context;
    struct connection *connection = *state;
    *state = NULL;
    if (!connection || connection->held_until_ms)
        return;
    bool is_sent = !connection->is_corked || uncork(connection);
    loop->events->end(connection->exchange, is_sent && how == MHD_REQUEST_TERMINATED_COMPLETED_OK);
}

static const char no_value[] = "";

static enum MHD_Result add_field(void *context, enum MHD_ValueKind kind, const char *name, const char *value)
{
    (void)kind;
    struct fields *fields = context;
    fields->items[fields->count++] = (struct field){name, value ? value : no_value};
    return MHD_YES;
}

static struct fields read_fields(struct connection *connection, struct arena *arena, enum MHD_ValueKind kind)
{
    int count = MHD_get_connection_values(connection->mhd, kind, NULL, NULL);
    struct fields fields = {0};
    if (count > 0) {
        fields.items = arena_alloc(arena, (size_t)count * sizeof *fields.items);
        MHD_get_connection_values(connection->mhd, kind, add_field, &fields);
    }
    return fields;
}

bool connection_read_head(struct connection *connection, struct request *request, struct error *err)
{
    request->headers = read_fields(connection, &request->arena, MHD_HEADER_KIND);
    request->query = read_fields(connection, &request->arena, MHD_GET_ARGUMENT_KIND);
    /* Older versions of the library add a folded line to the name, and so move it past the value. */
    for (size_t i = 0; i < request->headers.count; i++) {
        const struct field *header = &request->headers.items[i];
        if (header->value != no_value && (uintptr_t)header->value < (uintptr_t)header->name)
            return fail(err, ERROR_INVALID, "a header is folded over several lines; send each on one");
    }
    return true;
}

static ssize_t on_stream(void *context, uint64_t offset, char *into, size_t room)
{
    const struct connection *connection = context;
    connection->loop->quiet_turns = 0;
    ssize_t size = connection->loop->events->read_stream(connection->exchange, offset, into, room);
    return size < 0 ? MHD_CONTENT_READER_END_WITH_ERROR : size;
}

/* Under TLS the library writes the head and the body apart. A small reply is held until the request's end,
 * and then goes as one record, in a write that cannot block as nothing is queued before it. */
static void cork_if_small(struct connection *connection, const struct reply *reply)
{
    int queued = 1;
    if (!connection->site->tls || reply->stream || reply->body.len > MAX_CORKED_BYTES ||
        ioctl(connection->fd, TIOCOUTQ, &queued) < 0 || queued)
        return;
    gnutls_record_cork(tls_session(connection));
    connection->is_corked = true;
}

bool connection_reply(struct connection *connection, const struct reply *reply)
{
    if (!connection->mhd)
        return false;
    struct MHD_Response *response =
        reply->stream
            ? MHD_create_response_from_callback(reply->stream->size, STREAM_SEND_BYTES, on_stream, connection,
                                                NULL)
            : MHD_create_response_from_buffer(reply->body.len, reply->body.ptr, MHD_RESPMEM_PERSISTENT);
    if (!response)
        return false;
    for (size_t i = 0; i < reply->header_count; i++)
        MHD_add_response_header(response, reply->headers[i].name, reply->headers[i].value);
    cork_if_small(connection, reply);
    bool queued = MHD_queue_response(connection->mhd, reply->status, response) == MHD_YES;
    MHD_destroy_response(response);
    return queued;
}

/* The reply is small and nothing is queued before it, so one write that does not wait takes it whole. */
void connection_write(const struct connection *connection, struct slice text)
{
    if (connection->site->tls)
        gnutls_record_send(tls_session(connection), text.ptr, text.len);
    else
        send(connection->fd, text.ptr, text.len, MSG_DONTWAIT);
}

const char *status_phrase(unsigned status)
{
    return MHD_get_reason_phrase_for(status);
}

static void wake(struct connection *connection)
{
    if (!connection->held_until_ms)
        MHD_resume_connection(connection->mhd);
    else if (connection->mhd)
        connection->is_woken = true;
    else
        step_without_client(connection);
}

static void read_mail(struct loop *loop)
{
    SCOPED(buf_release) struct buf mail = {0};
    struct connection *woken;
    {
        LOCKED(&loop->mutex);
        eventfd_read(loop->wake_fd, &(eventfd_t){0});
        loop->has_mail = false;
        woken = loop->woken;
        mail = loop->arrivals;
        loop->woken = NULL;
        loop->arrivals = (struct buf){0};
    }
    for (struct connection *next; woken; woken = next) {
        next = woken->next_woken;
        wake(woken);
    }
    const struct arrival *arrivals = (const struct arrival *)(void *)mail.ptr;
    for (size_t i = 0; i < mail.len / sizeof *arrivals; i++) {
        MHD_add_connection(loop->daemon, arrivals[i].fd, (const struct sockaddr *)&arrivals[i].address,
                           arrivals[i].address_length);
        loop->connection_count--; /* on_connection() has counted it, if it was taken */
    }
}

/* The library's own timeout is only for silence, and one byte a second would outlast it. */
static void cut_off_slow_clients(struct loop *loop, int64_t now)
{
    int64_t stopping_since = loop->stopping_since_ms;
    bool out_of_time = stopping_since && now > stopping_since + LAST_BYTE_MS;
    loop->next_sweep_ms = now + SWEEP_MS;
    struct connection *connection;
    LIST_FOREACH (connection, &loop->connections, link) {
        if (!connection->mhd)
            continue;
        bool is_late = connection->deadline_ms && (now >= connection->deadline_ms || out_of_time);
        loop->events->tick(connection, now, is_late);
        if (is_late) {
            connection->deadline_ms = 0;
            shutdown(connection->fd, SHUT_RDWR);
        }
    }
}

static bool is_finished(const struct loop *loop, int64_t now)
{
    int64_t stopping_since = loop->stopping_since_ms;
    if (!stopping_since || (loop->connection_count && now < stopping_since + LAST_CALL_MS) || loop->has_mail)
        return false;
    const struct connection *connection;
    LIST_FOREACH (connection, &loop->connections, link)
        if (connection->exchange)
            return false;
    return true;
}

static int time_to_wait_ms(const struct loop *loop)
{
    MHD_UNSIGNED_LONG_LONG wanted = SWEEP_MS;
    bool has_timeout = MHD_get_timeout(loop->daemon, &wanted) == MHD_YES;
    if (!has_timeout && LIST_EMPTY(&loop->connections) && loop->watched_count == WATCH_LINGERING &&
        !loop->stopping_since_ms)
        return -1;
    /* The library asks for no wait for as long as a connection is held or a TLS handshake is open. Bytes that
     * come still end the wait. */
    if (!wanted &&
        (loop->held_count ? loop->quiet_turns > 0 : loop->site->tls && loop->quiet_turns > MAX_QUIET_TURNS))
        return 1;
    return wanted < SWEEP_MS ? (int)wanted : SWEEP_MS;
}

static void *run(void *context)
{
    struct loop *loop = context;
    current_loop = loop;
    for (int64_t now = 0; !is_finished(loop, now);) {
        int wait_ms = loop->has_mail ? 0 : time_to_wait_ms(loop);
        if (wait_ms || loop->watched_count > WATCH_LINGERING)
            poll(loop->watched, loop->watched_count, wait_ms);
        loop->now_ms = now = clock_steady_ms();
        drain_lingering(loop, now);
        if (loop->has_mail)
            read_mail(loop);
        if (now >= loop->next_sweep_ms)
            cut_off_slow_clients(loop, now);
        loop->quiet_turns++;
        MHD_run(loop->daemon); /* last, because a resume by itself wakes nothing */
    }
    return NULL;
}

/* Paths are decoded after routing, so that %2F and %00 mean what they say. */
static size_t leave_escaped(void *context, struct MHD_Connection *mhd, char *text)
{
    (void)context, (void)mhd;
    return strlen(text);
}

struct loop *loop_start(const struct site *site, const struct http_events *events, struct seats *seats,
                        struct error *err)
{
    const struct limits *limits = &site->app->gateway->settings->limits;
    const struct MHD_OptionItem tls_options[] = {
        {site->tls ? MHD_OPTION_HTTPS_PRIORITIES : MHD_OPTION_END, 0, TLS_PRIORITIES},
        {MHD_OPTION_HTTPS_CERT_CALLBACK2, 0, (void *)tls_supply_pair},
        {MHD_OPTION_END}};
    struct loop *loop = must_alloc(sizeof *loop);
    loop->site = site;
    loop->events = events;
    loop->seats = seats;
    loop->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    // clang-format off
    loop->daemon = loop->wake_fd < 0 ? NULL : MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_NO_LISTEN_SOCKET | (site->tls ? MHD_USE_TLS : 0),
        0, NULL, NULL, on_request, loop,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)limits->connections + SEATS_MAX_LEAVING,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)(limits->idle_timeout_ms / SECOND_MS),
        MHD_OPTION_NOTIFY_COMPLETED, on_request_end, loop,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, loop,
        MHD_OPTION_UNESCAPE_CALLBACK, leave_escaped, NULL,
        MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1,
        MHD_OPTION_ARRAY, tls_options,
        MHD_OPTION_END);
    // clang-format on
    if (!loop->daemon) {
        fail(err, ERROR_UNAVAILABLE, "cannot start the HTTP server: %m");
        fd_release(&loop->wake_fd);
        free(loop);
        return NULL;
    }
    loop->watched[WATCH_DAEMON] =
        (struct pollfd){MHD_get_daemon_info(loop->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, POLLIN};
    loop->watched[WATCH_WAKE] = (struct pollfd){loop->wake_fd, POLLIN};
    loop->watched_count = WATCH_LINGERING;
    loop->thread = thread_start("loop", run, loop);
    return loop;
}

void loop_wind_down(struct loop *loop)
{
    LOCKED(&loop->mutex);
    loop->stopping_since_ms = clock_steady_ms();
    ring(loop);
}

void loop_join(struct loop *loop)
{
    pthread_join(loop->thread, NULL);
    MHD_stop_daemon(loop->daemon);
    for (size_t i = WATCH_WAKE; i < loop->watched_count; i++)
        close(loop->watched[i].fd);
    buf_release(&loop->arrivals);
    free(loop);
}
