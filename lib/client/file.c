#include "lib/client/file.h"

#include <stdio.h>

#include "lib/base/clock.h"
#include "lib/base/digest.h"
#include "lib/base/uuid.h"
#include "lib/decode/body.h"
#include "lib/record/reader.h"

enum { MAX_DEPTH = 1024 };
#define JSON_LINES "application/x-ndjson"

struct transfer {
    struct batcher batcher;
    struct send_job *job;
    struct send_input *input;
    struct ledger *ledger; /* NULL if this run is not remembered */
    struct buf identity;   /* of this file as it is now */
    struct buf prints;     /* a struct fingerprint for each record of the batch in hand */
    size_t records_before; /* in the batches that are done */
    size_t next_line;      /* where those end */
    bool must_stop;        /* the gateway or the ledger failed, as it would for any file */
};

/* The records from `first` up to `end` of a batch, as one request. */
struct part {
    const struct batch *batch;
    const struct mark *first, *end;
};

static void report(struct send_job *job, struct send_problem problem)
{
    job->problems++;
    job->on_problem(job, &problem);
}

/* Takes "line 3, column 7: " off the front of a message. */
static struct send_problem placed(const char *message)
{
    char *rest = NULL;
    struct send_problem problem = {.message = message};
    if (!slice_starts_with(slice_of(message), SLICE("line ")))
        return problem;
    size_t line = strtoul(message + strlen("line "), &rest, 10);
    if (!slice_starts_with(slice_of(rest), SLICE(", column ")))
        return problem;
    size_t column = strtoul(rest + strlen(", column "), &rest, 10);
    return (struct send_problem){.line = line, .column = column, .message = rest + strspn(rest, ": ")};
}

static void report_in_file(struct send_job *job, struct part part, struct send_problem problem)
{
    if (!problem.line || (part.batch->is_converted && problem.line > (size_t)(part.end - part.first))) {
        problem.line = part.first->line;
    } else if (part.batch->is_converted) {
        problem.line = part.first[problem.line - 1].line;
        problem.column = 0;
    } else {
        if (problem.line == 1 && problem.column)
            problem.column += part.first->column - 1;
        problem.line += part.first->line - 1;
    }
    report(job, problem);
}

static size_t count_of(const json_t *object, const char *key)
{
    return (size_t)json_integer_value(json_object_get(object, key));
}

static const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static void report_errors(struct send_job *job, struct part part, const json_t *reply)
{
    json_t *errors = json_object_get(reply, "errors"), *error;
    size_t i;
    json_array_foreach (errors, i, error) {
        struct send_problem problem = placed(slice_of(text_of(error, "message")).ptr);
        problem.line = problem.line ? problem.line : count_of(error, "line");
        problem.pointer = text_of(error, "pointer");
        problem.keyword = text_of(error, "keyword");
        report_in_file(job, part, problem);
    }
    if (!json_array_size(errors))
        report_in_file(job, part, placed(text_of(reply, "detail")));
}

/* Says what became of a refused request, since more than the records at fault may have stayed out. */
static void report_outcome(struct send_job *job, struct part part, const struct send_reply *reply,
                           size_t refused)
{
    SCOPED(buf_release) struct buf text = {0};
    size_t count = (size_t)(part.end - part.first);
    if (reply->status == 207)
        buf_printf(&text, "%zu of the %zu records from here on did not land", refused, count);
    else if (reply->status == 400) /* its records cannot be counted with any certainty */
        buf_add_text(&text, "nothing of the request that starts here landed");
    else if (count > 1)
        buf_printf(&text, "none of the %zu records from here on landed, as they went in one request", count);
    else
        buf_add_text(&text, "this record did not land");
    if (json_array_size(json_object_get(reply->json, "errors")) >= VIOLATIONS_LISTED)
        buf_printf(&text, "; only the first %d errors are listed", VIOLATIONS_LISTED);
    if (json_is_true(json_object_get(reply->json, "kept")))
        buf_printf(&text, "; the gateway kept what it refused, as %s",
                   slice_of(text_of(reply->json, "id")).ptr);
    report(job, (struct send_problem){.line = part.first->line, .message = buf_text(&text)});
}

static bool has_verdict(const struct send_reply *reply)
{
    long status = reply->status;
    if (status == 200 || status == 202 || status == 207)
        return json_object_get(reply->json, "accepted");
    return (status == 400 || status == 413 || status == 422) && text_of(reply->json, "detail");
}

