#include "lib/record/body.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>

#define ZLIB_CONST
#include <zlib.h>

#include "lib/record/recoder.h"

enum { STEP_BYTES = 16 * 1024, GZIP_WRAPPER = 16 };

static bool ends_with_nocase(struct slice text, const char *suffix)
{
    size_t length = strlen(suffix);
    return text.len >= length && slice_equal_nocase(slice_after(text, text.len - length), slice_of(suffix));
}

static bool ends_with_any(struct slice text, const char *const *suffixes)
{
    while (*suffixes && !ends_with_nocase(text, *suffixes))
        suffixes++;
    return *suffixes;
}

bool media_set_charset(struct media *media, struct slice name, struct error *err)
{
    media->charset[0] = '\0';
    if (!name.len || slice_equal_nocase(name, SLICE("utf-8")) || slice_equal_nocase(name, SLICE("utf8")))
        return true;
    /* No slash gets through: iconv would take "//IGNORE" as leave to drop characters. */
    bool is_name = name.len < sizeof media->charset && isalnum((unsigned char)name.ptr[0]);
    for (size_t i = 0; i < name.len && is_name; i++)
        is_name = isalnum((unsigned char)name.ptr[i]) || (name.ptr[i] && strchr("-_.:", name.ptr[i]));
    if (!is_name)
        return fail(err, ERROR_UNSUPPORTED, "the charset's name is malformed");
    snprintf(media->charset, sizeof media->charset, "%.*s", SLICE_ARG(name));
    SCOPED(recoder_close) struct recoder recoder = {0};
    return recoder_open(&recoder, media->charset, err);
}

static struct slice unquoted(struct slice value)
{
    bool quoted = value.len >= 2 && value.ptr[0] == '"' && value.ptr[value.len - 1] == '"';
    return quoted ? (struct slice){value.ptr + 1, value.len - 2} : value;
}

bool media_parse(const char *content_type, struct media *out, struct error *err)
{
    static const char *const xml[] = {"/xml", "+xml", NULL};
    static const char *const lines[] = {"ndjson", "jsonl", "jsonlines", "json-lines", "ldjson", NULL};
    *out = (struct media){.kind = MEDIA_JSON};
    struct slice rest = slice_of(content_type), type, parameter;
    if (slice_equal(rest, SLICE("application/json")) || !slice_split(&rest, ';', &type))
        return true;
    type = slice_trim(type);
    if (type.len >= strlen("multipart/") && strncasecmp(type.ptr, "multipart/", strlen("multipart/")) == 0)
        return fail(
            err, ERROR_UNSUPPORTED,
            "a multipart upload cannot be read; send the file as the body, as curl --data-binary does");
    out->kind = ends_with_any(type, xml)     ? MEDIA_XML
                : ends_with_any(type, lines) ? MEDIA_JSON_LINES
                                             : MEDIA_JSON;
    while (slice_split(&rest, ';', &parameter)) {
        struct slice name;
        if (slice_split(&parameter, '=', &name) && slice_equal_nocase(slice_trim(name), SLICE("charset")))
            return media_set_charset(out, unquoted(slice_trim(parameter)), err);
    }
    return true;
}

bool body_encoding_parse(const char *content_encoding, enum body_encoding *out, struct error *err)
{
    struct slice name = slice_trim(slice_of(content_encoding));
    if (!name.len || slice_equal_nocase(name, SLICE("identity")))
        *out = ENCODING_NONE;
    else if (slice_equal_nocase(name, SLICE("gzip")) || slice_equal_nocase(name, SLICE("x-gzip")))
        *out = ENCODING_GZIP;
    else if (slice_equal_nocase(name, SLICE("deflate")))
        *out = ENCODING_DEFLATE;
    else
        return fail(err, ERROR_UNSUPPORTED, "Content-Encoding must be gzip, deflate or absent");
    return true;
}

