#include "lib/store/cloud_list.h"

#include "lib/base/clock.h"
#include "lib/base/uuid.h"

enum { MAX_PAGE_SIZE = 1000 };

#define REMAINDER_LIFE_MS MINUTE_MS

/* A tree's cursor is this, the id of a remainder, and the last key given. The key alone is enough to go
 * on, so a cursor also works on another replica and after a restart. */
#define TREE_CURSOR_MARK "tree1:"

static void append(struct entries *entries, struct store_entry entry)
{
    if (entries->count == entries->capacity) {
        entries->capacity = entries->capacity * 2 + 16;
        struct store_entry *moved = arena_alloc(entries->arena, entries->capacity * sizeof *moved);
        entries->items =
            entries->count ? memcpy(moved, entries->items, entries->count * sizeof *moved) : moved;
    }
    entries->items[entries->count++] = entry;
}

static const char *key_of(const struct cloud *cloud, const char *name)
{
    if (!name || !slice_starts_with(slice_of(name), slice_of(cloud->prefix)))
        return NULL;
    const char *key = name + strlen(cloud->prefix);
    return store_key_is_valid(key) ? key : NULL;
}

void entries_add_file(struct entries *entries, const struct cloud *cloud, const char *name, int64_t size,
                      int64_t modified_ms)
{
    const char *key = key_of(cloud, name);
    if (key)
        append(entries,
               (struct store_entry){arena_text(entries->arena, slice_of(key)), (uint64_t)size, modified_ms});
}

void entries_add_folder(struct entries *entries, const struct cloud *cloud, const char *name)
{
    struct slice bare = slice_of(name);
    bare.len -= slice_ends_with(bare, SLICE("/"));
    const char *key = key_of(cloud, arena_text(entries->arena, bare));
    if (key)
        append(entries, (struct store_entry){.key = arena_printf(entries->arena, "%s/", key)});
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(((const struct store_entry *)a)->key, ((const struct store_entry *)b)->key);
}

static void sort_entries(struct entries *entries)
{
    if (entries->count)
        qsort(entries->items, entries->count, sizeof *entries->items, compare_keys);
}

void entries_finish(struct entries *entries, struct listing *listing, const char *next_cursor)
{
    sort_entries(entries);
    listing->entries = entries->items;
    listing->count = entries->count;
    listing->cursor = next_cursor;
}

size_t listing_page_size(const struct listing *listing)
{
    return listing->max && listing->max < MAX_PAGE_SIZE ? listing->max : MAX_PAGE_SIZE;
}

static bool fail_cursor(struct error *err)
{
    return fail(err, ERROR_INVALID, "the cursor is not one that this store gave");
}

bool cloud_send_listing(struct cloud_call *call, const char *cursor, struct error *err)
{
    if (cloud_send(call, err))
        return true;
    return cursor && call->response.status == 400 && call->fault == FAULT_OTHER && fail_cursor(err);
}

/* The next files of one listing, in order. */
struct remainder {
    struct uuid id;
    const char *folder;
    int64_t read_at_ms;
    struct arena arena;
    struct entries files;
    size_t given;
    bool is_last; /* no file follows these */
};

static void remainder_free(struct remainder *remainder)
{
    if (remainder)
        arena_release(&remainder->arena);
    free(remainder);
}

/* Once it has enough, the walk goes on for as long as that takes no further request. */
static bool collect(const struct tree *tree, struct cloud *cloud, const char *folder, const char *after,
                    size_t enough, struct remainder *into, struct error *err)
{
    struct entries level = {.arena = &into->arena};
    if (!tree->read_level(cloud, folder, &level, err))
        return false;
    sort_entries(&level);
    for (size_t i = 0; i < level.count && into->is_last; i++) {
        struct slice key = slice_of(level.items[i].key);
        bool is_folder = slice_ends_with(key, SLICE("/"));
        bool is_ahead = strcmp(key.ptr, after) > 0 || (is_folder && slice_starts_with(slice_of(after), key));
        if (!is_ahead || key.len <= strlen(folder) + 1)
            continue;
        if (!is_folder)
            append(&into->files, level.items[i]);
        else if (into->files.count >= enough)
            into->is_last = false;
        else if (!collect(tree, cloud, arena_text(&into->arena, (struct slice){key.ptr, key.len - 1}), after,
                          enough, into, err))
            return false;
    }
    return true;
}

