#include "lib/base/log.h"

#include "lib/base/clock.h"
#include "lib/base/encode.h"
#include "lib/base/file.h"
#include "lib/base/metrics.h"
#include "lib/base/thread.h"

enum { FLUSH_PERIOD_MS = 50, MAX_PENDING_BYTES = 8 << 20 };

static const char *const level_names[] = {
    [LOG_INFO] = "info", [LOG_WARNING] = "warning", [LOG_ERROR] = "error"};

static struct metric dropped_lines = {
    .name = "landfall_log_lines_dropped_total",
    .help = "Log lines dropped because the log's reader fell behind.",
    .type = METRIC_COUNTER,
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct ticker *writer; /* NULL when no thread writes */
static struct buf pending;

static void add_json_line(struct buf *out, enum log_level level, const char *event,
                          const struct log_field *fields, size_t count)
{
    buf_add(out, SLICE("{\"time\":\""));
    buf_add_text(out, time_format_ms(clock_now_ms()).text);
    buf_add(out, SLICE("\",\"level\":\""));
    buf_add_text(out, level_names[level]);
    buf_add(out, SLICE("\",\"event\":"));
    json_quote(out, slice_of(event));
    for (const struct log_field *field = fields; field < fields + count; field++) {
        if (field->type == LOG_FIELD_TEXT && !field->text)
            continue;
        buf_add(out, SLICE(",\""));
        buf_add_text(out, field->name);
        buf_add(out, SLICE("\":"));
        if (field->type == LOG_FIELD_TEXT)
            json_quote(out, slice_of(field->text));
        else
            buf_add_int(out, field->number);
    }
    buf_add(out, SLICE("}\n"));
}

static void write_plain_line(enum log_level level, const char *event, const struct log_field *fields,
                             size_t count)
{
    SCOPED(buf_release) struct buf line = {0};
    buf_printf(&line, "landfall: %s: %s", level_names[level], event);
    for (const struct log_field *field = fields; field < fields + count; field++) {
        if (field->type == LOG_FIELD_NUMBER) {
            buf_printf(&line, " %s=%lld", field->name, (long long)field->number);
        } else if (field->text) {
            buf_printf(&line, " %s=", field->name);
            json_quote(&line, slice_of(field->text));
        }
    }
    buf_add_char(&line, '\n');
    fd_write(STDERR_FILENO, buf_slice(&line));
}

void log_fields(enum log_level level, const char *event, const struct log_field *fields, size_t count)
{
    SCOPED(buf_release) struct buf line = {0};
    buf_reserve(&line, 512);
    add_json_line(&line, level, event, fields, count);
    bool dropped = false;
    {
        LOCKED(&mutex);
        if (!writer && level != LOG_INFO)
            write_plain_line(level, event, fields, count);
        else if (writer && pending.len < MAX_PENDING_BYTES && !line.failed)
            buf_add(&pending, buf_slice(&line));
        else
            dropped = writer != NULL;
    }
    if (dropped)
        series_add(metric_series(&dropped_lines, NULL), 1);
}

static void flush(void *unused)
{
    (void)unused;
    SCOPED(buf_release) struct buf lines = {0};
    {
        LOCKED(&mutex);
        lines = pending;
        pending = (struct buf){0};
    }
    fd_write(STDERR_FILENO, buf_slice(&lines));
}

static void log_step(int64_t by_ms)
{
    log_event(LOG_WARNING, "clock_stepped", LOG_NUMBER("by_ms", by_ms));
}

__attribute__((constructor)) static void watch_the_clock(void)
{
    clock_on_step = log_step;
}

void log_start(void)
{
    metric_series(&dropped_lines, NULL);
    LOCKED(&mutex);
    writer = ticker_start("log", FLUSH_PERIOD_MS, flush, NULL);
}

void log_stop(void)
{
    struct ticker *stopped;
    {
        LOCKED(&mutex);
        stopped = writer;
        writer = NULL;
    }
    ticker_stop(stopped);
    flush(NULL);
}
