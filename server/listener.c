#include "server/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "server/exchange.h"
#include "server/respond.h"

/* Descriptors that connections may not take, so that those who are connected can still be served. */
enum { RESERVED_DESCRIPTORS = 512 };

struct listener {
    int fd, stop_fd;
    int spare_fd; /* given up for a moment to turn a client away when none is left */
    char address[NI_MAXHOST + NI_MAXSERV + 3];
    bool is_loopback;

    const struct site *site;
    struct loop **loops;
    size_t loop_count;
    struct seats seats;
    pthread_t thread;
    bool accepting;
    int64_t next_complaint_ms;
};

static void addresses_release(struct addrinfo **found)
{
    if (*found)
        freeaddrinfo(*found);
}

static bool resolve(const char *address, struct addrinfo **found, struct error *err)
{
    const char *colon = strrchr(address, ':');
    int64_t port;
    if (!colon || !slice_to_int(slice_of(colon + 1), &port) || port < 0 || port > UINT16_MAX)
        return fail(err, ERROR_CONFIG, "\"%s\" is not an address such as 127.0.0.1:8080 or [::]:8080",
                    address);
    struct slice host = {address, (size_t)(colon - address)};
    if (slice_starts_with(host, SLICE("[")) && slice_ends_with(host, SLICE("]")))
        host = (struct slice){host.ptr + 1, host.len - 2};
    SCOPED(heap_release) char *name = must_printf("%.*s", SLICE_ARG(host));
    struct addrinfo hints = {.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    int status = getaddrinfo(*name ? name : NULL, colon + 1, &hints, found);
    return status == 0 || fail(err, ERROR_CONFIG, "cannot listen on %s: %s", address, gai_strerror(status));
}

bool listener_check(const char *address, struct error *err)
{
    SCOPED(addresses_release) struct addrinfo *found = NULL;
    return resolve(address, &found, err);
}

struct listener *listener_open(const char *address, struct error *err)
{
    SCOPED(addresses_release) struct addrinfo *found = NULL;
    if (!resolve(address, &found, err))
        return NULL;
    int fd = socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    const int on = 1;
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) < 0 ||
        bind(fd, found->ai_addr, found->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0) {
        fail(err, ERROR_CONFIG, "cannot listen on %s: %m", address);
        fd_release(&fd);
        return NULL;
    }
    struct listener *listener = must_alloc(sizeof *listener);
    *listener = (struct listener){fd, eventfd(0, EFD_CLOEXEC), eventfd(0, EFD_CLOEXEC)};
    struct sockaddr_storage bound = {0};
    socklen_t length = sizeof bound;
    char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
    getsockname(listener->fd, (struct sockaddr *)&bound, &length);
    getnameinfo((struct sockaddr *)&bound, length, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(listener->address, sizeof listener->address, bound.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s",
             host, port);
    listener->is_loopback = slice_starts_with(slice_of(host), SLICE("127.")) || strcmp(host, "::1") == 0;
    return listener;
}

const char *listener_address(const struct listener *listener)
{
    return listener->address;
}

bool listener_is_loopback(const struct listener *listener)
{
    return listener->is_loopback;
}

static void turn_away(struct listener *listener, int fd, const char *why)
{
    if (!listener->site->tls) {
        respond_without_request(&(struct connection){listener->site, .fd = fd}, PROBLEM_UNAVAILABLE, why);
        shutdown(fd, SHUT_WR);
        recv(fd, NULL, INT32_MAX,
             MSG_TRUNC | MSG_DONTWAIT); /* unread input would turn the close into a reset */
    }
    close(fd);
    int64_t now = clock_steady_ms();
    if (now >= listener->next_complaint_ms) {
        listener->next_complaint_ms = now + SECOND_MS;
        log_event(LOG_WARNING, "connection_refused", LOG_TEXT("message", why));
    }
}

/* In a burst the loops lag, with connections yet to take in or to close. The choice of who gives way waits
 * for them, or it would fall on the few that they had before. */
static bool make_room(struct listener *listener)
{
    enum { MAX_WAIT_MS = 1000 };
    struct seats *seats = &listener->seats;
    size_t limit = seats->requests.limit;
    size_t max_lag = limit / 4 < SEATS_MAX_LEAVING ? limit / 4 : SEATS_MAX_LEAVING - 1;
    for (int waited_ms = 0; waited_ms < MAX_WAIT_MS; waited_ms++) {
        size_t count = 0;
        for (size_t i = 0; i < listener->loop_count; i++)
            count += loop_connections(listener->loops[i]);
        if (count < limit)
            return true;
        if (count <= seats->seated + max_lag)
            return seats_displace(seats);
        poll(NULL, 0, 1);
    }
    return false;
}

/* To the least busy loop. Left to the kernel, a few long-lived clients often all land on one. */
static void deal(struct listener *listener, const struct arrival *arrival)
{
    if (!make_room(listener)) {
        turn_away(listener, arrival->fd, "there are as many connections as limits.connections allows");
        return;
    }
    struct loop *idlest = listener->loops[0];
    for (size_t i = 1; i < listener->loop_count; i++)
        if (loop_connections(listener->loops[i]) < loop_connections(idlest))
            idlest = listener->loops[i];
    loop_adopt(idlest, arrival);
}

/* False when nobody is waiting, or nothing can be done for them now. */
static bool accept_one(struct listener *listener)
{
    struct arrival arrival = {.address_length = sizeof arrival.address};
    arrival.fd = accept4(listener->fd, (struct sockaddr *)&arrival.address, &arrival.address_length,
                         SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (arrival.fd >= 0) {
        deal(listener, &arrival);
        return true;
    }
    if (errno != EMFILE && errno != ENFILE)
        return errno == ECONNABORTED || errno == EINTR;
    fd_release(&listener->spare_fd);
    int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0)
        turn_away(listener, fd, "the gateway has no file descriptors left");
    listener->spare_fd = eventfd(0, EFD_CLOEXEC);
    return fd >= 0;
}

static void *accept_all(void *context)
{
    enum { TURN_OF_ACCEPTS = SOMAXCONN, PAUSE_MS = 10 };
    struct listener *listener = context;
    struct pollfd watched[] = {{listener->stop_fd, POLLIN}, {listener->fd, POLLIN}};
    while (!watched[0].revents) {
        poll(watched, COUNT_OF(watched), -1);
        /* Also on the last turn: those in the backlog believe that they are connected. */
        int accepted = 0;
        while (accepted < TURN_OF_ACCEPTS && accept_one(listener))
            accepted++;
        if (!accepted)
            poll(watched, 1, PAUSE_MS); /* accept is failing, and would at once again */
    }
    return NULL;
}

static size_t allow_connections(size_t wanted)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) < 0)
        return wanted;
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    size_t room = files.rlim_cur > 2 * RESERVED_DESCRIPTORS ? files.rlim_cur - RESERVED_DESCRIPTORS
                                                            : files.rlim_cur / 2;
    if (room < wanted)
        log_event(LOG_WARNING, "connections_limited", LOG_NUMBER("connections", room),
                  LOG_TEXT("message", "the limit on open files is too low for limits.connections"));
    return room < wanted ? room : wanted;
}

