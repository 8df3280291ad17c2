/* What a data file's path tells. */
#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/base/encode.h"
#include "lib/delta/private.h"

#define PREFIX "part-"
#define SUFFIX ".parquet"

bool delta_is_merged(const char *path)
{
    return slice_ends_with(slice_of(path), SLICE(MERGED SUFFIX));
}

bool delta_id_of(const char *path, struct uuid *id)
{
    struct slice name = slice_of(basename(path));
    size_t length = strlen(PREFIX SUFFIX) + UUID_LENGTH + (delta_is_merged(path) ? strlen(MERGED) : 0);
    return name.len == length && slice_starts_with(name, SLICE(PREFIX)) &&
           uuid_parse((struct slice){name.ptr + strlen(PREFIX), UUID_LENGTH}, id) && uuid_has_time(id);
}

const char *delta_sibling(const char *path, const struct uuid *id, struct arena *arena)
{
    return arena_printf(arena, "%.*s" PREFIX "%s" SUFFIX, (int)(basename(path) - path), path, id->text);
}

json_t *delta_partition_of(struct slice folders)
{
    json_t *values = must_have(json_object());
    for (struct slice folder, name; slice_split(&folders, '/', &folder);) {
        SCOPED(buf_release) struct buf decoded = {0};
        if (!memchr(folder.ptr, '=', folder.len) || !slice_split(&folder, '=', &name))
            continue;
        if (folder.len && percent_decode(&decoded, folder)) /* as other engines escape a value */
            folder = buf_slice(&decoded);
        json_object_setn_new(values, name.ptr, name.len, json_stringn(folder.ptr, folder.len));
    }
    return values;
}

/* Of another engine's file, a {date} partition may tell more than the time of writing does. A pull's rows lie
 * under their bucket's date, whenever they came. */
int64_t delta_arrival_ms(const struct snapshot *snapshot, const char *path, int64_t written_ms)
{
    struct uuid id;
    if (delta_id_of(path, &id))
        return uuid_time_ms(&id);
    if (delta_column_index(snapshot->columns, PART_COLUMN) >= 0)
        return written_ms;
    json_auto_t *partition = delta_partition_of(slice_of(path));
    const char *name;
    json_t *value;
    json_object_foreach (partition, name, value) {
        ptrdiff_t index = delta_column_index(snapshot->columns, name);
        int64_t day_ms;
        if (index >= 0 && snapshot->columns->root.children[index].type == PARQUET_DATE &&
            time_parse(slice_of(json_string_value(value)), &day_ms))
            return MIN(written_ms, day_ms + DAY_MS - 1);
    }
    return written_ms;
}

/* A txn stays in the log for good, and a path may hold a partition's value. */
const char *delta_void_app_id(const char *path, struct arena *arena)
{
    return arena_printf(arena, "landfall/void/%.32s", digest_to_hex(sha256(slice_of(path))).text);
}

bool delta_is_void(const struct snapshot *snapshot, const char *path)
{
    SCOPED(arena_release) struct arena arena = {0};
    return json_object_get(snapshot->transactions, delta_void_app_id(path, &arena)) != NULL;
}

struct uuid delta_remainder_id(const struct uuid *id)
{
    SCOPED(heap_release) char *seed = must_printf("remainder of %s", id->text);
    return uuid_derive(uuid_time_ms(id), slice_of(seed));
}
