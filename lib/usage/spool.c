/* Events on their way to the store. They pass through <state>/usage-spool/v1/<date>_<id>.json, so that an
 * outage loses none, and keep that id in the store, so that a file which is sent twice lands once.
 * A file grows under the name <date>_<id>.open, locked by its writer, so that a crash loses next to nothing
 * and yet the store gets few files. */
#include "lib/usage/private.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "lib/base/encode.h"
#include "lib/base/log.h"
#include "lib/base/trouble.h"
#include "lib/table/format.h"

#define OPEN_SUFFIX ".open"
#define SPOOL_TROUBLE STATE_TROUBLE("usage-spool")

enum { EVENTS_PER_FILE = 50000 };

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

const char *events_day_folder(const struct usage *usage, enum events_form form, struct slice date,
                              struct arena *arena)
{
    return arena_printf(arena, "%s/%smonth=%.7s/date=%.*s", usage->events_folder,
                        form == EVENTS_PARQUET ? "parquet/" : "", date.ptr, SLICE_ARG(date));
}

bool events_check_version(const char *folder, struct slice name, struct error *err)
{
    int64_t version;
    return !slice_starts_with(name, SLICE("v")) || !slice_to_int(slice_after(name, 1), &version) ||
           version <= EVENTS_FORMAT ||
           fail(err, ERROR_UNAVAILABLE,
                "%s/%.*s has events of format version %lld, and this release reads up to %d", folder,
                SLICE_ARG(name), (long long)version, EVENTS_FORMAT);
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

#define COLUMN(name, type) "{\"name\":\"" name "\",\"type\":\"" type "\",\"nullable\":true,\"metadata\":{}}"

// clang-format off
static const char event_columns[] = "{\"type\":\"struct\",\"fields\":["
    COLUMN("time", "timestamp") "," COLUMN("id", "string") "," COLUMN("table", "string") ","
    COLUMN("client", "string") "," COLUMN("action", "string") "," COLUMN("outcome", "string") ","
    COLUMN("records", "long") "," COLUMN("bytes", "long") "," COLUMN("refused", "long") ","
    COLUMN(RESCUED_COLUMN, "string") "]}";
// clang-format on

static bool make_parquet(struct content content, struct buf *file, struct error *err)
{
    SCOPED(buf_release) struct buf lines = {0};
    SCOPED(columns_release) struct columns *columns = columns_parse(slice_of(event_columns), err);
    return columns && (!content.path || file_read(content.path, &lines, err)) &&
           file_format_write(&parquet_format, content.path ? buf_slice(&lines) : content.bytes,
                             &(struct typing){columns}, file, err);
}

static bool send_to_store(struct usage *usage, const char *spool_name, struct content content,
                          struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct slice file = slice_of(spool_name), date;
    slice_split(&file, '_', &date);
    file.len -= strlen(jsonl_format.suffix);
    SCOPED(buf_release) struct buf parquet = {0};
    enum events_form form = usage->config.form;
    if (form == EVENTS_PARQUET && !make_parquet(content, &parquet, err)) {
        if (err->kind != ERROR_INVALID)
            return false;
        form = EVENTS_JSONL; /* a damaged file goes as it is, so that its good lines still count */
    }
    struct put put = {
        .key =
            arena_printf(&arena, "%s/%.*s%s", events_day_folder(usage, form, date, &arena), SLICE_ARG(file),
                         (form == EVENTS_PARQUET ? &parquet_format : &jsonl_format)->suffix),
        .content = form == EVENTS_PARQUET ? (struct content){buf_slice(&parquet)} : content,
    };
    if (store_put(usage->store, &put))
        return true;
    *err = put.error;
    return false;
}

/* Ownership: the arena's. */
static const char *closed_name(const char *name, struct arena *arena)
{
    return arena_printf(arena, "%.*s.json", (int)(strlen(name) - strlen(OPEN_SUFFIX)), name);
}

/* Should the renaming fail, or not outlast a power cut, adopt() does it again. */
static bool close_file(struct usage *usage)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct open_file *file = &usage->open_file;
    if (!file->path)
        return false;
    if (!file->bytes)
        unlink(file->path);
    else if (ftruncate(file->fd, file->bytes) == 0) /* a write that failed may have left a part */
        rename(file->path, closed_name(file->path, &arena));
    close(file->fd);
    free(file->path);
    usage->spooled_bytes += file->bytes;
    *file = (struct open_file){0};
    return true;
}

