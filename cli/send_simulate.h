/* `landfall send --simulate`. */
#pragma once

#include "cli/command.h"
#include "lib/client/client.h"

enum exit_code send_simulate(struct call *call, const struct send_client *client);
