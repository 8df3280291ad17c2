#include "lib/buffer/segment.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "lib/base/digest.h"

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

enum mark_kind { MARK_REACHED = 1, MARK_KEY, MARK_FINAL };

/* A seal is a run of these, by rising `end`. Numbers are little-endian. */
struct __attribute__((packed)) mark {
    uint64_t end;
    uint8_t kind;
    struct digest key; /* this and the id are of the entry that ends there, for MARK_KEY */
    char id[UUID_LENGTH];
    uint32_t checksum;
};

static uint32_t checksum_of(const struct mark *mark)
{
    return htole32(crc32_of(0, (struct slice){(const char *)mark, offsetof(struct mark, checksum)}));
}

static struct mark mark_new(enum mark_kind kind, uint64_t end, const struct parcel *parcel)
{
    struct mark mark = {htole64(end), (uint8_t)kind};
    if (parcel) {
        memcpy(&mark.key, parcel->key_tag.ptr, sizeof mark.key);
        memcpy(mark.id, parcel->origin.id.text, sizeof mark.id);
    }
    mark.checksum = checksum_of(&mark);
    return mark;
}

static bool read_mark(int fd, uint64_t offset, struct mark *mark)
{
    return fd_read_at(fd, mark, sizeof *mark, offset) && mark->checksum == checksum_of(mark);
}

/* Opens it, and gives the size of its whole marks. */
static int open_seal(const char *folder, const struct segment *segment, int flags, uint64_t *size)
{
    SCOPED(heap_release) char *path = segment_side_path(folder, segment, SEAL_ENDING);
    int fd = open(path, flags | O_CLOEXEC, 0666);
    struct stat status;
    *size = fd >= 0 && fstat(fd, &status) == 0 ? (uint64_t)status.st_size : 0;
    *size -= *size % sizeof(struct mark);
    return fd;
}

void seal_open(struct seal *seal, const char *folder, const struct segment *segment)
{
    seal->fd = open_seal(folder, segment, O_WRONLY | O_CREAT, &seal->size);
}

static void append(struct seal *seal, const void *marks, size_t size)
{
    if (size && pwrite(seal->fd, marks, size, (off_t)seal->size) == (ssize_t)size)
        seal->size += size;
}

void seal_add_keys(struct seal *seal, const struct delivery *group, uint64_t offset)
{
    SCOPED(buf_release) struct buf marks = {0};
    for (; group; group = group->next) {
        offset += entry_size(group->parcel);
        if (group->parcel->key_tag.len < sizeof(struct digest))
            continue;
        struct mark mark = mark_new(MARK_KEY, offset, group->parcel);
        buf_add(&marks, (struct slice){(const char *)&mark, sizeof mark});
    }
    append(seal, marks.ptr, marks.len);
}

void seal_close(struct seal *seal, uint64_t end, bool is_final)
{
    if (seal->fd < 0)
        return;
    struct mark mark = mark_new(is_final ? MARK_FINAL : MARK_REACHED, end, NULL);
    append(seal, &mark, sizeof mark);
    fdatasync(seal->fd);
    close(seal->fd);
    seal->fd = -1;
}

/* Sets segment->acknowledged, and corrects segment->size by it. False if the segment has no seal. */
static bool seal_read(const char *folder, struct segment *segment)
{
    uint64_t offset;
    SCOPED(fd_release) int fd = open_seal(folder, segment, O_RDONLY, &offset);
    for (struct mark mark; offset;) {
        offset -= sizeof mark;
        if (!read_mark(fd, offset, &mark))
            continue;
        segment->acknowledged = le64toh(mark.end);
        segment->size = MAX(segment->acknowledged, mark.kind == MARK_FINAL ? 0 : segment->size);
        break;
    }
    return fd >= 0;
}

static bool is_key_within(const struct mark *mark, struct extent extent)
{
    return mark->kind == MARK_KEY && le64toh(mark->end) > extent.start && le64toh(mark->end) <= extent.end;
}

bool seal_forget_keys(const char *folder, const struct segment *segment, struct extent lost,
                      struct key_keeper *keeper, const char *sink, struct error *err)
{
    uint64_t size;
    SCOPED(fd_release) int fd = open_seal(folder, segment, O_RDWR, &size);
    struct extent found = {size, 0};
    struct mark mark;
    for (uint64_t offset = 0; offset < size; offset += sizeof mark) {
        struct uuid id;
        if (!read_mark(fd, offset, &mark) || !is_key_within(&mark, lost) ||
            !uuid_parse((struct slice){mark.id, sizeof mark.id}, &id))
            continue;
        struct digest key = mark.key;
        keeper->forget(keeper, sink, &key, &id);
        found = (struct extent){MIN(found.start, offset), offset + sizeof mark};
    }
    if (!found.end)
        return true;
    if (!keeper->save(keeper, err))
        return false;

    /* Forgotten a second time, a key would take with it the memory of a resend that has landed since. */
    for (uint64_t offset = found.start; offset < found.end; offset += sizeof mark) {
        if (!read_mark(fd, offset, &mark))
            continue;
        mark = mark_new(MARK_REACHED, le64toh(mark.end), NULL);
        if (pwrite(fd, &mark, sizeof mark, (off_t)offset) < 0)
            break;
    }
    fdatasync(fd);
    return true;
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
