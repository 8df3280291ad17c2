/* libmicrohttpd's own polling thread stalls when exactly 128 events are ready, so the waiting is done here.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "lib/base/clock.h"
#include "server/exchange.h"
#include "server/tls.h"

enum {
    SWEEP_MS = 100, /* how often deadlines are looked at */
    MAX_LINGERING = 64,
    LINGER_MS = 30000,
    LAST_CALL_MS = 250,   /* once stopping, for requests that are already on the wire */
    LAST_BYTE_MS = 20000, /* once stopping, for clients that are slow to send or to read */
};

enum { WATCH_DAEMON, WATCH_WAKE, WATCH_LINGERING };

struct loop {
    const struct site *site;
    struct crowd *crowd;
    struct MHD_Daemon *daemon;
    pthread_t thread;
    int wake_fd;
    atomic_size_t connection_count;
    _Atomic int64_t stopping_since_ms;

    pthread_mutex_t mutex; /* for these two, which other threads add to */
    struct exchange *woken;
    struct buf newcomers;
    atomic_bool has_mail;

    struct connection *connections;
    struct pollfd watched[WATCH_LINGERING + MAX_LINGERING];
    int64_t linger_until_ms[WATCH_LINGERING + MAX_LINGERING];
    size_t watched_count;
    int64_t next_sweep_ms;
};

static _Thread_local const struct loop *current_loop;

bool loop_is_current(const struct loop *loop)
{
    return loop == current_loop;
}

/* With the mutex held, so that the loop cannot end in between. One ring serves all that piles up. */
static void ring(struct loop *loop)
{
    if (!atomic_exchange(&loop->has_mail, true))
        eventfd_write(loop->wake_fd, 1);
}

void loop_wake(struct loop *loop, struct exchange *exchange)
{
    LOCKED(&loop->mutex);
    exchange->next_woken = loop->woken;
    loop->woken = exchange;
    ring(loop);
}

void loop_adopt(struct loop *loop, const struct newcomer *newcomer)
{
    LOCKED(&loop->mutex);
    buf_add(&loop->newcomers, (struct slice){(const char *)newcomer, sizeof *newcomer});
    if (loop->newcomers.failed)
        close(newcomer->fd);
    else
        loop->connection_count++;
    ring(loop);
}

size_t loop_connections(const struct loop *loop)
{
    return loop->connection_count;
}

