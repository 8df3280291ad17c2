/* From the source to a bucket's spool: one file of JSON Lines, which the manifest cuts into parts. */
#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "lib/base/clock.h"
#include "lib/base/digest.h"
#include "lib/pull/bucket.h"
#include "lib/pull/probe.h"

enum { ROWS_BETWEEN_LOOKS = 64 };

struct fetch {
    struct pull_context *context;
    const struct pull_job *job;
    struct bucket *stored; /* as the ledger has it */
    struct bucket fresh;
    struct buf *text;
    const char *path;
    int fd;
    size_t rows_taken, rows_at_end;
    bool has_sighting;
    struct sighting sighting;
};

enum placement { ROW_INSIDE, ROW_AT_END, ROW_ASTRAY };

/* A bound that names only a day, say, stands for all of that day. */
static bool is_at(const struct time_style *style, int64_t time_ms, int64_t bound_ms)
{
    return time_ms == bound_ms ||
           (style->kind != STYLE_ISO && time_ms > bound_ms &&
            strcmp(time_style_write(style, time_ms).text, time_style_write(style, bound_ms).text) == 0);
}

/* A row from further afield is an error, for nothing shows that any other bucket would get it. */
static enum placement place_row(const struct pull_job *job, struct span bucket, struct value time,
                                struct error *err)
{
    int64_t time_ms;
    if (time.type == VALUE_NULL)
        fail(err, ERROR_INVALID, "the time_column \"%s\" is NULL in a row", job->time_column);
    else if (!time_style_read(&job->style, time, &time_ms))
        fail(err, ERROR_INVALID, "the time_column \"%s\" holds a value that is no time in this time_format",
             job->time_column);
    else if (time_ms >= bucket.start_ms && time_ms < bucket.end_ms)
        return ROW_INSIDE;
    else if (is_at(&job->style, time_ms, bucket.end_ms))
        return ROW_AT_END;
    else
        fail(err, ERROR_INVALID,
             "the query gave a row whose \"%s\" is outside $START to $END; check that it filters on the "
             "time_column, and that the time_format is the column's own",
             job->time_column);
    return ROW_ASTRAY;
}

static bool check_none_missed(struct fetch *fetch, struct connection *connection, struct error *err)
{
    struct pull_context *context = fetch->context;
    if (fetch->rows_at_end && !context->handover_checked) {
        if (!probe_handover(fetch->job, connection, fetch->fresh.span.end_ms, err))
            return false;
        context->handover_checked = true;
    }
    if (fetch->has_sighting && !context->spelling_checked) {
        if (!probe_row(fetch->job, connection, fetch->fresh.span, fetch->sighting, err))
            return false;
        context->spelling_checked = true;
    }
    return true;
}

/* The part is kept as the evidence. Its number is checkpointed first, so that a later fetch clears it away.
 */
static void quarantine_part(struct fetch *fetch, size_t number, struct error *err)
{
    struct bucket *stored = fetch->stored;
    stored->parts_before = stored->parts_before > number ? stored->parts_before : number + 1;
    fetch->fresh.parts_before = stored->parts_before;
    if (pull_ledger_save(fetch->context->ledger, stored, err))
        part_ingest(fetch->context, &fetch->fresh, number, buf_slice(fetch->text), false, err);
}

/* Under "reject" a bucket lands whole or not at all, so its parts are judged before any is delivered. A new
 * bucket's first part can wait: if its delivery refuses it, nothing has landed and nothing is undone. */
static bool must_judge(const struct fetch *fetch)
{
    bool goes_first = fetch->fresh.part_count == 0 && fetch->stored->state == BUCKET_OPEN;
    return fetch->context->run->dry_run ||
           (fetch->context->table->on_invalid == ON_INVALID_REJECT && !goes_first);
}

