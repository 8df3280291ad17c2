#include "lib/jobs/send_file.h"

#include <stdio.h>

#include "lib/base/clock.h"
#include "lib/base/digest.h"
#include "lib/base/uuid.h"

struct transfer {
    struct batcher batcher;
    struct send_job *job;
    struct send_input *input;
    char *identity;        /* of this file as it is now */
    size_t records_before; /* in the batches that are done */
    size_t next_line;      /* where those end */
    bool gateway_failed;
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

static bool take_reply(struct transfer *transfer, struct part part, const struct send_reply *reply,
                       struct error *err)
{
    struct send_job *job = transfer->job;
    long status = reply->status;
    bool landed =
        (status == 200 || status == 202 || status == 207) && json_object_get(reply->json, "accepted");
    bool refused =
        (status == 207 || status == 400 || status == 413 || status == 422) && text_of(reply->json, "detail");
    if (!landed && !refused)
        return send_reply_fail(reply, err);
    size_t accepted = landed ? count_of(reply->json, "accepted") : 0;
    size_t rejected = landed ? count_of(reply->json, "rejected") : (size_t)(part.end - part.first);
    job->accepted += accepted;
    job->repeated += reply->is_repeat ? accepted : 0;
    job->rejected += rejected;
    if (refused)
        report_errors(job, part, reply->json);
    if (refused && !job->client->dry_run)
        report_outcome(job, part, reply, rejected);
    return true;
}

/* The key depends only on the file and the part, so that running the command again resumes the work. */
static bool post_part(struct transfer *transfer, struct part part, struct send_reply *reply,
                      struct error *err)
{
    struct slice body = batch_body(part.batch, part.first, part.end);
    SCOPED(heap_release)
    char *name = must_printf("%s %zu %s", transfer->identity,
                             transfer->records_before + (size_t)(part.first - part.batch->marks),
                             digest_to_hex(sha256(body)).text);
    struct digest_hex key = digest_to_hex(sha256(slice_of(name)));
    struct send_request request = {
        .table = transfer->job->table,
        .content_type = part.batch->by_lines ? "application/x-ndjson" : "application/json",
        .body = body,
        .idempotency_key = key.text,
    };
    transfer->job->requests++;
    return send_post(transfer->job->client, &request, reply, err);
}

static bool send_part(struct transfer *transfer, struct part part, struct error *err)
{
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

static bool send_batch(struct batcher *batcher, const struct batch *batch, struct error *err)
{
    struct transfer *transfer = CONTAINER_OF(batcher, struct transfer, batcher);
    transfer->gateway_failed =
        !send_part(transfer, (struct part){batch, batch->marks, batch->marks + batch->count}, err);
    transfer->records_before += batch->count;
    transfer->job->on_progress(transfer->job, send_input_position(transfer->input),
                               (uint64_t)transfer->input->status.st_size);
    return !transfer->gateway_failed;
}

static char *identify(const struct send_job *job, const struct stat *file)
{
    if (job->again || !S_ISREG(file->st_mode))
        return must_strdup(uuid_new(clock_now_ms()).text);
    SCOPED(heap_release) char *path = realpath(job->path, NULL);
    return must_printf("%s %s %s %jd %jd.%ld", job->table, slice_of(job->client->schema_version).ptr,
                       path ? path : job->path, (intmax_t)file->st_size, (intmax_t)file->st_mtim.tv_sec,
                       file->st_mtim.tv_nsec);
}

bool send_file(struct send_job *job, struct error *err)
{
    SCOPED(send_input_close) struct send_input input = {0};
    if (!send_input_open(&input, job->path, job->charset, err)) {
        report(job, (struct send_problem){.message = err->message});
        return true;
    }
    SCOPED(heap_release) char *identity = identify(job, &input.status);
    struct transfer transfer = {
        .batcher = {job->schema, job->batch_records, job->batch_bytes, send_batch},
        .job = job,
        .input = &input,
        .identity = identity,
    };
    if (batcher_run(&transfer.batcher, &input, job->path, err))
        return true;
    if (!transfer.gateway_failed)
        report(job, placed(err->message));
    if (transfer.next_line || transfer.gateway_failed)
        report(job, (struct send_problem){.line = transfer.next_line ? transfer.next_line : 1,
                                          .message = "sending stopped here"});
    return !transfer.gateway_failed;
}
