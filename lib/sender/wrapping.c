#include "lib/sender/wrapping.h"

#include "lib/base/encode.h"

/* For a wrapping, an envelope in its payload, and a batch in that. */
static unsigned depth_around_records(const struct message *message)
{
    return (unsigned)pointer_length(slice_of(message->options.envelope.records)) + 2;
}

struct wrapping wrapping_open(struct message *message, bool is_batch, struct buf *room)
{
    struct reservation *reservation = message->arena->reservation;
    struct reader_options options = {message->max_depth + depth_around_records(message),
                                     .array_is_record = !is_batch, .reservation = reservation};
    struct buf empty = {.reservation = reservation};
    return (struct wrapping){message, room, reader_open(message->body, &options), empty, "}", empty,
                             empty,   empty};
}

void wrapping_release(struct wrapping *wrapping)
{
    reader_release(&wrapping->reader);
    buf_release(&wrapping->start);
    buf_release(&wrapping->decoded);
    buf_release(&wrapping->inflated);
    buf_release(&wrapping->converted);
}

const struct node *wrapping_read_one(struct wrapping *wrapping, struct error *err)
{
    struct record record;
    if (reader_next(wrapping->reader, &record, err) != READ_RECORD)
        return NULL;
    struct slice body = wrapping->message->body;
    if (slice_trim(slice_after(body, (size_t)(record.source.ptr - body.ptr) + record.source.len)).len)
        return fail_null(err, ERROR_INVALID, "there is text after the end of the JSON value");
    return record.root;
}

void wrapping_copy_members(struct wrapping *wrapping, const struct node *object, const char *except)
{
    if (object->type != NODE_OBJECT)
        return;
    NODE_EACH_CHILD (member, object) {
        if (slice_in_words(node_key(member), except, slice_equal))
            continue;
        json_add_key(&wrapping->start, node_key(member));
        node_write(&wrapping->start, member);
    }
}

void wrapping_add_member(struct wrapping *wrapping, struct slice key, struct slice text)
{
    json_add_key(&wrapping->start, key);
    json_quote(&wrapping->start, text);
}

static void start_envelope(struct wrapping *wrapping, const char *key)
{
    buf_add(wrapping->out, buf_slice(&wrapping->start));
    json_add_key(wrapping->out, slice_of(key));
}

static bool end_envelope(struct wrapping *wrapping, struct error *err)
{
    buf_add_text(wrapping->out, wrapping->end);
    buf_add_char(wrapping->out, '\n');
    return buf_check(&wrapping->start, err) && buf_check(wrapping->out, err);
}

static void start_unreadable(struct wrapping *wrapping, const char *cause)
{
    start_envelope(wrapping, "data_error");
    json_quote(wrapping->out, slice_of(cause));
    json_add_key(wrapping->out, SLICE("data_base64"));
}

/* *err is why they cannot be read, which may be a limit. */
static bool add_unreadable(struct wrapping *wrapping, struct slice bytes, struct error *err)
{
    if (err->kind != ERROR_INVALID && err->kind != ERROR_UNSUPPORTED)
        return false;
    start_unreadable(wrapping, err->message);
    buf_add_char(wrapping->out, '"');
    base64_encode(wrapping->out, bytes);
    buf_add_char(wrapping->out, '"');
    return end_envelope(wrapping, err);
}

/* CloudWatch Logs packs each payload again. Together they are held to the limit of a body. */
static bool unpack(struct wrapping *wrapping, struct slice *bytes, struct error *err)
{
    if (!slice_starts_with(*bytes, SLICE("\x1f\x8b")))
        return true;
    size_t max_bytes = wrapping->message->max_bytes;
    size_t room = wrapping->inflated_bytes < max_bytes ? max_bytes - wrapping->inflated_bytes : 0;
    wrapping->inflated.len = 0;
    bool ok = body_inflate(*bytes, ENCODING_GZIP, room, &wrapping->inflated, err);
    wrapping->inflated_bytes += wrapping->inflated.len;
    *bytes = buf_slice(&wrapping->inflated);
    return ok;
}

bool wrapping_add_bytes(struct wrapping *wrapping, struct slice bytes, const char *content_type,
                        struct error *err)
{
    const struct message *message = wrapping->message;
    struct slice text = bytes;
    if (!unpack(wrapping, &text, err))
        return add_unreadable(wrapping, bytes, err);
    bytes = text; /* kept so, it can be searched for those who are blocked */
    struct media media;
    wrapping->converted.len = 0;
    if (!media_parse(content_type, &media, err) ||
        !body_to_json(&media, message->schema, message->options, message->max_depth, &text,
                      &wrapping->converted, err))
        return add_unreadable(wrapping, bytes, err);

    struct reader_options options = {message->max_depth + depth_around_records(message) - 1,
                                     .array_is_record = true, .by_lines = true,
                                     .reservation = message->arena->reservation};
    if (!text.len) {
        error_set(err, ERROR_INVALID, "the payload is empty");
        return add_unreadable(wrapping, bytes, err);
    }
    /* CSV has no envelope, so each row gets the one in which the table will look for it. */
    bool is_bare = media.format->convert && !media.format->has_envelopes;
    struct envelope inner = {is_bare ? message->options.envelope.records : NULL};
    SCOPED(reader_release) struct reader *reader = reader_open(text, &options);
    struct record record;
    for (enum read_result read; (read = reader_next(reader, &record, err)) != READ_END;) {
        if (read == READ_FAILED) /* by lines, that is before the first or at a limit */
            return add_unreadable(wrapping, bytes, err);
        if (read == READ_RECORD) {
            start_envelope(wrapping, "data");
            envelope_write_start(&inner, wrapping->out);
            buf_add(wrapping->out, record.compact);
            envelope_write_end(&inner, NULL, wrapping->out);
        }
        if (!(read == READ_RECORD ? end_envelope(wrapping, err)
                                  : add_unreadable(wrapping, record.source, err)))
            return false;
    }
    return true;
}

bool wrapping_add_base64(struct wrapping *wrapping, const struct node *base64, const char *content_type,
                         struct error *err)
{
    struct buf *decoded = &wrapping->decoded;
    decoded->len = 0;
    if (!base64 || (base64->type == NODE_STRING && base64_decode(decoded, node_text(base64))))
        return buf_check(decoded, err) && wrapping_add_bytes(wrapping, buf_slice(decoded), content_type, err);
    start_unreadable(wrapping, "the payload is not base64");
    node_write(wrapping->out, base64);
    return end_envelope(wrapping, err);
}

bool wrapping_finish(struct wrapping *wrapping, struct error *err)
{
    if (!wrapping->out->len)
        buf_add_text(wrapping->out, "[]");
    wrapping->message->body = buf_slice(wrapping->out);
    wrapping->message->content_type = "application/json";
    return buf_check(wrapping->out, err);
}
