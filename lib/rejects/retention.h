/* Deletes rejects once they have been kept for as long as their table allows. */
#pragma once

#include "lib/gateway/gateway.h"

struct retention *retention_start(struct gateway *gateway);
void retention_stop(struct retention *retention); /* NULL is fine */
