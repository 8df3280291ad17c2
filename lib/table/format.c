#include "lib/table/format.h"

#include <sys/param.h>

#include "lib/base/metrics.h"

enum { PIECE_BYTES = 256 << 10 };

static const struct file_format *const formats[] = {&jsonl_format, &jsonl_gzip_format, &parquet_format};

static struct metric records_rescued = {
    .name = "landfall_records_rescued_total",
    .help = "Records that landed with a value in _rescued, as it had no column or did not fit its own.",
    .type = METRIC_COUNTER,
    .labels = {"table"},
};

const struct file_format *file_format_of(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (slice_ends_with(slice_of(name), slice_of(formats[i]->suffix)))
            return formats[i];
    return NULL;
}

static bool copy_memory(struct file_source *source, struct consumer *to, struct error *err)
{
    struct slice bytes = CONTAINER_OF(source, struct memory_source, source)->bytes;
    for (size_t at = 0; at < bytes.len; at += PIECE_BYTES)
        if (!to->consume(to, (struct slice){bytes.ptr + at, MIN(bytes.len - at, PIECE_BYTES)}, err))
            return false;
    return true;
}

struct memory_source memory_source_of(struct slice bytes)
{
    return (struct memory_source){{copy_memory}, bytes};
}

bool file_format_write(const struct file_format *format, struct slice lines, struct typing *typing,
                       struct buf *file, struct error *err)
{
    struct memory_source memory = memory_source_of(lines);
    struct collector collector = collector_for(file);
    return format->write(&memory.source, typing, &collector.consumer, err);
}

void count_rescued(const char *table, uint64_t records)
{
    series_add(metric_series(&records_rescued, LABELS(table)), (int64_t)records);
}
