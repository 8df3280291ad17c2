#include "lib/buffer/segment.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "lib/buffer/seal.h"

#define STEM "%012" PRIu64 ".%s.v1"
#define LOG_ENDING ".log"

struct segment_name segment_name(const struct segment *segment)
{
    struct segment_name name;
    snprintf(name.text, sizeof name.text, STEM LOG_ENDING, segment->number, segment->id.text);
    return name;
}

char *segment_path(const char *folder, const struct segment *segment)
{
    return must_printf("%s/%s", folder, segment_name(segment).text);
}

char *segment_side_path(const char *folder, const struct segment *segment, const char *ending)
{
    return must_printf("%s/" STEM "%s", folder, segment->number, segment->id.text, ending);
}

static bool parse_name(const char *name, const char *ending, struct segment *out)
{
    struct slice rest = slice_of(name), digits, id;
    int64_t number;
    if (!slice_split(&rest, '.', &digits) || !slice_to_int(digits, &number) ||
        !slice_split(&rest, '.', &id) || !uuid_parse(id, &out->id))
        return false;
    out->number = (uint64_t)number;
    SCOPED(heap_release) char *expected = must_printf(STEM "%s", out->number, out->id.text, ending);
    return strcmp(name, expected) == 0;
}

/* Not there if the log's owner has just finished with it, for which it removes the seal first. */
static bool measure(const char *folder, struct segment *segment, bool *is_there, struct error *err)
{
    SCOPED(heap_release) char *path = segment_path(folder, segment);
    struct stat status;
    bool has_file = stat(path, &status) == 0;
    if (!has_file && errno != ENOENT)
        return fail(err, ERROR_UNAVAILABLE, "cannot read %s: %m", path);
    segment->size = has_file ? (uint64_t)status.st_size : 0;
    *is_there = seal_read(folder, segment) || has_file;
    if (!has_file) /* its size may be unknown, but there was something */
        segment->size = segment->acknowledged = MAX(segment->acknowledged, 1);
    return true;
}

bool segments_list(const char *folder, struct arena *arena, struct segments *out, struct error *err)
{
    *out = (struct segments){0};
    struct strings names;
    if (!folder_list(folder, arena, &names, err))
        return err->kind == ERROR_NOT_FOUND;
    out->items = arena_alloc(arena, names.count * sizeof *out->items);
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        bool is_log = slice_ends_with(slice_of(name), SLICE(LOG_ENDING)), is_there;
        if (!is_log && !slice_ends_with(slice_of(name), SLICE(SEAL_ENDING)))
            continue;
        struct segment segment = {0};
        if (!parse_name(name, is_log ? LOG_ENDING : SEAL_ENDING, &segment))
            return fail(
                err, ERROR_CONFIG,
                "%s/%s is not in a format that this release reads: drain it with the one that wrote it",
                folder, name);
        if (out->count && strcmp(out->items[out->count - 1].id.text, segment.id.text) == 0)
            continue;
        if (!measure(folder, &segment, &is_there, err))
            return false;
        if (is_there)
            out->items[out->count++] = segment;
    }
    return true;
}
