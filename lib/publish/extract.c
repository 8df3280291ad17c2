#include "lib/publish/extract.h"

#include "lib/base/encode.h"

static bool cannot_write(const struct extract *extract, struct error *err)
{
    return fail(err, ERROR_UNAVAILABLE, "cannot write %s: %m", extract->path);
}

bool extract_begin(struct extract *extract, struct error *err)
{
    *extract = (struct extract){.path = extract->path, .rows = -1, .file = fopen(extract->path, "we")};
    return extract->file || cannot_write(extract, err);
}

void extract_add_field(struct extract *extract, struct slice field, bool is_text)
{
    if (extract->fields++)
        buf_add_char(&extract->line, ',');
    if (is_text)
        csv_quote(&extract->line, field);
    else
        buf_add(&extract->line, field);
}

static void add_digest(struct digest *sum, struct digest term)
{
    unsigned carry = 0;
    for (size_t i = 0; i < sizeof sum->bytes; i++, carry >>= 8) {
        carry += (unsigned)sum->bytes[i] + term.bytes[i];
        sum->bytes[i] = (unsigned char)carry;
    }
}

bool extract_end_line(struct extract *extract, struct error *err)
{
    struct buf *line = &extract->line;
    /* Readers skip a blank line, and would lose the row. */
    buf_add_text(line, line->len ? "\r\n" : "\"\"\r\n");
    if (!buf_check(line, err))
        return false;
    if (fwrite(line->ptr, 1, line->len, extract->file) != line->len)
        return cannot_write(extract, err);
    bool is_header = extract->rows++ < 0;
    add_digest(&extract->fingerprint,
               is_header ? hmac_sha256(SLICE("header"), buf_slice(line)) : sha256(buf_slice(line)));
    extract->bytes += (int64_t)line->len;
    line->len = extract->fields = 0;
    return true;
}

bool extract_end(struct extract *extract, struct error *err)
{
    int closed = fclose(extract->file);
    extract->file = NULL;
    return closed == 0 || cannot_write(extract, err);
}

void extract_release(struct extract *extract)
{
    if (extract->file)
        fclose(extract->file);
    if (extract->path)
        unlink(extract->path);
    buf_release(&extract->line);
}
