#include "cli/schema.h"
#include "lib/client/batch.h"
#include "lib/decode/body.h"
#include "lib/record/reader.h"
#include "lib/schema/infer/infer.h"

/* A schema nests twice as deep as its records, and must still load. */
enum { MAX_SAMPLE_DEPTH = 120, BATCH_BYTES = 256 << 10 };

struct sampler {
    struct batcher batcher;
    struct inference *inference;
    const char *path;
    struct send_input *input;
    size_t records;
};

static bool sample_batch(struct batcher *batcher, const struct batch *batch, struct error *err)
{
    struct sampler *sampler = CONTAINER_OF(batcher, struct sampler, batcher);
    const struct mark *first = batch->marks, *end = batch->marks + batch->count;
    struct reader_options options = {
        .max_depth = MAX_SAMPLE_DEPTH,
        .array_is_record = !first->is_comma && first->line > 1,
        .lines_before = first->line - 1,
        .columns_before = first->column ? first->column - 1 : 0,
    };
    SCOPED(reader_release)
    struct reader *reader = reader_open(batch_body(batch, first, end), &options);
    struct record record;
    enum read_result result;
    for (; (result = reader_next(reader, &record, err)) == READ_RECORD; sampler->records++)
        inference_add(sampler->inference, record.root, batch->is_converted);
    progress_show(sampler->path, send_input_position(sampler->input),
                  (uint64_t)sampler->input->status.st_size);
    return result == READ_END;
}

static bool sample_file(struct sampler *sampler, const char *path, struct error *err)
{
    SCOPED(send_input_close) struct send_input input = {0};
    bool opened = send_input_open(&input, path, err);
    if (!opened)
        err->kind = ERROR_CONFIG;
    sampler->path = path;
    sampler->input = &input;
    bool done = opened && batcher_run(&sampler->batcher, &input, path, err);
    sampler->input = NULL;
    progress_end();
    return done || fail_within(err, "%s", path);
}

static bool infer(struct call *call, struct buf *out, struct error *err)
{
    struct media media;
    if (!media_set_charset(&media, slice_of(call_value(call, "charset")), err)) {
        err->kind = ERROR_CONFIG;
        return false;
    }
    struct sampler sampler = {{media.charset, NULL, SIZE_MAX, BATCH_BYTES, .take = sample_batch},
                              inference_new(&call->arena)};
    for (size_t i = 0; i < call->arguments.count; i++)
        if (!sample_file(&sampler, call->arguments.items[i], err))
            return false;
    if (sampler.records == 0)
        return fail(err, ERROR_INVALID, "there is no record to infer a schema from");
    inference_write(sampler.inference, call_has(call, "closed"), out);
    return buf_check(out, err);
}

static enum exit_code run_infer(struct call *call)
{
    struct error err;
    SCOPED(buf_release) struct buf schema = {0};
    if (!infer(call, &schema, &err))
        return call_failed(&err);
    if (fd_write(STDOUT_FILENO, buf_slice(&schema)))
        return EXIT_OK;
    error_set(&err, ERROR_UNAVAILABLE, "cannot write the schema: %m");
    return call_failed(&err);
}

static const struct flag infer_flags[] = {
    {"closed", NULL, "Refuse properties that the samples do not have."},
    {"charset", "NAME", "The files' charset, if it is not UTF-8."},
    {"json", NULL, "Changes nothing, as a schema is JSON already."},
    {0},
};

const struct command schema_infer_command = {
    .name = "infer",
    .arguments = "FILE...",
    .min_arguments = 1,
    .max_arguments = ANY_NUMBER,
    .summary = "Print a schema that accepts the sample records.",
    .description =
        "Reads files of any size, as \"send\" does, and finds types, required and nullable properties, and\n"
        "formats. No value from a sample is copied. Read the result, and add ranges and enums yourself.",
    .example = "landfall schema infer samples.jsonl > schemas/meal.json",
    .flags = infer_flags,
    .run = run_infer,
};
