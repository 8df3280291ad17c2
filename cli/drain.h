/* The work of `landfall drain`, for a server that is stopping. */
#pragma once

#include "cli/command.h"

/* Delivers all that the buffers of a started gateway hold, or fails when `timeout_ms` has passed. */
bool drain_own_buffers(struct gateway *gateway, int64_t timeout_ms, struct error *err);
