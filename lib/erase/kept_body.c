/* The other records should stay as they were sent, so that a replay under a mended schema reads them afresh.
 * No format is known here: the subjects' records are cut out by their bytes or their lines, and the result is
 * decoded again. If it does not give exactly the other records, those are kept as JSON Lines. */
#include "lib/erase/kept_body.h"

#include "lib/base/typo.h"
#include "lib/config/document.h"
#include "lib/erase/mention.h"
#include "lib/ingest/kept.h"
#include "lib/ingest/validation.h"
#include "lib/quarantine/index.h"
#include "lib/record/spelling.h"
#include "lib/record/subject.h"

struct item {
    struct slice source;
    size_t line;
    bool is_caught;
};

struct reading {
    struct arena arena;
    struct replay_source source;
    struct ingest ingest;
    struct validation validation;
    struct buf items;  /* of struct item */
    struct buf others; /* the records that are not caught, as JSON Lines */
    size_t caught;
};

#define EACH_ITEM(item, reading) \
    for (const struct item *item = (const void *)(reading)->items.ptr; \
         (const char *)item < (reading)->items.ptr + (reading)->items.len; item++)

static void reading_release(struct reading *reading)
{
    validation_release(&reading->validation);
    buf_release(&reading->items);
    buf_release(&reading->others);
    arena_release(&reading->arena);
}

/* A number is taken for a subject only under a name like the subject's, since it could be any amount. */
static bool strays_in(const struct subjects *subjects, const struct node *node, struct slice name,
                      bool is_named)
{
    struct slice key = node->key ? node_key(node) : SLICE("");
    is_named |= slice_equal(key, name) || typo_of(key, name);
    if (node->type == NODE_NUMBER || (node->type == NODE_STRING && is_json_number(node_text(node))))
        return is_named ? subjects_have_value(subjects, node) : message_mentions(subjects, node_text(node));
    if (node->type == NODE_STRING)
        return mentions(subjects, node_text(node));
    NODE_EACH_CHILD (child, node)
        if ((child->key && message_mentions(subjects, node_key(child))) ||
            strays_in(subjects, child, name, is_named))
            return true;
    return false;
}

/* It may have been refused just because its subject is padded, misnamed or in the wrong place. `added` are
 * the fields that the table would give it. */
static bool is_theirs(const struct sieve *sieve, const struct record *record, const struct node *added)
{
    if (!record->root)
        return mentions(sieve->subjects, record->source);
    if (sieve_catches(sieve, record->root) || sieve_catches(sieve, added))
        return true;
    struct subject_room room;
    struct slice subject = slice_trim(subject_of(record->root, sieve->pointer, &room));
    if (subject.len || node_at(added, sieve->pointer))
        return subjects_have(sieve->subjects, subject);
    return strays_in(sieve->subjects, record->root, slice_of(strrchr(sieve->pointer.ptr, '/') + 1), false);
}

/* With no more of its envelope than the table reads. */
static void add_line(const struct envelope *envelope, const struct record *record, struct buf *out)
{
    if (record->envelope && record->root) {
        envelope_write_start(envelope, out);
        buf_add_char(out, '[');
        buf_add(out, record->compact);
        buf_add_char(out, ']');
        envelope_write_end(envelope, record->context, out);
    } else {
        buf_add(out, record->compact);
    }
    buf_add_char(out, '\n');
}

static bool list_records(struct reading *reading, const struct sieve *sieve, bool by_lines, struct error *err)
{
    struct envelope envelope;
    SCOPED(reader_release)
    struct reader *reader = validation_open_reader(&reading->validation, by_lines, &envelope);
    reading->items.len = reading->others.len = reading->caught = 0;
    struct record record;
    for (enum read_result result; (result = reader_next(reader, &record, err)) != READ_END;) {
        if (result == READ_FAILED)
            return false;
        struct item item = {record.source, reader_line_of(reader, record.source.ptr),
                            is_theirs(sieve, &record, validation_added_to(&reading->validation, &record))};
        buf_add(&reading->items, (struct slice){(const char *)&item, sizeof item});
        reading->caught += item.is_caught;
        if (!item.is_caught)
            add_line(&envelope, &record, &reading->others);
    }
    return buf_check(&reading->items, err) && buf_check(&reading->others, err);
}

