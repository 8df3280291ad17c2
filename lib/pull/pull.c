#include "lib/pull/pull.h"

#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/base/metrics.h"
#include "lib/base/name.h"
#include "lib/pull/ledger.h"
#include "lib/pull/run.h"
#include "lib/schedule/scheduler.h"

/* Buckets ripen, and commands run, without this process being told. */
#define METRICS_PERIOD_MS (30 * SECOND_MS)

#define MAX_DATABASE_WAIT_MS (15 * SECOND_MS)

static struct metric buckets_metric = {
    "landfall_pull_buckets", "A pull job's buckets that are due, by state.", METRIC_GAUGE, {"pull", "state"}};
static struct metric rows_metric = {
    "landfall_pull_rows", "Rows in a pull job's finished buckets.", METRIC_GAUGE, {"pull", "outcome"}};
static struct metric success_metric = {"landfall_pull_last_success_timestamp_seconds",
                                       "When a pull job last ran with no failure, or 0.",
                                       METRIC_GAUGE,
                                       {"pull"}};
static struct metric failed_metric = {
    "landfall_pull_last_run_failed", "1 if a pull job's last run failed.", METRIC_GAUGE, {"pull"}};

struct entry {
    struct pull_job job;
    struct pulls *pulls;
};

struct pulls {
    struct arena arena;
    struct gateway *gateway;
    struct map sources;
    struct entry *entries;
    size_t entry_count;
    struct scheduler *scheduler;
    struct ticker *metrics_ticker;
};

static void release_source(void *source)
{
    source_release(&(struct source *){source});
}

static bool read_sources(struct pulls *pulls, struct error *err)
{
    const char *name;
    json_t *member;
    json_object_foreach (pulls->gateway->settings->sources, name, member) {
        struct source *source = source_open(pulls->gateway->settings, name, err);
        if (!source)
            return false;
        arena_defer(&pulls->arena, release_source, source);
        map_put(&pulls->sources, slice_of(name), source);
    }
    return true;
}

static bool read_jobs(struct pulls *pulls, struct error *err)
{
    const struct settings *settings = pulls->gateway->settings;
    struct option_scope scope = settings->scope;
    scope.arena = &pulls->arena;
    scope = option_scope_enter(&scope, "pulls");
    pulls->entries = arena_alloc(&pulls->arena, json_object_size(settings->pulls) * sizeof *pulls->entries);
    const char *name;
    json_t *member;
    json_object_foreach (settings->pulls, name, member) {
        struct entry *entry = &pulls->entries[pulls->entry_count++];
        entry->pulls = pulls;
        if (!pull_job_read(&scope, name, member, &entry->job, err))
            return false;
        for (const struct entry *other = pulls->entries; other < entry; other++)
            if (strcmp(other->job.first_name, entry->job.first_name) == 0)
                return option_fail(&scope, name, err, "would share the checkpoints of \"%s\" with the job %s",
                                   entry->job.first_name, other->job.name);
        if (!pull_check_spool(settings->state, entry->job.first_name, err))
            return false;
        entry->job.source = map_get(&pulls->sources, slice_of(entry->job.source_name));
        if (!entry->job.source)
            return option_fail(&scope, arena_printf(&pulls->arena, "%s.source", name), err,
                               "there is no source named \"%s\"", entry->job.source_name);
    }
    return true;
}

struct pulls *pulls_open(struct gateway *gateway, struct error *err)
{
    struct pulls *pulls = must_alloc(sizeof *pulls);
    pulls->gateway = gateway;
    if (read_sources(pulls, err) && read_jobs(pulls, err))
        return pulls;
    pulls_close(pulls);
    return NULL;
}

void pulls_check(const struct pulls *pulls, bool connects, struct reporter *reporter)
{
    const struct settings *settings = pulls->gateway->settings;
    SCOPED(db_release) struct db *copy = db_open_copy(settings->state, &pull_db);
    if (!copy && connects && pulls->entry_count)
        copy = state_look(pulls->gateway->state, &pull_db);
    struct error err;
    for (size_t i = 0; copy && i < pulls->entry_count; i++)
        if (!pull_ledger_check(copy, &pulls->entries[i].job, settings->pulls, &err))
            report_error(reporter, "%s: %s", settings->scope.file, err.message);
}

void pulls_close(struct pulls *pulls)
{
    if (!pulls)
        return;
    scheduler_free(pulls->scheduler);
    ticker_stop(pulls->metrics_ticker);
    map_release(&pulls->sources);
    arena_release(&pulls->arena);
    free(pulls);
}

const struct pull_job *pulls_job(const struct pulls *pulls, const char *name, struct error *err)
{
    for (size_t i = 0; i < pulls->entry_count; i++)
        if (strcmp(pulls->entries[i].job.name, name) == 0)
            return &pulls->entries[i].job;
    option_fail(&pulls->gateway->settings->scope, "pulls", err, "there is no job named \"%s\"", name);
    return NULL;
}

const struct pull_job *pulls_job_first_named(const struct pulls *pulls, const char *first_name)
{
    for (size_t i = 0; i < pulls->entry_count; i++)
        if (strcmp(pulls->entries[i].job.first_name, first_name) == 0)
            return &pulls->entries[i].job;
    return NULL;
}