static bool take_reply(struct transfer *transfer, struct part part, const struct send_reply *reply,
                       struct error *err)
{
    struct send_job *job = transfer->job;
    if (!has_verdict(reply))
        return send_reply_fail(reply, err);
    bool landed = reply->status < 300, refused = reply->status >= 207;
    size_t accepted = landed ? count_of(reply->json, "accepted") : 0;
    size_t rejected = landed ? count_of(reply->json, "rejected") : (size_t)(part.end - part.first);
    struct uuid id;
    if (job->awaited && landed && reply->status != 200 &&
        uuid_parse(slice_of(text_of(reply->json, "id")), &id))
        buf_add(job->awaited, (struct slice){(const char *)&id, sizeof id});
    job->accepted += accepted;
    job->repeated += reply->is_repeat ? accepted : 0;
    job->rejected += rejected;
    job->blocked += landed ? count_of(reply->json, "blocked") : 0;
    if (refused)
        report_errors(job, part, reply->json);
    if (refused && !job->client->dry_run)
        report_outcome(job, part, reply, rejected);
    return true;
}

/* A reply lists only its first errors, so the records past those are judged here, by the same schema. */
static void mark_invalid(const struct send_job *job, const struct send_request *request, size_t first,
                         bool *is_refused, size_t count)
{
    SCOPED(buf_release) struct buf padded = {0};
    buf_add(&padded, request->body);
    struct reader_options options = {.max_depth = MAX_DEPTH,
                                     .array_is_record = schema_wants_array(job->schema),
                                     .by_lines = strcmp(request->content_type, JSON_LINES) == 0,
                                     .envelope = {job->options.envelope.records}};
    SCOPED(reader_release) struct reader *reader = reader_open(buf_slice(&padded), &options);
    struct record record;
    struct error ignored;
    for (enum read_result read;
         (read = reader_next(reader, &record, &ignored)) != READ_END && read != READ_FAILED;)
        if (record.index >= first && record.index < count)
            is_refused[record.index] =
                !record.root ||
                !schema_validate(job->schema, record.root, &(struct validate_options){.formats = true}, NULL);
}

/* Appends the fingerprints of the records that a 207 let in. Returns how many more landed than it can name.
 */
static size_t find_landed(const struct send_job *job, const struct flight *flight, const json_t *reply,
                          struct buf *landed)
{
    size_t accepted = count_of(reply, "accepted"), rejected = count_of(reply, "rejected");
    if (accepted + rejected != flight->count)
        return accepted;
    SCOPED(heap_release) bool *is_refused = must_alloc(flight->count);
    size_t sure = 0, refused = 0, i;
    json_t *error;
    json_array_foreach (json_object_get(reply, "errors"), i, error) {
        size_t record = count_of(error, "record");
        if (record < flight->count) {
            refused += !is_refused[record];
            is_refused[record] = true;
            sure = record < sure ? sure : record + 1;
        }
    }
    if (refused < rejected) {
        mark_invalid(job, &flight->request, sure, is_refused, flight->count);
        for (i = sure; i < flight->count; i++)
            refused += is_refused[i];
    }
    for (i = 0; i < (refused == rejected ? flight->count : sure); i++)
        if (!is_refused[i])
            buf_add(landed, fingerprints_slice(flight->prints + i, 1));
    size_t named = landed->len / sizeof *flight->prints;
    return accepted > named ? accepted - named : 0;
}

/* Posts a request that the ledger has, if there is one, and tells it what came of that. */
static bool fly(struct transfer *transfer, const struct flight *flight, bool is_first_try,
                struct send_reply *reply, struct error *err)
{
    struct send_client client = *transfer->job->client;
    client.schema_version = flight->schema_version;
    transfer->job->requests++;
    if (!send_post(&client, &flight->request, reply, err))
        return false;
    /* A 401, say, tells nothing of an earlier try. */
    bool was_turned_away = is_first_try && !reply->was_retried && reply->status / 100 == 4 &&
                           reply->status != 408 && reply->status != 409;
    if (!transfer->ledger || (!has_verdict(reply) && !was_turned_away))
        return true;
    SCOPED(buf_release) struct buf landed = {0};
    size_t unnamed = reply->status == 207 ? find_landed(transfer->job, flight, reply->json, &landed) : 0;
    if (reply->status == 200 || reply->status == 202)
        buf_add(&landed, fingerprints_slice(flight->prints, flight->count));
    return buf_check(&landed, err) &&
           ledger_settle(transfer->ledger, flight, buf_slice(&landed), unnamed, err);
}