/* Even of a table that is stopped, which takes no records and still has rejects. */
static const struct table_version *version_for(const struct table *table, const char *name)
{
    static const struct table_version none = {CURRENT_VERSION};
    const struct table_version *found = &none;
    for (const struct table_version *each = table->versions; each < table->versions + table->version_count;
         each++)
        if (each->schema &&
            (strcmp(each->name, name) == 0 || (found == &none && strcmp(each->name, none.name) == 0)))
            found = each;
    return found;
}

static bool read_body(struct reading *reading, const struct job *job, const struct table *table,
                      json_t *reason, struct slice body, struct error *err)
{
    struct sieve sieve = job_sieve(job, table);
    reading->ingest =
        (struct ingest){.gateway = job->gateway,
                        .table = table,
                        .version = version_for(table, document_string(reason, "schema_version")),
                        .body = body,
                        .arena = &reading->arena,
                        .source = &reading->source};
    reading->validation = (struct validation){&reading->ingest, .needs_text = true};
    /* What was refused record by record may have bad lines among its records. */
    bool may_have_bad_lines = strcmp(document_string(reason, "zone"), zone_names[ZONE_BAD_RECORDS]) == 0;
    return ingest_as_kept(&reading->ingest, &reading->source, reason, err) &&
           validation_decode(&reading->validation, err) &&
           (list_records(reading, &sieve, false, err) ||
            (may_have_bad_lines && list_records(reading, &sieve, true, err)));
}

/* With the comma on one side of it, or else its line's end. */
static void cut_bytes(const struct reading *reading, struct buf *out)
{
    struct slice body = reading->validation.received;
    const char *at = body.ptr, *end = body.ptr + body.len;
    EACH_ITEM (item, reading) {
        if (!item->is_caught || item->source.ptr < at || item->source.ptr >= end)
            continue;
        buf_add(out, (struct slice){at, (size_t)(item->source.ptr - at)});
        at = item->source.ptr + item->source.len;
        struct slice before = slice_strip_end(buf_slice(out), " \t\r\n");
        const char *next = skip_json_space(at, end);
        if (next < end && *next == ',')
            at = skip_json_space(next + 1, end);
        else if (slice_ends_with(before, SLICE(",")) && next < end && *next == ']')
            out->len = before.len - 1;
        else
            at = next;
    }
    buf_add(out, (struct slice){at, (size_t)(end - at)});
}

/* A record has the lines up to the next one's. The last has all but `tail` lines of the rest. */
static void cut_lines(const struct reading *reading, size_t tail, struct buf *out)
{
    struct slice rest = reading->validation.received, line;
    size_t lines = 0;
    for (struct slice counted = slice_strip_end(rest, " \t\r\n"); slice_split(&counted, '\n', &line);)
        lines++;
    const struct item *next = (const void *)reading->items.ptr,
                      *end = next + reading->items.len / sizeof *next;
    bool is_caught = false;
    for (size_t number = 1; slice_split(&rest, '\n', &line); number++) {
        for (; next < end && next->line <= number; next++)
            is_caught = next->is_caught;
        if (!is_caught || (tail && number + tail > lines))
            buf_add(out, (struct slice){line.ptr, (size_t)(rest.ptr - line.ptr)});
    }
}

static bool gives_the_others(const struct job *job, const struct table *table, const struct reading *first,
                             struct body_verdict *verdict)
{
    SCOPED(reading_release) struct reading second = {0};
    struct slice others = buf_slice(&first->others), cut = buf_slice(&verdict->body);
    return verdict->body.len && !verdict->body.failed &&
           read_body(&second, job, table, verdict->reason, cut, &(struct error){0}) && !second.caught &&
           slice_equal(buf_slice(&second.others), others) &&
           (!message_mentions(job->subjects, cut) || message_mentions(job->subjects, others));
}

