/* Thrift's compact protocol, in which footers and page headers are written. */
#pragma once

#include "lib/base/buf.h"

enum thrift_type {
    THRIFT_STOP,
    THRIFT_TRUE,
    THRIFT_FALSE,
    THRIFT_I8,
    THRIFT_I16,
    THRIFT_I32,
    THRIFT_I64,
    THRIFT_DOUBLE,
    THRIFT_BINARY,
    THRIFT_LIST,
    THRIFT_SET,
    THRIFT_MAP,
    THRIFT_STRUCT,
};

void varint_write(struct buf *out, uint64_t value);
bool varint_read(struct slice *rest, uint64_t *value);

/* One struct that is being written. Start from {out}, give fields in rising order, and end it. */
struct thrift_writer {
    struct buf *out;
    int last_id;
};

/* An id of THRIFT_ITEM writes an item of the list that was just begun. */
enum { THRIFT_ITEM = 0 };

void thrift_put_bool(struct thrift_writer *writer, int id, bool value);
void thrift_put_i8(struct thrift_writer *writer, int id, int8_t value);
void thrift_put_i32(struct thrift_writer *writer, int id, int32_t value);
void thrift_put_i64(struct thrift_writer *writer, int id, int64_t value);
void thrift_put_binary(struct thrift_writer *writer, int id, struct slice value);
void thrift_put_list(struct thrift_writer *writer, int id, enum thrift_type items, size_t count);
struct thrift_writer thrift_put_struct(struct thrift_writer *writer, int id);
void thrift_end(struct thrift_writer *writer);

/* After anything malformed, or a value of another type than was asked for, `failed` stays set, structs end
 * and values are zero. So a caller reads on and checks once. */
struct thrift_reader {
    struct slice rest;
    enum thrift_type type; /* of the value that comes next */
    bool failed;
};

/* Moves to a struct's next field, whose value must then be read or skipped. *id starts at 0. */
bool thrift_next_field(struct thrift_reader *reader, int *id);

bool thrift_bool(struct thrift_reader *reader);
int64_t thrift_int(struct thrift_reader *reader);
struct slice thrift_binary(struct thrift_reader *reader);
void thrift_skip(struct thrift_reader *reader);

/* Begins a list of structs. Their number is at most that of the bytes left. */
size_t thrift_structs(struct thrift_reader *reader);
