#include "lib/ingest/validation.h"

#include "lib/base/clock.h"
#include "lib/decode/unpack.h"
#include "lib/record/transform.h"
#include "lib/schema/equal.h"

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

/* The sender whose wrapping the text has. What waits for a sink has none. */
static const struct sender *wrapper_of(const struct ingest *ingest)
{
    bool is_bare = ingest->source && ingest->source->sinks.count;
    return ingest->sender && ingest->sender->payload && !is_bare ? ingest->sender : NULL;
}

static bool is_needed(const struct ingest *ingest, const char *header)
{
    const struct transform *transform = ingest->table->transform;
    for (size_t i = 0; transform && i < transform->addition_count; i++)
        if (transform->additions[i].header && strcasecmp(transform->additions[i].header, header) == 0)
            return true;
    const char *start = ingest->sender ? ingest->sender->wrapping_headers : NULL;
    return start && strncasecmp(header, start, strlen(start)) == 0;
}

/* A header that is repeated is one list, as HTTP has it. */
static struct fields keep_headers(const struct ingest *ingest)
{
    struct fields all = ingest->headers, kept = {0};
    for (const struct field *header = all.items; header && header < all.items + all.count; header++) {
        if (!is_needed(ingest, header->name))
            continue;
        if (!kept.items)
            kept.items = arena_alloc(ingest->arena, all.count * sizeof *kept.items);
        struct field *same = kept.items;
        while (same->name && strcasecmp(same->name, header->name) != 0)
            same++;
        if (same->name)
            same->value = arena_printf(ingest->arena, "%s, %s", same->value, header->value);
        else
            kept.items[kept.count++] = *header;
    }
    return kept;
}

static struct body_options options_of(const struct validation *validation)
{
    struct body_options options = validation->ingest->table->body;
    options.envelope.records = validation->records;
    return options;
}

static bool unwrap(struct validation *validation, struct error *err)
{
    const struct ingest *ingest = validation->ingest;
    struct message message = {ingest->headers,         ingest->content_type,
                              validation->text,        .arena = ingest->arena,
                              ingest->version->schema, options_of(validation),
                              max_depth(ingest),       (size_t)ingest->table->body_bytes};
    message.events = &validation->events;
    validation->unwrapped.reservation = validation->events.reservation = ingest->arena->reservation;
    bool ok = sender_open(ingest->sender, &message, &validation->unwrapped, err);
    validation->delivery_id = message.id;
    validation->text = message.body;
    return ok && (message.content_type == ingest->content_type ||
                  media_parse(message.content_type, &validation->media, err));
}

/* Such a body is converted as it is validated, so that its JSON is not in memory twice. A sender's records
 * must be at hand before that, for their digest. */
static bool is_read_in_pieces(const struct validation *validation)
{
    return validation->media.format->convert && !validation->media.format->has_envelopes &&
           !validation->ingest->sender;
}

/* Puts the pieces together, each on its lines. Unlike body_to_json(), that keeps the broken rows. */
struct joiner {
    struct piece_taker taker;
    struct buf *out;
    size_t lines;
};

static bool join(struct piece_taker *taker, struct slice json, size_t lines_before, struct error *err)
{
    struct joiner *joiner = CONTAINER_OF(taker, struct joiner, taker);
    for (; joiner->lines < lines_before; joiner->lines++)
        buf_add_char(joiner->out, '\n');
    for (size_t i = 0; i < json.len; i++)
        joiner->lines += json.ptr[i] == '\n';
    buf_add(joiner->out, json);
    return buf_check(joiner->out, err);
}

static bool join_broken(struct piece_taker *taker, struct slice text, const char *cause, size_t lines_before,
                        struct error *err)
{
    (void)cause; /* the text ends with it */
    return join(taker, text, lines_before, err);
}

