/* For handlers whose work goes into the audit trail. */
#pragma once

#include "handlers/handler.h"
#include "lib/audit/audit.h"

/* The request's client, key and address. The texts last as long as the request. */
struct actor request_actor(const struct request *request);
