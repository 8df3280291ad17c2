/* A hash table from byte strings to pointers. Hashing is keyed, so senders may choose the keys. */
#pragma once

#include "lib/base/slice.h"

struct map_entry {
    struct slice key; /* borrowed: it must outlive its entry, as it does when it lives in the value */
    void *value;
    uint64_t hash;
};

/* Start from {0}. Threads: any number of readers, or one writer. */
struct map {
    struct map_entry *slots;
    size_t count, capacity;
};

/* A pointer as a key. The variable that holds it is what is borrowed. */
#define ADDRESS_KEY(pointer) ((struct slice){(const char *)&(pointer), sizeof(pointer)})

void *map_get(const struct map *map, struct slice key);

/* `value` must not be NULL. Both return the value that the key had, or NULL. */
void *map_put(struct map *map, struct slice key, void *value);
void *map_remove(struct map *map, struct slice key);

/* Visits each entry, in no order, starting from *position == 0. The map must not change meanwhile. */
const struct map_entry *map_next(const struct map *map, size_t *position);

#define MAP_EACH(entry, map) \
    for (const struct map_entry *entry = (map)->slots; entry && entry < (map)->slots + (map)->capacity; \
         entry++) \
        if (entry->value)

/* Frees the table, not the keys or values. */
void map_release(struct map *map);
