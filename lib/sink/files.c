#include "lib/sink/files.h"

#include <assert.h>

#include "lib/base/clock.h"
#include "lib/base/pool.h"
#include "lib/sink/delta.h"
#include "lib/sink/layout.h"
#include "lib/store/local.h"

enum { MAX_QUEUED = 16384, MAX_IN_GROUP = 256, MAX_GROUP_BYTES = 1 << 20 };

/* When a store hangs, those queued behind its writers are told to retry rather than each waiting its turn. */
#define MAX_QUEUED_MS (20 * SECOND_MS)

struct job {
    struct delivery *delivery;
    struct job *next;
    int64_t queued_ms;
    struct put file;
    const char *reason_key;
    const char *twin_key; /* its name in the other format, where an earlier try or fetch may have put it */
    struct typing typing;
    struct buf typed_file;
};

/* Works the queue until it is empty. */
struct writer {
    struct task task;
    struct files_sink *files;
};

struct files_sink {
    struct sink sink;
    struct pool *threads;

    pthread_mutex_t mutex; /* for the rest */
    struct job *first, *last;
    size_t queued, writing;
};

const char *files_layout(struct sink *sink)
{
    return sink_direct(sink)->layout;
}

static const char *key_of(struct sink *sink, const struct parcel *parcel, const char *suffix,
                          struct arena *arena)
{
    SCOPED(buf_release) struct buf key = {0};
    if (parcel->folder)
        buf_add_text(&key, parcel->folder);
    else
        layout_add_folder(&key, files_layout(sink), parcel);
    if (suffix) {
        buf_add_char(&key, '/');
        buf_add_text(&key, parcel->origin.id.text);
        buf_add_text(&key, suffix);
    }
    return arena_text(arena, buf_slice(&key));
}

static const char *suffix_of(const struct sink *sink, const struct parcel *parcel)
{
    return parcel->zone == ZONE_INCOMING ? sink->format->suffix : BODY_SUFFIX;
}

static const char *twin_key_of(struct sink *sink, const struct parcel *parcel, struct arena *arena)
{
    return key_of(sink, parcel, sink_is_typed(sink) ? jsonl_format.suffix : parquet_format.suffix, arena);
}

/* Mostly it is not, and a credential that may only write cannot tell. */
static bool is_there(struct store *store, const char *key)
{
    struct store_entry entry;
    struct error ignored;
    return key && store_stat(store, key, &entry, &ignored);
}

const char *files_folder(struct sink *sink, const struct parcel *parcel, struct arena *arena)
{
    return key_of(sink, parcel, NULL, arena);
}

const char *files_table_folder(struct sink *sink, enum zone zone, const char *table, struct arena *arena)
{
    SCOPED(buf_release) struct buf folder = {0};
    layout_add_table_folder(&folder, files_layout(sink), zone, table);
    return arena_text(arena, buf_slice(&folder));
}

static void put_all(struct store *store, struct put *const *puts, size_t count)
{
    if (count > 1)
        store->driver->put_group(store, puts, count);
    else if (count)
        store_put(store, puts[0]);
}

struct comparison {
    struct consumer consumer;
    struct slice rest;
    bool differs;
};

static bool compare_piece(struct consumer *consumer, struct slice piece, struct error *err)
{
    (void)err;
    struct comparison *comparison = CONTAINER_OF(consumer, struct comparison, consumer);
    comparison->differs = comparison->differs || !slice_starts_with(comparison->rest, piece);
    if (!comparison->differs)
        comparison->rest = slice_after(comparison->rest, piece.len);
    return true;
}

/* A reject's name that is taken is no proof that these records are kept. */
static void check_taken_name(struct store *store, struct put *put)
{
    struct comparison comparison = {{compare_piece}, put->content.bytes};
    if (!store_get(store, put->key, (struct byte_range){0}, &comparison.consumer, &put->error)) {
        put->error.kind = ERROR_UNAVAILABLE;
        put->result = PUT_FAILED;
    } else if (comparison.differs || comparison.rest.len) {
        error_set(&put->error, ERROR_INVALID, "%s is there already, with other content", put->key);
        put->result = PUT_FAILED;
    }
}

/* A reason follows its body, so that whoever finds a reason can count on the body. */
static void put_reasons(struct store *store, struct job *const *jobs, size_t count)
{
    struct put *puts[MAX_IN_GROUP];
    const char *body_keys[MAX_IN_GROUP];
    size_t reasons = 0;
    for (size_t i = 0; i < count; i++) {
        struct put *put = &jobs[i]->file;
        if (jobs[i]->reason_key && put->result == PUT_EXISTED && !put->content.path)
            check_taken_name(store, put);
        if (jobs[i]->reason_key && put->result != PUT_FAILED) {
            body_keys[reasons] = put->result == PUT_CREATED ? put->key : NULL;
            put->key = jobs[i]->reason_key;
            put->content = (struct content){.bytes = jobs[i]->delivery->parcel->reason};
            puts[reasons++] = put;
        }
    }
    put_all(store, puts, reasons);
    struct error ignored;
    for (size_t i = 0; i < reasons; i++)
        if (puts[i]->result == PUT_FAILED && body_keys[i])
            store_remove(store, body_keys[i], &ignored);
}