int connection_fd(const struct connection *connection)
{
    return MHD_get_connection_info(connection->mhd, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

void connection_linger(struct connection *connection)
{
    if (connection->lingering_fd < 0)
        connection->lingering_fd = fcntl(connection_fd(connection), F_DUPFD_CLOEXEC, 0);
}

static void start_lingering(struct loop *loop, int fd)
{
    if (loop->watched_count == COUNT_OF(loop->watched) || shutdown(fd, SHUT_WR) < 0) {
        close(fd);
        return;
    }
    loop->linger_until_ms[loop->watched_count] = clock_steady_ms() + LINGER_MS;
    loop->watched[loop->watched_count++] = (struct pollfd){fd, POLLIN};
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

static void on_connection(void *context, struct MHD_Connection *mhd, void **state,
                          enum MHD_ConnectionNotificationCode event)
{
    struct loop *loop = context;
    struct connection *connection = *state;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        *state = connection = must_alloc(sizeof *connection);
        *connection = (struct connection){
            loop, loop->site, mhd, .next = loop->connections, .is_fresh = true, .lingering_fd = -1};
        connection->deadline_ms =
            clock_steady_ms() + loop->site->app->gateway->settings->limits.header_timeout_ms;
        if (connection->next)
            connection->next->previous = connection;
        loop->connections = connection;
        seat_enter(&connection->seat, loop->crowd, connection_fd(connection),
                   MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr);
        loop->connection_count++;
        return;
    }
    *(connection->previous ? &connection->previous->next : &loop->connections) = connection->next;
    if (connection->next)
        connection->next->previous = connection->previous;
    seat_leave(&connection->seat);
    if (connection->lingering_fd >= 0)
        start_lingering(loop, connection->lingering_fd);
    loop->connection_count--;
    free(connection);
}

static void read_mail(struct loop *loop)
{
    SCOPED(buf_release) struct buf arrivals = {0};
    struct exchange *woken;
    {
        LOCKED(&loop->mutex);
        eventfd_read(loop->wake_fd, &(eventfd_t){0});
        loop->has_mail = false;
        woken = loop->woken;
        arrivals = loop->newcomers;
        loop->woken = NULL;
        loop->newcomers = (struct buf){0};
    }
    for (; woken; woken = woken->next_woken)
        MHD_resume_connection(woken->connection->mhd);
    const struct newcomer *newcomers = (const struct newcomer *)(void *)arrivals.ptr;
    for (size_t i = 0; i < arrivals.len / sizeof *newcomers; i++) {
        MHD_add_connection(loop->daemon, newcomers[i].fd, (const struct sockaddr *)&newcomers[i].address,
                           newcomers[i].address_length);
        loop->connection_count--; /* on_connection() has counted it, if it was taken */
    }
}

/* The library's own timeout is only for silence, and one byte a second would outlast it. */
static void cut_off_slow_clients(struct loop *loop, int64_t now)
{
    int64_t stopping_since = loop->stopping_since_ms;
    bool out_of_time = stopping_since && now > stopping_since + LAST_BYTE_MS;
    loop->next_sweep_ms = now + SWEEP_MS;
    for (struct connection *connection = loop->connections; connection; connection = connection->next) {
        exchange_give_up(connection, now);
        if (connection->deadline_ms && (now >= connection->deadline_ms || out_of_time)) {
            exchange_time_out(connection);
            connection->deadline_ms = 0;
            shutdown(connection_fd(connection), SHUT_RDWR);
        }
    }
}

static bool is_finished(const struct loop *loop, int64_t now)
{
    int64_t stopping_since = loop->stopping_since_ms;
    if (!stopping_since || (loop->connection_count && now < stopping_since + LAST_CALL_MS) || loop->has_mail)
        return false;
    for (const struct connection *connection = loop->connections; connection; connection = connection->next)
        if (connection->exchange)
            return false;
    return true;
}

static int time_to_wait_ms(const struct loop *loop)
{
    MHD_UNSIGNED_LONG_LONG wanted = SWEEP_MS;
    bool has_timeout = MHD_get_timeout(loop->daemon, &wanted) == MHD_YES;
    if (!has_timeout && !loop->connections && loop->watched_count == WATCH_LINGERING &&
        !loop->stopping_since_ms)
        return -1;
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
        now = clock_steady_ms();
        drain_lingering(loop, now);
        if (loop->has_mail)
            read_mail(loop);
        if (now >= loop->next_sweep_ms)
            cut_off_slow_clients(loop, now);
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

struct loop *loop_start(const struct site *site, struct crowd *crowd, struct error *err)
{
    const struct limits *limits = &site->app->gateway->settings->limits;
    static const struct MHD_OptionItem no_options[] = {{MHD_OPTION_END, 0, NULL}};
    struct loop *loop = must_alloc(sizeof *loop);
    loop->site = site;
    loop->crowd = crowd;
    loop->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    // clang-format off
    loop->daemon = loop->wake_fd < 0 ? NULL : MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_NO_LISTEN_SOCKET | (site->tls ? MHD_USE_TLS : 0),
        0, NULL, NULL, exchange_step, NULL,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)limits->connections + CROWD_MAX_LEAVING,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)(limits->idle_timeout_ms / SECOND_MS),
        MHD_OPTION_NOTIFY_COMPLETED, exchange_end, NULL,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, loop,
        MHD_OPTION_UNESCAPE_CALLBACK, leave_escaped, NULL,
        MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1,
        MHD_OPTION_ARRAY, site->tls ? tls_daemon_options(site->tls) : no_options,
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
    buf_release(&loop->newcomers);
    free(loop);
}
