/* Finds a request's route, and holds its caller to the route's access rule. */
#pragma once

#include "server/http/exchange.h"

/* Sets the request's route and name, and the exchange's table name. Otherwise sets a 400, 404 or 405. */
bool router_match(struct exchange *exchange, const char *url);

/* Judges the credential, the grant and the declared size, and sets the request's table. A refusal sets the
 * reply. Blocks only if the exchange's attempt may wait. */
enum admission router_admit(struct exchange *exchange);
