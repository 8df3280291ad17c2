/* From a command line to a command's run(), or to its help. */
#pragma once

#include "cli/command.h"

enum exit_code dispatch(const struct command *root, int count, char **words);
