#include "lib/decode/body.h"

#include <ctype.h>
#include <sys/param.h>

#include "lib/decode/multipart.h"
#include "lib/decode/recoder.h"
#include "lib/record/spelling.h"

enum { PIECE_BYTES = 16 * 1024, JSON_PIECE_BYTES = 64 * 1024, MAX_TITLE_LINES = 8 };

static const struct body_format json_format = {.content_type = "application/json"};
static const struct body_format json_lines_format = {
    .content_type = "application/x-ndjson",
    .type_endings = "ndjson jsonl jsonlines json-lines ldjson",
    .file_endings = ".jsonl .ndjson",
    .by_lines = true,
};
static const struct body_format *const formats[] = {&json_format, &json_lines_format, &xml_format,
                                                    &csv_format, &tsv_format};

static bool ends_with_any(struct slice text, const char *endings)
{
    for (struct slice rest = slice_of(endings), ending; slice_split(&rest, ' ', &ending);)
        if (text.len >= ending.len && slice_equal_nocase(slice_after(text, text.len - ending.len), ending))
            return true;
    return false;
}

const char *body_encoding_of_file(const char *name)
{
    return ends_with_any(slice_of(name), ".gz")    ? "gzip"
           : ends_with_any(slice_of(name), ".zst") ? "zstd"
                                                   : NULL;
}

const struct body_format *body_format_named(const char *name)
{
    struct slice text = slice_of(name);
    if (body_encoding_of_file(name))
        text.len = (size_t)(strrchr(name, '.') - name);
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (ends_with_any(text, formats[i]->file_endings))
            return formats[i];
    return NULL;
}

const struct body_format *body_format_of_file(const char *name)
{
    const struct body_format *format = body_format_named(name);
    return format ? format : &json_format;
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

bool media_parse(const char *content_type, struct media *out, struct error *err)
{
    struct slice whole = slice_of(content_type), rest = whole, type;
    *out = (struct media){&json_format};
    if (slice_equal(rest, SLICE("application/json")) || !slice_split(&rest, ';', &type))
        return true;
    type = slice_trim(type);
    if (type.len >= strlen("multipart/") && strncasecmp(type.ptr, "multipart/", strlen("multipart/")) == 0)
        return fail(
            err, ERROR_UNSUPPORTED,
            "this kind of multipart cannot be read; send the file as the body, or in multipart/form-data");
    out->is_unlabelled = slice_equal_nocase(type, SLICE(UNLABELLED_TYPE));
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (ends_with_any(type, formats[i]->type_endings))
            out->format = formats[i];
    return !rest.len || media_set_charset(out, header_parameter(whole, "charset"), err);
}

static bool is_workbook(struct slice bytes)
{
    static const char *const members[] = {"[Content_Types].xml", "xl/", "opendocument.spreadsheet"};
    for (size_t i = 0; i < COUNT_OF(members) && slice_starts_with(bytes, SLICE("PK\3\4")); i++)
        if (memmem(bytes.ptr, MIN(bytes.len, PIECE_BYTES), members[i], strlen(members[i])))
            return true;
    return slice_starts_with(bytes, SLICE("\xd0\xcf\x11\xe0"));
}

/* A header can start with a bracket too, as in [id],[name]. */
static bool starts_as_json(struct slice text)
{
    if (!slice_take(&text, SLICE("{")) && !slice_take(&text, SLICE("[")))
        return false;
    text = slice_trim(text);
    return text.len && strchr("{}[]\"", text.ptr[0]);
}

/* Perhaps below a title. A spreadsheet's "Unicode text" is UTF-16 with a byte-order mark. */
static bool starts_as_csv(struct slice text)
{
    if (slice_take(&text, SLICE("\xff\xfe")))
        return text.len && !strchr("{[<", text.ptr[0]);
    struct slice line;
    for (size_t i = 0; i < MAX_TITLE_LINES && text.len && !strchr("{[", text.ptr[0]); i++) {
        if (text_looks_like_csv(text))
            return true;
        slice_split(&text, '\n', &line);
        text = slice_trim(text);
    }
    return false;
}

bool media_inspect(struct media *media, struct slice head, struct error *err)
{
    if (media->format == &json_format && head.len && head.ptr[0] == '{')
        return true;
    if (is_workbook(head))
        return fail(err, ERROR_UNSUPPORTED,
                    "this is a workbook, which cannot be read; save the sheet as CSV");
    slice_take(&head, BYTE_ORDER_MARK);
    head = slice_trim((struct slice){head.ptr, MIN(head.len, PIECE_BYTES)});
    if ((media->format == &csv_format || media->format == &tsv_format) && starts_as_json(head))
        media->format = &json_format;
    else if (media->is_unlabelled && slice_starts_with(head, SLICE("<")))
        media->format = &xml_format;
    else if (media->is_unlabelled && starts_as_csv(head))
        media->format = &csv_format;
    return true;
}

struct conversion {
    struct body_source source;
    struct slice rest;
    struct buf *out;
    size_t line, records;
    char separator;
    struct piece_taker *taker;
    size_t lines_before; /* the piece in `out` */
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

static bool hand_over_piece(struct conversion *conversion, struct error *err)
{
    struct slice json = buf_slice(conversion->out);
    conversion->out->len = conversion->records = 0;
    return !json.len || conversion->taker->take(conversion->taker, json, conversion->lines_before, err);
}

static bool add_to_piece(struct body_source *source, struct slice json, size_t line, struct error *err)
{
    struct conversion *conversion = CONTAINER_OF(source, struct conversion, source);
    if (!conversion->records) {
        conversion->line = line;
        conversion->lines_before = line - 1;
    }
    return add_record(source, json, line, err) &&
           (conversion->out->len < JSON_PIECE_BYTES || hand_over_piece(conversion, err));
}

static bool hand_over_broken(struct body_source *source, struct slice text, const char *cause, size_t line,
                             struct error *err)
{
    struct conversion *conversion = CONTAINER_OF(source, struct conversion, source);
    return hand_over_piece(conversion, err) &&
           conversion->taker->take_broken(conversion->taker, text, cause, line - 1, err);
}

bool body_to_pieces(const struct media *media, const struct schema *schema, struct body_options options,
                    unsigned max_depth, struct slice text, struct piece_taker *taker, struct error *err)
{
    struct conversion conversion = {
        {schema, options, max_depth, media->charset, taker->room->reservation, read_body, add_to_piece},
        text,
        taker->room,
        .separator = ' ',
        .taker = taker};
    conversion.source.emit_broken = taker->take_broken ? hand_over_broken : NULL;
    taker->room->len = 0;
    return media->format->convert(&conversion.source, err) && hand_over_piece(&conversion, err);
}
