/* A concern's rows as of one moment, in a SQLite file, wherever the state keeps them. Blocks. */
#pragma once

#include "lib/state/state.h"

/* Makes <folder>/<name>.db, unless the state has nothing of that concern. It holds no deleted rows, and is of
 * the version that the state has. */
bool state_snapshot(struct state *state, const struct db_file *file, const char *folder, struct error *err);