static bool end_part(struct fetch *fetch, struct error *err)
{
    bool dry_run = fetch->context->run->dry_run;
    struct slice text = buf_slice(fetch->text);
    size_t number = fetch->fresh.part_count;
    if (!buf_check(fetch->text, err))
        return false;
    if (!must_judge(fetch)) {
        fetch->fresh.rows = fetch->rows_taken; /* so that messages count rows from the bucket's first */
    } else if (!part_ingest(fetch->context, &fetch->fresh, number, text, true, err)) {
        if (!dry_run && err->kind == ERROR_INVALID)
            quarantine_part(fetch, number, err);
        return false;
    }
    if (!dry_run && !fd_write(fetch->fd, text))
        return fail(err, ERROR_UNAVAILABLE, "cannot write %s: %m", fetch->path);
    if (!dry_run) /* the disk works while more rows come, and leaves less for the last sync to wait for */
        sync_file_range(fetch->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    bucket_add_part(&fetch->fresh, (struct part){text.len, crc32_of(0, text)});
    fetch->text->len = 0;
    return true;
}

static bool take_rows(struct fetch *fetch, struct connection *connection, struct error *err)
{
    const struct pull_job *job = fetch->job;
    SCOPED(rows_release) struct rows *rows = pull_job_query(job, connection, fetch->fresh.span, err);
    size_t time_column;
    if (!rows || !pull_job_find_time(job, rows, &time_column, err))
        return false;
    enum fetch_result result;
    fetch->text->len = 0;
    while ((result = rows_next(rows, err)) == FETCH_ROW) {
        enum placement placement = place_row(job, fetch->fresh.span, rows->values[time_column], err);
        if (placement == ROW_ASTRAY)
            return false;
        if (placement == ROW_AT_END) {
            fetch->rows_at_end++;
            continue;
        }
        /* Rows are spelt alike, so a few are enough to look at. */
        if (fetch->rows_taken++ % ROWS_BETWEEN_LOOKS == 0 || fetch->rows_taken < ROWS_BETWEEN_LOOKS)
            fetch->has_sighting =
                fetch->has_sighting || probe_wants_row(job, connection, rows->values[time_column],
                                                       fetch->fresh.span, &fetch->sighting);
        rows_write_json(rows, fetch->text);
        buf_add_char(fetch->text, '\n');
        if (fetch->text->len >= (size_t)job->part_bytes && !end_part(fetch, err))
            return false;
    }
    return result == FETCH_END && (fetch->text->len ? end_part(fetch, err) : buf_check(fetch->text, err));
}

bool bucket_spool_is_here(const struct pull_context *context, const struct bucket *bucket)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct stat status;
    size_t bytes = 0;
    for (size_t i = 0; i < bucket->part_count; i++)
        bytes += bucket->parts[i].bytes;
    return bucket->parts_delivered == bucket->part_count ||
           (stat(bucket_spool_path(context, bucket->span, &arena), &status) == 0 &&
            (size_t)status.st_size == bytes);
}

/* From a replica that spooled the bucket on its own disk. If the source has given the same parts again, those
 * that were delivered stand. Otherwise all are replaced. */
static void take_over(struct bucket *fresh, const struct bucket *stored)
{
    bool is_same = fresh->part_count == stored->part_count;
    for (size_t i = 0; is_same && i < fresh->part_count; i++)
        is_same = fresh->parts[i].bytes == stored->parts[i].bytes &&
                  fresh->parts[i].checksum == stored->parts[i].checksum;
    if (is_same) {
        fresh->parts_delivered = stored->parts_delivered;
        fresh->rows = stored->rows;
        fresh->rejected = stored->rejected;
    } else {
        fresh->parts_before = MAX(fresh->parts_before, stored->part_count);
        fresh->rows_reported = stored->rows;
    }
}

static bool spool_rows(struct fetch *fetch, struct connection *connection, struct error *err)
{
    SCOPED(fd_release) int fd = fetch->fd = open(fetch->path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail(err, ERROR_UNAVAILABLE, "cannot write %s: %m", fetch->path);
    if (!take_rows(fetch, connection, err) || !check_none_missed(fetch, connection, err))
        return false;
    if (fetch->fresh.part_count && fdatasync(fd) < 0)
        return fail(err, ERROR_UNAVAILABLE, "cannot write %s: %m", fetch->path);
    fetch->fresh.rows = fetch->fresh.rejected = 0;
    if (fetch->stored->state == BUCKET_SPOOLED)
        take_over(&fetch->fresh, fetch->stored);
    return folder_sync(fetch->context->spool_folder, err) &&
           pull_ledger_save(fetch->context->ledger, &fetch->fresh, err);
}

bool bucket_fetch(struct pull_context *context, struct connection *connection, struct bucket *bucket,
                  struct buf *text, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct fetch fetch = {
        .context = context,
        .job = context->run->job,
        .stored = bucket,
        .fresh = {.span = bucket->span,
                  .state = BUCKET_SPOOLED,
                  .parts_before = bucket->parts_before,
                  .lease = bucket->lease},
        .text = text,
        .path = bucket_spool_path(context, bucket->span, &arena),
    };
    bool dry_run = context->run->dry_run;
    if (dry_run ? take_rows(&fetch, connection, err) && check_none_missed(&fetch, connection, err)
                : spool_rows(&fetch, connection, err)) {
        bucket_release(bucket);
        *bucket = fetch.fresh;
        return true;
    }
    if (!dry_run)
        unlink(fetch.path);
    bucket->has_lost_lease |= fetch.fresh.has_lost_lease;
    bucket_release(&fetch.fresh);
    return false;
}
