/* Counters, gauges and histograms, in Prometheus's text format. Threads: any.
 * A module declares each metric once, as a static beside the code that moves it. Label values must come
 * from the operator's files or from a fixed list, so that no caller can create one. */
#pragma once

#include "lib/base/buf.h"
#include "lib/base/map.h"

enum { METRIC_MAX_LABELS = 3 };

struct metric {
    const char *name, *help;
    enum { METRIC_COUNTER, METRIC_GAUGE, METRIC_HISTOGRAM } type;
    const char *labels[METRIC_MAX_LABELS];

    /* The registry's own. */
    struct map series;
    struct metric *next;
    bool registered;
};

#define LABELS(...) ((const char *const[METRIC_MAX_LABELS]){__VA_ARGS__})

/* Finds or makes the series for LABELS(value, ...), or for NULL if the metric has no labels. It lasts as
 * long as the process, so a hot path may keep it. */
struct series *metric_series(struct metric *metric, const char *const *values);

void series_add(struct series *series, int64_t amount);
void series_set(struct series *series, int64_t value);
void series_observe_us(struct series *histogram, int64_t duration_us); /* exported in seconds */

/* Leaves a gauge's series out of the export until they are next set, for things that can go away. */
void metric_hide_all(struct metric *gauge);

void metrics_export(struct buf *out);
