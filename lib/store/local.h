/* What the two halves of the local store share: local.c reads, and local_put.c writes. */
#pragma once

#include "lib/store/store.h"

/* Where files are written before they get their names. Spark skips a folder that starts with an underscore.
 */
#define LOCAL_STAGING "_staging"

struct local_store {
    struct store store;
    const char *root;
    char *mount_point; /* of the volume that held the root at the start; NULL for "/" */

    _Atomic int64_t next_sweep_ms;
    _Atomic int64_t lone_sync_us;        /* what syncing one file has lately cost */
    _Atomic int64_t shared_sync_from_us; /* syncfs is avoided until then */
};

/* Fails while that volume is not mounted, when files would go to the disk beneath it. */
bool local_check_mount(const struct local_store *local, struct error *err);

void local_put_group(struct store *store, struct put *const *puts, size_t count);

extern const struct store_driver local_driver;

/* After store_remove(): removes the key's folders below `top` that are now empty, as a cloud would. Any store
 * may be given. */
void store_prune_folders(struct store *store, const char *key, const char *top);

/* Before relying on a file that was found and not put: on a disk, its writer may have been killed before its
 * name was durable. Any store may be given. */
bool store_sync_found(struct store *store, const char *key, struct error *err);
