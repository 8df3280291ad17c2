/* Deletes rejects once they are older than their table's reject_retention. */
#pragma once

#include "lib/catalog/gateway.h"

struct retention *retention_start(struct gateway *gateway);
void retention_stop(struct retention *retention); /* NULL is fine */