static enum outcome outcome_of(const struct put *put)
{
    if (put->result != PUT_FAILED)
        return put->result == PUT_CREATED ? OUTCOME_STORED : OUTCOME_ALREADY_THERE;
    return put->error.kind == ERROR_INVALID || put->error.kind == ERROR_TOO_LARGE ? OUTCOME_REFUSED
                                                                                  : OUTCOME_RETRY;
}

/* Whether there is a file to put. If not, the job has its result. */
static bool make_file(struct sink *sink, struct job *job)
{
    const struct parcel *parcel = job->delivery->parcel;
    if (sink->delta && parcel->zone == ZONE_INCOMING) {
        job->file.result = sink_delta_deliver(sink, parcel, &job->file.error);
        return false;
    }
    if (!parcel->replace && is_there(sink->store, job->twin_key)) {
        bool lasts = store_sync_found(sink->store, job->twin_key, &job->file.error);
        job->file.result = lasts ? PUT_EXISTED : PUT_FAILED;
        return false;
    }
    if (parcel->zone != ZONE_INCOMING || !sink_is_typed(sink))
        return true;
    assert(parcel->columns && !parcel->content.path);
    job->typing.columns = parcel->columns;
    if (!file_format_write(sink->format, parcel->content.bytes, &job->typing, &job->typed_file,
                           &job->file.error))
        return false;
    job->file.content.bytes = buf_slice(&job->typed_file);
    return true;
}

static void finish_job(struct sink *sink, struct job *job)
{
    struct put *put = &job->file;
    buf_release(&job->typed_file);
    if (put->result == PUT_CREATED && job->typing.rescued)
        count_rescued(job->delivery->parcel->table, job->typing.rescued);
    if (put->result != PUT_FAILED && put->replace && is_there(sink->store, job->twin_key) &&
        !store_remove(sink->store, job->twin_key, &put->error))
        put->result = PUT_FAILED;
    if (put->result == PUT_FAILED)
        job->delivery->error = put->error;
    delivery_finish(sink, job->delivery, outcome_of(put));
}

static void write_jobs(struct files_sink *files, struct job *const *jobs, size_t count)
{
    struct put *puts[MAX_IN_GROUP];
    size_t fresh = 0;
    int64_t now = clock_steady_ms();
    for (size_t i = 0; i < count; i++) {
        if (now - jobs[i]->queued_ms >= MAX_QUEUED_MS)
            fail(&jobs[i]->file.error, ERROR_UNAVAILABLE, "the store is not keeping up");
        else if (make_file(&files->sink, jobs[i]))
            puts[fresh++] = &jobs[i]->file;
    }
    put_all(files->sink.store, puts, fresh);
    put_reasons(files->sink.store, jobs, count);
    for (size_t i = 0; i < count; i++)
        finish_job(&files->sink, jobs[i]);
}

/* Taking none retires the writer, under the same lock that lets a submit start another. */
static size_t take_jobs(struct files_sink *files, struct job **jobs)
{
    size_t count = 0, bytes = 0, max = files->sink.store->driver->put_group ? MAX_IN_GROUP : 1;
    LOCKED(&files->mutex);
    for (; files->first && count < max; files->first = files->first->next) {
        const struct content *content = &files->first->file.content;
        bytes += content->path ? MAX_GROUP_BYTES : content->bytes.len;
        if (count && bytes > MAX_GROUP_BYTES)
            break;
        jobs[count++] = files->first;
    }
    files->queued -= count;
    files->writing -= count == 0;
    return count;
}

static void run_writer(struct task *task)
{
    struct writer *writer = CONTAINER_OF(task, struct writer, task);
    struct job *jobs[MAX_IN_GROUP];
    for (size_t count; (count = take_jobs(writer->files, jobs));)
        write_jobs(writer->files, jobs, count);
    free(writer);
}

