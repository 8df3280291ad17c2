/* Follows changes to the gateway's folder, and swaps in a new snapshot. It polls, since change notices miss
 * network mounts and the link that Kubernetes swaps. */
#pragma once

#include "lib/gateway/gateway.h"

/* Notes how the folder looks. Call it before the first load, so that no change falls between the two. */
struct watch *watch_new(struct gateway *gateway);
void watch_start(struct watch *watch);
void watch_force(struct watch *watch);
void watch_free(struct watch *watch); /* NULL is fine */

/* Of the settings in use, as they are written, less those in which replicas may differ. Threads: any. */
struct digest watch_settings_digest(struct watch *watch);

/* Sends a loader's findings to the log, and counts its errors in the metrics. */
struct reporter watch_reporter(void);