/* The key depends only on the file and the part, so the gateway too knows an unchanged file, even when it
 * comes from a machine that has no ledger of it. */
static bool post_part(struct transfer *transfer, struct part part, struct send_reply *reply,
                      struct error *err)
{
    const struct send_job *job = transfer->job;
    size_t first = (size_t)(part.first - part.batch->marks), count = (size_t)(part.end - part.first);
    struct slice body = batch_body(part.batch, part.first, part.end);
    SCOPED(buf_release) struct buf wrapped = {0};
    SCOPED(buf_release) struct buf packed = {0};
    /* Alone in a body, a record that is an array would be taken for a batch. */
    if (count == 1 && !part.batch->in_array && !schema_wants_array(job->schema) &&
        slice_starts_with(batch_record(part.batch, part.first), SLICE("["))) {
        buf_add_char(&wrapped, '[');
        buf_add(&wrapped, batch_record(part.batch, part.first));
        buf_add_char(&wrapped, ']');
        body = buf_slice(&wrapped);
    }
    SCOPED(heap_release)
    char *name = must_printf("%s %zu %s", buf_text(&transfer->identity), transfer->records_before + first,
                             digest_to_hex(sha256(body)).text);
    struct digest_hex key = digest_to_hex(sha256(slice_of(name)));
    struct flight flight = {
        .request = {.table = job->table,
                    .content_type = part.batch->by_lines ? JSON_LINES : "application/json",
                    .body = body,
                    .idempotency_key = key.text},
        .schema_version = job->client->schema_version,
    };
    if (transfer->ledger) {
        if (!body_gzip(body, &packed, err))
            return false;
        flight.request.packed = buf_slice(&packed);
        flight.prints = (const struct fingerprint *)transfer->prints.ptr + first;
        flight.count = count;
        if (!ledger_add_flight(transfer->ledger, &flight, err))
            return false;
    }
    return buf_check(&wrapped, err) && fly(transfer, &flight, true, reply, err);
}

static bool send_part(struct transfer *transfer, struct part part, struct error *err)
{
    if (part.first == part.end)
        return true;
    SCOPED(send_reply_release) struct send_reply reply = {0};
    if (!post_part(transfer, part, &reply, err))
        return false;
    const struct mark *middle = part.first + (part.end - part.first) / 2;
    if (reply.status == 413 && middle > part.first)
        return send_part(transfer, (struct part){part.batch, part.first, middle}, err) &&
               send_part(transfer, (struct part){part.batch, middle, part.end}, err);
    if (!take_reply(transfer, part, &reply, err))
        return false;
    transfer->next_line = part.end->line;
    return true;
}

static bool take_prints(struct transfer *transfer, const struct batch *batch, struct error *err)
{
    SCOPED(buf_release) struct buf scratch = {0};
    transfer->prints.len = 0;
    for (size_t i = 0; i < batch->count; i++) {
        struct fingerprint print = fingerprint_of(batch_record(batch, batch->marks + i), &scratch);
        buf_add(&transfer->prints, fingerprints_slice(&print, 1));
    }
    return buf_check(&scratch, err) && buf_check(&transfer->prints, err);
}

/* Sends each run of records that have not landed. */
static bool send_unlanded(struct transfer *transfer, const struct batch *batch, struct error *err)
{
    if (transfer->ledger && !take_prints(transfer, batch, err))
        return false;
    const struct mark *first = batch->marks;
    for (size_t i = 0; transfer->ledger && i < batch->count; i++) {
        bool has_landed;
        if (!ledger_take(transfer->ledger, (const struct fingerprint *)transfer->prints.ptr + i, &has_landed,
                         err) ||
            (has_landed && !send_part(transfer, (struct part){batch, first, batch->marks + i}, err)))
            return false;
        if (has_landed) {
            first = batch->marks + i + 1;
            transfer->next_line = first->line;
            transfer->job->accepted++;
            transfer->job->repeated++;
            transfer->job->has_skipped = true;
        }
    }
    return send_part(transfer, (struct part){batch, first, batch->marks + batch->count}, err);
}

static void show_progress(const struct transfer *transfer)
{
    transfer->job->on_progress(transfer->job, send_input_position(transfer->input),
                               (uint64_t)transfer->input->status.st_size);
}

