#include "lib/parquet/chunk_reader.h"

#include <snappy-c.h>

#include "lib/base/digest.h"
#include "lib/parquet/thrift.h"

enum { FIRST_HEADER_BYTES = 256, MAX_HEADER_BYTES = 16 << 20, JULIAN_DAY_OF_1970 = 2440588 };

struct page_header {
    int64_t type, bytes, stored_bytes, entries, encoding, definition_encoding, repetition_encoding;
    int64_t repetition_bytes, definition_bytes; /* of a v2 page, which keeps its levels uncompressed */
    uint32_t crc;
    bool has_crc, is_uncompressed;
};

bool source_fetch(const struct parquet_source *file, uint64_t offset, size_t length, struct buf *out,
                  struct error *err)
{
    size_t start = out->len;
    if (!buf_reserve(out, length))
        return buf_check(out, err);
    if (!file->read)
        buf_add(out, (struct slice){(const char *)file->context + offset, length});
    else if (length && !file->read(file->context, offset, length, out, err))
        return false;
    return buf_check(out, err) && (out->len - start == length || fail_damaged(err, "its size has changed"));
}

/* Makes `unread` hold that many bytes, or all that the chunk has left. */
static bool fetch(struct chunk_reader *reader, size_t bytes, struct error *err)
{
    if (reader->unread.len >= bytes || !reader->unfetched)
        return true;
    size_t more = bytes - reader->unread.len;
    more = more > reader->source->window_bytes ? more : reader->source->window_bytes;
    more = more < reader->unfetched ? more : reader->unfetched;
    if (reader->unread.len)
        memmove(reader->window.ptr, reader->unread.ptr, reader->unread.len);
    reader->window.len = reader->unread.len;
    uint64_t offset = reader->chunk->offset + reader->chunk->size - reader->unfetched;
    if (!source_fetch(&reader->source->file, offset, more, &reader->window, err))
        return false;
    reader->unfetched -= more;
    reader->unread = buf_slice(&reader->window);
    return true;
}

static void parse_page_details(struct thrift_reader *in, struct page_header *header, bool has_levels)
{
    for (int id = 0; thrift_next_field(in, &id);) {
        if (id == PAGE_ENTRIES)
            header->entries = thrift_int(in);
        else if (id == PAGE_ENCODING)
            header->encoding = thrift_int(in);
        else if (id == PAGE_DEFINITION_ENCODING && has_levels)
            header->definition_encoding = thrift_int(in);
        else if (id == PAGE_REPETITION_ENCODING && has_levels)
            header->repetition_encoding = thrift_int(in);
        else
            thrift_skip(in);
    }
}

static void parse_v2_details(struct thrift_reader *in, struct page_header *header)
{
    for (int id = 0; thrift_next_field(in, &id);) {
        if (id == V2_ENTRIES)
            header->entries = thrift_int(in);
        else if (id == V2_ENCODING)
            header->encoding = thrift_int(in);
        else if (id == V2_DEFINITION_BYTES)
            header->definition_bytes = thrift_int(in);
        else if (id == V2_REPETITION_BYTES)
            header->repetition_bytes = thrift_int(in);
        else if (id == V2_IS_COMPRESSED)
            header->is_uncompressed = !thrift_bool(in);
        else
            thrift_skip(in);
    }
}

static void parse_header(struct thrift_reader *in, struct page_header *header)
{
    *header = (struct page_header){.type = -1};
    for (int id = 0; thrift_next_field(in, &id);) {
        header->has_crc |= id == HEADER_CRC;
        if (id == HEADER_TYPE)
            header->type = thrift_int(in);
        else if (id == HEADER_BYTES)
            header->bytes = thrift_int(in);
        else if (id == HEADER_STORED_BYTES)
            header->stored_bytes = thrift_int(in);
        else if (id == HEADER_CRC)
            header->crc = (uint32_t)thrift_int(in);
        else if (id == HEADER_DATA || id == HEADER_DICTIONARY)
            parse_page_details(in, header, id == HEADER_DATA);
        else if (id == HEADER_DATA_V2)
            parse_v2_details(in, header);
        else
            thrift_skip(in);
    }
    in->failed |= (uint64_t)header->bytes > INT32_MAX || (uint64_t)header->stored_bytes > INT32_MAX ||
                  (uint64_t)header->entries > INT32_MAX || (uint64_t)header->repetition_bytes > INT32_MAX ||
                  (uint64_t)header->definition_bytes > INT32_MAX;
}

