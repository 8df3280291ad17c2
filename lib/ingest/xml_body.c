#include "lib/ingest/xml_body.h"

#include "lib/ingest/xml_reader.h"
#include "lib/record/body.h"

struct conversion {
    struct xml_source source;
    struct slice rest;
    struct buf *out;
    size_t line, records;
};

static bool read_body(struct xml_source *source, size_t most, struct slice *bytes, struct error *err)
{
    (void)err;
    struct conversion *conversion = CONTAINER_OF(source, struct conversion, source);
    *bytes = (struct slice){conversion->rest.ptr, conversion->rest.len < most ? conversion->rest.len : most};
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

bool xml_body_to_json(struct slice xml, const char *charset, const struct schema *schema, unsigned most_depth,
                      struct buf *out, struct error *err)
{
    SCOPED(buf_release) struct buf utf8 = {.lease = out->lease};
    if (charset[0] && !body_to_utf8(xml, charset, &utf8, err))
        return false;
    struct conversion conversion = {
        .source = {.schema = schema,
                   .most_depth = most_depth,
                   .is_utf8 = charset[0],
                   .lease = out->lease,
                   .read = read_body,
                   .emit = add_record},
        .rest = charset[0] ? buf_slice(&utf8) : xml,
        .out = out,
        .line = 1,
    };
    if (!xml_read(&conversion.source, err))
        return false;
    buf_add_text(out, conversion.records ? "\n" : "[]");
    return buf_check(out, err);
}
