#include "lib/pull/probe.h"

#include <ctype.h>

#include "lib/base/clock.h"

/* Enough to get past a few odd rows. */
enum { SAMPLE_ROWS = 100 };

enum { MAX_SPELLINGS = 64 };

#define YEAR_1_MS INT64_C(-62135596800000)
#define YEAR_1971_MS (365 * DAY_MS)
#define YEAR_2500_MS INT64_C(16725225600000)
#define YEAR_9999_MS INT64_C(253370764800000)

/* The latest bound that is not after that time. */
static int64_t bound_at(const struct time_style *style, int64_t time_ms)
{
    struct bound_text written = time_style_write(style, time_ms);
    time_style_read(style, (struct value){VALUE_TEXT, slice_of(written.text)}, &time_ms);
    return time_ms;
}

static bool fail_as_misspelt(const struct pull_job *job, struct error *err)
{
    return fail(err, ERROR_INVALID,
                "the query misses rows that lie within its bounds; write BETWEEN or >= $START, and make the "
                "time_format spell times as \"%s\" does, or compare both sides in one form",
                job->time_column);
}

static bool find_again(const struct pull_job *job, struct connection *connection, struct span bounds,
                       int64_t wanted_ms, struct error *err)
{
    SCOPED(rows_release) struct rows *rows = pull_job_query(job, connection, bounds, err);
    size_t column;
    if (!rows || !pull_job_find_time(job, rows, &column, err))
        return false;
    enum fetch_result result;
    int64_t time_ms;
    while ((result = rows_next(rows, err)) == FETCH_ROW)
        if (time_style_read(&job->style, rows->values[column], &time_ms) && time_ms == wanted_ms)
            return true;
    return result == FETCH_END && fail_as_misspelt(job, err);
}

bool probe_wants_row(const struct pull_job *job, const struct connection *connection, struct value time,
                     struct span bucket, struct sighting *out)
{
    /* These were respelt on their way here, so their text shows nothing. */
    bool was_text = connection_is_loosely_typed(connection) &&
                    (time.type == VALUE_TIMESTAMP || time.type == VALUE_INSTANT);
    int64_t time_ms;
    if (!(was_text || time.type == VALUE_TEXT) || !time_style_read(&job->style, time, &time_ms) ||
        bound_at(&job->style, time_ms) == bucket.start_ms)
        return false;
    struct bound_text bound = time_style_write(&job->style, time_ms);
    if (!was_text && slice_starts_with(time.text, slice_of(bound.text)))
        return false;
    bool has_offset =
        memchr(time.text.ptr, '+', time.text.len) && !slice_ends_with(time.text, SLICE("00:00"));
    *out = (struct sighting){time_ms, job->style.kind == STYLE_ISO && has_offset};
    return true;
}

bool probe_row(const struct pull_job *job, struct connection *connection, struct span bucket,
               struct sighting row, struct error *err)
{
    int64_t at_ms = bound_at(&job->style, row.time_ms);
    struct span from = {at_ms, bucket.end_ms}, until = {bucket.start_ms, at_ms + SECOND_MS};
    return find_again(job, connection, from, row.time_ms, err) &&
           (!row.is_east || find_again(job, connection, until, row.time_ms, err));
}

bool probe_handover(const struct pull_job *job, struct connection *connection, int64_t end_ms,
                    struct error *err)
{
    SCOPED(rows_release)
    struct rows *rows = pull_job_query(job, connection, (struct span){end_ms, end_ms}, err);
    enum fetch_result result = rows ? rows_next(rows, err) : FETCH_FAILED;
    if (result == FETCH_END)
        return fail(err, ERROR_INVALID,
                    "the query gives rows at $END but not at $START, so no bucket would take them; write "
                    "BETWEEN or >= $START, and make the time_format spell times as \"%s\" does",
                    job->time_column);
    return result == FETCH_ROW;
}

struct sample {
    bool has_misread, has_time;
    int64_t time_ms;
};

/* A count of another unit reads as a time in 1970, or in some thousands of years. */
static bool is_believable(const struct pull_job *job, int64_t time_ms)
{
    return job->style.kind != STYLE_EPOCH ||
           ((time_ms >= YEAR_1971_MS || job->start_ms < YEAR_1971_MS) && time_ms < YEAR_2500_MS);
}

