/* One thread that serves many connections, and never waits for anything else. It is all that knows
 * libmicrohttpd. Threads: the loop's own, except where a call says otherwise. */
#pragma once

#include <sys/socket.h>

#include "handlers/handler.h"
#include "server/seats.h"

/* What a listener serves. */
struct site {
    struct app *app;
    const struct route *routes;
    struct tls *tls; /* NULL for plain HTTP */
};

struct arrival {
    int fd;
    struct sockaddr_storage address;
    socklen_t address_length;
};

struct connection {
    const struct site *site;
    const struct sockaddr *peer;
    int fd;
    struct seat seat;
    struct exchange *exchange; /* NULL between requests */
    int64_t deadline_ms;       /* 0 while it is our turn and not the client's */
    bool is_fresh;             /* no request has come on it yet */

    /* The loop's own. */
    struct loop *loop;
    struct MHD_Connection *mhd; /* NULL once a held connection has closed */
    struct tls_peer *tls_peer;
    LIST_ENTRY(connection) link;
    struct connection *next_woken;
    int lingering_fd; /* -1 if there is none */
    bool is_corked;
    int64_t held_until_ms; /* 0 unless it is held */
    bool is_woken;         /* while held: its step() is due */
};

struct request_line {
    const char *method, *url; /* the URL is still encoded, and has no query */
    bool is_http_1_0;
};

/* What a loop tells of each connection. A false result closes it. */
struct http_events {
    /* The head is in. It must set the connection's `exchange`, and end() must clear that. */
    bool (*begin)(struct connection *connection, const struct request_line *line);
    /* A piece of the body. An empty one is its end, or a call after connection_resume(). */
    bool (*step)(struct exchange *exchange, struct slice piece);
    /* The next bytes of a streamed reply: 0 after connection_suspend(), and -1 to break off. */
    ssize_t (*read_stream)(struct exchange *exchange, uint64_t offset, char *into, size_t room);
    void (*end)(struct exchange *exchange, bool whole);
    /* Several times a second. If `is_late` its deadline has passed, and it is closed next. */
    void (*tick)(struct connection *connection, int64_t now_ms, bool is_late);
};

struct loop *loop_start(const struct site *site, const struct http_events *events, struct seats *seats,
                        struct error *err);

/* These two may be called from any thread. loop_adopt() takes the descriptor. */
void loop_adopt(struct loop *loop, const struct arrival *arrival);
size_t loop_connections(const struct loop *loop);

/* The first has the loop end once nothing is in flight; the second waits for that, and frees it. */
void loop_wind_down(struct loop *loop);
void loop_join(struct loop *loop);

/* The request's headers and query, as they came. Only the lists are in the arena. */
bool connection_read_head(struct connection *connection, struct request *request, struct error *err);

/* NULL if the client has shown none. It lasts until the next call. */
const struct client_certificate *connection_certificate(struct connection *connection);

/* Between these two there is no step(), and another thread may have the exchange. Any thread may resume. */
void connection_suspend(struct connection *connection);
void connection_resume(struct connection *connection);

/* The same as a suspension, after a whole body, and cheaper if the wait is short. But the connection may
 * close meanwhile, and take with it `peer` and all that the head points to. There is still a step() and an
 * end(). */
void connection_hold(struct connection *connection);

bool connection_is_on_this_thread(const struct connection *connection);

/* `reply` must last until end(). Not in the middle of a body. */
bool connection_reply(struct connection *connection, const struct reply *reply);

/* For when that cannot be used: a small, whole reply as text. The connection must close after it. */
void connection_write(const struct connection *connection, struct slice text);
const char *status_phrase(unsigned status);

/* For a reply that goes out before the body has been read. Closing a socket with unread input resets it,
 * which can destroy the reply on its way, so the loop goes on reading for a while after the close. */
void connection_linger(struct connection *connection);
