/* Events on their way to the store. They pass through <state>/usage-spool/v1/<date>_<id>.json, so that an
 * outage loses none, and keep that id in the store, so that a file which is sent twice lands once. */
#include "lib/jobs/usage_private.h"

#include <fnmatch.h>
#include <sys/stat.h>

#include "lib/base/encode.h"
#include "lib/base/log.h"

// clang-format off
static struct metric lost_metric = {"landfall_usage_events_lost_total",
    "Usage events for which there was no room.", METRIC_COUNTER};
static struct metric spool_metric = {"landfall_usage_spool_bytes",
    "Bytes of usage events that wait under state/ for their store.", METRIC_GAUGE};
// clang-format on

void spool_count_lost(size_t events)
{
    series_add(metric_series(&lost_metric, NULL), (int64_t)events);
}

const char *events_day_folder(const struct usage *usage, struct slice date, struct arena *arena)
{
    return arena_printf(arena, "%s/month=%.7s/date=%.*s", usage->events_folder, date.ptr, SLICE_ARG(date));
}

static void add_event(struct buf *out, const struct usage_event *event)
{
    struct time_text time = time_format_ms(event->time_ms);
    buf_add(out, SLICE("{\"time\":\""));
    buf_add_text(out, time.text);
    buf_add(out, SLICE("\",\"id\":\""));
    buf_add_text(out, event->id.text);
    buf_add(out, SLICE("\",\"table\":"));
    json_quote(out, slice_of(event->table));
    buf_add(out, SLICE(",\"client\":"));
    json_quote(out, slice_of(event->client));
    buf_add(out, SLICE(",\"action\":\""));
    buf_add_text(out, usage_action_names[event->action]);
    buf_add(out, SLICE("\",\"outcome\":\""));
    buf_add_text(out, usage_outcome_names[event->outcome]);
    buf_add(out, SLICE("\",\"records\":"));
    buf_add_int(out, (int64_t)event->records);
    buf_add(out, SLICE(",\"bytes\":"));
    buf_add_int(out, (int64_t)event->bytes);
    buf_add(out, SLICE(",\"refused\":"));
    buf_add_int(out, (int64_t)event->refused);
    buf_add(out, SLICE("}\n"));
}

static bool send_to_store(struct usage *usage, const char *spool_name, struct content content,
                          struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct slice file = slice_of(spool_name), date;
    slice_split(&file, '_', &date);
    struct put put = {
        .key = arena_printf(&arena, "%s/%.*s", events_day_folder(usage, date, &arena), SLICE_ARG(file)),
        .content = content,
    };
    if (store_put(usage->store, &put))
        return true;
    *err = put.error;
    return false;
}

static bool keep_file(struct usage *usage, int64_t day_ms, struct slice lines, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct time_text day = time_format(day_ms);
    struct uuid id = uuid_new(clock_now_ms());
    const char *name = arena_printf(&arena, "%.*s_%s.json", SLICE_ARG(date_of(&day)), id.text);
    if (usage->spooled_bytes + (int64_t)lines.len <= usage->config.spool_bytes &&
        folder_make(usage->spool_folder, err) &&
        file_replace(path_join(&arena, usage->spool_folder, name), lines, 0644, err)) {
        usage->spooled_bytes += (int64_t)lines.len;
        return true;
    }
    return send_to_store(usage, name, (struct content){.bytes = lines}, err);
}

/* Writes the events of the first one's day, moves the others to the front, and returns their number. */
static size_t flush_one_day(struct usage *usage, struct usage_event *events, size_t count)
{
    SCOPED(buf_release) struct buf lines = {0};
    int64_t day = events[0].time_ms / DAY_MS;
    size_t others = 0;
    for (size_t i = 0; i < count; i++) {
        if (events[i].time_ms / DAY_MS == day)
            add_event(&lines, &events[i]);
        else
            events[others++] = events[i];
    }
    struct error err;
    if (!buf_check(&lines, &err) || !keep_file(usage, day * DAY_MS, buf_slice(&lines), &err)) {
        spool_count_lost(count - others);
        log_event(LOG_ERROR, "usage_events_lost", LOG_NUMBER("events", count - others),
                  LOG_TEXT("message", err.message));
    }
    return others;
}

static struct buf take_queue(struct usage *usage)
{
    LOCKED(&usage->mutex);
    struct buf taken = usage->queue;
    usage->queue = (struct buf){0};
    return taken;
}

bool spool_flush(struct usage *usage)
{
    LOCKED(&usage->flush_mutex);
    SCOPED(buf_release) struct buf queue = take_queue(usage);
    for (size_t count = queue.len / sizeof(struct usage_event); count;)
        count = flush_one_day(usage, (struct usage_event *)(void *)queue.ptr, count);
    return queue.len > 0;
}

bool spool_ship(struct usage *usage, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct strings names = {0};
    int64_t counted_bytes = usage->spooled_bytes, waiting_bytes = 0;
    bool ok = folder_list(usage->spool_folder, &arena, &names, err) || err->kind == ERROR_NOT_FOUND;
    for (size_t i = 0; i < names.count; i++) {
        if (fnmatch("*-*-*_*.json", names.items[i], 0) != 0)
            continue;
        const char *path = path_join(&arena, usage->spool_folder, names.items[i]);
        struct stat status;
        if (ok && send_to_store(usage, names.items[i], (struct content){.path = path}, err)) {
            unlink(path);
        } else if (stat(path, &status) == 0) { /* otherwise another process has just sent it */
            ok = false;
            waiting_bytes += status.st_size;
        }
    }
    usage->spooled_bytes += waiting_bytes - counted_bytes;
    series_set(metric_series(&spool_metric, NULL), waiting_bytes);
    return ok || fail_within(err, "usage events wait in %s", usage->spool_folder);
}