static bool join_pieces(struct validation *validation, struct error *err)
{
    const struct ingest *ingest = validation->ingest;
    SCOPED(buf_release) struct buf piece = {0};
    struct joiner joiner = {{join, &piece, join_broken}, &validation->converted};
    if (!body_to_pieces(&validation->media, ingest->version->schema, options_of(validation),
                        max_depth(ingest), validation->text, &joiner.taker, err))
        return false;
    validation->text = buf_slice(&validation->converted);
    return true;
}

bool validation_decode(struct validation *validation, struct error *err)
{
    struct ingest *ingest = validation->ingest;
    if (ingest->table->transform || ingest->sender)
        ingest->origin.headers = keep_headers(ingest);
    const char *records = ingest->records ? ingest->records : ingest->table->body.envelope.records;
    validation->records = records && records[0] ? records : NULL;
    validation->converted.reservation = validation->rewritten.reservation = validation->bad.reservation =
        ingest->arena->reservation;
    validation->refused.reservation = validation->added.reservation = ingest->arena->reservation;
    struct package package = {ingest->body, ingest->content_type, ingest->content_encoding};
    bool is_unpacked = package_unpack(&package, (size_t)ingest->table->body_bytes, ingest->arena, err);
    validation->received = package.bytes;
    ingest->content_type = package.content_type;
    ingest->content_encoding = package.content_encoding;
    if (!media_parse(is_unpacked ? package.content_type : NULL, &validation->media, err) || !is_unpacked)
        return false;
    validation->text = validation->received;
    bool is_unwrapped = ingest->source && (ingest->source->is_split || ingest->source->sinks.count);
    if (ingest->sender && !is_unwrapped && !unwrap(validation, err))
        return false;
    if (!media_inspect(&validation->media, validation->text, err))
        return false;
    if (validation->media.format->convert && !validation->media.format->has_envelopes)
        validation->records = NULL;
    if (is_read_in_pieces(validation))
        return !validation->needs_text || join_pieces(validation, err);
    return body_to_json(&validation->media, ingest->version->schema, options_of(validation),
                        max_depth(ingest), &validation->text, &validation->converted, err);
}

bool validation_splits(const struct validation *validation)
{
    const struct ingest *ingest = validation->ingest;
    return ingest->table->on_invalid == ON_INVALID_SPLIT || ingest->sender || validation->plan->answer;
}

/* In the lines that the pipeline has written, a lone array is a record and not a batch. In the envelopes that
 * it has written, it is the other way about. */
static bool array_is_record(const struct validation *validation)
{
    const struct ingest *ingest = validation->ingest;
    bool is_enveloped = validation->records || wrapper_of(ingest);
    if (is_own_lines(ingest) || (is_enveloped && validation->media.format->convert))
        return !is_enveloped;
    return schema_wants_array(ingest->version->schema);
}

/* A table's envelope lies within a sender's. With both, each value is looked for in the inner one first. */
static struct envelope envelope_of(const struct ingest *ingest, const char *records)
{
    struct strings context = ingest->table->body.envelope.context;
    const char *payload = wrapper_of(ingest) ? ingest->sender->payload : NULL;
    if (!payload || !records)
        return (struct envelope){payload ? payload : records, context};
    struct strings both = {arena_alloc(ingest->arena, ENVELOPE_MAX_VALUES * sizeof *both.items),
                           2 * context.count};
    for (size_t i = 0; i < context.count; i++) {
        both.items[i] = arena_printf(ingest->arena, "%s%s", payload, context.items[i]);
        both.items[context.count + i] = context.items[i];
    }
    return (struct envelope){arena_printf(ingest->arena, "%s%s", payload, records), both};
}

static struct reader *open_reader(const struct validation *validation, struct slice text,
                                  struct envelope envelope, bool is_one_record, bool by_lines)
{
    struct reader_options options = {
        .max_depth = max_depth(validation->ingest),
        .array_is_record = is_one_record,
        .by_lines = by_lines,
        .reservation = validation->ingest->arena->reservation,
        .envelope = envelope,
    };
    return reader_open(text, &options);
}

