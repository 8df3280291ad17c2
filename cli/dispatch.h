/* From a command line to a command's run(), or to its help. */
#pragma once

#include "server/commands/command.h"

enum exit_code dispatch(const struct command *root, int count, char **words);
