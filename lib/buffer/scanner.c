#include "lib/buffer/scanner.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "lib/base/digest.h"

enum { WINDOW_BYTES = 128 << 10, BLOCK_BYTES = 4096, SECTOR_BYTES = 512 };

static bool fail_to_read(const struct scanner *scanner, struct error *err)
{
    return fail(err, ERROR_UNAVAILABLE, "cannot read %s: %m", scanner->path);
}

/* As against a lack of rights, memory or descriptors, which says nothing of the data. */
static bool is_bad_block(int cause)
{
    return cause == EIO || cause == EBADMSG || cause == EUCLEAN;
}

static bool open_file(struct scanner *scanner)
{
    if (scanner->fd < 0)
        scanner->fd = open(scanner->path, O_RDONLY | O_CLOEXEC);
    return scanner->fd >= 0;
}

bool scanner_open(struct scanner *scanner, const char *folder, const struct segment *segment,
                  struct error *err)
{
    *scanner = (struct scanner){.segment = *segment, .fd = -1, .path = segment_path(folder, segment)};
    scanner->window = must_realloc(NULL, WINDOW_BYTES, 1);
    return open_file(scanner) || errno == ENOENT || is_bad_block(errno) || fail_to_read(scanner, err);
}

void scanner_release(struct scanner *scanner)
{
    fd_release(&scanner->fd);
    free(scanner->path);
    free(scanner->window);
    buf_release(&scanner->labels);
    *scanner = SCANNER_CLOSED;
}

/* A block at a time, so that a bad one costs only itself. */
static bool read_with_holes(struct scanner *scanner, uint64_t start, size_t size)
{
    memset(scanner->window, 0, size);
    for (size_t done = 0; done < size;) {
        size_t wanted = MIN(size - done, BLOCK_BYTES - (start + done) % BLOCK_BYTES);
        ssize_t got = open_file(scanner) ? TEMP_FAILURE_RETRY(pread(scanner->fd, scanner->window + done,
                                                                    wanted, (off_t)(start + done)))
                                         : -1;
        if (got == 0 || (got < 0 && errno == ENOENT))
            break;
        scanner->met_bad_block |= got < 0 && is_bad_block(errno);
        if (got < 0 && !(scanner->salvages && is_bad_block(errno)))
            return false;
        done += got < 0 ? wanted : (size_t)got;
    }
    return true;
}

/* As much of the extent as a window holds, valid until the next view. Holes are only for those who check
 * what they are given. */
static bool look(struct scanner *scanner, struct extent extent, bool takes_holes, struct slice *out,
                 struct error *err)
{
    size_t wanted = MIN(extent_size(extent), WINDOW_BYTES);
    if (extent.start < scanner->window_start ||
        extent.start + wanted > scanner->window_start + scanner->window_bytes ||
        (scanner->window_has_holes && !takes_holes)) {
        size_t size = scanner->sparse ? wanted : MIN(scanner->segment.size - extent.start, WINDOW_BYTES);
        scanner->window_bytes = 0;
        bool is_whole = open_file(scanner) && fd_read_at(scanner->fd, scanner->window, size, extent.start);
        if (!is_whole && !takes_holes) {
            size = wanted;
            is_whole = open_file(scanner) && fd_read_at(scanner->fd, scanner->window, size, extent.start);
        }
        if (!is_whole && !(takes_holes && read_with_holes(scanner, extent.start, size)))
            return fail_to_read(scanner, err);
        scanner->window_has_holes = !is_whole;
        scanner->window_start = extent.start;
        scanner->window_bytes = size;
    }
    *out = (struct slice){scanner->window + (extent.start - scanner->window_start), wanted};
    return true;
}

static bool view(struct scanner *scanner, struct extent extent, struct slice *out, struct error *err)
{
    return look(scanner, extent, true, out, err);
}

static bool copy(struct scanner *scanner, struct extent extent, bool takes_holes, struct consumer *to,
                 struct error *err)
{
    for (struct slice piece = {0}; extent.start < extent.end; extent.start += piece.len)
        if (!look(scanner, extent, takes_holes, &piece, err) || !to->consume(to, piece, err))
            return false;
    return true;
}

bool scanner_copy(struct scanner *scanner, struct extent extent, struct consumer *to, struct error *err)
{
    return copy(scanner, extent, false, to, err);
}

bool scanner_copy_remains(struct scanner *scanner, struct extent extent, struct consumer *to,
                          struct error *err)
{
    struct stat status;
    if (fstat(scanner->fd, &status) == 0)
        extent.end = MIN(extent.end, (uint64_t)status.st_size);
    return copy(scanner, extent, true, to, err);
}