static bool send_batch(struct batcher *batcher, const struct batch *batch, struct error *err)
{
    struct transfer *transfer = CONTAINER_OF(batcher, struct transfer, batcher);
    transfer->must_stop = !send_unlanded(transfer, batch, err);
    transfer->records_before += batch->count;
    show_progress(transfer);
    return !transfer->must_stop;
}

static bool survey_batch(struct batcher *batcher, const struct batch *batch, struct error *err)
{
    struct transfer *transfer = CONTAINER_OF(batcher, struct transfer, batcher);
    show_progress(transfer);
    return take_prints(transfer, batch, err) &&
           ledger_note_present(transfer->ledger, buf_slice(&transfer->prints), err);
}

/* Repeats, byte for byte and under its key, each request whose reply an earlier run never got. */
static bool finish_flights(struct transfer *transfer, struct error *err)
{
    for (;;) {
        SCOPED(arena_release) struct arena arena = {0};
        SCOPED(buf_release) struct buf body = {0};
        SCOPED(send_reply_release) struct send_reply reply = {0};
        struct flight flight = {.request.table = transfer->job->table};
        if (!ledger_next_flight(transfer->ledger, &arena, &flight, err))
            return false;
        if (!flight.id)
            return true;
        if (!body_inflate(flight.request.packed, ENCODING_GZIP, SIZE_MAX, &body, err))
            return false;
        flight.request.body = buf_slice(&body);
        if (!fly(transfer, &flight, false, &reply, err))
            return false;
        if (!has_verdict(&reply))
            return send_reply_fail(&reply, err);
    }
}

/* Works out which of the file's records earlier runs have landed. */
static bool recall(struct transfer *transfer, struct error *err)
{
    transfer->batcher.take = survey_batch;
    if (ledger_has_history(transfer->ledger) &&
        (!batcher_run(&transfer->batcher, transfer->input, transfer->job->path, err) ||
         !send_input_rewind(transfer->input, err)))
        return false;
    if (!ledger_begin(transfer->ledger, err))
        return false;
    size_t landed = 0;
    transfer->must_stop = !finish_flights(transfer, err) || !ledger_recall(transfer->ledger, &landed, err);
    /* Of two equal records, the one that is sent now may stand where the one that landed did. It must not
     * go under that one's key. */
    if (landed)
        buf_printf(&transfer->identity, " after %zu", landed);
    return !transfer->must_stop;
}

bool send_file(struct send_job *job, struct error *err)
{
    SCOPED(send_input_close) struct send_input input = {0};
    if (!send_input_open(&input, job->path, err)) {
        report(job, (struct send_problem){.message = err->message});
        return true;
    }
    SCOPED(heap_release) char *path = realpath(strcmp(job->path, "-") == 0 ? "/dev/stdin" : job->path, NULL);
    SCOPED(ledger_release) struct ledger *ledger = NULL;
    if (path && S_ISREG(input.status.st_mode) && !job->client->dry_run) {
        struct ledger_subject subject = {job->client->url, job->table, job->sender, path, &input.status};
        ledger = ledger_open(&subject, job->choice, err);
        /* With --again nothing rests on the ledger, so a machine that can keep none can still send. */
        if (!ledger && (job->choice != SEND_AGAIN || err->kind == ERROR_CONFLICT))
            return false;
    }
    struct transfer transfer = {
        .batcher = {job->charset, job->schema, job->batch_records, job->batch_bytes, job->options},
        .job = job,
        .input = &input,
        .ledger = ledger,
    };
    if (job->choice == SEND_AGAIN || !S_ISREG(input.status.st_mode))
        buf_add_text(&transfer.identity, uuid_new(clock_now_ms()).text);
    else
        buf_printf(&transfer.identity, "%s %s %s %jd %jd.%ld", job->table,
                   slice_of(job->client->schema_version).ptr, path ? path : job->path,
                   (intmax_t)input.status.st_size, (intmax_t)input.status.st_mtim.tv_sec,
                   input.status.st_mtim.tv_nsec);
    bool done = !ledger || recall(&transfer, err);
    transfer.batcher.take = send_batch;
    done = done && batcher_run(&transfer.batcher, &input, job->path, err) &&
           (!ledger || job->problems || ledger_finish(ledger, err));
    buf_release(&transfer.identity);
    buf_release(&transfer.prints);
    if (done)
        return true;
    if (!transfer.must_stop)
        report(job, placed(err->message));
    if (transfer.next_line || transfer.must_stop)
        report(job, (struct send_problem){.line = transfer.next_line ? transfer.next_line : 1,
                                          .message = "sending stopped here"});
    return !transfer.must_stop;
}
