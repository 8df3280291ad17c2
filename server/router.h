/* Checks a request's head, finds its route, and holds its caller to the route's access rule. */
#pragma once

#include "server/exchange.h"

/* Sets the request's fields, route and name, and the exchange's table name and framing. Otherwise sets a
 * 400, 404 or 405. */
bool router_match(struct exchange *exchange, const struct request_line *line);

/* Judges the credential, the grant, the query and the declared size, and sets the request's table. A refusal
 * sets the reply. Blocks only if the exchange's attempt may wait. */
enum admission router_admit(struct exchange *exchange);

/* Whether the route takes a body of that size. */
bool router_check_size(const struct exchange *exchange, uint64_t bytes, struct error *err);

/* While a body comes or goes: whether the caller still has access. It looks only every so often. */
bool router_confirm(struct exchange *exchange, struct error *err);

/* Once the body is in: the same, and the request moves to the newest snapshot, so that a sender who takes its
 * time meets today's schema and transform. */
bool router_readmit(struct exchange *exchange, struct error *err);

/* What the request counts against. All callers without a good credential share one. */
struct holdings *router_holdings(const struct exchange *exchange);

/* For a signed webhook, of which router_admit() could judge only the size: the rest, once the body is in. A
 * refusal sets the reply, and so does a challenge. */
enum admission router_verify(struct exchange *exchange);
