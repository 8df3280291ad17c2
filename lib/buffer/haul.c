#include "lib/buffer/haul.h"

#include <fcntl.h>
#include <inttypes.h>

#include "lib/base/log.h"
#include "lib/base/metrics.h"

static struct metric set_aside_bytes = {
    .name = "landfall_buffer_set_aside_bytes_total",
    .help = "Bytes of a disk buffer that could not be delivered, and wait in its set-aside folder.",
    .type = METRIC_COUNTER,
    .labels = {"sink"},
};

struct file_consumer {
    struct consumer consumer;
    const char *path;
    int fd;
};

static bool fail_to_write(const struct file_consumer *file, struct error *err)
{
    return fail(err, ERROR_UNAVAILABLE, "cannot write %s: %m", file->path);
}

static bool write_piece(struct consumer *consumer, struct slice piece, struct error *err)
{
    struct file_consumer *file = CONTAINER_OF(consumer, struct file_consumer, consumer);
    return fd_write(file->fd, piece) || fail_to_write(file, err);
}

/* The same bytes always get the same name, so doing this again after a crash makes no second copy. */
static bool set_aside(struct haul *haul, struct extent extent, const char *name, const char *event,
                      const char *message, struct error *err)
{
    SCOPED(heap_release) char *folder = must_printf("%s/set-aside", haul->config->folder);
    SCOPED(heap_release) char *path = must_printf("%s/%s", folder, name);
    if (!folder_make(folder, err))
        return false;
    SCOPED(fd_release) int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    struct file_consumer file = {{write_piece}, path, fd};
    if (fd < 0)
        return fail_to_write(&file, err);
    if (!scanner_copy(&haul->scanner, extent, &file.consumer, err) ||
        !(fsync(fd) == 0 || fail_to_write(&file, err)) || !folder_sync(folder, err))
        return false;
    series_add(metric_series(&set_aside_bytes, LABELS(haul->sink->name)), (int64_t)extent_size(extent));
    log_event(LOG_ERROR, event, LOG_TEXT("sink", haul->sink->name), LOG_TEXT("file", path),
              LOG_NUMBER("bytes", extent_size(extent)), LOG_TEXT("message", message));
    return true;
}

static bool deal_with_gap(struct haul *haul, const struct find *gap, struct error *err)
{
    if (gap->kind == FOUND_TORN_TAIL) {
        log_event(LOG_INFO, "buffer_torn_tail", LOG_TEXT("sink", haul->sink->name),
                  LOG_NUMBER("bytes", extent_size(gap->extent)));
        return true;
    }
    SCOPED(heap_release)
    char *name = must_printf("%s.%" PRIu64 ".damaged", haul->scanner.segment.id.text, gap->extent.start);
    return set_aside(haul, gap->extent, name, "buffer_damaged",
                     "part of the disk buffer failed its checksum, and was set aside", err);
}

bool haul_next(struct haul *haul, struct find *find, struct error *err)
{
    while (scanner_next(&haul->scanner, find, err)) {
        if (find->kind == FOUND_ENTRY || find->kind == FOUND_END)
            return true;
        if (find->extent.start < haul->reported)
            continue;
        if (!deal_with_gap(haul, find, err))
            return false;
        haul->reported = find->extent.end;
    }
    return false;
}

bool haul_give_up(struct haul *haul, const struct delivery *refused, const struct violations *violations,
                  struct extent content, struct error *err)
{
    const struct parcel *parcel = refused->parcel;
    SCOPED(heap_release)
    char *detail = must_printf("the sink %s refused the records of request %s: %s", haul->sink->name,
                               parcel->origin.id.text, refused->error.message);
    /* A split may have used the request's own id in bad_records, and a name that is taken stores nothing. */
    struct reject reject = {
        .parcel = {.origin = {uuid_derive(parcel->origin.time_ms, slice_of(parcel->origin.id.text)),
                              parcel->origin.time_ms, parcel->origin.client},
                   .zone = ZONE_BAD_RECORDS,
                   .table = parcel->table,
                   .version = parcel->version,
                   .content = parcel->content,
                   .records = parcel->records},
        .content_type = "application/x-ndjson",
        .detail = detail,
        .violations = violations,
    };
    /* What was on its way to the quarantine already would only come round again. */
    if (parcel->zone == ZONE_INCOMING && quarantine_keep_now(haul->quarantine, &reject)) {
        log_event(LOG_WARNING, "buffer_quarantined", LOG_TEXT("sink", haul->sink->name),
                  LOG_TEXT("table", parcel->table), LOG_TEXT("id", parcel->origin.id.text),
                  LOG_TEXT("message", detail));
        return true;
    }
    SCOPED(heap_release)
    char *name =
        must_printf("%s.%s.%s.refused", parcel->table, zone_names[parcel->zone], parcel->origin.id.text);
    return set_aside(haul, content, name, "buffer_set_aside", detail, err);
}

bool haul_may_go_on(struct haul *haul, struct error *err)
{
    return !latch_is_set(&haul->stop) || fail(err, ERROR_BUSY, "the drain is stopping");
}
