#pragma once

#include "cli/command.h"

extern const struct command schema_infer_command, schema_diff_command, schema_export_command;