/* The form in which the pipeline keeps a request's refused records. */
static void describe_as_split(json_t *reason, const char *records)
{
    json_object_update_new(reason,
                           json_pack("{s:s, s:b}", "content_type", "application/x-ndjson", "split", true));
    if (records)
        json_object_update_new(reason, json_pack("{s:i, s:s}", "format", REASON_FORMAT, "records", records));
}

static void rewrite_body(const struct job *job, const struct table *table, const struct reading *reading,
                         struct body_verdict *verdict)
{
    enum { MAX_CLOSING_LINES = 3 };
    json_object_del(verdict->reason, "content_encoding");
    json_object_set_new(verdict->reason, "content_type", document_text(reading->ingest.content_type));
    cut_bytes(reading, &verdict->body);
    for (size_t tail = 0; !gives_the_others(job, table, reading, verdict); tail++) {
        verdict->body.len = 0;
        if (tail > MAX_CLOSING_LINES) {
            buf_add(&verdict->body, buf_slice(&reading->others));
            describe_as_split(verdict->reason, reading->validation.records);
            return;
        }
        cut_lines(reading, tail, &verdict->body);
    }
}

/* Those of a split count the records of the whole request, and stay as they are. */
static json_t *errors_of_others(const struct reading *reading, const json_t *errors)
{
    const struct item *items = (const void *)reading->items.ptr;
    json_t *kept = json_array();
    for (size_t i = 0; i < json_array_size(errors); i++) {
        json_auto_t *error = json_copy(json_array_get(errors, i));
        size_t record = (size_t)json_integer_value(json_object_get(error, "record")), place = 0;
        if (!reading->source.is_split && record < reading->items.len / sizeof *items) {
            if (items[record].is_caught)
                continue;
            for (size_t before = 0; before < record; before++)
                place += !items[before].is_caught;
            json_object_set_new(error, "record", json_integer((json_int_t)place));
            json_object_del(error, "line");
        }
        json_array_append(kept, error);
    }
    return kept;
}

/* In any of the forms that its decoding got to. */
static bool is_mentioned(const struct job *job, const struct reading *reading, struct slice body)
{
    const struct validation *validation = &reading->validation;
    const struct slice forms[] = {body, validation->received, validation->text,
                                  buf_slice(&validation->converted)};
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        if (forms[i].len && (i == 0 || forms[i].ptr != body.ptr) && mentions(job->subjects, forms[i]))
            return true;
    return false;
}

bool judge_kept_body(const struct job *job, const struct table *table, json_t *reason, struct slice body,
                     struct body_verdict *out, struct error *err)
{
    SCOPED(reading_release) struct reading reading = {0};
    bool is_read = read_body(&reading, job, table, reason, body, err);
    struct fields headers = document_fields(json_object_get(reason, "headers"), &reading.arena);
    if (subjects_have(job->subjects, subject_in_headers(table, headers))) {
        out->fate = is_read ? BODY_GOES : BODY_GOES_UNREAD;
        out->records = is_read ? reading.items.len / sizeof(struct item) : 0;
        return true;
    }
    if (!is_read) {
        out->fate = is_mentioned(job, &reading, body) ? BODY_GOES_UNREAD : BODY_STAYS;
        return true;
    }
    out->records = reading.caught;
    /* What is around the records, such as an envelope, may name someone too. */
    if (!reading.caught && (!message_mentions(job->subjects, reading.validation.received) ||
                            message_mentions(job->subjects, buf_slice(&reading.others))))
        return true;
    out->fate = reading.others.len ? BODY_SHRINKS : BODY_GOES;
    if (out->fate == BODY_GOES)
        return true;
    out->reason = json_deep_copy(reason);
    rewrite_body(job, table, &reading, out);
    json_int_t erased = json_integer_value(json_object_get(reason, "erased")) + (json_int_t)reading.caught;
    json_object_update_new(
        out->reason, json_pack("{s:I, s:I, s:o}", "bytes", (json_int_t)out->body.len, "erased", erased,
                               "errors", errors_of_others(&reading, json_object_get(reason, "errors"))));
    mask_mentions(job->subjects, out->reason);
    return buf_check(&out->body, err);
}

void body_verdict_release(struct body_verdict *verdict)
{
    buf_release(&verdict->body);
    json_decref(verdict->reason);
}
