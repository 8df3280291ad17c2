/* Any bytes as a JSON body. The first byte picks the encoding and how it is read. */
#include <jansson.h>

#include "lib/decode/body.h"
#include "lib/record/transform.h"

enum { MAX_DEPTH = 32, MAX_BYTES = 1 << 20 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool holds)
{
    if (!holds)
        abort();
}

static void write_reparsed(struct slice json, struct buf *out)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct error err;
    const struct node *root = node_parse(&arena, json, MAX_DEPTH, &err);
    require(root);
    node_write(out, root);
}

/* What would land must be one line, mean what the source means, and be JSON to another parser too. */
static void check_record(const struct record *record, const struct transform *transform)
{
    SCOPED(buf_release) struct buf read = {0}, landed = {0}, transformed = {0};
    node_write(&read, record->root);
    write_reparsed(record->compact, &landed);
    require(slice_equal(buf_slice(&read), buf_slice(&landed)));
    require(!memchr(record->compact.ptr, '\n', record->compact.len));

    json_error_t why;
    json_auto_t *other = json_loadb(record->source.ptr, record->source.len,
                                    JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &why);
    require(other || json_error_code(&why) == json_error_numeric_overflow ||
            json_error_code(&why) == json_error_null_byte_in_key);

    transform_apply(transform, record, &(struct origin){{"id"}, 0, "client"}, &(struct added){0},
                    &transformed);
    write_reparsed(buf_slice(&transformed), &landed);
}

static void read_all(struct slice text, uint8_t choice)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct error err;
    json_auto_t *settings = json_pack("{s:s, s:s, s:s, s:s}", "drop", "/a/0", "hash", "/*/b", "hash_key",
                                      "0123456789abcdef", "stamp", "s");
    const struct transform *transform =
        transform_read(settings, NULL, &(struct option_scope){.arena = &arena, .file = "fuzz"}, &err);
    require(transform);

    struct reader_options options = {
        .max_depth = MAX_DEPTH, .by_lines = choice & 1, .array_is_record = choice & 2};
    SCOPED(reader_release) struct reader *reader = reader_open(text, &options);
    struct record record;
    const char *reached = text.ptr;
    for (enum read_result result;
         (result = reader_next(reader, &record, &err)) != READ_END && result != READ_FAILED;) {
        require(record.source.len && record.source.ptr >= reached);
        reached = record.source.ptr + record.source.len;
        if (result == READ_RECORD)
            check_record(&record, transform);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    struct slice sent = {(const char *)data + 1, size - 1};
    SCOPED(buf_release) struct buf text = {0};
    struct error err;
    if (data[0] & 4)
        body_inflate(sent, data[0] & 8 ? ENCODING_GZIP : ENCODING_DEFLATE, MAX_BYTES, &text, &err);
    else if (data[0] & 8)
        body_to_json(&(struct media){body_format_of_file(".json"), "UTF-16LE"}, NULL,
                     (struct body_options){0}, 0, &sent, &text, &err);
    else
        buf_add(&text, sent);
    read_all(buf_slice(&text), data[0]);

    struct media media;
    media_parse(buf_text(&text), &media, &err);
    return 0;
}
