#pragma once

#include "lib/base/file.h"

/* Does what `landfall key add CLIENT` does, and appends the new key to *secret. `grants` are as for --grant.
 */
bool key_create_first(const char *policies_folder, const char *client, struct strings grants, bool admin,
                      struct buf *secret, struct error *err);
