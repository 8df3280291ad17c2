/* `landfall send --simulate`. */
#pragma once

#include "lib/jobs/send_client.h"
#include "server/commands/command.h"

enum exit_code send_simulate(struct call *call, const struct send_client *client);
