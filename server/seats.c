#include "server/seats.h"

#include <stdatomic.h>

#include "lib/base/clock.h"
#include "lib/policy/address.h"

enum { SEAT_BUSY = -1, SEAT_LOST = -2 };

/* A new connection gets this long to show its credential, unless its address has many that have not. */
enum { INTRODUCTION_MS = 1000, MAX_INTRODUCTIONS = 8, NETWORK_BUCKETS = 4096 };

void seat_enter(struct seat *seat, struct seats *seats, int fd, const struct sockaddr *peer)
{
    struct address address = address_of_caller(peer, SLICE(""), &(struct networks){0});
    *seat = (struct seat){
        .seats = seats, .fd = fd, .network = address_hash(&address), .idle_since_ms = clock_steady_ms()};
    LOCKED(&seats->mutex);
    LIST_INSERT_HEAD(&seats->all, seat, link);
    seats->seated++;
}

void seat_leave(struct seat *seat)
{
    LOCKED(&seat->seats->mutex);
    LIST_REMOVE(seat, link);
    seat->seats->seated -= seat->idle_since_ms != SEAT_LOST;
}

static bool change_state(struct seat *seat, int64_t from, int64_t to)
{
    return from != SEAT_LOST && atomic_compare_exchange_strong(&seat->idle_since_ms, &from, to);
}

bool seat_hold(struct seat *seat, size_t *owner_held, struct error *err)
{
    seat->request = (struct reservation){&seat->seats->requests, .owner_held = owner_held};
    if (!reservation_grow(&seat->request, 1))
        return fail(err, ERROR_BUSY, "this caller's requests in flight hold its share of limits.connections");
    return change_state(seat, seat->idle_since_ms, SEAT_BUSY) ||
           fail(err, ERROR_BUSY, "there are as many connections as limits.connections allows");
}

void seat_release(struct seat *seat)
{
    reservation_shrink(&seat->request, seat->request.held);
    change_state(seat, seat->idle_since_ms, clock_steady_ms());
}

/* The higher, the sooner it goes; 0 stays. Strangers go before clients, and the most crowded address first.
 */
static size_t rank(const struct seat *seat, int64_t idle_ms, size_t strangers_at_address)
{
    if (seat->is_known)
        return 1;
    return idle_ms >= INTRODUCTION_MS || strangers_at_address > MAX_INTRODUCTIONS ? 1 + strangers_at_address
                                                                                  : 0;
}

bool seats_displace(struct seats *seats)
{
    uint32_t strangers[NETWORK_BUCKETS] = {0};
    int64_t now = clock_steady_ms();
    LOCKED(&seats->mutex);
    struct seat *seat;
    LIST_FOREACH (seat, &seats->all, link)
        strangers[seat->network % NETWORK_BUCKETS] += !seat->is_known && seat->idle_since_ms >= 0;
    for (;;) {
        struct seat *chosen = NULL;
        size_t chosen_rank = 1;
        int64_t chosen_since = INT64_MAX;
        LIST_FOREACH (seat, &seats->all, link) {
            int64_t since = seat->idle_since_ms;
            size_t its_rank =
                since < 0 ? 0 : rank(seat, now - since, strangers[seat->network % NETWORK_BUCKETS]);
            if (its_rank > chosen_rank || (its_rank == chosen_rank && since <= chosen_since)) {
                chosen = seat;
                chosen_rank = its_rank;
                chosen_since = since;
            }
        }
        if (!chosen)
            return false;
        /* Unless a request has begun on it meanwhile. Its loop sees the end of the input, and closes it. */
        if (change_state(chosen, chosen_since, SEAT_LOST)) {
            seats->seated--;
            shutdown(chosen->fd, SHUT_RDWR);
            return true;
        }
    }
}
