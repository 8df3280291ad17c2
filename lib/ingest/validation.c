#include "lib/ingest/validation.h"

#include "lib/base/clock.h"
#include "lib/record/transform.h"

static unsigned max_depth(const struct ingest *ingest)
{
    return (unsigned)ingest->gateway->settings->limits.depth;
}

/* Records that only a sink refused have been validated and transformed once, and must not be again. */
static bool is_finished_data(const struct ingest *ingest)
{
    return ingest->source && ingest->source->sinks.count && !ingest->source->is_corrected;
}

/* Whether the body is lines that the pipeline has written, rather than what someone sent. */
static bool is_own_lines(const struct ingest *ingest)
{
    const struct replay_source *source = ingest->source;
    return source && !source->is_corrected && (source->is_split || source->sinks.count);
}

static bool unwrap(struct validation *validation, struct error *err)
{
    const struct ingest *ingest = validation->ingest;
    struct message message = {ingest->headers, ingest->content_type, validation->text,
                              .arena = ingest->arena};
    validation->unwrapped.reservation = ingest->arena->reservation;
    bool ok = sender_open(ingest->sender, &message, &validation->unwrapped, err);
    validation->delivery_id = message.id;
    validation->text = message.body;
    return ok && (message.content_type == ingest->content_type ||
                  media_parse(message.content_type, &validation->media, err));
}

bool validation_decode(struct validation *validation, struct error *err)
{
    const struct ingest *ingest = validation->ingest;
    validation->inflated.reservation = validation->converted.reservation = validation->rewritten.reservation =
        validation->bad.reservation = ingest->arena->reservation;
    validation->refused.reservation = ingest->arena->reservation;
    validation->received = ingest->body;
    enum body_encoding encoding;
    if (!media_parse(ingest->content_type, &validation->media, err) ||
        !body_encoding_parse(ingest->content_encoding, &encoding, err))
        return false;
    if (encoding != ENCODING_NONE) {
        validation->still_packed = !body_inflate(ingest->body, encoding, (size_t)ingest->table->body_bytes,
                                                 &validation->inflated, err);
        if (validation->still_packed)
            return false;
        validation->received = buf_slice(&validation->inflated);
    }
    validation->text = validation->received;
    if (ingest->sender && !is_own_lines(ingest) && !unwrap(validation, err))
        return false;
    return body_to_json(&validation->media, ingest->version->schema, ingest->table->body, max_depth(ingest),
                        &validation->text, &validation->converted, err);
}

bool validation_splits(const struct validation *validation)
{
    const struct ingest *ingest = validation->ingest;
    return ingest->table->on_invalid == ON_INVALID_SPLIT || ingest->sender || validation->plan->answer;
}

/* In the lines that the pipeline has written, a lone array is a record and not a batch. */
static bool array_is_record(const struct ingest *ingest)
{
    return is_own_lines(ingest) || schema_wants_array(ingest->version->schema);
}

static struct reader *open_reader(const struct validation *validation, bool is_one_record, bool by_lines)
{
    struct reader_options options = {
        .max_depth = max_depth(validation->ingest),
        .array_is_record = is_one_record,
        .by_lines = by_lines,
        .reservation = validation->ingest->arena->reservation,
    };
    return reader_open(validation->text, &options);
}

bool validation_digest(const struct validation *validation, bool is_unreadable, struct digest *out,
                       struct error *err)
{
    if (!is_unreadable) {
        SCOPED(reader_release)
        struct reader *reader =
            open_reader(validation, array_is_record(validation->ingest), validation->media.format->by_lines);
        EVP_MD_CTX *sum = sha256_begin();
        struct record record;
        enum read_result read;
        while ((read = reader_next(reader, &record, err)) == READ_RECORD || read == READ_BAD_LINE) {
            sha256_add(sum, record.root ? record.compact : record.source);
            sha256_add(sum, SLICE("\n"));
        }
        *out = sha256_end(sum);
        if (read == READ_END || err->kind != ERROR_INVALID)
            return read == READ_END;
    }
    *out = sha256(validation->text.ptr ? validation->text : validation->received);
    return true;
}

/* Whether the record is simply the next line of the text, so that `good` can grow over it with no copy. */
static bool continues_in_place(const struct validation *validation, const struct record *record)
{
    size_t end = validation->good.len + record->compact.len;
    return !validation->rewritten.len && record->compact.ptr == validation->text.ptr + validation->good.len &&
           end < validation->text.len && validation->text.ptr[end] == '\n';
}