/* A cursor may come from outside, so it must fit the folder as well as the id. */
static bool continues(const struct remainder *remainder, const struct listing *listing)
{
    const char *id = listing->cursor + strlen(TREE_CURSOR_MARK);
    return memcmp(remainder->id.text, id, UUID_LENGTH) == 0 &&
           strcmp(remainder->files.items[remainder->given - 1].key, id + UUID_LENGTH) == 0 &&
           strcmp(remainder->folder, listing->folder) == 0;
}

static struct remainder *take_remainder(struct tree *tree, const struct listing *listing)
{
    LOCKED(&tree->mutex);
    struct remainder *found = NULL;
    for (size_t i = 0; i < TREE_MAX_REMAINDERS; i++) {
        struct remainder *kept = tree->remainders[i];
        if (kept && clock_steady_ms() - kept->read_at_ms > REMAINDER_LIFE_MS)
            remainder_free(kept);
        else if (kept && listing->cursor && continues(kept, listing))
            found = kept;
        else
            continue;
        tree->remainders[i] = NULL;
    }
    return found;
}

static void keep_remainder(struct tree *tree, struct remainder *remainder)
{
    LOCKED(&tree->mutex);
    size_t slot = 0;
    while (slot < TREE_MAX_REMAINDERS && tree->remainders[slot])
        slot++;
    if (slot == TREE_MAX_REMAINDERS)
        slot = tree->next_slot++ % TREE_MAX_REMAINDERS;
    remainder_free(tree->remainders[slot]);
    tree->remainders[slot] = remainder;
}

bool tree_owns_cursor(const char *cursor)
{
    struct slice text = slice_of(cursor);
    return slice_starts_with(text, SLICE(TREE_CURSOR_MARK)) &&
           text.len > strlen(TREE_CURSOR_MARK) + UUID_LENGTH;
}

bool tree_list(struct tree *tree, struct cloud *cloud, struct listing *listing, struct arena *arena,
               struct error *err)
{
    if (listing->cursor && !tree_owns_cursor(listing->cursor))
        return fail_cursor(err);
    const char *after = listing->cursor ? listing->cursor + strlen(TREE_CURSOR_MARK) + UUID_LENGTH : "";
    struct remainder *remainder = take_remainder(tree, listing);
    if (!remainder) {
        remainder = must_alloc(sizeof *remainder);
        *remainder =
            (struct remainder){uuid_new(clock_now_ms()), .files.arena = &remainder->arena, .is_last = true};
        remainder->folder = arena_text(&remainder->arena, slice_of(listing->folder));
        if (!collect(tree, cloud, listing->folder, after, listing_page_size(listing), remainder, err)) {
            remainder_free(remainder);
            return false;
        }
        remainder->read_at_ms = clock_steady_ms();
    }
    struct entries page = {.arena = arena};
    while (page.count < listing_page_size(listing) && remainder->given < remainder->files.count) {
        struct store_entry entry = remainder->files.items[remainder->given++];
        entry.key = arena_text(arena, slice_of(entry.key));
        append(&page, entry);
    }
    const char *cursor = NULL;
    if (page.count && (remainder->given < remainder->files.count || !remainder->is_last))
        cursor =
            arena_printf(arena, TREE_CURSOR_MARK "%s%s", remainder->id.text, page.items[page.count - 1].key);
    entries_finish(&page, listing, cursor);
    if (remainder->given < remainder->files.count)
        keep_remainder(tree, remainder);
    else
        remainder_free(remainder);
    return true;
}

void tree_release(struct tree *tree)
{
    for (size_t i = 0; i < TREE_MAX_REMAINDERS; i++)
        remainder_free(tree->remainders[i]);
}