/* A header does not say how long it is, so one that cannot be parsed may only need more bytes. */
static bool read_header(struct chunk_reader *reader, struct page_header *header, struct error *err)
{
    for (size_t bytes = FIRST_HEADER_BYTES; bytes <= MAX_HEADER_BYTES; bytes *= 16) {
        if (!fetch(reader, bytes, err))
            return false;
        struct thrift_reader in = {reader->unread};
        parse_header(&in, header);
        if (!in.failed) {
            reader->unread = in.rest;
            return true;
        }
    }
    return fail_damaged(err, "a page's header cannot be read");
}

static bool refuse(const char *what, const char *const *names, size_t count, int64_t number,
                   struct error *err)
{
    if ((uint64_t)number < count && names[number])
        return fail(err, ERROR_UNSUPPORTED, "the Parquet %s %s is not supported", what, names[number]);
    return fail(err, ERROR_UNSUPPORTED, "the Parquet %s number %lld is not supported", what,
                (long long)number);
}

static bool refuse_encoding(int64_t encoding, struct error *err)
{
    static const char *const names[] = {[3] = "RLE",           "BIT_PACKED",
                                        "DELTA_BINARY_PACKED", "DELTA_LENGTH_BYTE_ARRAY",
                                        "DELTA_BYTE_ARRAY",    [9] = "BYTE_STREAM_SPLIT"};
    return refuse("encoding", names, COUNT_OF(names), encoding, err);
}

static bool read_page(struct chunk_reader *reader, const struct page_header *header, struct buf *out,
                      struct error *err)
{
    static const char *const codecs[] = {[2] = "GZIP", "LZO", "BROTLI", "LZ4", [7] = "LZ4_RAW"};
    struct slice stored = {.len = (size_t)header->stored_bytes};
    size_t size = (size_t)header->bytes,
           levels = (size_t)(header->repetition_bytes + header->definition_bytes);
    if (!fetch(reader, stored.len, err))
        return false;
    if (reader->unread.len < stored.len || levels > stored.len || levels > size)
        return fail_damaged(err, "a page is cut short");
    stored.ptr = reader->unread.ptr;
    reader->unread = slice_after(reader->unread, stored.len);
    if (header->has_crc && crc32_of(0, stored) != header->crc)
        return fail_damaged(err, "a page does not match its checksum");
    out->len = 0;
    if (!buf_reserve(out, size))
        return buf_check(out, err);
    buf_add(out, (struct slice){stored.ptr, levels});
    stored = slice_after(stored, levels);
    size -= levels;
    switch (header->is_uncompressed || !stored.len ? CODEC_NONE : reader->chunk->codec) {
    case CODEC_NONE:
        if (stored.len == size)
            buf_add(out, stored);
        break;
    case CODEC_SNAPPY:
        if (snappy_uncompress(stored.ptr, stored.len, out->ptr + levels, &size) == SNAPPY_OK)
            out->len += size;
        break;
    case CODEC_ZSTD:
        size = ZSTD_decompressDCtx(reader->source->zstd, out->ptr + levels, size, stored.ptr, stored.len);
        out->len += ZSTD_isError(size) ? 0 : size;
        break;
    default:
        return refuse("compression", codecs, COUNT_OF(codecs), reader->chunk->codec, err);
    }
    return out->len == (size_t)header->bytes || fail_damaged(err, "a page cannot be decompressed");
}

/* Takes `width` bytes, or with no width, as many as the next four say. */
static bool take_bytes(struct slice *rest, size_t width, struct slice *bytes)
{
    if (!width) {
        if (rest->len < sizeof(uint32_t))
            return false;
        width = load_u32(rest->ptr);
        *rest = slice_after(*rest, sizeof(uint32_t));
    }
    if (width > rest->len)
        return false;
    *bytes = (struct slice){rest->ptr, width};
    *rest = slice_after(*rest, width);
    return true;
}

static bool read_dictionary(struct chunk_reader *reader, const struct page_header *header, struct error *err)
{
    if (header->encoding != ENCODING_PLAIN && header->encoding != ENCODING_PLAIN_DICTIONARY)
        return refuse_encoding(header->encoding, err);
    /* Rows borrow from the dictionary, so it cannot be replaced. */
    if (reader->dictionary.len || reader->leaf->physical == PHYSICAL_BOOLEAN)
        return fail_damaged(err, "a dictionary is out of place");
    if (!read_page(reader, header, &reader->dictionary_page, err))
        return false;
    struct slice rest = buf_slice(&reader->dictionary_page), value;
    for (int64_t i = 0; i < header->entries; i++) {
        if (!take_bytes(&rest, reader->leaf->width, &value))
            return fail_damaged(err, "a dictionary is cut short");
        buf_add(&reader->dictionary, (struct slice){(const char *)&value, sizeof value});
    }
    return buf_check(&reader->dictionary, err);
}

