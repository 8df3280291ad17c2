#include "lib/decode/body.h"

#include <ctype.h>

#include "lib/decode/recoder.h"

enum { PIECE_BYTES = 16 * 1024 };

static const struct body_format json_format = {.content_type = "application/json"};
static const struct body_format json_lines_format = {
    .content_type = "application/x-ndjson",
    .type_endings = "ndjson jsonl jsonlines json-lines ldjson",
    .file_endings = ".jsonl .ndjson",
    .by_lines = true,
};
static const struct body_format *const formats[] = {&json_format, &json_lines_format, &xml_format};

static bool ends_with_any(struct slice text, const char *endings)
{
    for (struct slice rest = slice_of(endings), ending; slice_split(&rest, ' ', &ending);)
        if (text.len >= ending.len && slice_equal_nocase(slice_after(text, text.len - ending.len), ending))
            return true;
    return false;
}

const struct body_format *body_format_of_file(const char *name)
{
    struct slice text = slice_of(name);
    text.len -= ends_with_any(text, ".gz") ? strlen(".gz") : 0;
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (ends_with_any(text, formats[i]->file_endings))
            return formats[i];
    return &json_format;
}

bool media_set_charset(struct media *media, struct slice name, struct error *err)
{
    media->charset[0] = '\0';
    if (!name.len)
        return true;
    bool is_name = name.len < sizeof media->charset && isalnum((unsigned char)name.ptr[0]);
    for (size_t i = 0; i < name.len && is_name; i++)
        is_name = isalnum((unsigned char)name.ptr[i]) || (name.ptr[i] && strchr("-_.:", name.ptr[i]));
    if (!is_name)
        return fail(err, ERROR_UNSUPPORTED, "the charset's name is malformed");
    *(char *)mempcpy(media->charset, name.ptr, name.len) = '\0';
    if (charset_is_utf8(media->charset))
        return true;
    SCOPED(recoder_close) struct recoder recoder = {0};
    return recoder_open(&recoder, media->charset, SLICE(""), err);
}

bool media_needs_recoding(const struct media *media)
{
    return !media->format->convert && media->charset[0] && !charset_is_utf8(media->charset);
}

static struct slice unquoted(struct slice value)
{
    bool quoted = value.len >= 2 && value.ptr[0] == '"' && value.ptr[value.len - 1] == '"';
    return quoted ? (struct slice){value.ptr + 1, value.len - 2} : value;
}

bool media_parse(const char *content_type, struct media *out, struct error *err)
{
    *out = (struct media){&json_format};
    struct slice rest = slice_of(content_type), type, parameter;
    if (slice_equal(rest, SLICE("application/json")) || !slice_split(&rest, ';', &type))
        return true;
    type = slice_trim(type);
    if (type.len >= strlen("multipart/") && strncasecmp(type.ptr, "multipart/", strlen("multipart/")) == 0)
        return fail(
            err, ERROR_UNSUPPORTED,
            "a multipart upload cannot be read; send the file as the body, as curl --data-binary does");
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (ends_with_any(type, formats[i]->type_endings))
            out->format = formats[i];
    while (slice_split(&rest, ';', &parameter)) {
        struct slice name;
        if (slice_split(&parameter, '=', &name) && slice_equal_nocase(slice_trim(name), SLICE("charset")))
            return media_set_charset(out, unquoted(slice_trim(parameter)), err);
    }
    return true;
}

struct conversion {
    struct body_source source;
    struct slice rest;
    struct buf *out;
    size_t line, records;
    char separator;
};

static bool read_body(struct body_source *source, struct slice *bytes, struct error *err)
{
    (void)err;
    struct conversion *conversion = CONTAINER_OF(source, struct conversion, source);
    *bytes = conversion->rest;
    if (bytes->len > PIECE_BYTES)
        bytes->len = PIECE_BYTES;
    conversion->rest = slice_after(conversion->rest, bytes->len);
    return true;
}

static bool add_record(struct body_source *source, struct slice json, size_t line, struct error *err)
{
    struct conversion *conversion = CONTAINER_OF(source, struct conversion, source);
    if (conversion->records++ && (line == conversion->line || conversion->separator != ' '))
        buf_add_char(conversion->out, conversion->separator);
    for (; conversion->line < line; conversion->line++)
        buf_add_char(conversion->out, '\n');
    buf_add(conversion->out, json);
    return buf_check(conversion->out, err);
}

static bool convert_bare(const struct body_format *format, struct conversion *conversion, struct error *err)
{
    conversion->separator = ' ';
    if (!format->convert(&conversion->source, err))
        return false;
    buf_add_text(conversion->out, conversion->records ? "\n" : "[]");
    return true;
}

static bool convert_envelope(const struct body_format *format, struct conversion *conversion,
                             struct error *err)
{
    const struct envelope *envelope = &conversion->source.options.envelope;
    struct buf *out = conversion->out, context[ENVELOPE_MAX_VALUES];
    for (size_t i = 0; i < envelope->context.count; i++)
        context[i] = (struct buf){.reservation = out->reservation};
    conversion->source.context = context;
    conversion->separator = ',';
    size_t start = out->len;
    envelope_write_start(envelope, out);
    buf_add_char(out, '[');
    bool ok = format->convert(&conversion->source, err);
    buf_add_char(out, ']');
    envelope_write_end(envelope, context, out);
    if (!conversion->source.has_records) {
        out->len = start;
        buf_add_text(out, "{}");
    }
    for (size_t i = 0; i < envelope->context.count; i++)
        buf_release(&context[i]);
    conversion->source.context = NULL;
    return ok;
}

bool body_to_json(const struct media *media, const struct schema *schema, struct body_options options,
                  unsigned max_depth, struct slice *text, struct buf *room, struct error *err)
{
    if (media->format->convert) {
        struct conversion conversion = {
            {schema, options, max_depth, media->charset, room->reservation, read_body, add_record},
            *text,
            room,
            .line = 1};
        bool is_enveloped = options.envelope.records && media->format->has_envelopes;
        if (!(is_enveloped ? convert_envelope : convert_bare)(media->format, &conversion, err))
            return false;
    } else if (media_needs_recoding(media)) {
        SCOPED(recoder_close) struct recoder recoder = {0};
        if (!recoder_open(&recoder, media->charset, *text, err) ||
            !recoder_add(&recoder, *text, true, room, err))
            return false;
    } else {
        return true;
    }
    *text = buf_slice(room);
    return buf_check(room, err);
}
