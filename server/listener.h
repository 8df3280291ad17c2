/* A listening socket, and the thread that deals its connections out to the loops. */
#pragma once

#include "server/loop.h"

/* Checks an address such as "127.0.0.1:8080", "[::]:443" or ":8080", and binds nothing. */
bool listener_check(const char *address, struct error *err);

/* Port 0 takes any free port. */
struct listener *listener_open(const char *address, struct error *err);

/* "127.0.0.1:8080", with the port that is really in use. */
const char *listener_address(const struct listener *listener);
bool listener_is_loopback(const struct listener *listener);

/* Starts one loop for each of `count`, and accepts. `site` must outlive the listener. */
bool listener_start(struct listener *listener, const struct site *site, size_t count, struct error *err);

/* Stops accepting, lets the loops finish what is in flight, and frees all. For SCOPED(); NULL is fine. */
void listener_release(struct listener **reference);
