/* One thread that serves many connections with libmicrohttpd, and never waits for anything else. */
#pragma once

#include <sys/socket.h>

#include "handlers/handler.h"
#include "server/crowd.h"

/* What a listener serves. */
struct site {
    struct app *app;
    const struct route *routes;
    struct tls *tls; /* NULL for plain HTTP */
};

struct newcomer {
    int fd;
    struct sockaddr_storage address;
    socklen_t address_length;
};

struct loop *loop_start(const struct site *site, struct crowd *crowd, struct error *err);

/* These two may be called from any thread. loop_adopt() takes the descriptor. */
void loop_adopt(struct loop *loop, const struct newcomer *newcomer);
size_t loop_connections(const struct loop *loop);

/* The first has the loop end once nothing is in flight; the second waits for that, and frees it. */
void loop_wind_down(struct loop *loop);
void loop_join(struct loop *loop);
