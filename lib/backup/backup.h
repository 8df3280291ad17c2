/* One file that holds a gateway's state: its databases, here or in a fleet's, and this replica's own files.
 * Both calls block. Ownership: the results are the caller's. */
#pragma once

#include "lib/gateway/gateway.h"

struct backup {
    struct gateway *gateway;
    const struct db_file *const *databases; /* all that a gateway can have */
    size_t database_count;
    const char *path;
};

/* Works beside a running server. Gives {"id", "time", "databases": [name], "record_bytes", "bytes"}. */
json_t *backup_make(const struct backup *backup, struct error *err);

/* What to do with a backlog that may hold someone who has been erased since. */
enum backlog_choice { BACKLOG_ASK, BACKLOG_KEEP, BACKLOG_DROP };

/* Overwrites nothing. Gives {"id", "time", "databases": [those put back], "has_files", "backlog": [{"sink",
 * "delivered", "waiting", "bytes"}], "warnings": [text]}. */
json_t *backup_restore(const struct backup *backup, enum backlog_choice choice, struct error *err);

/* For a server: keeps a restore out of the state folder until the descriptor is closed. Otherwise -1, as when
 * one is running or was cut short. */
int backup_exclude_restore(const char *state_folder, struct error *err);
