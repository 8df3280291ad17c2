/* The version of a folder whose files have no room for one of their own. It stands in a file named "format",
 * and a folder without that file is of version 1. Both calls block. */
#pragma once

#include "lib/base/error.h"

#define FOLDER_FORMAT_FILE "format"

/* Fails with ERROR_CONFIG, naming the version, unless the folder is of this one or is not there. */
bool folder_format_check(const char *folder, int version, struct error *err);

/* The same, and then makes the folder and marks it, durably. */
bool folder_format_make(const char *folder, int version, struct error *err);
