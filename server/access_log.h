/* The log line and the metrics that each request leaves. */
#pragma once

#include "server/exchange.h"

void access_log(const struct exchange *exchange);
