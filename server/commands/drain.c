#include <stdio.h>

#include "lib/base/clock.h"
#include "lib/buffer/buffer.h"
#include "lib/ingest/idempotency.h"
#include "server/commands/command.h"

enum { POLL_MS = 50 };

/* One sink's buffer, on its way to empty. */
struct emptying {
    struct gateway *gateway;
    struct sink *sink;
    bool is_ours;
    int64_t began_ms;
    uint64_t at_first, left;
};

/* Tried again and again, so that the work goes on here if the server stops halfway. */
static bool try_to_own(struct emptying *job, struct error *err)
{
    job->is_ours = job->is_ours || buffer_start(job->sink, job->gateway->quarantine, err);
    return job->is_ours || err->kind == ERROR_CONFLICT;
}

/* A server may go on accepting, so only what it had at the start is waited for. */
static bool measure(struct emptying *job, struct error *err)
{
    return buffer_measure(job->sink, job->is_ours ? INT64_MAX : job->began_ms, &job->left, err);
}

static bool wait_until_empty(struct emptying *job, int64_t deadline_ms, struct error *err)
{
    if (!buffer_hurry(job->sink, err))
        return false;
    while (job->left) {
        if (clock_steady_ms() >= deadline_ms)
            return fail(err, ERROR_UNAVAILABLE, "the time ran out with %llu bytes in the buffer of %s",
                        (unsigned long long)job->left, job->sink->name);
        if (!try_to_own(job, err))
            return false;
        progress_show(job->sink->name, job->left < job->at_first ? job->at_first - job->left : 0,
                      job->at_first);
        usleep(POLL_MS * 1000);
        if (!measure(job, err))
            return false;
    }
    return true;
}

static bool empty_buffer(struct gateway *gateway, struct sink *sink, int64_t deadline_ms, json_t *rows,
                         struct error *err)
{
    struct emptying job = {.gateway = gateway, .sink = sink, .began_ms = clock_now_ms()};
    if (!buffer_measure(sink, INT64_MAX, &job.at_first, err))
        return false;
    job.left = job.at_first;
    bool ok = !job.left || wait_until_empty(&job, deadline_ms, err);
    buffer_stop_draining(sink);
    progress_end();

    uint64_t remaining = job.left;
    struct error later;
    buffer_measure(sink, INT64_MAX, &remaining, &later);
    uint64_t drained = job.left < job.at_first ? job.at_first - job.left : 0;
    json_array_append_new(rows, json_pack("{s:s, s:I, s:I}", "sink", sink->name, "drained_bytes",
                                          (json_int_t)drained, "remaining_bytes", (json_int_t)remaining));
    if (ok && remaining)
        print_line(stderr,
                   "The running server has taken more for %s since. Stop its traffic, and drain again.",
                   sink->name);
    return ok;
}

static bool is_chosen(const struct call *call, const struct sink *sink)
{
    for (size_t i = 0; i < call->arguments.count; i++)
        if (strcmp(call->arguments.items[i], sink->name) == 0)
            return true;
    return sink->wrapped && call->arguments.count == 0;
}

static bool check_names(const struct call *call, const struct gateway *gateway, struct error *err)
{
    for (size_t i = 0; i < call->arguments.count; i++) {
        const struct sink *sink = gateway_sink(gateway, call->arguments.items[i]);
        if (!sink || !sink->wrapped)
            return fail(err, ERROR_CONFIG, "there is no buffered sink named %s", call->arguments.items[i]);
    }
    return true;
}

/* The quarantine's goes last, as the others may add to it. */
static bool empty_buffers(const struct call *call, struct gateway *gateway, int64_t deadline_ms, json_t *rows,
                          struct error *err)
{
    for (size_t i = 0; i < gateway->sink_count; i++) {
        struct sink *sink = gateway->sinks[i];
        if (sink != gateway->quarantine_sink && is_chosen(call, sink) &&
            !empty_buffer(gateway, sink, deadline_ms, rows, err))
            return false;
    }
    return !is_chosen(call, gateway->quarantine_sink) ||
           empty_buffer(gateway, gateway->quarantine_sink, deadline_ms, rows, err);
}

static void print_rows(const struct call *call, json_t *rows)
{
    static const char *const columns[] = {"sink", "drained_bytes", "remaining_bytes", NULL};
    if (call_has(call, "json"))
        print_json(json_incref(rows));
    else if (json_array_size(rows))
        print_table(rows, columns);
    else
        print_line(stdout, "No sink has a buffer.");
}

static enum exit_code run_drain(struct call *call)
{
    struct error err;
    int64_t timeout_ms = INT64_MAX / 2;
    if (!call_duration(call, "timeout", &timeout_ms, &err))
        return call_failed(&err);
    SCOPED(gateway_release) struct gateway *gateway = call_gateway(call, &err);
    if (!gateway || !check_names(call, gateway, &err))
        return call_failed(&err);
    struct idempotency *keys = idempotency_open(gateway, &err);
    if (!keys)
        return call_failed(&err);

    json_auto_t *rows = json_array();
    bool ok = empty_buffers(call, gateway, clock_steady_ms() + timeout_ms, rows, &err) &&
              (call->arguments.count ||
               buffer_check_orphans(gateway->settings->state, gateway->sinks, gateway->sink_count, &err));
    idempotency_close(keys);
    if (ok || json_array_size(rows))
        print_rows(call, rows);
    return ok ? EXIT_OK : call_failed(&err);
}

const struct command drain_command = {
    .name = "drain",
    .arguments = "[SINK...]",
    .most_arguments = ANY_NUMBER,
    .summary = "Empty the disk buffers into their sinks.",
    .description =
        "Run it before retiring a replica. If a server owns a buffer, that server is asked to deliver\n"
        "at once, and the command waits for what the buffer held when it was called.",
    .example = "landfall drain --timeout 10m",
    .flags = (const struct flag[]){{"timeout", "DURATION",
                                    "Give up after this long. The default is to keep trying."},
                                   FLAG_JSON,
                                   {0}},
    .run = run_drain,
};
