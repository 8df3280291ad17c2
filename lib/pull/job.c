#include "lib/pull/job.h"

#include <ctype.h>

#include "lib/base/clock.h"
#include "lib/base/name.h"

struct job_settings {
    struct pull_job job;
    const char *query, *time_format;
};

#define JOB_OPTION(key, field, kind) OPTION_AS(key, struct job_settings, job.field, kind)

static const struct option_spec job_options[] = {
    {JOB_OPTION("table", table, OPTION_STRING), .required = true, .help = "The table that the rows go to."},
    {JOB_OPTION("source", source_name, OPTION_STRING), .required = true,
     .help = "The member of `sources` that they come from."},
    {OPTION(struct job_settings, query, OPTION_STRING), .required = true,
     .help = "One `SELECT` that holds `$START` and `$END`."},
    {JOB_OPTION("time_column", time_column, OPTION_STRING), .required = true,
     .help = "The result's column that the query filters on, in any letter case."},
    {OPTION(struct job_settings, time_format, OPTION_STRING), .fallback = "iso",
     .help = "How the bounds are written."},
    {JOB_OPTION("start", start_ms, OPTION_TIME), .required = true, .help = "Where the first bucket starts."},
    {JOB_OPTION("bucket", bucket_ms, OPTION_DURATION), .fallback = "1d", .min = SECOND_MS,
     .help = "Each bucket's length. Buckets are in UTC, and ignore daylight saving."},
    {JOB_OPTION("delay", delay_ms, OPTION_DURATION), .fallback = "15m",
     .help = "How long after its end a bucket counts as complete, to allow for late rows."},
    {JOB_OPTION("parallel", parallel, OPTION_COUNT), .fallback = "1", .min = 1, .max = 64,
     .help = "Buckets at once, each with its own connection."},
    {JOB_OPTION("retries", retries, OPTION_COUNT), .fallback = "4", .max = 100,
     .help = "Further tries for a bucket after a lost connection or a sink's failure."},
    {JOB_OPTION("part_bytes", part_bytes, OPTION_BYTES), .fallback = "8MiB", .min = 1024, .max = 1 << 30,
     .help = "A bucket is cut into parts of about this size. Each becomes one file or segment."},
    {JOB_OPTION("renamed_from", first_name, OPTION_STRING),
     .help = "The job's first name, whose checkpoints it carries on."},
    {JOB_OPTION("schedule", schedule, OPTION_STRING), .help = "When `serve` runs the job."},
    {0},
};
DESCRIBE_OPTIONS(job_options, "settings.pulls.*");

/* The length of the bound that `text` starts with, bare or in quotes of its own, or else 0. */
static size_t bound_length(const char *text, const char *bound)
{
    bool quoted = text[0] == '\'';
    size_t length = strlen(bound);
    if (strncasecmp(text + quoted, bound, length) != 0)
        return 0;
    char next = text[quoted + length];
    if (quoted)
        return next == '\'' ? length + 2 : 0;
    return isalnum((unsigned char)next) || next == '_' || next == '$' ? 0 : length;
}

/* The length of the literal, quoted name or comment that `text` starts with, or else 1. */
static size_t token_length(const char *text)
{
    static const struct {
        const char *open, *close;
    } pairs[] = {{"'", "'"}, {"\"", "\""}, {"`", "`"}, {"$$", "$$"}, {"/*", "*/"}};
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (strncmp(text, pairs[i].open, strlen(pairs[i].open)) == 0) {
            const char *close = strstr(text + strlen(pairs[i].open), pairs[i].close);
            return close ? (size_t)(close - text) + strlen(pairs[i].close) : strlen(text);
        }
    return 1;
}

struct bounded_query bounded_query_parse(struct arena *arena, const char *text)
{
    char *sql = arena_alloc(arena, strlen(text) + 1);
    bool *is_end = arena_alloc(arena, strlen(text) / strlen("$END") + 1);
    struct bounded_query query = {sql, is_end, 0};
    for (size_t length; *text; text += length) {
        size_t end_length = bound_length(text, "$END");
        if ((length = end_length + bound_length(text, "$START"))) {
            is_end[query.bound_count++] = end_length;
            *sql++ = '?';
        } else if (strncmp(text, "--", 2) == 0) {
            length =
                strcspn(text, "\n"); /* dropped, as SQLite's driver takes an apostrophe there for a quote */
        } else {
            length = token_length(text);
            sql = mempcpy(sql, text, length);
        }
    }
    return query;
}

static bool has_both_bounds(const struct bounded_query *query)
{
    return memchr(query->is_end, true, query->bound_count) &&
           memchr(query->is_end, false, query->bound_count);
}

static bool can_write_exactly(const struct time_style *style, int64_t time_ms)
{
    struct bound_text written = time_style_write(style, time_ms);
    int64_t read_ms;
    return time_style_read(style, (struct value){VALUE_TEXT, slice_of(written.text)}, &read_ms) &&
           read_ms == time_ms;
}

