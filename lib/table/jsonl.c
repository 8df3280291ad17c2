/* JSON Lines files, plain and with gzip. */
#include <zlib.h>

#include "lib/decode/compression.h"
#include "lib/table/format.h"

enum { RUN_BYTES = 256 << 10 };

static bool write_plain(struct file_source *lines, struct typing *typing, struct consumer *file,
                        struct error *err)
{
    (void)typing;
    return lines->copy(lines, file, err);
}

struct packing {
    struct consumer consumer, *file;
    z_stream *stream;
    struct buf packed;
};

static bool pack(struct packing *packing, struct slice text, bool is_last, struct error *err)
{
    packing->packed.len = 0;
    return gzip_add(packing->stream, text, is_last, &packing->packed, err) &&
           packing->file->consume(packing->file, buf_slice(&packing->packed), err);
}

static bool pack_piece(struct consumer *consumer, struct slice text, struct error *err)
{
    return pack(CONTAINER_OF(consumer, struct packing, consumer), text, false, err);
}

static bool write_gzip(struct file_source *lines, struct typing *typing, struct consumer *file,
                       struct error *err)
{
    (void)typing;
    SCOPED(deflateEnd) z_stream stream = {0};
    struct packing packing = {{pack_piece}, file, &stream};
    bool ok = gzip_begin(&stream, Z_DEFAULT_COMPRESSION, err) && lines->copy(lines, &packing.consumer, err) &&
              pack(&packing, SLICE(""), true, err);
    buf_release(&packing.packed);
    return ok;
}

struct reading {
    struct consumer consumer, *lines;
    struct inflater *inflater; /* NULL for a plain file */
    struct buf text;
};

/* Passes on the first `length` bytes of the text, and takes them off it. */
static bool pass_on(struct reading *reading, size_t length, struct error *err)
{
    struct slice run = {buf_slice(&reading->text).ptr, length};
    if (slice_trim(run).len && !reading->lines->consume(reading->lines, run, err))
        return false;
    if (length)
        memmove(reading->text.ptr, run.ptr + length, reading->text.len -= length);
    return true;
}

static bool read_piece(struct consumer *consumer, struct slice piece, struct error *err)
{
    struct reading *reading = CONTAINER_OF(consumer, struct reading, consumer);
    struct buf *text = &reading->text;
    size_t added;
    do {
        size_t before = text->len;
        if (!reading->inflater)
            buf_add(text, piece);
        else if (!inflater_add(reading->inflater, &piece, RUN_BYTES, text, err))
            return false;
        added = text->len - before;
        const char *last_end = text->len >= RUN_BYTES ? memrchr(text->ptr + before, '\n', added) : NULL;
        if (!buf_check(text, err) || (last_end && !pass_on(reading, (size_t)(last_end - text->ptr) + 1, err)))
            return false;
    } while (reading->inflater && added == RUN_BYTES);
    return true;
}

static bool read_lines(struct file_source *file, struct inflater *inflater, struct consumer *lines,
                       struct error *err)
{
    struct reading reading = {{read_piece}, lines, inflater};
    bool ok = file->copy(file, &reading.consumer, err) && (!inflater || inflater_finish(inflater, err)) &&
              pass_on(&reading, reading.text.len, err);
    buf_release(&reading.text);
    return ok;
}

static bool read_plain(struct file_source *file, struct consumer *lines, struct error *err)
{
    return read_lines(file, NULL, lines, err);
}

static bool read_gzip(struct file_source *file, struct consumer *lines, struct error *err)
{
    SCOPED(inflater_release) struct inflater *inflater = inflater_new(ENCODING_GZIP);
    return read_lines(file, inflater, lines, err);
}

const struct file_format jsonl_format = {
    .suffix = ".json", .content_type = "application/x-ndjson", .write = write_plain, .read = read_plain};
const struct file_format jsonl_gzip_format = {
    .suffix = ".json.gz", .content_type = "application/octet-stream", .write = write_gzip, .read = read_gzip};
