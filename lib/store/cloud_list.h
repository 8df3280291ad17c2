/* Listings of cloud stores, in the byte order of their keys. Private to lib/store. */
#pragma once

#include "lib/store/cloud.h"

/* Start from {.arena = ...}. In one level of a tree, a folder is an entry whose key ends in a slash. */
struct entries {
    struct arena *arena;
    struct store_entry *items;
    size_t count, capacity;
};

/* Takes the store's prefix off `name`, and copies the rest. Passes over a name that no key could have, such
 * as the "folder/" that some tools leave as a marker. */
void entries_add_file(struct entries *entries, const struct cloud *cloud, const char *name, int64_t size,
                      int64_t modified_ms);
void entries_add_folder(struct entries *entries, const struct cloud *cloud, const char *name);

/* Sorts the entries, and makes them the listing's page. */
void entries_finish(struct entries *entries, struct listing *listing, const char *next_cursor);

/* How many entries to ask a service for. */
size_t listing_page_size(const struct listing *listing);

/* Like cloud_send(), and blames a refusal that has no other cause on the cursor, if there is one. */
bool cloud_send_listing(struct cloud_call *call, const char *cursor, struct error *err);

enum { TREE_MAX_REMAINDERS = 4 };

/* Lists a service that has real folders, and whose own order is not ours. Start from {.read_level = ...};
 * end with tree_release(). Threads: any. */
struct tree {
    /* Adds all that lies directly in the folder, in any order. */
    bool (*read_level)(struct cloud *cloud, const char *folder, struct entries *out, struct error *err);

    /* A folder has to be read whole to be sorted, so what a page leaves over is kept for the next. */
    pthread_mutex_t mutex;
    struct remainder *remainders[TREE_MAX_REMAINDERS];
    size_t next_slot;
};

bool tree_list(struct tree *tree, struct cloud *cloud, struct listing *listing, struct arena *arena,
               struct error *err);
bool tree_owns_cursor(const char *cursor);
void tree_release(struct tree *tree);
