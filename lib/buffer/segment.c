#include "lib/buffer/segment.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#define NAME_ENDING ".v1.log"

struct segment_name segment_name(const struct segment *segment)
{
    struct segment_name name;
    snprintf(name.text, sizeof name.text, "%012" PRIu64 ".%s" NAME_ENDING, segment->number, segment->id.text);
    return name;
}

char *segment_path(const char *folder, const struct segment *segment)
{
    return must_printf("%s/%s", folder, segment_name(segment).text);
}

static bool parse_name(const char *name, struct segment *out)
{
    struct slice rest = slice_of(name), digits, id;
    int64_t number;
    if (!slice_split(&rest, '.', &digits) || !slice_to_int(digits, &number) ||
        !slice_split(&rest, '.', &id) || !uuid_parse(id, &out->id))
        return false;
    out->number = (uint64_t)number;
    return strcmp(name, segment_name(out).text) == 0;
}

bool segments_list(const char *folder, struct arena *arena, struct segments *out, struct error *err)
{
    *out = (struct segments){0};
    struct strings names;
    if (!folder_list(folder, arena, &names, err))
        return err->kind == ERROR_NOT_FOUND;
    out->items = arena_alloc(arena, names.count * sizeof *out->items);
    for (size_t i = 0; i < names.count; i++) {
        if (!slice_ends_with(slice_of(names.items[i]), SLICE(".log")))
            continue;
        const char *path = path_join(arena, folder, names.items[i]);
        struct segment segment;
        if (!parse_name(names.items[i], &segment))
            return fail(err, ERROR_CONFIG,
                        "%s is not in a format that this release reads: drain it with the one that wrote it",
                        path);
        struct stat status;
        if (stat(path, &status) == 0) {
            segment.size = (uint64_t)status.st_size;
            out->items[out->count++] = segment;
        } else if (errno != ENOENT) { /* the log's owner may just have finished with it */
            return fail(err, ERROR_UNAVAILABLE, "cannot read %s: %m", path);
        }
    }
    return true;
}
