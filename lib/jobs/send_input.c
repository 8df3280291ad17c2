#include "lib/jobs/send_input.h"

#include <fcntl.h>
#include <zlib.h>

enum { PIECE_BYTES = 64 * 1024, GZIP_FIRST_BYTE = 0x1f, GZIP_WRAPPER = 16 };

/* In place of gzread(), which drops without a word whatever has been appended to the gzip data. */
struct unpacker {
    z_stream stream;
    bool member_ended;
    Bytef packed[PIECE_BYTES];
};

bool send_input_open(struct send_input *input, const char *path, const char *charset, struct error *err)
{
    SCOPED(fd_release) int fd = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &input->status) != 0)
        return fail(err, ERROR_NOT_FOUND, "cannot open it: %m");
    if (S_ISDIR(input->status.st_mode))
        return fail(err, ERROR_NOT_FOUND, "this is a folder; name the files in it");
    input->file = must_have(fdopen(fd, "rb"));
    fd = -1;
    if (ungetc(getc(input->file), input->file) == GZIP_FIRST_BYTE) {
        input->unpacker = must_alloc(sizeof *input->unpacker);
        if (inflateInit2(&input->unpacker->stream, MAX_WBITS + GZIP_WRAPPER) != Z_OK)
            return lease_fail(NULL, err);
    }
    return !charset[0] || recoder_open(&input->recoder, charset, err);
}

void send_input_close(struct send_input *input)
{
    if (input->file)
        fclose(input->file);
    if (input->unpacker)
        inflateEnd(&input->unpacker->stream);
    free(input->unpacker);
    recoder_close(&input->recoder);
    buf_release(&input->raw);
    buf_release(&input->recoded);
}

/* Fills the stream's output, unless the file ends first. */
static bool unpack(struct unpacker *unpacker, FILE *file, struct error *err)
{
    z_stream *stream = &unpacker->stream;
    while (stream->avail_out) {
        if (!stream->avail_in) {
            stream->next_in = unpacker->packed;
            stream->avail_in = feof(file) ? 0 : (uInt)fread(unpacker->packed, 1, PIECE_BYTES, file);
        }
        if (ferror(file) || (unpacker->member_ended && !stream->avail_in))
            return true;
        if (unpacker->member_ended && *stream->next_in != GZIP_FIRST_BYTE)
            return fail(err, ERROR_INVALID, "there are bytes after the end of the gzip data");
        if (unpacker->member_ended)
            inflateReset(stream);
        int status = inflate(stream, Z_NO_FLUSH);
        unpacker->member_ended = status == Z_STREAM_END;
        if (status != Z_OK && status != Z_STREAM_END)
            return fail(err, ERROR_INVALID, "the gzip data is %s",
                        status == Z_BUF_ERROR ? "cut off" : "damaged");
    }
    return true;
}

static bool read_raw(struct send_input *input, struct error *err)
{
    if (!buf_reserve(&input->raw, PIECE_BYTES))
        return buf_check(&input->raw, err);
    char *room = input->raw.ptr + input->raw.len;
    size_t count;
    if (input->unpacker) {
        z_stream *stream = &input->unpacker->stream;
        stream->next_out = (Bytef *)room;
        stream->avail_out = PIECE_BYTES;
        if (!unpack(input->unpacker, input->file, err))
            return false;
        count = PIECE_BYTES - stream->avail_out;
    } else {
        count = fread(room, 1, PIECE_BYTES, input->file);
    }
    if (ferror(input->file))
        return fail(err, ERROR_UNAVAILABLE, "cannot read it: %m");
    input->raw.len += count;
    input->at_end = count < PIECE_BYTES;
    return true;
}

static bool refill(struct send_input *input, struct error *err)
{
    if (!read_raw(input, err))
        return false;
    struct slice rest = buf_slice(&input->raw);
    if (!input->recoder.charset) {
        input->ready = rest;
        input->raw.len = 0;
        return true;
    }
    input->recoded.len = 0;
    if (!recoder_add(&input->recoder, &rest, input->at_end, &input->recoded, err))
        return false;
    memmove(input->raw.ptr, rest.ptr, rest.len);
    input->raw.len = rest.len;
    input->ready = buf_slice(&input->recoded);
    return true;
}

bool send_input_peek(struct send_input *input, struct slice *bytes, struct error *err)
{
    while (!input->ready.len && !input->at_end)
        if (!refill(input, err))
            return false;
    *bytes = input->ready;
    return true;
}

bool send_input_read(struct send_input *input, size_t most, struct slice *bytes, struct error *err)
{
    if (!send_input_peek(input, bytes, err))
        return false;
    if (bytes->len > most)
        bytes->len = most;
    input->ready = slice_after(input->ready, bytes->len);
    return true;
}

uint64_t send_input_position(const struct send_input *input)
{
    off_t offset = ftello(input->file);
    return offset > 0 ? (uint64_t)offset : 0;
}
