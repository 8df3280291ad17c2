#include "lib/decode/body.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <sys/param.h>

#define ZLIB_CONST
#include <zlib.h>

#include "lib/decode/recoder.h"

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
    if (!name.len || (media->kind != MEDIA_XML && slice_equal_nocase(name, SLICE("utf-8"))))
        return true;
    bool is_name = name.len < sizeof media->charset && isalnum((unsigned char)name.ptr[0]);
    for (size_t i = 0; i < name.len && is_name; i++)
        is_name = isalnum((unsigned char)name.ptr[i]) || (name.ptr[i] && strchr("-_.:", name.ptr[i]));
    if (!is_name)
        return fail(err, ERROR_UNSUPPORTED, "the charset's name is malformed");
    snprintf(media->charset, sizeof media->charset, "%.*s", SLICE_ARG(name));
    if (media->kind != MEDIA_XML && charset_is_utf8(media->charset)) {
        media->charset[0] = '\0';
        return true;
    }
    SCOPED(recoder_close) struct recoder recoder = {0};
    return recoder_open(&recoder, media->charset, SLICE(""), err);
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

static bool is_among(struct slice name, const char *const *names)
{
    while (*names && !slice_equal_nocase(name, slice_of(*names)))
        names++;
    return *names;
}

bool body_encoding_parse(const char *content_encoding, enum body_encoding *out, struct error *err)
{
    /* Some webhooks put their charset in this header. */
    static const char *const plain[] = {"", "identity", "none", "utf-8", "utf8", NULL};
    static const char *const gzip[] = {"gzip", "x-gzip", NULL};
    static const char *const unread[] = {"zstd", "br", "snappy", "lz4", "compress", NULL};
    *out = ENCODING_NONE;
    for (struct slice rest = slice_of(content_encoding), name; slice_split(&rest, ',', &name);) {
        name = slice_trim(name);
        if (is_among(name, plain))
            continue;
        if (is_among(name, unread))
            return fail(err, ERROR_UNSUPPORTED,
                        "Content-Encoding %.*s cannot be read; use gzip, deflate or none", SLICE_ARG(name));
        if (*out != ENCODING_NONE || (!is_among(name, gzip) && !slice_equal_nocase(name, SLICE("deflate"))))
            return fail(err, ERROR_UNSUPPORTED,
                        "Content-Encoding must be gzip, deflate or absent; a charset goes in Content-Type");
        *out = is_among(name, gzip) ? ENCODING_GZIP : ENCODING_DEFLATE;
    }
    return true;
}

bool body_inflate(struct slice packed, enum body_encoding encoding, size_t max_bytes, struct buf *out,
                  struct error *err)
{
    SCOPED(inflater_release) struct inflater *inflater = inflater_new(encoding);
    size_t start = out->len;
    if (!inflater_add(inflater, &packed, max_bytes + (max_bytes < SIZE_MAX), out, err))
        return false;
    if (out->len - start > max_bytes)
        return fail(err, ERROR_TOO_LARGE, "once decompressed, the body is larger than body_bytes (%zu)",
                    max_bytes);
    return inflater_finish(inflater, err);
}

bool body_gzip(struct slice bytes, struct buf *out, struct error *err)
{
    SCOPED(deflateEnd) z_stream stream = {0};
    if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + GZIP_WRAPPER, 8, Z_DEFAULT_STRATEGY) !=
        Z_OK)
        return reservation_fail(NULL, err);
    while (buf_reserve(out, STEP_BYTES)) {
        size_t given = MIN(bytes.len, UINT_MAX), room = MIN(out->cap - out->len, UINT_MAX);
        stream.next_in = (const Bytef *)bytes.ptr;
        stream.avail_in = (uInt)given;
        stream.next_out = (Bytef *)out->ptr + out->len;
        stream.avail_out = (uInt)room;
        int status = deflate(&stream, given == bytes.len ? Z_FINISH : Z_NO_FLUSH);
        bytes = slice_after(bytes, given - stream.avail_in);
        out->len += room - stream.avail_out;
        if (status == Z_STREAM_END)
            return true;
    }
    return buf_check(out, err);
}

bool body_to_utf8(struct slice text, const char *charset, struct buf *out, struct error *err)
{
    SCOPED(recoder_close) struct recoder recoder = {0};
    return recoder_open(&recoder, charset, text, err) && recoder_add(&recoder, text, true, out, err);
}
