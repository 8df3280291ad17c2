/* One request and its reply, between libmicrohttpd and a handler. Everything here belongs to the loop's
 * thread, except that another thread has the exchange while its connection is suspended. */
#pragma once

#include <microhttpd.h>

#include "server/loop.h"

struct connection {
    struct loop *loop;
    const struct site *site;
    struct MHD_Connection *mhd;
    struct connection *previous, *next;
    struct seat seat;
    struct exchange *exchange; /* NULL between requests */
    int64_t deadline_ms;       /* 0 while it is our turn and not the client's */
    int64_t waiting_since_ms;  /* while a handler has deferred its reply; otherwise 0 */
    bool is_fresh;             /* no request has come on it yet */
    int lingering_fd;          /* see connection_linger(); -1 if there is none */
};

struct exchange {
    struct request request;
    struct connection *connection;
    enum { PHASE_HEAD, PHASE_BODY, PHASE_HANDLING, PHASE_REPLYING } phase;
    bool is_head;
    const char *method; /* valid while the head is examined */
    int64_t started_us;
    int64_t clients_turn_ms; /* when it began to send its body, or to read ours */

    struct attempt attempt;
    int64_t judged_us; /* when the caller's access was last looked at */
    struct slice table_name;
    bool has_body;
    uint64_t declared_bytes, received_bytes, max_bytes;

    struct task task;
    void (*work)(struct exchange *exchange);
    struct exchange *next_woken;
    bool in_handler, woke_early; /* a handler's deferred work may end before the handler returns */
    bool was_given_up;           /* see exchange_give_up() */

    /* Of a streamed reply. */
    struct buf chunk;
    uint64_t chunk_offset;
    bool stream_failed;
};

/* libmicrohttpd's two callbacks for requests. */
enum MHD_Result exchange_step(void *unused, struct MHD_Connection *mhd, const char *url, const char *method,
                              const char *version, const char *data, size_t *data_size, void **state);
void exchange_end(void *unused, struct MHD_Connection *mhd, void **state,
                  enum MHD_RequestTerminationCode how);

/* Names the limit that the body is past. Returns false. */
bool exchange_fail_too_large(const struct exchange *exchange, struct error *err);

/* Sets the deadline by which a client must have sent, or read, that much of a body. */
void exchange_await_client(struct exchange *exchange, uint64_t bytes);

/* Tells a client whose deadline has passed, if that can still be done. */
void exchange_time_out(struct connection *connection);

/* Answers 503 for a request that has waited long while a disk hangs. A call to a disk cannot be cancelled,
 * so the exchange itself lives on until its work returns. */
void exchange_give_up(struct connection *connection, int64_t now_ms);

/* Suspends the connection, runs `work` on a thread that may block, and resumes. False if the queue is full.
 */
bool exchange_go_off_loop(struct exchange *exchange, void (*work)(struct exchange *exchange));

/* The loop's side. */

/* Has the loop resume the exchange's connection. Threads: any. */
void loop_wake(struct loop *loop, struct exchange *exchange);
bool loop_is_current(const struct loop *loop);

/* For a reply that goes out before the body has been read. Closing a socket with unread input resets it,
 * which can destroy the reply on its way, so the loop goes on reading for a while after the close. */
void connection_linger(struct connection *connection);
int connection_fd(const struct connection *connection);