static bool enqueue(struct files_sink *files, struct job *job)
{
    LOCKED(&files->mutex);
    if (files->writing < files->sink.store->driver->writers) {
        struct writer *writer = must_alloc(sizeof *writer);
        *writer = (struct writer){{run_writer}, files};
        if (pool_submit(files->threads, &writer->task))
            files->writing++;
        else
            free(writer);
    }
    bool is_stuck = files->first && job->queued_ms - files->first->queued_ms >= MAX_QUEUED_MS;
    if (!files->writing || files->queued >= MAX_QUEUED || is_stuck)
        return false;
    *(files->first ? &files->last->next : &files->first) = job;
    files->last = job;
    files->queued++;
    return true;
}

const char *files_landed_key(const struct sink *sink, const char *key, struct arena *arena)
{
    const char *name = strrchr(key, '/') + 1;
    return sink->delta ? arena_printf(arena, "%.*spart-%s", (int)(name - key), key, name) : key;
}

static void files_submit(struct sink *sink, struct delivery *delivery)
{
    const struct parcel *parcel = delivery->parcel;
    struct job *job = arena_alloc(delivery->arena, sizeof *job);
    job->delivery = delivery;
    job->queued_ms = clock_steady_ms();
    job->file.key = key_of(sink, parcel, suffix_of(sink, parcel), delivery->arena);
    delivery->file = files_landed_key(sink, job->file.key, delivery->arena);
    job->file.content = parcel->content;
    job->file.replace = parcel->replace;
    if (parcel->zone != ZONE_INCOMING)
        job->reason_key = key_of(sink, parcel, REASON_SUFFIX, delivery->arena);
    else if ((parcel->is_repeat || parcel->replace) && !sink->delta)
        job->twin_key = twin_key_of(sink, parcel, delivery->arena);
    if (!enqueue((struct files_sink *)sink, job)) {
        fail(&delivery->error, ERROR_BUSY, "too many files are waiting to be written");
        delivery_finish(sink, delivery, OUTCOME_RETRY);
    }
}

static bool files_probe(struct sink *sink, json_t *details, struct error *err)
{
    (void)details;
    return store_probe(sink->store, err);
}

static bool files_withdraw(struct sink *sink, const struct parcel *parcel, struct error *err)
{
    if (sink->delta && parcel->zone == ZONE_INCOMING)
        return sink_delta_withdraw(sink, parcel, err);
    SCOPED(arena_release) struct arena arena = {0};
    const char *other = parcel->zone == ZONE_INCOMING ? twin_key_of(sink, parcel, &arena)
                                                      : key_of(sink, parcel, REASON_SUFFIX, &arena);
    return store_remove(sink->store, other, err) &&
           store_remove(sink->store, key_of(sink, parcel, suffix_of(sink, parcel), &arena), err);
}

static void files_close(struct sink *sink)
{
    pool_free(((struct files_sink *)sink)->threads);
    delta_lake_free(sink->delta);
    sink->store->driver->close(sink->store);
    free(sink);
}

static const struct sink_driver files_driver = {
    .name = "files",
    .close = files_close,
    .submit = files_submit,
    .probe = files_probe,
    .withdraw = files_withdraw,
};

struct files_config {
    const char *layout;
    int format;
};

enum { FORMAT_JSONL, FORMAT_PARQUET, FORMAT_DELTA };
static const char *const format_names[] = {"jsonl", "parquet", "delta", NULL};
static const struct file_format *const formats[] = {&jsonl_format, &parquet_format, &parquet_format};

static const struct option_spec files_options[] = {
    {OPTION(struct files_config, format, OPTION_CHOICE), .choices = format_names, .fallback = "jsonl",
     .help = "JSON Lines, [Parquet](parquet.md) or [Delta Lake](delta.md). Only for sinks that keep files."},
    {OPTION(struct files_config, layout, OPTION_STRING), .fallback = "{zone}/{table}",
     .help = "The folders that files land in. Only for sinks that keep files."},
    {0},
};
DESCRIBE_OPTIONS(files_options, "settings.sinks.*");

struct sink *files_open(const struct store_driver *driver, json_t *settings, const struct option_scope *scope,
                        struct error *err)
{
    struct files_config own;
    json_t *rest;
    void *config = arena_alloc(scope->arena, driver->config_size);
    if (!options_read_some(scope, settings, files_options, &own, &rest, err) ||
        !layout_check(own.layout, scope, err) || !options_read(scope, rest, driver->options, config, err))
        return NULL;
    struct store *store = driver->open(config, scope, err);
    if (!store)
        return NULL;
    store->driver = driver;
    struct files_sink *files = must_alloc(sizeof *files);
    files->sink.driver = &files_driver;
    files->sink.store = store;
    files->sink.format = formats[own.format];
    files->sink.layout = own.layout;
    if (own.format == FORMAT_DELTA)
        files->sink.delta = delta_lake_new(store, strstr(own.layout, "{table}") + strlen("{table}"));
    files->threads = pool_new("writer", driver->writers, driver->writers);
    return &files->sink;
}
