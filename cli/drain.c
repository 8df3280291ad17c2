#include "cli/drain.h"

#include <stdio.h>

#include "lib/base/clock.h"
#include "lib/buffer/buffer.h"
#include "lib/idempotency/idempotency.h"

enum { POLL_MS = 50 };

/* One sink's buffer, on its way to empty. */
struct emptying {
    struct sink *sink;
    bool is_ours;
    uint64_t total, left;
    uint64_t last_segment; /* of those that it had at the start */
};

/* The buffers drain side by side, so that a sink that is down holds up no other. */
struct drainage {
    struct gateway *gateway;
    struct emptying *jobs;
    size_t count;
};

static uint64_t drained(const struct emptying *job)
{
    return job->left < job->total ? job->total - job->left : 0;
}

/* Takes on all that the buffer holds now. */
static bool begin(struct emptying *job, struct error *err)
{
    uint64_t so_far = drained(job);
    struct log_size size;
    if (!buffer_measure(job->sink, ALL_SEGMENTS, &size, err))
        return false;
    job->left = size.bytes;
    job->last_segment = size.last_segment;
    job->total = so_far + job->left;
    return !job->left || buffer_hurry(job->sink, err);
}

/* Tried again and again, so that the work goes on here if the server stops halfway. */
static bool try_to_own(struct emptying *job, struct quarantine *quarantine, struct error *err)
{
    job->is_ours = job->is_ours || buffer_start(job->sink, quarantine, err);
    return job->is_ours || err->kind == ERROR_CONFLICT;
}

/* A server may go on accepting, so only what it had at the start is waited for. */
static bool measure(struct emptying *job, struct error *err)
{
    struct log_size size;
    if (!buffer_measure(job->sink, job->is_ours ? ALL_SEGMENTS : job->last_segment, &size, err))
        return false;
    job->left = size.bytes;
    return true;
}

static const struct emptying *first_unfinished(const struct drainage *all)
{
    for (size_t i = 0; i < all->count; i++)
        if (all->jobs[i].left)
            return &all->jobs[i];
    return NULL;
}

static bool wait_until_empty(struct drainage *all, int64_t deadline_ms, struct error *err)
{
    for (const struct emptying *awaited; (awaited = first_unfinished(all));) {
        if (clock_steady_ms() >= deadline_ms)
            return fail(err, ERROR_UNAVAILABLE, "the time ran out with %llu bytes in the buffer of %s",
                        (unsigned long long)awaited->left, awaited->sink->name);
        progress_show(awaited->sink->name, drained(awaited), awaited->total);
        for (struct emptying *job = all->jobs; job < all->jobs + all->count; job++)
            if (job->left && !(try_to_own(job, all->gateway->quarantine, err) && measure(job, err)))
                return false;
        usleep(POLL_MS * 1000);
    }
    return true;
}

static bool empty_buffers(struct drainage *all, int64_t deadline_ms, struct error *err)
{
    struct emptying *quarantine = NULL;
    for (struct emptying *job = all->jobs; job < all->jobs + all->count; job++) {
        if (!begin(job, err))
            return false;
        if (job->sink == all->gateway->quarantine_sink)
            quarantine = job;
    }
    if (!wait_until_empty(all, deadline_ms, err))
        return false;
    /* The others may have added to the quarantine's. */
    return !quarantine || all->count == 1 ||
           (begin(quarantine, err) && wait_until_empty(all, deadline_ms, err));
}

bool drain_own_buffers(struct gateway *gateway, int64_t timeout_ms, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct drainage all = {gateway, arena_alloc(&arena, gateway->sink_count * sizeof *all.jobs)};
    for (size_t i = 0; i < gateway->sink_count; i++)
        if (gateway->sinks[i]->wrapped)
            all.jobs[all.count++] = (struct emptying){gateway->sinks[i], .is_ours = true};
    bool ok = empty_buffers(&all, clock_steady_ms() + timeout_ms, err);
    progress_end();
    return ok;
}

static json_t *report(const struct emptying *job)
{
    struct log_size size;
    struct error ignored;
    uint64_t remaining = buffer_measure(job->sink, ALL_SEGMENTS, &size, &ignored) ? size.bytes : job->left;
    if (remaining && !job->left && !job->is_ours)
        print_line(stderr,
                   "The running server has taken more for %s since. Stop its traffic, and drain again.",
                   job->sink->name);
    return json_pack("{s:s, s:I, s:I}", "sink", job->sink->name, "drained_bytes", (json_int_t)drained(job),
                     "remaining_bytes", (json_int_t)remaining);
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

static struct drainage choose(struct call *call, struct gateway *gateway)
{
    struct drainage all = {gateway, arena_alloc(&call->arena, gateway->sink_count * sizeof *all.jobs)};
    for (size_t i = 0; i < gateway->sink_count; i++)
        if (is_chosen(call, gateway->sinks[i]))
            all.jobs[all.count++].sink = gateway->sinks[i];
    return all;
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
    struct idempotency *keys = idempotency_open(gateway->state, gateway->settings->idempotency_ttl_ms,
                                                gateway->sinks, gateway->sink_count, &err);
    if (!keys)
        return call_failed(&err);

    struct drainage all = choose(call, gateway);
    bool ok = empty_buffers(&all, clock_steady_ms() + timeout_ms, &err) &&
              (call->arguments.count ||
               buffer_check_orphans(gateway->settings->state, gateway->sinks, gateway->sink_count, &err));
    idempotency_close(keys); /* which ends the drains */
    progress_end();
    for (size_t i = 0; ok && i < all.count; i++)
        ok = buffer_check_losses(all.jobs[i].sink, &err);

    json_auto_t *rows = json_array();
    for (size_t i = 0; i < all.count; i++)
        json_array_append_new(rows, report(&all.jobs[i]));
    if (ok || json_array_size(rows))
        print_rows(call, rows);
    return ok ? EXIT_OK : call_failed(&err);
}

const struct command drain_command = {
    .name = "drain",
    .arguments = "[SINK...]",
    .max_arguments = ANY_NUMBER,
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
