#include "lib/client/rewrap.h"

#include <stdio.h>
#include <sys/mman.h>

#include "lib/record/reader.h"

enum { PIECE_BYTES = 64 << 10 };

void rewrap_record(const struct envelope *envelope, const struct schema *schema, struct slice record,
                   const struct buf *context, struct buf *out)
{
    bool needs_batch =
        record.ptr[0] == 'n' || (record.ptr[0] == '[' && !(schema && schema_wants_array(schema)));
    envelope_write_start(envelope, out);
    buf_add_text(out, needs_batch ? "[" : "");
    buf_add(out, record);
    buf_add_text(out, needs_batch ? "]" : "");
    envelope_write_end(context ? envelope : &(struct envelope){envelope->records}, context, out);
}

struct rewrapper {
    struct body_source inner, *outer;
    struct slice copy, unread; /* of the whole input, if there is one */
    struct buf context[ENVELOPE_MAX_VALUES], line;
};

static void rewrapper_release(struct rewrapper *rewrapper)
{
    if (rewrapper->copy.ptr)
        munmap((void *)rewrapper->copy.ptr, rewrapper->copy.len + BUF_PADDING);
    for (size_t i = 0; i < COUNT_OF(rewrapper->context); i++)
        buf_release(&rewrapper->context[i]);
    buf_release(&rewrapper->line);
}

static void close_file(FILE **file)
{
    if (*file)
        fclose(*file);
}

static bool copy_input(struct rewrapper *rewrapper, struct error *err)
{
    static const char padding[BUF_PADDING];
    SCOPED(close_file) FILE *file = tmpfile();
    size_t length = 0;
    bool is_written = file;
    for (struct slice piece = {.len = 1}; is_written && piece.len; length += piece.len) {
        if (!rewrapper->outer->read(rewrapper->outer, &piece, err))
            return false;
        is_written = fd_write(fileno(file), piece.len ? piece : (struct slice){padding, sizeof padding});
    }
    void *copy =
        is_written ? mmap(NULL, length + BUF_PADDING, PROT_READ, MAP_PRIVATE, fileno(file), 0) : MAP_FAILED;
    if (copy == MAP_FAILED)
        return fail(err, ERROR_UNAVAILABLE, "cannot copy it to a temporary file in " P_tmpdir ": %m");
    rewrapper->copy = rewrapper->unread = (struct slice){copy, length};
    return true;
}

static bool read_input(struct body_source *inner, struct slice *bytes, struct error *err)
{
    struct rewrapper *rewrapper = CONTAINER_OF(inner, struct rewrapper, inner);
    if (!rewrapper->copy.ptr)
        return rewrapper->outer->read(rewrapper->outer, bytes, err);
    *bytes = rewrapper->unread;
    bytes->len = bytes->len < PIECE_BYTES ? bytes->len : PIECE_BYTES;
    rewrapper->unread = slice_after(rewrapper->unread, bytes->len);
    return true;
}

static bool emit_wrapped(struct rewrapper *rewrapper, struct slice record, const struct buf *context,
                         size_t line, struct error *err)
{
    struct body_source *outer = rewrapper->outer;
    rewrapper->line.len = 0;
    rewrap_record(&outer->options.envelope, outer->schema, record, context, &rewrapper->line);
    return buf_check(&rewrapper->line, err) && outer->emit(outer, buf_slice(&rewrapper->line), line, err);
}

static bool emit_converted(struct body_source *inner, struct slice json, size_t line, struct error *err)
{
    return emit_wrapped(CONTAINER_OF(inner, struct rewrapper, inner), json, inner->context, line, err);
}

static bool emit_nothing(struct body_source *inner, struct slice json, size_t line, struct error *err)
{
    (void)inner, (void)json, (void)line, (void)err;
    return true;
}

static bool fail_for_records(const struct body_source *source, size_t line, struct error *err)
{
    return fail(err, ERROR_INVALID, "line %zu, column 1: there is no %s, where the records should be", line,
                source->options.envelope.records);
}

static bool rewrap_json(struct rewrapper *rewrapper, struct error *err)
{
    const struct body_source *source = rewrapper->outer;
    struct reader_options options = {source->max_depth,
                                     .array_is_record = source->schema && schema_wants_array(source->schema),
                                     .envelope = source->options.envelope};
    SCOPED(reader_release) struct reader *reader = reader_open(rewrapper->copy, &options);
    struct record record;
    for (enum read_result read; (read = reader_next(reader, &record, err)) != READ_END;) {
        if (read == READ_FAILED)
            return false;
        size_t line = reader_line_of(reader, record.source.ptr);
        if (read == READ_NO_RECORDS)
            return fail_for_records(source, line, err);
        if (!emit_wrapped(rewrapper, record.compact, record.context, line, err))
            return false;
    }
    return true;
}

bool rewrap_all(const struct body_format *format, struct body_source *source, struct error *err)
{
    SCOPED(rewrapper_release) struct rewrapper rewrapper = {*source, source};
    if (!format->convert)
        return copy_input(&rewrapper, err) && rewrap_json(&rewrapper, err);
    struct body_source *inner = &rewrapper.inner;
    inner->read = read_input;
    inner->context = rewrapper.context;
    if (format->has_envelopes && source->options.envelope.context.count) {
        inner->emit = emit_nothing;
        if (!copy_input(&rewrapper, err) || !format->convert(inner, err))
            return false;
        rewrapper.unread = rewrapper.copy;
    }
    inner->emit = emit_converted;
    return format->convert(inner, err) &&
           (inner->has_records || !format->has_envelopes || fail_for_records(source, 1, err));
}
