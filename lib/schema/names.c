#include "lib/schema/names.h"

enum { FEW_NAMES = 8 };

void names_reserve(struct names *names, struct arena *arena, size_t max)
{
    *names = (struct names){.items = arena_alloc(arena, max * sizeof *names->items)};
    if (max <= FEW_NAMES)
        return;
    size_t slots = 16;
    while (slots < 2 * max)
        slots *= 2;
    names->slots = arena_alloc(arena, slots * sizeof *names->slots);
    names->mask = (uint32_t)(slots - 1);
}

/* The slot of that name, or the free one where it belongs. */
static uint32_t *slot_of(const struct names *names, struct slice text)
{
    size_t at = slice_hash(text) & names->mask;
    while (names->slots[at] && !name_is(&names->items[names->slots[at] - 1], text))
        at = (at + 1) & names->mask;
    return &names->slots[at];
}

/* The name's index plus 1, or 0. */
static inline size_t number_of(const struct names *names, struct slice text)
{
    if (names->slots)
        return *slot_of(names, text);
    for (size_t i = 0; i < names->count; i++)
        if (name_is(&names->items[i], text))
            return i + 1;
    return 0;
}

const struct name *names_find(const struct names *names, struct slice text)
{
    size_t number = number_of(names, text);
    return number ? &names->items[number - 1] : NULL;
}

struct name *names_add(struct names *names, struct slice text)
{
    size_t number = number_of(names, text);
    if (number)
        return &names->items[number - 1];
    if (names->slots)
        *slot_of(names, text) = names->count + 1;
    names->items[names->count] = (struct name){.text = text.ptr, .length = (uint32_t)text.len};
    return &names->items[names->count++];
}
