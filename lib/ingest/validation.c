#include "lib/ingest/validation.h"

#include "lib/base/clock.h"
#include "lib/decode/xml_body.h"
#include "lib/record/transform.h"

static unsigned most_depth(const struct ingest *ingest)
{
    return (unsigned)ingest->gateway->settings->limits.depth;
}

bool sift_decode(struct sift *sift, struct error *err)
{
    const struct ingest *ingest = sift->ingest;
    sift->inflated.lease = sift->converted.lease = sift->rewritten.lease = sift->bad.lease =
        ingest->arena->lease;
    sift->refused.lease = ingest->arena->lease;
    sift->received = ingest->body;
    enum body_encoding encoding;
    if (!media_parse(ingest->content_type, &sift->media, err) ||
        !body_encoding_parse(ingest->content_encoding, &encoding, err))
        return false;
    if (encoding != ENCODING_NONE) {
        sift->still_packed =
            !body_inflate(ingest->body, encoding, (size_t)ingest->table->body_bytes, &sift->inflated, err);
        if (sift->still_packed)
            return false;
        sift->received = buf_slice(&sift->inflated);
    }
    sift->text = sift->received;
    if (sift->media.kind != MEDIA_XML && !sift->media.charset[0])
        return true;
    bool converted = sift->media.kind == MEDIA_XML
                         ? xml_body_to_json(sift->received, sift->media.charset, ingest->version->schema,
                                            most_depth(ingest), &sift->converted, err)
                         : body_to_utf8(sift->received, sift->media.charset, &sift->converted, err);
    sift->text = buf_slice(&sift->converted);
    return converted && buf_check(&sift->converted, err);
}

bool sift_splits(const struct sift *sift)
{
    return sift->ingest->table->on_invalid == ON_INVALID_SPLIT || sift->plan->answer;
}

/* Records that only a sink refused have been validated and transformed once, and must not be again. */
static bool is_finished_data(const struct ingest *ingest)
{
    return ingest->source && ingest->source->sinks.count && !ingest->source->is_corrected;
}

/* In the lines that the pipeline has written, a lone array is a record and not a batch. */
static bool array_is_record(const struct ingest *ingest)
{
    const struct replay_source *source = ingest->source;
    return (source && !source->is_corrected && (source->is_split || source->sinks.count)) ||
           schema_wants_array(ingest->version->schema);
}

/* Whether the record is simply the next line of the text, so that `good` can grow over it with no copy. */
static bool continues_in_place(const struct sift *sift, const struct record *record)
{
    size_t end = sift->good.len + record->compact.len;
    return !sift->rewritten.len && record->compact.ptr == sift->text.ptr + sift->good.len &&
           end < sift->text.len && sift->text.ptr[end] == '\n';
}

static void add_good(struct sift *sift, const struct record *record)
{
    const struct ingest *ingest = sift->ingest;
    sift->good_count++;
    const struct transform *transform = is_finished_data(ingest) ? NULL : ingest->table->transform;
    if (!transform && continues_in_place(sift, record)) {
        sift->good.len += record->compact.len + 1;
        return;
    }
    if (!sift->rewritten.len) {
        buf_reserve(&sift->rewritten, sift->text.len + 1);
        buf_add(&sift->rewritten, sift->good);
    }
    if (transform)
        transform_apply(transform, record, &ingest->origin, &sift->rewritten);
    else
        buf_add(&sift->rewritten, record->compact);
    buf_add_char(&sift->rewritten, '\n');
}

static void add_bad(struct sift *sift, const struct record *record)
{
    sift->bad_count++;
    if (!sift_splits(sift))
        return;
    buf_add(&sift->bad, record->root ? record->compact : record->source);
    buf_add_char(&sift->bad, '\n');
    struct buf *bits = &sift->refused;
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

bool sift_records(struct sift *sift, const struct refusal *refusals, size_t refusal_count, struct error *err)
{
    struct ingest *ingest = sift->ingest;
    struct violations *why = &ingest->result.violations;
    struct judge judge = {ingest, why, refusals, refusal_count};
    bool splits = sift_splits(sift);
    sift->good = (struct slice){sift->text.ptr, 0};
    sift->rewritten.len = sift->bad.len = sift->good_count = sift->bad_count = sift->refused.len = 0;
    struct plan *plan = sift->plan;
    if (!plan->answer) {
        why->count = 0;
        plan->array_is_record = array_is_record(ingest);
        plan->by_lines = splits && sift->media.kind == MEDIA_JSON_LINES;
    }

    struct reader_options options = {
        .most_depth = most_depth(ingest),
        .array_is_record = plan->array_is_record,
        .by_lines = plan->by_lines,
        .lease = ingest->arena->lease,
    };
    SCOPED(reader_release) struct reader *reader = reader_open(sift->text, &options);
    struct record record;
    int64_t deadline_us = sift->patience_us ? clock_steady_us() + sift->patience_us : 0;
    for (enum read_result read; (read = reader_next(reader, &record, err)) != READ_END;) {
        if (read == READ_FAILED)
            return false;
        sift->gave_up = deadline_us && record.index && clock_steady_us() > deadline_us;
        if (sift->gave_up)
            return false;
        if (plan->answer) {
            if (read == READ_BAD_LINE || plan_refuses(plan, record.index))
                add_bad(sift, &record);
            else
                add_good(sift, &record);
            continue;
        }
        size_t listed = why->count;
        why->record = record.index;
        if (read == READ_BAD_LINE)
            violations_add(why, SLICE(""), "syntax", "%s", err->message);
        /* Once a body is lost and its list of errors is full, it is read on only to see whether it is JSON.
         */
        if (read == READ_BAD_LINE || (!splits && violations_full(why)) || !is_good(&judge, record.root))
            add_bad(sift, &record);
        else if (splits || !sift->bad_count)
            add_good(sift, &record);
        else
            sift->good_count++;
        for (; listed < why->count; listed++)
            why->items[listed].line = reader_line_of(reader, record.source.ptr);
    }
    if (sift->rewritten.len)
        sift->good = buf_slice(&sift->rewritten);
    if (!plan->answer)
        plan->refused = buf_slice(&sift->refused);
    return buf_check(&sift->rewritten, err) && buf_check(&sift->bad, err) && buf_check(&sift->refused, err);
}

void sift_release(struct sift *sift)
{
    buf_release(&sift->inflated);
    buf_release(&sift->converted);
    buf_release(&sift->rewritten);
    buf_release(&sift->bad);
    buf_release(&sift->refused);
}
