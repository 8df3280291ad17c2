#include "lib/parquet/thrift.h"

#include <assert.h>

enum { MAX_SKIPPED_DEPTH = 32, LONG_LIST = 15 };

void varint_write(struct buf *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        buf_add_char(out, (char)(value | 0x80));
    buf_add_char(out, (char)value);
}

bool varint_read(struct slice *rest, uint64_t *value)
{
    *value = 0;
    for (unsigned shift = 0; shift < 64 && rest->len; shift += 7) {
        unsigned char byte = (unsigned char)rest->ptr[0];
        *rest = slice_after(*rest, 1);
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static void put_field(struct thrift_writer *writer, int id, enum thrift_type type)
{
    if (id == THRIFT_ITEM)
        return;
    assert(id > writer->last_id && id - writer->last_id < 16);
    buf_add_char(writer->out, (char)((id - writer->last_id) << 4 | type));
    writer->last_id = id;
}

static void put_zigzag(struct buf *out, int64_t value)
{
    varint_write(out, (uint64_t)value << 1 ^ (value < 0 ? UINT64_MAX : 0));
}

void thrift_put_bool(struct thrift_writer *writer, int id, bool value)
{
    put_field(writer, id, value ? THRIFT_TRUE : THRIFT_FALSE);
}

void thrift_put_i8(struct thrift_writer *writer, int id, int8_t value)
{
    put_field(writer, id, THRIFT_I8);
    buf_add_char(writer->out, (char)value);
}

void thrift_put_i32(struct thrift_writer *writer, int id, int32_t value)
{
    put_field(writer, id, THRIFT_I32);
    put_zigzag(writer->out, value);
}

void thrift_put_i64(struct thrift_writer *writer, int id, int64_t value)
{
    put_field(writer, id, THRIFT_I64);
    put_zigzag(writer->out, value);
}

void thrift_put_binary(struct thrift_writer *writer, int id, struct slice value)
{
    put_field(writer, id, THRIFT_BINARY);
    varint_write(writer->out, value.len);
    buf_add(writer->out, value);
}

void thrift_put_list(struct thrift_writer *writer, int id, enum thrift_type items, size_t count)
{
    put_field(writer, id, THRIFT_LIST);
    buf_add_char(writer->out, (char)((count < LONG_LIST ? count : LONG_LIST) << 4 | items));
    if (count >= LONG_LIST)
        varint_write(writer->out, count);
}

struct thrift_writer thrift_put_struct(struct thrift_writer *writer, int id)
{
    put_field(writer, id, THRIFT_STRUCT);
    return (struct thrift_writer){writer->out};
}

void thrift_end(struct thrift_writer *writer)
{
    buf_add_char(writer->out, THRIFT_STOP);
}

static bool expect(struct thrift_reader *reader, bool condition)
{
    reader->failed |= !condition;
    return !reader->failed;
}

static struct slice take_bytes(struct thrift_reader *reader, uint64_t count)
{
    if (!expect(reader, count <= reader->rest.len))
        return SLICE("");
    struct slice bytes = {reader->rest.ptr, count};
    reader->rest = slice_after(reader->rest, count);
    return bytes;
}

static unsigned take_byte(struct thrift_reader *reader)
{
    return (unsigned char)take_bytes(reader, 1).ptr[0];
}

static uint64_t take_varint(struct thrift_reader *reader)
{
    uint64_t value;
    return expect(reader, varint_read(&reader->rest, &value)) ? value : 0;
}

static int64_t take_zigzag(struct thrift_reader *reader)
{
    uint64_t value = take_varint(reader);
    return (int64_t)(value >> 1 ^ -(value & 1));
}

bool thrift_next_field(struct thrift_reader *reader, int *id)
{
    unsigned head = take_byte(reader);
    if (head == THRIFT_STOP)
        return false;
    reader->type = head & 0xf;
    *id = (int16_t)(head >> 4 ? *id + (int)(head >> 4) : take_zigzag(reader));
    return !reader->failed;
}

bool thrift_bool(struct thrift_reader *reader)
{
    return expect(reader, reader->type == THRIFT_TRUE || reader->type == THRIFT_FALSE) &&
           reader->type == THRIFT_TRUE;
}

int64_t thrift_int(struct thrift_reader *reader)
{
    if (!expect(reader, reader->type >= THRIFT_I8 && reader->type <= THRIFT_I64))
        return 0;
    return reader->type == THRIFT_I8 ? (int8_t)take_byte(reader) : take_zigzag(reader);
}

struct slice thrift_binary(struct thrift_reader *reader)
{
    expect(reader, reader->type == THRIFT_BINARY);
    return take_bytes(reader, take_varint(reader));
}

static size_t begin_list(struct thrift_reader *reader)
{
    unsigned head = take_byte(reader);
    uint64_t count = head >> 4 == LONG_LIST ? take_varint(reader) : head >> 4;
    reader->type = head & 0xf;
    return expect(reader, count <= reader->rest.len) ? count : 0;
}

size_t thrift_structs(struct thrift_reader *reader)
{
    size_t count = expect(reader, reader->type == THRIFT_LIST) ? begin_list(reader) : 0;
    return expect(reader, !count || reader->type == THRIFT_STRUCT) ? count : 0;
}

static void skip(struct thrift_reader *reader, unsigned depth);

/* A field's head holds its boolean, while an item's takes a byte. */
static void skip_item(struct thrift_reader *reader, enum thrift_type type, unsigned depth)
{
    reader->type = type == THRIFT_TRUE || type == THRIFT_FALSE ? THRIFT_I8 : type;
    skip(reader, depth + 1);
}

static void skip(struct thrift_reader *reader, unsigned depth)
{
    if (!expect(reader, depth < MAX_SKIPPED_DEPTH))
        return;
    switch (reader->type) {
    case THRIFT_TRUE:
    case THRIFT_FALSE:
        break;
    case THRIFT_DOUBLE:
        take_bytes(reader, sizeof(double));
        break;
    case THRIFT_BINARY:
        thrift_binary(reader);
        break;
    case THRIFT_LIST:
    case THRIFT_SET: {
        size_t count = begin_list(reader);
        for (enum thrift_type items = reader->type; count && !reader->failed; count--)
            skip_item(reader, items, depth);
        break;
    }
    case THRIFT_MAP: {
        uint64_t count = take_varint(reader);
        for (unsigned types = count ? take_byte(reader) : 0; count && !reader->failed; count--) {
            skip_item(reader, types >> 4, depth);
            skip_item(reader, types & 0xf, depth);
        }
        break;
    }
    case THRIFT_STRUCT:
        for (int id = 0; thrift_next_field(reader, &id);)
            skip(reader, depth + 1);
        break;
    default:
        thrift_int(reader);
    }
}

void thrift_skip(struct thrift_reader *reader)
{
    skip(reader, 0);
}
