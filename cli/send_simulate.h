/* `landfall send --simulate`. */
#pragma once

#include "lib/client/client.h"
#include "cli/command.h"

enum exit_code send_simulate(struct call *call, const struct send_client *client);