struct reader *validation_open_reader(const struct validation *validation, bool by_lines,
                                      struct envelope *used)
{
    *used = envelope_of(validation->ingest, validation->records);
    return open_reader(validation, validation->text, *used, array_is_record(validation), by_lines);
}

/* Leaves *out as it is if the text cannot be read, or lacks `records`. Fails only at a limit. */
static bool digest_records(const struct validation *validation, const char *records, struct digest *out,
                           struct error *err)
{
    SCOPED(reader_release)
    struct reader *reader =
        open_reader(validation, validation->text, envelope_of(validation->ingest, records),
                    array_is_record(validation), validation->media.format->by_lines);
    EVP_MD_CTX *sum = sha256_begin();
    struct record record;
    enum read_result read;
    while ((read = reader_next(reader, &record, err)) != READ_END && read != READ_FAILED &&
           !(records && read == READ_NO_RECORDS)) {
        /* Of a payload that cannot be read there is only its wrapping, which changes between tries. */
        if (record.root || !wrapper_of(validation->ingest))
            sha256_add(sum, record.compact);
        sha256_add(sum, SLICE("\n"));
    }
    struct digest digest = sha256_end(sum);
    if (read == READ_END)
        *out = digest;
    return read != READ_FAILED || err->kind == ERROR_INVALID;
}

bool validation_digest(const struct validation *validation, bool is_unreadable, struct digest *records,
                       struct digest *payload, struct error *err)
{
    /* What a conversion gives depends on the table's settings. */
    bool is_converted = validation->media.format->convert;
    *payload = sha256(validation->text.ptr && !is_converted ? validation->text : validation->received);
    if (!is_unreadable && !is_converted && !digest_records(validation, NULL, payload, err))
        return false;
    *records = *payload;
    return is_unreadable || !validation->records ||
           digest_records(validation, validation->records, records, err);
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
        transform_apply(transform, record, &ingest->origin, &validation->added, &validation->rewritten);
    else
        buf_add(&validation->rewritten, record->compact);
    buf_add_char(&validation->rewritten, '\n');
}

/* Works out what is added to the records, once for each envelope. */
static bool gather(struct validation *validation, const struct record *record, struct error *err)
{
    const struct ingest *ingest = validation->ingest;
    const struct transform *transform = ingest->table->transform;
    if (!transform || !transform->addition_count || !record->root || is_finished_data(ingest) ||
        (validation->added.fields && validation->added_for == record->envelope))
        return true;
    validation->added_for = record->envelope;
    struct slice values[TRANSFORM_MAX_ADDITIONS] = {0};
    size_t count = transform->context.count;
    for (size_t i = 0; record->envelope && i < count; i++)
        values[i] = buf_slice(&record->context[record->context[i].len ? i : count + i]);
    return transform_gather(transform, &ingest->origin, values, &validation->added, err);
}

const struct node *validation_added_to(struct validation *validation, const struct record *record)
{
    return record->root && gather(validation, record, &(struct error){0}) ? validation->added.fields : NULL;
}

static void mark_refused(struct validation *validation, const struct record *record)
{
    struct buf *bits = &validation->refused;
    while (bits->len <= record->index / 8 && !bits->failed)
        buf_add_char(bits, 0);
    if (!bits->failed)
        ((unsigned char *)bits->ptr)[record->index / 8] |= 1U << record->index % 8;
}

/* One who is only suspected is dropped if the record would be refused. The plan says so to a later try. */
static bool drops_as_blocked(struct validation *validation, const struct record *record)
{
    const struct ingest *ingest = validation->ingest;
    enum screening screening =
        screen_record(&validation->screen, record, validation->added.fields, ingest->origin.headers);
    if (screening != SCREENED_SUSPECT)
        return screening == SCREENED_BLOCKED;
    if (validation->plan->answer && !validation->sets_all_aside)
        return plan_refuses(validation->plan, record->index);
    if (is_finished_data(ingest) ||
        schema_validate(ingest->version->schema, record->root, &ingest->table->validation, NULL))
        return false;
    mark_refused(validation, record);
    return true;
}