static bool check_job(const struct option_scope *scope, struct job_settings *given, struct error *err)
{
    struct pull_job *job = &given->job;
    struct error why;
    if (!name_is_valid(slice_of(job->name)))
        return option_fail(scope, NULL, err, "a job's name is made of " NAME_RULE);
    job->first_name = job->first_name ?: job->name;
    if (!name_is_valid(slice_of(job->first_name)))
        return option_fail(scope, "renamed_from", err, "a job's name is made of " NAME_RULE);
    job->client = arena_printf(scope->arena, "pull.%s", job->first_name);
    job->query = bounded_query_parse(scope->arena, given->query);
    if (!has_both_bounds(&job->query))
        return option_fail(scope, "query", err, "must hold both $START and $END");
    if (!time_style_parse(given->time_format, &job->style, &why))
        return option_fail(scope, "time_format", err, "%s", why.message);
    if (!can_write_exactly(&job->style, job->start_ms) ||
        !can_write_exactly(&job->style, job->start_ms + job->bucket_ms))
        return option_fail(scope, "time_format", err, "is too coarse for this start and bucket");
    /* Empty, so that a variable can switch it off on all replicas but one. */
    if (job->schedule && !*job->schedule)
        job->schedule = NULL;
    return !job->schedule || cron_parse(slice_of(job->schedule), &job->cron, &why) ||
           option_fail(scope, "schedule", err, "%s", why.message);
}

bool pull_job_read(const struct option_scope *scope, const char *name, json_t *settings, struct pull_job *job,
                   struct error *err)
{
    struct option_scope inner = option_scope_enter(scope, name);
    struct job_settings given = {.job.name = name};
    if (!options_read(&inner, settings, job_options, &given, err) || !check_job(&inner, &given, err))
        return false;
    *job = given.job;
    return true;
}

/* The start of the bucket that holds that time, or of the first one. */
static int64_t bucket_start(const struct pull_job *job, int64_t time_ms)
{
    return time_ms < job->start_ms ? job->start_ms : time_ms - (time_ms - job->start_ms) % job->bucket_ms;
}

struct span pull_job_ripe(const struct pull_job *job, struct span wanted, int64_t now_ms)
{
    struct span ripe = {bucket_start(job, wanted.start_ms), bucket_start(job, now_ms - job->delay_ms)};
    if (wanted.end_ms < ripe.end_ms)
        ripe.end_ms = bucket_start(job, wanted.end_ms + job->bucket_ms - 1);
    if (ripe.end_ms < ripe.start_ms)
        ripe.end_ms = ripe.start_ms;
    return ripe;
}

static struct rows *run_between(const struct pull_job *job, struct connection *connection, const char *sql,
                                struct parameter start, struct parameter end, struct error *err)
{
    size_t count = job->query.bound_count;
    SCOPED(heap_release) struct parameter *parameters = must_realloc(NULL, count + 1, sizeof *parameters);
    for (size_t i = 0; i < count; i++)
        parameters[i] = job->query.is_end[i] ? end : start;
    return connection_query(connection, &(struct query){sql, parameters, count}, err);
}

struct rows *pull_job_query(const struct pull_job *job, struct connection *connection, struct span bounds,
                            struct error *err)
{
    struct bound_text start = time_style_write(&job->style, bounds.start_ms);
    struct bound_text end = time_style_write(&job->style, bounds.end_ms);
    bool is_integer = job->style.kind == STYLE_EPOCH;
    return run_between(job, connection, job->query.sql, (struct parameter){start.text, is_integer},
                       (struct parameter){end.text, is_integer}, err);
}

struct rows *pull_job_all_times(const struct pull_job *job, struct connection *connection, struct error *err)
{
    static const struct parameter lowest = {"0", true}, highest = {"~", false}; /* numbers sort before text */
    SCOPED(buf_release) struct buf sql = {0};
    buf_add_text(&sql, "SELECT query.");
    connection_quote(connection, &sql, job->time_column);
    buf_add_text(&sql, " AS time, +query."); /* an expression has no declared type, and so is not respelt */
    connection_quote(connection, &sql, job->time_column);
    buf_add_text(&sql, " AS kept FROM ");
    query_add_bracketed(&sql, &(struct query){job->query.sql});
    buf_add_text(&sql, " AS query");
    const char *text = buf_text(&sql);
    return buf_check(&sql, err) ? run_between(job, connection, text, lowest, highest, err) : NULL;
}

struct rows *pull_job_sample(const struct pull_job *job, struct connection *connection,
                             struct parameter start, struct parameter end, size_t max_rows, struct error *err)
{
    SCOPED(buf_release) struct buf sql = {0};
    query_add_limited(&sql, &(struct query){job->query.sql}, max_rows);
    const char *text = buf_text(&sql);
    return buf_check(&sql, err) ? run_between(job, connection, text, start, end, err) : NULL;
}

bool pull_job_find_time(const struct pull_job *job, const struct rows *rows, size_t *index, struct error *err)
{
    SCOPED(buf_release) struct buf names = {0};
    *index = rows->column_count;
    for (size_t i = 0; i < rows->column_count; i++) {
        const char *name = rows->columns[i].name;
        if (*index == rows->column_count ? !strcasecmp(name, job->time_column)
                                         : !strcmp(name, job->time_column))
            *index = i;
        buf_printf(&names, "%s%s", i ? ", " : "", name);
    }
    return *index < rows->column_count ||
           fail(err, ERROR_INVALID, "the time_column \"%s\" is not among the query's columns: %s",
                job->time_column, buf_text(&names));
}