static void add_good(struct validation *validation, const struct record *record)
{
    const struct ingest *ingest = validation->ingest;
    validation->good_count++;
    const struct transform *transform = is_finished_data(ingest) ? NULL : ingest->table->transform;
    if (!transform && continues_in_place(validation, record)) {
        validation->good.len += record->compact.len + 1;
        return;
    }
    if (!validation->rewritten.len) {
        buf_reserve(&validation->rewritten, validation->text.len + 1);
        buf_add(&validation->rewritten, validation->good);
    }
    if (transform)
        transform_apply(transform, record, &ingest->origin, &validation->rewritten);
    else
        buf_add(&validation->rewritten, record->compact);
    buf_add_char(&validation->rewritten, '\n');
}

static void add_bad(struct validation *validation, const struct record *record)
{
    validation->bad_count++;
    if (!validation_splits(validation))
        return;
    buf_add(&validation->bad, record->root ? record->compact : record->source);
    buf_add_char(&validation->bad, '\n');
    struct buf *bits = &validation->refused;
    while (bits->len <= record->index / 8 && !bits->failed)
        buf_add_char(bits, 0);
    if (!bits->failed)
        ((unsigned char *)bits->ptr)[record->index / 8] |= 1U << record->index % 8;
}

/* Walks the sinks' refusals in step with the records that pass their schema. */
struct judge {
    const struct ingest *ingest;
    struct violations *why;
    const struct refusal *refusals;
    size_t refusal_count, passed;
};

static bool is_good(struct judge *judge, const struct node *root)
{
    const struct ingest *ingest = judge->ingest;
    if (!is_finished_data(ingest) &&
        !schema_validate(ingest->version->schema, root, &ingest->table->validation,
                         violations_full(judge->why) ? NULL : judge->why))
        return false;
    bool good = true;
    for (; judge->refusal_count && judge->refusals->place == judge->passed;
         judge->refusals++, judge->refusal_count--) {
        violations_add(judge->why, judge->refusals->pointer, judge->refusals->keyword, "%s",
                       judge->refusals->message);
        good = false;
    }
    judge->passed++;
    return good;
}

bool validate_records(struct validation *validation, const struct refusal *refusals, size_t refusal_count,
                      struct error *err)
{
    struct ingest *ingest = validation->ingest;
    struct violations *why = &ingest->result.violations;
    struct judge judge = {ingest, why, refusals, refusal_count};
    bool splits = validation_splits(validation);
    validation->good = (struct slice){validation->text.ptr, 0};
    validation->rewritten.len = validation->bad.len = validation->good_count = validation->bad_count =
        validation->refused.len = 0;
    struct plan *plan = validation->plan;
    if (!plan->answer) {
        why->count = 0;
        plan->array_is_record = array_is_record(ingest);
        plan->by_lines = splits && validation->media.format->by_lines;
    }

    SCOPED(reader_release)
    struct reader *reader = open_reader(validation, plan->array_is_record, plan->by_lines);
    struct record record;
    int64_t deadline_us = validation->patience_us ? clock_steady_us() + validation->patience_us : 0;
    for (enum read_result read; (read = reader_next(reader, &record, err)) != READ_END;) {
        if (read == READ_FAILED)
            return false;
        validation->gave_up = deadline_us && record.index && clock_steady_us() > deadline_us;
        if (validation->gave_up)
            return false;
        if (plan->answer) {
            if (read == READ_BAD_LINE || plan_refuses(plan, record.index))
                add_bad(validation, &record);
            else
                add_good(validation, &record);
            continue;
        }
        size_t listed = why->count;
        why->record = record.index;
        if (read == READ_BAD_LINE)
            violations_add(why, SLICE(""), "syntax", "%s", err->message);
        /* Once a body is lost and its list of errors is full, it is read on only to see whether it is JSON.
         */
        if (read == READ_BAD_LINE || (!splits && violations_full(why)) || !is_good(&judge, record.root))
            add_bad(validation, &record);
        else if (splits || !validation->bad_count)
            add_good(validation, &record);
        else
            validation->good_count++;
        for (; listed < why->count; listed++)
            why->items[listed].line = reader_line_of(reader, record.source.ptr);
    }
    if (validation->rewritten.len)
        validation->good = buf_slice(&validation->rewritten);
    if (!plan->answer)
        plan->refused = buf_slice(&validation->refused);
    return buf_check(&validation->rewritten, err) && buf_check(&validation->bad, err) &&
           buf_check(&validation->refused, err);
}

void validation_release(struct validation *validation)
{
    buf_release(&validation->inflated);
    buf_release(&validation->unwrapped);
    buf_release(&validation->converted);
    buf_release(&validation->rewritten);
    buf_release(&validation->bad);
    buf_release(&validation->refused);
}