static void add_bad(struct validation *validation, struct reader *reader, const struct record *record)
{
    validation->bad_count++;
    if (!validation_splits(validation) && !validation->sets_all_aside)
        return;
    reader_set_aside(reader, record, &validation->bad);
    mark_refused(validation, record);
}

/* Walks the sinks' refusals in step with the records that pass their schema. */
struct judge {
    const struct ingest *ingest;
    struct violations *why;
    const struct refusal *refusals;
    size_t refusal_count, passed;
    const struct added *added;
};

/* One of the two values would be lost. */
static bool clashes_with_added(const struct judge *judge, const struct node *root)
{
    bool clashes = false;
    NODE_EACH_CHILD (field, judge->added->fields) {
        const struct node *own = node_member(root, node_key(field));
        if (!own || own->type == NODE_NULL || node_equal(own, field))
            continue;
        SCOPED(buf_release) struct buf pointer = {0};
        pointer_add_key(&pointer, node_key(field));
        violations_add(judge->why, buf_slice(&pointer), "add",
                       "the table adds a field of this name, with another value");
        clashes = true;
    }
    return clashes;
}

static void note_no_records(const struct ingest *ingest, struct envelope envelope, struct violations *why)
{
    violations_add(why, slice_of(envelope.records), "records",
                   "there is no %s, where the records should be%s", envelope.records,
                   wrapper_of(ingest) ? "; is the payload empty, or not JSON?" : "");
}