const struct source *pulls_source(const struct pulls *pulls, const char *name, struct error *err)
{
    const struct source *source = map_get(&pulls->sources, slice_of(name));
    if (!source)
        option_fail(&pulls->gateway->settings->scope, "sources", err, "there is no source named \"%s\"",
                    name);
    return source;
}

bool pulls_forget(const struct pulls *pulls, const char *name, struct error *err)
{
    if (!name_is_valid(slice_of(name)))
        return fail(err, ERROR_CONFIG, "a job's name is made of " NAME_RULE);
    const struct pull_job *job = pulls_job(pulls, name, err);
    return pull_forget(pulls->gateway->state, job ? job->first_name : name, err);
}

static void set_gauge(struct metric *gauge, const char *const *labels, const json_t *status, const char *key)
{
    series_set(metric_series(gauge, labels), json_integer_value(json_object_get(status, key)));
}

static void export_status(const char *job, const json_t *status)
{
    static const char *const states[] = {"done", "failed", "missing"};
    for (size_t i = 0; i < COUNT_OF(states); i++)
        set_gauge(&buckets_metric, LABELS(job, states[i]), status, states[i]);
    set_gauge(&rows_metric, LABELS(job, "landed"), status, "rows");
    set_gauge(&rows_metric, LABELS(job, "rejected"), status, "rejected");
    int64_t success_ms = 0;
    time_parse(slice_of(json_string_value(json_object_get(status, "last_success"))), &success_ms);
    series_set(metric_series(&success_metric, LABELS(job)), success_ms / SECOND_MS);
    series_set(metric_series(&failed_metric, LABELS(job)), json_is_string(json_object_get(status, "error")));
}

json_t *pulls_status(const struct pulls *pulls, const struct pull_job *only, size_t max_listed,
                     struct error *err)
{
    json_auto_t *list = json_array();
    for (size_t i = 0; i < pulls->entry_count; i++) {
        const struct pull_job *job = &pulls->entries[i].job;
        if (only && job != only)
            continue;
        SCOPED(pull_ledger_release)
        struct pull_ledger *ledger = pull_ledger_open(pulls->gateway->state, job, err);
        json_t *status = ledger ? pull_ledger_status(ledger, clock_earliest_ms(), max_listed, err) : NULL;
        if (!status)
            return NULL;
        export_status(job->name, status);
        json_array_append_new(list, status);
    }
    return json_pack("{s:O}", "pulls", list);
}

static void refresh_metrics(void *pulls)
{
    struct error err;
    json_auto_t *status = pulls_status(pulls, NULL, 0, &err);
    if (!status)
        log_event(LOG_WARNING, "pull_status_failed", LOG_TEXT("message", err.message));
}

static void log_failed_bucket(struct pull_run *run, struct span bucket, const struct error *failure)
{
    if (failure)
        log_event(LOG_WARNING, "pull_bucket_failed", LOG_TEXT("pull", run->job->name),
                  LOG_TEXT("bucket", time_format(bucket.start_ms).text),
                  LOG_TEXT("message", failure->message));
}

/* False if it was cut off from the fleet's database. */
static bool run_and_log(struct entry *entry, struct latch *stop)
{
    struct pull_run run = {.gateway = entry->pulls->gateway,
                           .job = &entry->job,
                           .wanted = ALL_TIME,
                           .stop = stop,
                           .on_bucket = log_failed_bucket};
    struct error err;
    bool ok = pull_run(&run, &err);
    bool troubled = !ok && err.kind != ERROR_CONFLICT && !latch_is_set(stop);
    ticker_poke(entry->pulls->metrics_ticker);
    log_event(troubled ? LOG_ERROR : LOG_INFO, "pull_ran", LOG_TEXT("pull", entry->job.name),
              LOG_NUMBER("done", run.tally.done), LOG_NUMBER("failed", run.tally.failed),
              LOG_NUMBER("rows", run.tally.rows), LOG_NUMBER("rejected", run.tally.rejected),
              LOG_TEXT("message", ok ? NULL : err.message));
    return !run.was_cut_off;
}

static void run_on_schedule(void *entry, struct latch *stop)
{
    for (unsigned tries = 0; !run_and_log(entry, stop); tries++)
        if (latch_wait_for(stop, backoff_ms(tries, SECOND_MS, MAX_DATABASE_WAIT_MS)))
            return;
}

bool pulls_start(struct pulls *pulls, struct error *err)
{
    if (!pulls->entry_count)
        return true;
    json_auto_t *status = pulls_status(pulls, NULL, 0, err);
    if (!status && !(pulls->gateway->state->fleet && err->kind == ERROR_UNAVAILABLE))
        return false;
    pulls->metrics_ticker = ticker_start("pull-metrics", METRICS_PERIOD_MS, refresh_metrics, pulls);
    pulls->scheduler = scheduler_new();
    for (size_t i = 0; i < pulls->entry_count; i++)
        if (pulls->entries[i].job.schedule)
            scheduler_add(pulls->scheduler, &pulls->entries[i].job.cron, run_on_schedule, &pulls->entries[i]);
    return true;
}