static bool open_file(struct usage *usage, int64_t day, const char *name, struct error *err)
{
    char *path = must_printf("%s/%s", usage->spool_folder, name);
    int fd = folder_make(usage->spool_folder, err) ? open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)
                                                   : -1;
    if (fd < 0) {
        free(path);
        return false;
    }
    usage->open_file = (struct open_file){path, fd, day, .opened_ms = clock_steady_ms()};
    return flock(fd, LOCK_EX) == 0 && folder_sync(usage->spool_folder, err);
}

/* Where the spool is full or fails, they go straight to the store. */
static bool keep_lines(struct usage *usage, int64_t day, struct slice lines, size_t events, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct open_file *file = &usage->open_file;
    struct time_text time = time_format(day * DAY_MS);
    const char *name =
        arena_printf(&arena, "%.*s_%s" OPEN_SUFFIX, SLICE_ARG(date_of(&time)), uuid_new(clock_now_ms()).text);
    if (file->day != day)
        close_file(usage);
    bool has_room = usage->spooled_bytes + file->bytes + (int64_t)lines.len <= usage->config.spool_bytes;
    if (has_room && (file->path || open_file(usage, day, name, err)) && fd_write(file->fd, lines) &&
        fdatasync(file->fd) == 0) {
        file->bytes += (int64_t)lines.len;
        file->events += (int64_t)events;
        trouble_clear(SPOOL_TROUBLE);
        usage->has_spooled = true;
        return true;
    }
    if (has_room) {
        fail(err, ERROR_UNAVAILABLE, "cannot write to %s: %m", usage->spool_folder);
        trouble_report(SPOOL_TROUBLE, err);
    }
    close_file(usage);
    name = arena_printf(&arena, "%.*s_%s.json", SLICE_ARG(date_of(&time)), uuid_new(clock_now_ms()).text);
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
    if (!buf_check(&lines, &err) || !keep_lines(usage, day, buf_slice(&lines), count - others, &err)) {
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

bool spool_flush(struct usage *usage, bool closes)
{
    LOCKED(&usage->flush_mutex);
    SCOPED(buf_release) struct buf queue = take_queue(usage);
    for (size_t count = queue.len / sizeof(struct usage_event); count;)
        count = flush_one_day(usage, (struct usage_event *)(void *)queue.ptr, count);
    const struct open_file *file = &usage->open_file;
    return (closes || file->events >= EVENTS_PER_FILE ||
            clock_steady_ms() - file->opened_ms >= usage->config.flush_every_ms) &&
           close_file(usage);
}

/* Closes a file whose writer has died, at its last whole line, and returns the name that it has now. An
 * empty one may be so new that it is not locked yet. */
static const char *adopt(const struct usage *usage, const char *name, struct arena *arena)
{
    const char *path = path_join(arena, usage->spool_folder, name);
    SCOPED(fd_release) int fd = open(path, O_WRONLY | O_CLOEXEC);
    SCOPED(buf_release) struct buf lines = {0};
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) != 0 || !file_read(path, &lines, &(struct error){0}) ||
        !lines.len)
        return name;
    const char *last = memrchr(lines.ptr, '\n', lines.len);
    return ftruncate(fd, last ? last + 1 - lines.ptr : 0) == 0 && rename(path, closed_name(path, arena)) == 0
               ? closed_name(name, arena)
               : name;
}

bool spool_ship(struct usage *usage, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct strings names = {0};
    int64_t counted_bytes = usage->spooled_bytes, waiting_bytes = 0;
    bool ok = folder_list(usage->spool_folder, &arena, &names, err) || err->kind == ERROR_NOT_FOUND;
    for (size_t i = 0; i < names.count; i++) {
        if (fnmatch("*-*-*_*" OPEN_SUFFIX, names.items[i], 0) == 0)
            names.items[i] = adopt(usage, names.items[i], &arena);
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
