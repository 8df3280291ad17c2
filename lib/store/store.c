#include "lib/store/store.h"

#include "lib/base/clock.h"
#include "lib/base/uuid.h"
#include "lib/store/cloud.h"
#include "lib/store/local.h"

const struct store_driver *const store_drivers[] = {&local_driver, &s3_driver, &azure_driver,
                                                    &databricks_driver, NULL};

enum { MAX_KEY_BYTES = 900, USUAL_PAGE = 1000, WALKING_PAGE = 50000 };

bool store_key_is_valid(const char *key)
{
    struct slice rest = slice_of(key), segment;
    if (rest.len == 0 || rest.len > MAX_KEY_BYTES || slice_ends_with(rest, SLICE("/")))
        return false;
    for (const char *c = key; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f || *c == '\\') /* Azure reads a backslash as a slash */
            return false;
    while (slice_split(&rest, '/', &segment))
        if (segment.len == 0 || slice_equal(segment, SLICE(".")) || slice_equal(segment, SLICE("..")))
            return false;
    return true;
}

static bool check_key(const char *key, struct error *err)
{
    return store_key_is_valid(key) || fail(err, ERROR_INVALID, "that is not a valid file name");
}

bool store_put(struct store *store, struct put *put)
{
    put->result = PUT_FAILED;
    if (check_key(put->key, &put->error))
        store->driver->put(store, put);
    return put->result != PUT_FAILED;
}

bool store_get(struct store *store, const char *key, struct byte_range range, struct consumer *consumer,
               struct error *err)
{
    return check_key(key, err) && store->driver->get(store, key, range, consumer, err);
}

bool store_read(struct store *store, const char *key, struct byte_range range, struct buf *out,
                struct error *err)
{
    struct collector collector = collector_for(out);
    return store_get(store, key, range, &collector.consumer, err);
}

bool store_stat(struct store *store, const char *key, struct store_entry *out, struct error *err)
{
    return check_key(key, err) && store->driver->stat(store, key, out, err);
}

bool store_list(struct store *store, struct listing *listing, struct arena *arena, struct error *err)
{
    listing->entries = NULL;
    listing->count = 0;
    if (!listing->max)
        listing->max = USUAL_PAGE;
    return check_key(listing->folder, err) && store->driver->list(store, listing, arena, err);
}

bool store_remove(struct store *store, const char *key, struct error *err)
{
    return check_key(key, err) && store->driver->remove(store, key, err);
}

bool store_sign(struct store *store, const char *key, int64_t *expires_ms, struct buf *url, struct error *err)
{
    if (!store->driver->sign)
        return fail(err, ERROR_UNSUPPORTED, "a %s store cannot sign links", store->driver->name);
    return check_key(key, err) && store->driver->sign(store, key, expires_ms, url, err);
}

static bool walk(struct store *store, struct listing listing, store_visitor *visit, void *context,
                 struct error *err)
{
    SCOPED(heap_release) char *cursor = NULL;
    do {
        SCOPED(arena_release) struct arena page = {0};
        listing.cursor = cursor;
        listing.max = WALKING_PAGE;
        if (!store_list(store, &listing, &page, err))
            return false;
        for (size_t i = 0; i < listing.count; i++)
            if (!visit(context, &listing.entries[i], err))
                return false;
        char *next = listing.cursor ? must_strdup(listing.cursor) : NULL;
        free(cursor);
        cursor = next;
    } while (cursor);
    return true;
}

bool store_walk(struct store *store, const char *folder, store_visitor *visit, void *context,
                struct error *err)
{
    return walk(store, (struct listing){.folder = folder}, visit, context, err);
}

bool store_walk_keys(struct store *store, const char *folder, store_visitor *visit, void *context,
                     struct error *err)
{
    return walk(store, (struct listing){.folder = folder, .keys_only = true}, visit, context, err);
}

bool store_probe(struct store *store, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct uuid id = uuid_new(clock_now_ms());
    struct put put = {.key = arena_printf(&arena, "_probe/%s", id.text), .content.bytes = SLICE("probe\n")};
    if (!store_put(store, &put))
        return fail(err, put.error.kind, "write failed: %s", put.error.message);
    struct listing listing = {.folder = "_probe", .max = 1};
    struct error removal;
    bool listed = store_list(store, &listing, &arena, err);
    bool removed = store_remove(store, put.key, &removal);
    if (!listed)
        return fail_within(err, "list failed");
    return removed || fail(err, removal.kind, "delete failed: %s", removal.message);
}