/* Fills in the entry at the offset, if a sound one is there. Otherwise says what is there instead. */
static bool read_entry(struct scanner *scanner, struct find *find, struct error *err)
{
    uint64_t start = scanner->offset, room = scanner->segment.size - start;
    find->kind = FOUND_TORN_TAIL;
    if (room < ENTRY_HEAD_BYTES)
        return true;
    room -= ENTRY_HEAD_BYTES;

    struct slice piece = {0};
    struct entry_head head;
    if (!view(scanner, (struct extent){start, start + ENTRY_HEAD_BYTES}, &piece, err))
        return false;
    bool has_head = entry_read_head(piece.ptr, segment_marker(&scanner->segment), &head);
    if (has_head && (head.label_bytes > room || head.content_bytes > room - head.label_bytes))
        return true;
    find->kind = FOUND_DAMAGE;
    if (!has_head)
        return true;

    find->labels = (struct extent){start + ENTRY_HEAD_BYTES, start + ENTRY_HEAD_BYTES + head.label_bytes};
    find->content = (struct extent){find->labels.end, find->labels.end + head.content_bytes};
    struct buf *labels = &scanner->labels;
    labels->len = 0;
    uint32_t checksum = 0;
    for (struct extent rest = {find->labels.start, find->content.end}; rest.start < rest.end;
         rest.start += piece.len) {
        if (!view(scanner, rest, &piece, err))
            return false;
        checksum = crc32_of(checksum, piece);
        buf_add(labels, (struct slice){piece.ptr, MIN(piece.len, head.label_bytes - labels->len)});
    }
    if (checksum == head.checksum && entry_read_labels(buf_slice(labels), &find->parcel)) {
        find->kind = FOUND_ENTRY;
        find->extent.end = find->content.end;
    }
    return buf_check(labels, err);
}

/* Ends the find where an entry may start again, or with the segment. */
static bool skip_to_marker(struct scanner *scanner, struct find *find, struct error *err)
{
    struct extent rest = {find->extent.start + 1, scanner->segment.size};
    find->extent.end = rest.end;
    while (extent_size(rest) >= ENTRY_MARKER_BYTES) {
        struct slice piece = {0};
        if (!view(scanner, rest, &piece, err))
            return false;
        const char *hit = memmem(piece.ptr, piece.len, segment_marker(&scanner->segment), ENTRY_MARKER_BYTES);
        if (hit) {
            find->extent.end = rest.start + (uint64_t)(hit - piece.ptr);
            break;
        }
        rest.start += piece.len - (ENTRY_MARKER_BYTES - 1); /* a marker may straddle two views */
    }
    return true;
}

/* After a power cut, some file systems show zeros for the sectors that they had not yet written. */
static bool find_blanks(struct scanner *scanner, struct find *gap, bool *has_blank_sector, struct error *err)
{
    gap->is_blank = true;
    for (struct extent part = {gap->extent.start}; part.start < gap->extent.end; part.start = part.end) {
        part.end = MIN(part.start - part.start % SECTOR_BYTES + SECTOR_BYTES, gap->extent.end);
        struct slice piece = {0};
        if (!view(scanner, part, &piece, err))
            return false;
        bool is_blank = true;
        for (size_t i = 0; i < piece.len; i++)
            is_blank &= piece.ptr[i] == '\0';
        gap->is_blank &= is_blank;
        *has_blank_sector |= is_blank;
    }
    return true;
}

/* A gap that entries follow may be a torn write too. But it may be the loss of one that was acknowledged. */
static bool measure_gap(struct scanner *scanner, struct find *find, struct error *err)
{
    bool has_blank_sector = false;
    if (!skip_to_marker(scanner, find, err) || !find_blanks(scanner, find, &has_blank_sector, err))
        return false;
    bool may_be_torn = find->extent.end == scanner->segment.size && !scanner->met_bad_block &&
                       find->extent.start >= scanner->segment.acknowledged;
    find->kind =
        may_be_torn && (has_blank_sector || find->kind == FOUND_TORN_TAIL) ? FOUND_TORN_TAIL : FOUND_DAMAGE;
    return true;
}

bool scanner_next(struct scanner *scanner, struct find *find, struct error *err)
{
    *find = (struct find){.kind = FOUND_END, .extent = {scanner->offset, scanner->offset}};
    if (scanner->offset >= scanner->segment.size)
        return true;
    if (!read_entry(scanner, find, err) || (find->kind != FOUND_ENTRY && !measure_gap(scanner, find, err)))
        return false;
    scanner->offset = find->extent.end;
    return true;
}

bool scanner_load(struct scanner *scanner, const struct find *find, struct arena *arena, struct parcel *out,
                  struct error *err)
{
    struct extent rest = {find->labels.start, find->content.end};
    char *bytes = arena_try(arena, extent_size(rest) + BUF_PADDING);
    if (!bytes)
        return reservation_fail(arena->reservation, err);
    for (struct slice piece = {0}; rest.start < rest.end; rest.start += piece.len) {
        if (!look(scanner, rest, false, &piece, err))
            return false;
        memcpy(bytes + (rest.start - find->labels.start), piece.ptr, piece.len);
    }
    struct slice labels = {bytes, extent_size(find->labels)};
    if (!entry_read_labels(labels, out))
        return fail(err, ERROR_UNAVAILABLE, "%s changed while it was being read", scanner->path);
    out->content.bytes = (struct slice){bytes + labels.len, extent_size(find->content)};
    return true;
}
