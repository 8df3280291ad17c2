#include "lib/client/input.h"

#include <fcntl.h>

#include "lib/decode/body.h"

enum { PIECE_BYTES = 64 * 1024, GZIP_FIRST_BYTE = 0x1f };

static void begin(struct send_input *input)
{
    if (ungetc(getc(input->file), input->file) == GZIP_FIRST_BYTE)
        input->inflater = inflater_new(ENCODING_GZIP);
    else if (input->is_zstd) /* by its name, as its first byte could start a text */
        input->inflater = inflater_new(ENCODING_ZSTD);
}

bool send_input_open(struct send_input *input, const char *path, struct error *err)
{
    SCOPED(fd_release) int fd = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &input->status) != 0)
        return fail(err, ERROR_NOT_FOUND, "cannot open it: %m");
    if (S_ISDIR(input->status.st_mode))
        return fail(err, ERROR_NOT_FOUND, "this is a folder; name the files in it");
    input->file = must_have(fdopen(fd, "rb"));
    fd = -1;
    input->is_zstd = slice_equal(slice_of(body_encoding_of_file(path)), SLICE("zstd"));
    input->start = ftello(input->file);
    input->unpacked_from = SLICE("");
    begin(input);
    return true;
}

static void forget_text(struct send_input *input)
{
    inflater_release(&input->inflater);
    recoder_close(&input->recoder);
    buf_release(&input->packed);
    buf_release(&input->raw);
    buf_release(&input->recoded);
    input->ready = input->unpacked_from = SLICE("");
    input->at_end = false;
}

void send_input_close(struct send_input *input)
{
    if (input->file)
        fclose(input->file);
    forget_text(input);
}

bool send_input_rewind(struct send_input *input, struct error *err)
{
    forget_text(input);
    if (fseeko(input->file, input->start, SEEK_SET) != 0)
        return fail(err, ERROR_UNAVAILABLE, "cannot read it again: %m");
    begin(input);
    return true;
}

static bool read_piece(FILE *file, struct buf *out, struct error *err)
{
    if (!buf_reserve(out, PIECE_BYTES))
        return buf_check(out, err);
    out->len = feof(file) ? 0 : fread(out->ptr, 1, PIECE_BYTES, file);
    return !ferror(file) || fail(err, ERROR_UNAVAILABLE, "cannot read it: %m");
}

/* Fills `raw` with a whole piece, unless the file ends first. */
static bool unpack_piece(struct send_input *input, struct error *err)
{
    struct buf *raw = &input->raw;
    raw->len = 0;
    while (inflater_add(input->inflater, &input->unpacked_from, PIECE_BYTES - raw->len, raw, err)) {
        if (raw->len == PIECE_BYTES)
            return true;
        if (!read_piece(input->file, &input->packed, err))
            return false;
        if (!input->packed.len)
            return inflater_finish(input->inflater, err);
        input->unpacked_from = buf_slice(&input->packed);
    }
    return false;
}

static bool recode_piece(struct send_input *input, struct error *err)
{
    input->recoded.len = 0;
    bool ok = recoder_add(&input->recoder, buf_slice(&input->raw), input->at_end, &input->recoded, err);
    input->ready = buf_slice(&input->recoded);
    return ok;
}

bool send_input_recode(struct send_input *input, const char *charset, struct error *err)
{
    struct slice head;
    return send_input_peek(input, &head, err) && recoder_open(&input->recoder, charset, head, err) &&
           recode_piece(input, err);
}

bool send_input_peek(struct send_input *input, struct slice *bytes, struct error *err)
{
    while (!input->ready.len && !input->at_end) {
        if (!(input->inflater ? unpack_piece(input, err) : read_piece(input->file, &input->raw, err)))
            return false;
        input->at_end = input->raw.len < PIECE_BYTES;
        input->ready = buf_slice(&input->raw);
        if (input->recoder.converter && !recode_piece(input, err))
            return false;
    }
    *bytes = input->ready;
    return true;
}

bool send_input_read(struct send_input *input, size_t max, struct slice *bytes, struct error *err)
{
    if (!send_input_peek(input, bytes, err))
        return false;
    if (bytes->len > max)
        bytes->len = max;
    input->ready = slice_after(input->ready, bytes->len);
    return true;
}

uint64_t send_input_position(const struct send_input *input)
{
    off_t offset = ftello(input->file);
    return offset > 0 ? (uint64_t)offset : 0;
}
