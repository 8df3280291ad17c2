/* The connections of one listener, across its loops, and who gives way when they run short. A connection
 * with an admitted request on it stays, and no caller may have all of those. Any other can be displaced.
 * Threads: any. */
#pragma once

#include <sys/queue.h>
#include <sys/socket.h>

#include "lib/base/budget.h"
#include "lib/base/thread.h"

/* Displaced connections take a moment to close, so this many may be open beyond the limit. */
enum { SEATS_MAX_LEAVING = 32 };

/* Start from {.requests.limit = the limit on connections}. */
struct seats {
    struct budget requests;
    pthread_mutex_t mutex;
    LIST_HEAD(, seat) all;
    _Atomic size_t seated; /* of those, the ones that have not been displaced */
};

/* One connection's place. Its loop makes every call that takes it. */
struct seat {
    struct seats *seats;
    LIST_ENTRY(seat) link;
    int fd;
    uint64_t network;
    _Atomic int64_t idle_since_ms; /* on the steady clock, or SEAT_BUSY or SEAT_LOST */
    _Atomic bool is_known;         /* a good credential has come on it */
    struct reservation request;
};

/* `fd` must stay open until seat_leave(). */
void seat_enter(struct seat *seat, struct seats *seats, int fd, const struct sockaddr *peer);
void seat_leave(struct seat *seat);

/* Keeps the connection for one request, which is counted in *owner_held. Fails with ERROR_BUSY if that owner
 * has its share, or the connection has just been displaced. */
bool seat_hold(struct seat *seat, size_t *owner_held, struct error *err);
void seat_release(struct seat *seat); /* at the end of every request, held or not */

/* Shuts down the connection that will be missed least. False if none can be spared. */
bool seats_displace(struct seats *seats);