/* A v2 page's header has the length of its levels, while in a v1 page that comes before them. */
static bool open_levels(struct slice *page, const struct page_header *header, unsigned max, int64_t encoding,
                        int64_t v2_bytes, struct rle_decoder *levels, struct error *err)
{
    *levels = (struct rle_decoder){.bits = bits_for(max), .left = max ? 0 : UINT64_MAX};
    if (header->type == PAGE_DATA && max && encoding != ENCODING_RLE)
        return refuse_encoding(encoding, err);
    if (header->type == PAGE_DATA ? !max : !v2_bytes)
        return true;
    return take_bytes(page, (size_t)v2_bytes, &levels->rest) ||
           fail_damaged(err, "a page's levels are cut short");
}

static bool read_data_page(struct chunk_reader *reader, const struct page_header *header, struct error *err)
{
    const struct leaf *leaf = reader->leaf;
    bool is_boolean_runs = leaf->physical == PHYSICAL_BOOLEAN && header->encoding == ENCODING_RLE;
    reader->is_indexed =
        header->encoding == ENCODING_PLAIN_DICTIONARY || header->encoding == ENCODING_RLE_DICTIONARY;
    if (!reader->is_indexed && !is_boolean_runs && header->encoding != ENCODING_PLAIN)
        return refuse_encoding(header->encoding, err);
    if ((uint64_t)header->entries > reader->entries_left)
        return fail_damaged(err, "a page has more values than its column");
    if (!read_page(reader, header, &reader->page, err))
        return false;
    struct slice rest = buf_slice(&reader->page);
    if (!open_levels(&rest, header, leaf->max_repetition, header->repetition_encoding,
                     header->repetition_bytes, &reader->repetitions, err) ||
        !open_levels(&rest, header, leaf->max_definition, header->definition_encoding,
                     header->definition_bytes, &reader->definitions, err))
        return false;
    reader->page_entries_left = (uint64_t)header->entries;
    reader->values = rest;
    reader->runs = (struct rle_decoder){.bits = 1};
    if (is_boolean_runs)
        take_bytes(&rest, 0, &reader->runs.rest);
    else if (reader->is_indexed && rest.len && (unsigned char)rest.ptr[0] <= 32)
        reader->runs = (struct rle_decoder){slice_after(rest, 1), (unsigned char)rest.ptr[0]};
    else if (!reader->is_indexed) /* PLAIN booleans are one packed run */
        reader->runs = (struct rle_decoder){.bits = 1, .left = rest.len * 8, .run = rest.ptr};
    return true;
}

static bool next_page(struct chunk_reader *reader, struct error *err)
{
    struct page_header header;
    if (!read_header(reader, &header, err))
        return false;
    if (header.type == PAGE_DICTIONARY)
        return read_dictionary(reader, &header, err);
    return header.type == PAGE_DATA || header.type == PAGE_DATA_V2
               ? read_data_page(reader, &header, err)
               : refuse("page type", NULL, 0, header.type, err);
}

static bool next_entry(struct chunk_reader *reader, struct error *err)
{
    reader->repetition = reader->definition = 0;
    reader->has_entry = reader->entries_left > 0;
    if (!reader->has_entry)
        return true;
    while (!reader->page_entries_left)
        if (!next_page(reader, err))
            return false;
    reader->page_entries_left--;
    reader->entries_left--;
    return (rle_next(&reader->repetitions, &reader->repetition) &&
            rle_next(&reader->definitions, &reader->definition) &&
            reader->definition <= reader->leaf->max_definition) ||
           fail_damaged(err, "a page's levels cannot be read");
}

void chunk_reader_release(struct chunk_reader *reader)
{
    buf_release(&reader->window);
    buf_release(&reader->page);
    buf_release(&reader->dictionary_page);
    buf_release(&reader->dictionary);
}

bool chunk_open(struct chunk_reader *reader, const struct chunk *chunk, struct slice fetched,
                struct error *err)
{
    chunk_reader_release(reader);
    reader->window = reader->page = reader->dictionary_page = reader->dictionary =
        (struct buf){.reservation = reader->source->reservation};
    reader->chunk = chunk;
    reader->unread = fetched;
    reader->unfetched = chunk->size - fetched.len;
    reader->entries_left = chunk->entries;
    reader->page_entries_left = 0;
    return next_entry(reader, err);
}

