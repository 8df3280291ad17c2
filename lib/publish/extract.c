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

static bool is_text(struct value value)
{
    if (value.type == VALUE_JSON) /* only a number starts with a minus */
        return !slice_starts_with(value.text, SLICE("-"));
    return value.type != VALUE_NULL && value.type != VALUE_BOOLEAN && value.type != VALUE_INTEGER &&
           value.type != VALUE_DECIMAL && value.type != VALUE_FLOAT;
}

static bool extract_source(struct extract *extract, struct publisher *publisher,
                           const struct dataset *dataset, struct error *err)
{
    SCOPED(connection_release)
    struct connection *connection = source_connect(publisher->source, &publisher->stop, err);
    SCOPED(rows_release)
    struct rows *rows = connection ? origin_query(publisher, connection, dataset, NULL, err) : NULL;
    if (!rows || !extract_begin(extract, err))
        return false;
    for (size_t i = 0; i < rows->column_count; i++)
        extract_add_field(extract, slice_of(rows->columns[i].name), true);
    enum fetch_result result = FETCH_FAILED;
    while (extract_end_line(extract, err) && (result = rows_next(rows, err)) == FETCH_ROW)
        for (size_t i = 0; i < rows->column_count; i++) {
            struct value value = rows->values[i];
            extract_add_field(extract, value.type == VALUE_NULL ? SLICE("") : value.text, is_text(value));
        }
    return result == FETCH_END;
}

bool extract_write(struct extract *extract, struct publisher *publisher, const struct dataset *dataset,
                   struct error *err)
{
    bool is_landed = strcmp(dataset->origin, ORIGIN_LANDED) == 0;
    if (!(is_landed ? extract_landed : extract_source)(extract, publisher, dataset, err))
        return false;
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