bool listener_start(struct listener *listener, const struct site *site, size_t count, struct error *err)
{
    listener->site = site;
    listener->seats.requests.limit =
        allow_connections((size_t)site->app->gateway->settings->limits.connections);
    listener->loops = must_alloc(count * sizeof(struct loop *));
    for (; listener->loop_count < count; listener->loop_count++)
        if (!(listener->loops[listener->loop_count] =
                  loop_start(site, &exchange_events, &listener->seats, err)))
            return false;
    listener->thread = thread_start("accept", accept_all, listener);
    listener->accepting = true;
    return true;
}

/* Closing the socket resets whoever the kernel has connected since the last accept, and a balancer cannot
 * know that such a request was never read. So new handshakes are dropped first, and their next try is
 * refused. */
static void stop_handshakes(const struct listener *listener)
{
    enum { TCP_FLAGS_AT = 13, ROUND_TRIP_MS = 50 };
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, TCP_FLAGS_AT),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, TH_SYN, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, 0),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
    };
    struct sock_fprog filter = {COUNT_OF(steps), steps};
    if (setsockopt(listener->fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) == 0)
        poll(NULL, 0, listener->is_loopback ? 1 : ROUND_TRIP_MS); /* for those that have begun */
}

void listener_release(struct listener **reference)
{
    struct listener *listener = *reference;
    *reference = NULL;
    if (!listener)
        return;
    if (listener->accepting) {
        stop_handshakes(listener);
        eventfd_write(listener->stop_fd, 1);
        pthread_join(listener->thread, NULL);
    }
    fd_release(&listener->fd);
    for (size_t i = 0; i < listener->loop_count; i++)
        loop_wind_down(listener->loops[i]);
    for (size_t i = 0; i < listener->loop_count; i++)
        loop_join(listener->loops[i]);
    fd_release(&listener->stop_fd);
    fd_release(&listener->spare_fd);
    free(listener->loops);
    free(listener);
}