/* Runs zlib once, from *input into the room that `out` has, but no more than `most` bytes of it. */
static int zlib_step(z_stream *stream, int (*run)(z_stream *, int), int flush, struct slice *input,
                     struct buf *out, size_t most)
{
    size_t room = out->cap - out->len < most ? out->cap - out->len : most;
    stream->next_in = (const Bytef *)input->ptr;
    stream->avail_in = input->len < UINT_MAX ? (uInt)input->len : UINT_MAX;
    stream->next_out = (Bytef *)out->ptr + out->len;
    stream->avail_out = room < UINT_MAX ? (uInt)room : UINT_MAX;
    int status = run(stream, input->len < UINT_MAX ? flush : Z_NO_FLUSH);
    *input = slice_after(*input, (size_t)((const char *)stream->next_in - input->ptr));
    out->len = (size_t)((char *)stream->next_out - out->ptr);
    return status;
}

/* HTTP's "deflate" has a zlib header, which .NET's DeflateStream leaves out. */
static int window_bits(struct slice packed, enum body_encoding encoding)
{
    const unsigned char *head = (const unsigned char *)packed.ptr;
    if (encoding == ENCODING_GZIP)
        return MAX_WBITS + GZIP_WRAPPER;
    bool has_header = packed.len >= 2 && (head[0] & 0x0f) == Z_DEFLATED && (head[0] << 8 | head[1]) % 31 == 0;
    return has_header ? MAX_WBITS : -MAX_WBITS;
}

bool body_inflate(struct slice packed, enum body_encoding encoding, size_t most_bytes, struct buf *out,
                  struct error *err)
{
    const char *name = encoding == ENCODING_GZIP ? "gzip" : "deflate";
    SCOPED(inflateEnd) z_stream stream = {0};
    if (inflateInit2(&stream, window_bits(packed, encoding)) != Z_OK)
        return lease_fail(NULL, err);
    for (size_t start = out->len; buf_reserve(out, STEP_BYTES);) {
        size_t allowed = most_bytes - (out->len - start);
        int status = zlib_step(&stream, inflate, Z_NO_FLUSH, &packed, out, allowed + (allowed < SIZE_MAX));
        if (out->len - start > most_bytes)
            return fail(err, ERROR_TOO_LARGE, "once decompressed, the body is larger than body_bytes (%zu)",
                        most_bytes);
        if (status == Z_STREAM_END && !packed.len)
            return true;
        if (status == Z_STREAM_END && encoding != ENCODING_GZIP)
            return fail(err, ERROR_INVALID, "there are bytes after the end of the deflate data");
        if (status == Z_STREAM_END)
            inflateReset(&stream);
        else if (status == Z_MEM_ERROR)
            return lease_fail(NULL, err);
        else if (status == Z_BUF_ERROR)
            return fail(err, ERROR_INVALID, "the %s data is cut off", name);
        else if (status != Z_OK)
            return fail(err, ERROR_INVALID,
                        "Content-Encoding says %s, but the data is not %s or is damaged (%s)", name, name,
                        stream.msg ? stream.msg : "it needs a dictionary");
    }
    return buf_check(out, err);
}

bool body_gzip(struct slice bytes, struct buf *out, struct error *err)
{
    SCOPED(deflateEnd) z_stream stream = {0};
    if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + GZIP_WRAPPER, 8, Z_DEFAULT_STRATEGY) !=
        Z_OK)
        return lease_fail(NULL, err);
    while (buf_reserve(out, STEP_BYTES))
        if (zlib_step(&stream, deflate, Z_FINISH, &bytes, out, SIZE_MAX) == Z_STREAM_END)
            return true;
    return buf_check(out, err);
}

bool body_to_utf8(struct slice text, const char *charset, struct buf *out, struct error *err)
{
    SCOPED(recoder_close) struct recoder recoder = {0};
    return recoder_open(&recoder, charset, err) && recoder_add(&recoder, &text, true, out, err);
}
