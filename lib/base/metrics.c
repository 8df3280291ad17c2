#include "lib/base/metrics.h"

#include <stdatomic.h>

#include "lib/base/thread.h"

static const int64_t bucket_bounds_us[] = {500,    1000,   2500,   5000,    10000,   25000,   50000,
                                           100000, 250000, 500000, 1000000, 2500000, 5000000, 30000000};

struct series {
    _Atomic int64_t value; /* of a histogram, the sum */
    _Atomic int64_t buckets[COUNT_OF(bucket_bounds_us) + 1];
    atomic_bool hidden;
    char labels[]; /* as exported: table="meal",status="200" */
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct metric *registry;

struct series *metric_series(struct metric *metric, const char *const *values)
{
    SCOPED(buf_release) struct buf labels = {0};
    for (size_t i = 0; values && i < METRIC_MAX_LABELS && metric->labels[i]; i++) {
        buf_add_text(&labels, i ? "," : "");
        buf_add_text(&labels, metric->labels[i]);
        buf_add(&labels, SLICE("=\""));
        for (const char *c = values[i]; c && *c; c++) {
            if (*c == '"' || *c == '\\' || *c == '\n')
                buf_add_char(&labels, '\\');
            buf_add_char(&labels, (char)(*c == '\n' ? 'n' : *c));
        }
        buf_add_char(&labels, '"');
    }
    LOCKED(&mutex);
    struct series *series = map_get(&metric->series, buf_slice(&labels));
    if (series)
        return series;
    series = must_alloc(sizeof *series + labels.len + 1);
    memcpy(series->labels, buf_text(&labels), labels.len);
    map_put(&metric->series, slice_of(series->labels), series);
    if (!metric->registered) {
        metric->registered = true;
        metric->next = registry;
        registry = metric;
    }
    return series;
}

void series_add(struct series *series, int64_t amount)
{
    atomic_fetch_add_explicit(&series->value, amount, memory_order_relaxed);
}

void series_set(struct series *series, int64_t value)
{
    atomic_store_explicit(&series->value, value, memory_order_relaxed);
    atomic_store_explicit(&series->hidden, false, memory_order_relaxed);
}

void series_observe_us(struct series *histogram, int64_t duration_us)
{
    size_t bucket = 0;
    while (bucket < COUNT_OF(bucket_bounds_us) && duration_us > bucket_bounds_us[bucket])
        bucket++;
    atomic_fetch_add_explicit(&histogram->buckets[bucket], 1, memory_order_relaxed);
    series_add(histogram, duration_us);
}

void metric_hide_all(struct metric *gauge)
{
    LOCKED(&mutex);
    MAP_EACH (entry, &gauge->series)
        ((struct series *)entry->value)->hidden = true;
}

static void export_name(struct buf *out, const char *name, const char *suffix, const struct series *series)
{
    if (series->labels[0])
        buf_printf(out, "%s%s{%s} ", name, suffix, series->labels);
    else
        buf_printf(out, "%s%s ", name, suffix);
}

static void export_histogram(struct buf *out, const char *name, const struct series *series)
{
    long long count = 0;
    for (size_t i = 0; i < COUNT_OF(series->buckets); i++) {
        count += series->buckets[i];
        buf_printf(out, "%s_bucket{%s%s", name, series->labels, series->labels[0] ? "," : "");
        if (i < COUNT_OF(bucket_bounds_us))
            buf_printf(out, "le=\"%g\"} %lld\n", (double)bucket_bounds_us[i] / 1e6, count);
        else
            buf_printf(out, "le=\"+Inf\"} %lld\n", count);
    }
    export_name(out, name, "_sum", series);
    buf_printf(out, "%.6f\n", (double)series->value / 1e6);
    export_name(out, name, "_count", series);
    buf_printf(out, "%lld\n", count);
}

void metrics_export(struct buf *out)
{
    static const char *const type_names[] = {
        [METRIC_COUNTER] = "counter", [METRIC_GAUGE] = "gauge", [METRIC_HISTOGRAM] = "histogram"};
    LOCKED(&mutex);
    for (const struct metric *metric = registry; metric; metric = metric->next) {
        buf_printf(out, "# HELP %s %s\n# TYPE %s %s\n", metric->name, metric->help, metric->name,
                   type_names[metric->type]);
        MAP_EACH (entry, &metric->series) {
            const struct series *series = entry->value;
            if (metric->type == METRIC_HISTOGRAM) {
                export_histogram(out, metric->name, series);
            } else if (!series->hidden) {
                export_name(out, metric->name, "", series);
                buf_printf(out, "%lld\n", (long long)series->value);
            }
        }
    }
}
