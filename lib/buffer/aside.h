/* The set-aside folder: what a log acknowledged and cannot deliver. It is the lasting record of a loss, so
 * the check fails until an operator has emptied it. Calls block. */
#pragma once

#include "lib/buffer/backlog.h"
#include "lib/buffer/scanner.h"

/* Keeps the content of an entry that neither the sink nor the quarantine will take. */
bool aside_keep_refused(const struct backlog_config *config, struct scanner *scanner,
                        const struct parcel *parcel, struct extent content, const char *why,
                        struct error *err);

/* Keeps what is left of a FOUND_DAMAGE, or a note that nothing is, and has its keys forgotten. Doing it
 * again for the same damage adds nothing. */
bool aside_keep_damage(const struct backlog_config *config, struct scanner *scanner,
                       const struct find *damage, struct error *err);

/* Fails while the folder holds anything. */
bool aside_check(const char *log_folder, struct error *err);
