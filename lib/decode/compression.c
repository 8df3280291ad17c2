#include "lib/decode/compression.h"

#include <limits.h>
#include <sys/param.h>

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

enum { STEP_BYTES = 16 * 1024, GZIP_WRAPPER = 16, GZIP_FIRST_BYTE = 0x1f };

/* 8 MiB, which RFC 9659 sets for HTTP. A frame's header could otherwise ask for 128. */
enum { MAX_ZSTD_WINDOW_LOG = 23 };

static const char *const encoding_names[] = {
    [ENCODING_GZIP] = "gzip", [ENCODING_DEFLATE] = "deflate", [ENCODING_ZSTD] = "zstd"};

struct inflater {
    enum body_encoding encoding;
    z_stream stream;
    ZSTD_DCtx *zstd;
    enum { BEFORE_FIRST, IN_MEMBER, AFTER_MEMBER } stage;
};

struct inflater *inflater_new(enum body_encoding encoding)
{
    struct inflater *inflater = must_alloc(sizeof *inflater);
    inflater->encoding = encoding;
    if (encoding == ENCODING_ZSTD) {
        inflater->zstd = must_have(ZSTD_createDCtx());
        ZSTD_DCtx_setParameter(inflater->zstd, ZSTD_d_windowLogMax, MAX_ZSTD_WINDOW_LOG);
    }
    return inflater;
}

void inflater_release(struct inflater **inflater)
{
    if (*inflater) {
        inflateEnd(&(*inflater)->stream);
        ZSTD_freeDCtx((*inflater)->zstd);
    }
    free(*inflater);
    *inflater = NULL;
}

static const char *name_of(const struct inflater *inflater)
{
    return encoding_names[inflater->encoding];
}

/* HTTP's "deflate" has a zlib header, which .NET's DeflateStream leaves out. */
static int window_bits(const struct inflater *inflater, struct slice packed)
{
    const unsigned char *head = (const unsigned char *)packed.ptr;
    if (inflater->encoding == ENCODING_GZIP)
        return MAX_WBITS + GZIP_WRAPPER;
    bool has_header =
        (head[0] & 0x0f) == Z_DEFLATED && (packed.len < 2 || (head[0] << 8 | head[1]) % 31 == 0);
    return has_header ? MAX_WBITS : -MAX_WBITS;
}

static bool begin_member(struct inflater *inflater, struct slice packed, struct error *err)
{
    bool is_first = inflater->stage == BEFORE_FIRST;
    if (!is_first && (inflater->encoding != ENCODING_GZIP || packed.ptr[0] != GZIP_FIRST_BYTE))
        return fail(err, ERROR_INVALID, "there are bytes after the end of the %s data", name_of(inflater));
    inflater->stage = IN_MEMBER;
    int status = is_first ? inflateInit2(&inflater->stream, window_bits(inflater, packed))
                          : inflateReset(&inflater->stream);
    return status == Z_OK || reservation_fail(NULL, err);
}

static bool refuse_zstd(size_t code, struct error *err)
{
    if (ZSTD_getErrorCode(code) == ZSTD_error_memory_allocation)
        return reservation_fail(NULL, err);
    if (ZSTD_getErrorCode(code) == ZSTD_error_frameParameter_windowTooLarge)
        return fail(err, ERROR_INVALID,
                    "the zstd data needs a window of over 8 MiB; compress it without --long or --ultra");
    return fail(err, ERROR_INVALID, "the data is not zstd, or is damaged (%s)", ZSTD_getErrorName(code));
}

/* The size that a frame declares is not looked at: only what comes out counts. */
static bool add_zstd(struct inflater *inflater, struct slice *packed, size_t max_bytes, struct buf *out,
                     struct error *err)
{
    while (max_bytes && (packed->len || inflater->stage == IN_MEMBER)) {
        if (!buf_reserve(out, MIN(max_bytes, STEP_BYTES)))
            return buf_check(out, err);
        ZSTD_inBuffer given = {packed->ptr, packed->len};
        ZSTD_outBuffer room = {out->ptr + out->len, MIN(out->cap - out->len, max_bytes)};
        size_t wanted = ZSTD_decompressStream(inflater->zstd, &room, &given);
        if (ZSTD_isError(wanted))
            return refuse_zstd(wanted, err);
        inflater->stage = wanted ? IN_MEMBER : AFTER_MEMBER;
        *packed = slice_after(*packed, given.pos);
        out->len += room.pos;
        max_bytes -= room.pos;
        if (!packed->len && room.pos < room.size) /* it waits for more */
            break;
    }
    return true;
}

