/* One request and its reply, between a loop and a handler. Everything here belongs to the loop's
 * thread, except that another thread has the exchange while its connection is suspended. */
#pragma once

#include "server/loop.h"

struct exchange {
    struct request request;
    struct connection *connection;
    enum { PHASE_HEAD, PHASE_BODY, PHASE_HANDLING, PHASE_REPLYING } phase;
    int64_t started_us;
    int64_t clients_turn_ms; /* when it began to send its body, or to read ours */

    struct attempt attempt;
    int64_t judged_us; /* when the caller's access was last looked at */
    struct slice table_name;
    bool has_body;
    uint64_t declared_bytes, received_bytes, max_bytes;
    struct reservation unproven; /* counts a signed body a second time, until its caller is known */

    struct task task;
    void (*work)(struct exchange *exchange);
    int64_t waiting_since_ms;    /* while a handler has deferred its reply; otherwise 0 */
    bool in_handler, woke_early; /* a handler's deferred work may end before the handler returns */
    bool was_given_up;           /* see give_up_if_stalled() */

    /* Of a streamed reply. */
    struct buf chunk;
    uint64_t chunk_offset;
    bool stream_failed;
};

extern const struct http_events exchange_events;
