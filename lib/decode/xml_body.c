#include "lib/decode/xml_body.h"

#include "lib/decode/xml_reader.h"

enum { PIECE_BYTES = 16 * 1024 };

struct conversion {
    struct xml_source source;
    struct slice rest;
    struct buf *out;
    size_t line, records;
};

static bool read_body(struct xml_source *source, struct slice *bytes, struct error *err)
{
    (void)err;
    struct conversion *conversion = CONTAINER_OF(source, struct conversion, source);
    *bytes = conversion->rest;
    if (bytes->len > PIECE_BYTES)
        bytes->len = PIECE_BYTES;
    conversion->rest = slice_after(conversion->rest, bytes->len);
    return true;
}

static bool add_record(struct xml_source *source, struct slice json, size_t line, struct error *err)
{
    struct conversion *conversion = CONTAINER_OF(source, struct conversion, source);
    if (conversion->records++ && line == conversion->line)
        buf_add_char(conversion->out, ' ');
    for (; conversion->line < line; conversion->line++)
        buf_add_char(conversion->out, '\n');
    buf_add(conversion->out, json);
    return buf_check(conversion->out, err);
}

bool xml_body_to_json(struct slice xml, const char *charset, const struct schema *schema, unsigned max_depth,
                      struct buf *out, struct error *err)
{
    struct conversion conversion = {
        .source = {.schema = schema,
                   .max_depth = max_depth,
                   .charset = charset,
                   .reservation = out->reservation,
                   .read = read_body,
                   .emit = add_record},
        .rest = xml,
        .out = out,
        .line = 1,
    };
    if (!xml_read(&conversion.source, err))
        return false;
    buf_add_text(out, conversion.records ? "\n" : "[]");
    return buf_check(out, err);
}