bool inflater_add(struct inflater *inflater, struct slice *packed, size_t max_bytes, struct buf *out,
                  struct error *err)
{
    if (inflater->zstd)
        return add_zstd(inflater, packed, max_bytes, out, err);
    z_stream *stream = &inflater->stream;
    while (max_bytes && (packed->len || inflater->stage == IN_MEMBER)) {
        if (inflater->stage != IN_MEMBER && !begin_member(inflater, *packed, err))
            return false;
        if (!buf_reserve(out, MIN(max_bytes, STEP_BYTES)))
            return buf_check(out, err);
        size_t given = MIN(packed->len, UINT_MAX), room = MIN(out->cap - out->len, max_bytes);
        room = MIN(room, UINT_MAX);
        stream->next_in = (const Bytef *)packed->ptr;
        stream->avail_in = (uInt)given;
        stream->next_out = (Bytef *)out->ptr + out->len;
        stream->avail_out = (uInt)room;
        int status = inflate(stream, Z_NO_FLUSH);
        *packed = slice_after(*packed, given - stream->avail_in);
        out->len += room - stream->avail_out;
        max_bytes -= room - stream->avail_out;
        if (status == Z_BUF_ERROR) /* it waits for more */
            break;
        if (status == Z_MEM_ERROR)
            return reservation_fail(NULL, err);
        if (status == Z_STREAM_END)
            inflater->stage = AFTER_MEMBER;
        else if (status != Z_OK)
            return fail(err, ERROR_INVALID, "the data is not %s, or is damaged (%s)", name_of(inflater),
                        stream->msg ? stream->msg : "it needs a dictionary");
    }
    return true;
}

bool inflater_finish(const struct inflater *inflater, struct error *err)
{
    return inflater->stage == AFTER_MEMBER ||
           fail(err, ERROR_INVALID, "the %s data is cut off", name_of(inflater));
}

bool body_encoding_parse(const char *content_encoding, enum body_encoding *out, struct error *err)
{
    /* Some webhooks put their charset in this header. */
    static const char plain[] = "identity none utf-8 utf8";
    *out = ENCODING_NONE;
    for (struct slice rest = slice_of(content_encoding), name; slice_split(&rest, ',', &name);) {
        name = slice_trim(name);
        if (!name.len || slice_in_words(name, plain, slice_equal_nocase))
            continue;
        if (slice_in_words(name, "br snappy lz4 compress", slice_equal_nocase))
            return fail(err, ERROR_UNSUPPORTED,
                        "Content-Encoding %.*s cannot be read; use gzip, deflate, zstd or none",
                        SLICE_ARG(name));
        enum body_encoding named = slice_equal_nocase(name, SLICE("x-gzip")) ? ENCODING_GZIP : ENCODING_NONE;
        for (enum body_encoding each = ENCODING_GZIP; each < COUNT_OF(encoding_names); each++)
            if (slice_equal_nocase(name, slice_of(encoding_names[each])))
                named = each;
        if (*out != ENCODING_NONE || named == ENCODING_NONE)
            return fail(
                err, ERROR_UNSUPPORTED,
                "Content-Encoding must be gzip, deflate, zstd or absent; a charset goes in Content-Type");
        *out = named;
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

bool gzip_begin(z_stream *stream, int level, struct error *err)
{
    return deflateInit2(stream, level, Z_DEFLATED, MAX_WBITS + GZIP_WRAPPER, 8, Z_DEFAULT_STRATEGY) == Z_OK ||
           reservation_fail(NULL, err);
}

bool gzip_add(z_stream *stream, struct slice bytes, bool is_last, struct buf *out, struct error *err)
{
    while ((bytes.len || is_last) && buf_reserve(out, STEP_BYTES)) {
        size_t given = MIN(bytes.len, UINT_MAX), room = MIN(out->cap - out->len, UINT_MAX);
        stream->next_in = (const Bytef *)bytes.ptr;
        stream->avail_in = (uInt)given;
        stream->next_out = (Bytef *)out->ptr + out->len;
        stream->avail_out = (uInt)room;
        int status = deflate(stream, is_last && given == bytes.len ? Z_FINISH : Z_NO_FLUSH);
        bytes = slice_after(bytes, given - stream->avail_in);
        out->len += room - stream->avail_out;
        if (status == Z_STREAM_END)
            break;
    }
    return buf_check(out, err);
}

bool body_gzip(struct slice bytes, struct buf *out, struct error *err)
{
    SCOPED(deflateEnd) z_stream stream = {0};
    return gzip_begin(&stream, Z_BEST_SPEED, err) && gzip_add(&stream, bytes, true, out, err);
}