static bool is_good(struct judge *judge, const struct node *root)
{
    const struct ingest *ingest = judge->ingest;
    if (!is_finished_data(ingest) &&
        !schema_validate(ingest->version->schema, root, &ingest->table->validation,
                         violations_full(judge->why) ? NULL : judge->why))
        return false;
    if (judge->added->fields && clashes_with_added(judge, root))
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

/* One reading of a body's records. */
struct pass {
    struct piece_taker taker;
    struct validation *validation;
    struct judge judge;
    struct envelope envelope;
    int64_t deadline_us;
    const char *broken_by; /* the cause, while the piece in hand is a broken row */
};

/* `json` is the whole text, or the next piece of it. */
static bool sort_records(struct piece_taker *taker, struct slice json, size_t lines_before, struct error *err)
{
    struct pass *pass = CONTAINER_OF(taker, struct pass, taker);
    struct validation *validation = pass->validation;
    const struct ingest *ingest = validation->ingest;
    const struct plan *plan = validation->plan;
    struct violations *why = pass->judge.why;
    bool splits = validation_splits(validation);
    size_t records_before = validation->good_count + validation->bad_count + validation->blocked_count;
    SCOPED(reader_release)
    struct reader *reader = open_reader(validation, json, pass->envelope, plan->array_is_record,
                                        plan->by_lines || pass->broken_by);
    struct record record;
    for (enum read_result read; (read = reader_next(reader, &record, err)) != READ_END;) {
        if (read == READ_FAILED || !gather(validation, &record, err))
            return false;
        record.index += records_before;
        validation->gave_up = pass->deadline_us && record.index && clock_steady_us() > pass->deadline_us;
        if (validation->gave_up)
            return false;
        if (validation->screen.blocked && drops_as_blocked(validation, &record)) {
            validation->blocked_count++;
            continue;
        }
        if (plan->answer || validation->sets_all_aside) {
            if (!record.root || validation->sets_all_aside || plan_refuses(plan, record.index))
                add_bad(validation, reader, &record);
            else
                add_good(validation, &record);
            continue;
        }
        size_t listed = why->count;
        why->record = record.index;
        if (read == READ_BAD_LINE)
            violations_add(why, SLICE(""), "syntax", "%s", pass->broken_by ?: err->message);
        if (read == READ_NO_RECORDS)
            note_no_records(ingest, pass->envelope, why);
        /* Once a body is lost and its list of errors is full, it is read on only to see whether it is JSON.
         */
        if (!record.root || (!splits && violations_full(why)) || !is_good(&pass->judge, record.root))
            add_bad(validation, reader, &record);
        else if (splits || !validation->bad_count)
            add_good(validation, &record);
        else
            validation->good_count++;
        for (; listed < why->count; listed++)
            why->items[listed].line = lines_before + reader_line_of(reader, record.source.ptr);
    }
    return buf_check(&validation->rewritten, err);
}

static bool sort_broken(struct piece_taker *taker, struct slice text, const char *cause, size_t lines_before,
                        struct error *err)
{
    struct pass *pass = CONTAINER_OF(taker, struct pass, taker);
    pass->broken_by = cause;
    bool ok = sort_records(taker, text, lines_before, err);
    pass->broken_by = NULL;
    return ok;
}

bool validate_records(struct validation *validation, const struct refusal *refusals, size_t refusal_count,
                      struct error *err)
{
    struct ingest *ingest = validation->ingest;
    struct violations *why = &ingest->result.violations;
    bool splits = validation_splits(validation);
    validation->good = (struct slice){validation->text.ptr, 0};
    validation->rewritten.len = validation->bad.len = validation->good_count = validation->bad_count =
        validation->blocked_count = validation->refused.len = 0;
    struct plan *plan = validation->plan;
    if (!plan->answer && !validation->sets_all_aside) {
        why->count = 0;
        plan->array_is_record = array_is_record(validation);
        plan->by_lines = splits && validation->media.format->by_lines;
        plan->records = validation->records;
        plan->headers = ingest->origin.headers;
    } else if (plan->headers.count) {
        ingest->origin.headers = plan->headers;
    }
    if (validation->screen.blocked && screen_blocks_headers(&validation->screen, plan->headers))
        plan->headers = (struct fields){0};
    if (!validation->media.format->convert) /* what was converted has today's pointer */
        validation->records = plan->records;
    validation->added.fields = NULL;

    struct pass pass = {
        .taker = {sort_records, &validation->converted, splits ? sort_broken : NULL},
        .validation = validation,
        .judge = {ingest, why, refusals, refusal_count, .added = &validation->added},
        .envelope = envelope_of(ingest, validation->records),
        .deadline_us = validation->patience_us ? clock_steady_us() + validation->patience_us : 0,
    };
    if (is_read_in_pieces(validation)
            ? !body_to_pieces(&validation->media, ingest->version->schema, options_of(validation),
                              max_depth(ingest), validation->text, &pass.taker, err)
            : !sort_records(&pass.taker, validation->text, 0, err))
        return false;
    if (validation->rewritten.len)
        validation->good = buf_slice(&validation->rewritten);
    if (!plan->answer)
        plan->refused = buf_slice(&validation->refused);
    return buf_check(&validation->bad, err) && buf_check(&validation->refused, err);
}

bool validation_gather_unblocked(struct validation *validation, struct error *err)
{
    validation->sets_all_aside = true;
    validation->patience_us = 0;
    return validate_records(validation, NULL, 0, err);
}

bool validation_names_blocked(const struct validation *validation)
{
    const struct screen *screen = &validation->screen;
    return screen->blocked &&
           (validation->blocked_count || screen_blocks_headers(screen, validation->ingest->origin.headers) ||
            screen_blocks_text(screen, validation->received) ||
            (validation->text.len && validation->text.ptr != validation->received.ptr &&
             screen_blocks_text(screen, validation->text)));
}

void validation_release(struct validation *validation)
{
    screen_release(&validation->screen);
    added_release(&validation->added);
    buf_release(&validation->events);
    buf_release(&validation->unwrapped);
    buf_release(&validation->converted);
    buf_release(&validation->rewritten);
    buf_release(&validation->bad);
    buf_release(&validation->refused);
}
