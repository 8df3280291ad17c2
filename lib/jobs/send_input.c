#include "lib/jobs/send_input.h"

#include <fcntl.h>
#include <zlib.h>

enum { PIECE_BYTES = 64 * 1024 };

bool send_input_open(struct send_input *input, const char *path, const char *charset, struct error *err)
{
    SCOPED(fd_release) int fd = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &input->status) != 0)
        return fail(err, ERROR_NOT_FOUND, "cannot open it: %m");
    if (S_ISDIR(input->status.st_mode))
        return fail(err, ERROR_NOT_FOUND, "this is a folder; name the files in it");
    input->file = must_have(gzdopen(fd, "rb"));
    fd = -1;
    gzbuffer(input->file, PIECE_BYTES);
    return !charset[0] || recoder_open(&input->recoder, charset, err);
}

void send_input_close(struct send_input *input)
{
    if (input->file)
        gzclose(input->file);
    recoder_close(&input->recoder);
    buf_release(&input->raw);
    buf_release(&input->recoded);
}

static bool read_raw(struct send_input *input, struct error *err)
{
    if (!buf_reserve(&input->raw, PIECE_BYTES))
        return buf_check(&input->raw, err);
    int count = gzread(input->file, input->raw.ptr + input->raw.len, PIECE_BYTES);
    int status = Z_OK;
    gzerror(input->file, &status);
    if (status == Z_ERRNO)
        return fail(err, ERROR_UNAVAILABLE, "cannot read it: %m");
    if (status != Z_OK)
        return fail(err, ERROR_INVALID, "the gzip data is %s", status == Z_BUF_ERROR ? "cut off" : "damaged");
    input->raw.len += (size_t)count;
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
    off_t offset = gzoffset(input->file);
    return offset > 0 ? (uint64_t)offset : 0;
}
