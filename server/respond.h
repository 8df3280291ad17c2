/* Sends the reply that a request holds. */
#pragma once

#include "server/exchange.h"

enum MHD_Result respond(struct exchange *exchange);

/* libmicrohttpd cannot answer in the middle of a body, so this writes past it. The connection must close. */
void respond_out_of_turn(struct exchange *exchange);

/* A 503 in the same way, for a request that another thread still has. */
void respond_to_stalled_connection(struct connection *connection);

/* The same for a connection with no request. The first is a 408; the second is a 503, on a bare socket. */
void respond_to_silent_connection(struct connection *connection);
void respond_to_unwanted_connection(int fd, const char *why);