/* A query may well fail on such bounds, or a database know no LIMIT, and that shows nothing. */
static struct sample take_sample(const struct pull_job *job, struct connection *connection,
                                 struct parameter start, struct parameter end)
{
    struct error ignored;
    SCOPED(rows_release)
    struct rows *rows = pull_job_sample(job, connection, start, end, SAMPLE_ROWS, &ignored);
    size_t column;
    if (!rows || !pull_job_find_time(job, rows, &column, &ignored))
        return (struct sample){0};
    struct sample sample = {0};
    while (!sample.has_time && rows_next(rows, &ignored) == FETCH_ROW) {
        struct value time = rows->values[column];
        sample.has_time =
            time_style_read(&job->style, time, &sample.time_ms) && is_believable(job, sample.time_ms);
        sample.has_misread |= !sample.has_time && time.text.len && !slice_equal(time.text, SLICE("0"));
    }
    return sample;
}

bool probe_emptiness(const struct pull_job *job, struct connection *connection, struct error *err)
{
    static const struct parameter lowest = {"1", true}, highest = {"9223372036854775807", true};
    struct bound_text first = time_style_write(&job->style, YEAR_1_MS);
    struct bound_text last = time_style_write(&job->style, YEAR_9999_MS);
    struct sample sample =
        job->style.kind == STYLE_EPOCH
            ? take_sample(job, connection, lowest, highest)
            : take_sample(job, connection, (struct parameter){first.text}, (struct parameter){last.text});
    if (!sample.has_time)
        return !sample.has_misread ||
               fail(err, ERROR_INVALID,
                    "the buckets are empty because \"%s\" holds values that are no times in this "
                    "time_format; set time_format to the column's own",
                    job->time_column);
    int64_t at_ms = bound_at(&job->style, sample.time_ms);
    return find_again(job, connection, (struct span){at_ms, at_ms + job->bucket_ms}, sample.time_ms, err);
}

/* The spellings met so far, each with a time that has it. */
struct spellings {
    size_t count;
    struct spelling {
        char shape[48]; /* the value's type, then its text with 0 for each digit */
        int64_t time_ms;
    } items[MAX_SPELLINGS];
};

static void note_spelling(struct spellings *seen, struct value kept, int64_t time_ms)
{
    struct spelling spelling = {{(char)kept.type}, time_ms};
    for (size_t i = 0; i < kept.text.len && i + 1 < sizeof spelling.shape; i++)
        spelling.shape[i + 1] = (char)(isdigit((unsigned char)kept.text.ptr[i]) ? '0' : kept.text.ptr[i]);
    for (size_t i = 0; i < seen->count; i++)
        if (memcmp(seen->items[i].shape, spelling.shape, sizeof spelling.shape) == 0)
            return;
    if (seen->count < MAX_SPELLINGS)
        seen->items[seen->count++] = spelling;
}

/* Such as "n/a", 0000-00-00 and -1. */
static bool stands_for_no_time(struct slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (text.ptr[i] >= '1' && text.ptr[i] <= '9')
            return text.ptr[0] == '-';
    return true;
}

/* A fault of the query itself is left for the buckets to report. */
static bool find_spellings(const struct pull_job *job, struct connection *connection, struct spellings *seen,
                           struct error *err)
{
    enum { TIME, KEPT };
    struct span ripe = pull_job_ripe(job, (struct span){job->start_ms, INT64_MAX}, clock_earliest_ms());
    struct error ignored;
    SCOPED(rows_release) struct rows *rows = pull_job_all_times(job, connection, &ignored);
    while (rows && rows_next(rows, &ignored) == FETCH_ROW) {
        int64_t time_ms;
        if (time_style_read(&job->style, rows->values[TIME], &time_ms) &&
            (!time_ms || is_believable(job, time_ms))) {
            if (time_ms >= ripe.start_ms && time_ms < ripe.end_ms)
                note_spelling(seen, rows->values[KEPT], time_ms);
        } else if (!stands_for_no_time(rows->values[KEPT].text)) {
            return fail(err, ERROR_INVALID,
                        "the time_column \"%s\" holds values that are no times in this time_format, so no "
                        "bucket would take "
                        "their rows; set time_format to the column's own, or have the query respell them or "
                        "leave them out",
                        job->time_column);
        }
    }
    return true;
}

bool probe_spellings(const struct pull_job *job, struct connection *connection, struct error *err)
{
    /* A recursive query may count from one bound to the other, and would never reach these. */
    if (!connection_is_loosely_typed(connection) || strcasestr(job->query.sql, "RECURSIVE"))
        return true;
    struct spellings seen = {0};
    bool ok = find_spellings(job, connection, &seen, err);
    for (size_t i = 0; ok && i < seen.count; i++) {
        int64_t time_ms = seen.items[i].time_ms;
        int64_t start_ms = time_ms - (time_ms - job->start_ms) % job->bucket_ms;
        ok = find_again(job, connection, (struct span){start_ms, start_ms + job->bucket_ms}, time_ms, err);
    }
    return ok;
}
