/* What every reply says, and the replies that cannot wait for the end of a request. */
#pragma once

#include "handlers/problem.h"
#include "server/loop.h"

void respond_add_headers(struct request *request);

/* Sends the request's reply in the middle of its body. The connection must close. */
void respond_out_of_turn(const struct connection *connection, struct request *request);

/* The same for a connection that has no request, or whose request another thread still has. */
void respond_without_request(const struct connection *connection, enum problem problem, const char *detail);
