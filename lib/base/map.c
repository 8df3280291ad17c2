#include "lib/base/map.h"

#include <assert.h>

#include "lib/base/alloc.h"

/* Linear probing. Returns the key's slot, or the empty one where it belongs. */
static struct map_entry *find(const struct map *map, struct slice key, uint64_t hash)
{
    for (size_t at = hash;; at++) {
        struct map_entry *slot = &map->slots[at & (map->capacity - 1)];
        if (!slot->value || (slot->hash == hash && slice_equal(slot->key, key)))
            return slot;
    }
}

static void grow(struct map *map)
{
    struct map larger = {.count = map->count, .capacity = map->capacity ? map->capacity * 2 : 16};
    larger.slots = must_alloc(larger.capacity * sizeof *larger.slots);
    MAP_EACH (entry, map)
        *find(&larger, entry->key, entry->hash) = *entry;
    free(map->slots);
    *map = larger;
}

void *map_get(const struct map *map, struct slice key)
{
    return map->count ? find(map, key, slice_hash(key))->value : NULL;
}

void *map_put(struct map *map, struct slice key, void *value)
{
    assert(value);
    if (map->count >= map->capacity / 2)
        grow(map);
    uint64_t hash = slice_hash(key);
    struct map_entry *slot = find(map, key, hash);
    void *old = slot->value;
    map->count += !old;
    *slot = (struct map_entry){key, value, hash};
    return old;
}

void *map_remove(struct map *map, struct slice key)
{
    struct map_entry *slot = map->count ? find(map, key, slice_hash(key)) : NULL;
    if (!slot || !slot->value)
        return NULL;
    void *old = slot->value;
    size_t mask = map->capacity - 1;
    size_t hole = (size_t)(slot - map->slots);
    /* Pull back each later entry that the hole would cut off from its home slot. */
    for (size_t at = (hole + 1) & mask; map->slots[at].value; at = (at + 1) & mask) {
        if (((at - map->slots[at].hash) & mask) >= ((at - hole) & mask)) {
            map->slots[hole] = map->slots[at];
            hole = at;
        }
    }
    map->slots[hole] = (struct map_entry){0};
    map->count--;
    return old;
}

const struct map_entry *map_next(const struct map *map, size_t *position)
{
    while (*position < map->capacity) {
        const struct map_entry *slot = &map->slots[(*position)++];
        if (slot->value)
            return slot;
    }
    return NULL;
}

void map_release(struct map *map)
{
    free(map->slots);
    *map = (struct map){0};
}