static bool decode_big_endian(struct slice bytes, __int128 *decimal)
{
    if (!bytes.len)
        return false;
    __int128 value = (signed char)bytes.ptr[0]; // NOLINT(bugprone-signed-char-misuse,cert-str34-c): the sign
    for (size_t i = 1; i < bytes.len; i++) {
        if (value >> 119 != 0 && value >> 119 != -1)
            return false;
        value = value * 256 + (unsigned char)bytes.ptr[i];
    }
    *decimal = value;
    return true;
}

/* A time finer than a microsecond is no value here, as cutting it would change it. */
static bool to_microseconds(enum time_unit unit, int64_t *time)
{
    if (unit == UNIT_MILLIS)
        return !__builtin_mul_overflow(*time, 1000, time);
    bool is_whole = unit == UNIT_MICROS || *time % 1000 == 0;
    *time /= unit == UNIT_NANOS ? 1000 : 1;
    return is_whole;
}

bool leaf_decode(const struct leaf *leaf, struct slice bytes, struct parquet_value *value)
{
    bool is_decimal = leaf->field->type == PARQUET_DECIMAL;
    *value = (struct parquet_value){.present = true};
    if (leaf->physical != PHYSICAL_BYTES && bytes.len != (leaf->width ? leaf->width : 1))
        return false;
    switch (leaf->physical) {
    case PHYSICAL_BOOLEAN:
        value->integer = bytes.ptr[0] & 1;
        return true;
    case PHYSICAL_INT32:
        value->decimal = (int32_t)load_u32(bytes.ptr); /* whose low end is `integer` */
        return true;
    case PHYSICAL_INT64:
        memcpy(&value->integer, bytes.ptr, sizeof value->integer);
        value->decimal = value->integer;
        return to_microseconds(leaf->unit, &value->integer);
    case PHYSICAL_INT96: {
        int64_t days = (int64_t)(int32_t)load_u32(bytes.ptr + 8) - JULIAN_DAY_OF_1970, midnight;
        memcpy(&value->integer, bytes.ptr, sizeof value->integer);
        return to_microseconds(UNIT_NANOS, &value->integer) &&
               !__builtin_mul_overflow(days, INT64_C(86400000000), &midnight) &&
               !__builtin_add_overflow(midnight, value->integer, &value->integer);
    }
    case PHYSICAL_FLOAT: {
        float single;
        memcpy(&single, bytes.ptr, sizeof single);
        value->real = single;
        return true;
    }
    case PHYSICAL_DOUBLE:
        memcpy(&value->real, bytes.ptr, sizeof value->real);
        return true;
    default:
        value->bytes = bytes;
        return !is_decimal || decode_big_endian(bytes, &value->decimal);
    }
}

static bool take_value(struct chunk_reader *reader, struct slice *bytes)
{
    uint32_t number;
    if (!reader->is_indexed && reader->leaf->physical != PHYSICAL_BOOLEAN)
        return take_bytes(&reader->values, reader->leaf->width, bytes);
    if (!rle_next(&reader->runs, &number) ||
        (reader->is_indexed && number >= reader->dictionary.len / sizeof *bytes))
        return false;
    if (reader->is_indexed)
        memcpy(bytes, reader->dictionary.ptr + number * sizeof *bytes, sizeof *bytes);
    else
        *bytes = number ? SLICE("\1") : SLICE("\0");
    return true;
}

bool chunk_take(struct chunk_reader *reader, struct parquet_value *value, struct arena *arena,
                struct error *err)
{
    const struct leaf *leaf = reader->leaf;
    if (reader->definition < leaf->max_definition)
        return next_entry(reader, err);
    struct slice bytes;
    if (!take_value(reader, &bytes))
        return fail_damaged(err, "a page has too few values");
    /* A row may go on in the next page, which takes this one's place. */
    if (leaf->physical >= PHYSICAL_BYTES && !reader->is_indexed) {
        char *copy = arena_try(arena, bytes.len);
        if (!copy)
            return reservation_fail(arena->reservation, err);
        bytes.ptr = memcpy(copy, bytes.ptr, bytes.len);
    }
    if (!leaf_decode(leaf, bytes, value))
        return fail(err, ERROR_UNSUPPORTED, "a value is out of range, or a time is finer than a microsecond");
    return next_entry(reader, err);
}
