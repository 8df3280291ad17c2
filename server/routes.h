#pragma once

#include "handlers/handler.h"

/* Every route and who may call it. Ends at an empty row. */
extern const struct route routes[];

/* What "metrics_listen" serves. */
extern const struct route metrics_routes[];
