/* A job's report and progress. */
#include "lib/erase/job.h"

#include <errno.h>
#include <glob.h>

#include "lib/base/clock.h"
#include "lib/block/blocklist.h"
#include "lib/config/document.h"
#include "lib/erase/ledger.h"
#include "lib/sink/files.h"

enum { SAVE_EVERY_MS = 500, POLL_MS = 50 };

bool job_open(struct job *job, struct eraser *eraser, struct erasure *erasure, struct db *db,
              struct error *err)
{
    struct gateway *gateway = eraser->gateway;
    const json_t *names = json_object_get(erasure->status, "tables");
    *job = (struct job){eraser,
                        gateway,
                        gateway_catalog(gateway),
                        erasure,
                        .db = db,
                        .places = json_array(),
                        .only_counts = json_is_true(json_object_get(erasure->status, "dry_run"))};
    job->tables = arena_alloc(&job->arena, (json_array_size(names) + 1) * sizeof(struct table *));
    for (size_t i = 0, count = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        const struct table *table = catalog_table(job->catalog, slice_of(name));
        struct error gone = {ERROR_CONFIG, "the table is gone, or no longer has a \"subject\""};
        if (table && table->subject)
            job->tables[count++] = table;
        else
            job_failed(job, (struct place){name, "files"}, &gone);
    }
    struct sip_block key = {0}; /* for hashes that are never stored */
    return (!db || blocklist_key(gateway->blocklist, &key, err)) &&
           (job->subjects = subjects_unpack(&key, erasure->subjects, err));
}

void job_release(struct job *job)
{
    json_decref(job->places);
    subjects_release(&job->subjects);
    catalog_release(&job->catalog);
    arena_release(&job->arena);
}

const struct table *job_table(const struct job *job, struct slice name)
{
    EACH_TABLE (table, job)
        if (slice_equal_nocase(slice_of(table->name), name))
            return table;
    return NULL;
}

bool job_searches(struct job *job, size_t index, enum zone zone, const struct table *table)
{
    struct sink *sink = job->gateway->sinks[index];
    for (size_t i = 0; sink->store && i < job->gateway->sink_count; i++) {
        struct sink *other = job->gateway->sinks[i];
        if (other->store && (!other->delta == !sink->delta ? i < index : other->delta != NULL) &&
            other->store->driver == sink->store->driver &&
            strcmp(other->store->location, sink->store->location) == 0 &&
            strcmp(files_table_folder(other, zone, table->name, &job->arena),
                   files_table_folder(sink, zone, table->name, &job->arena)) == 0)
            return false;
    }
    return sink->store != NULL;
}

static bool has_text(const json_t *row, const char *key, const char *text)
{
    return slice_equal(slice_of(document_string(row, key)), slice_of(text));
}

static json_t *row_of(struct job *job, struct place place)
{
    size_t index;
    json_t *row;
    json_array_foreach (job->places, index, row)
        if (has_text(row, "table", place.table) && has_text(row, "place", place.kind) &&
            has_text(row, "where", place.where))
            return row;
    row = must_have(json_pack("{s:s?, s:s, s:o, s:i, s:i, s:n}", "table", place.table, "place", place.kind,
                              "where", document_text(place.where), "records", 0, "files", 0, "error"));
    json_array_append_new(job->places, row);
    return row;
}

static void add_to(json_t *object, const char *key, uint64_t amount)
{
    json_t *sum = json_object_get(object, key);
    json_integer_set(sum, json_integer_value(sum) + (json_int_t)amount);
}

void job_found(struct job *job, struct place place, uint64_t records, uint64_t files)
{
    if (!records && !files)
        return;
    LOCKED(&job->mutex);
    json_t *row = row_of(job, place);
    add_to(row, "records", records);
    add_to(row, "files", files);
    if (job->places == json_object_get(job->erasure->status, "places"))
        add_to(job->erasure->status, "records", records);
}

void job_failed(struct job *job, struct place place, const struct error *err)
{
    LOCKED(&job->mutex);
    json_t *row = job->is_halted ? NULL : row_of(job, place);
    if (json_is_null(json_object_get(row, "error")))
        json_object_set_new(row, "error", document_text(err->message));
}

bool places_have_failed(const json_t *places)
{
    for (size_t i = 0; i < json_array_size(places); i++)
        if (json_is_string(json_object_get(json_array_get(places, i), "error")))
            return true;
    return false;
}

void job_step(struct job *job, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    SCOPED(heap_release) char *step = must_vprintf(format, args);
    va_end(args);
    LOCKED(&job->mutex);
    json_object_set_new(json_object_get(job->erasure->status, "progress"), "step", document_text(step));
}

bool job_advance(struct job *job, uint64_t files, uint64_t bytes, struct error *err)
{
    LOCKED(&job->mutex);
    json_t *progress = json_object_get(job->erasure->status, "progress");
    add_to(progress, "files", files);
    add_to(progress, "bytes", bytes);
    job->is_halted |= latch_is_set(&job->eraser->stop) || (job->lease && lease_is_lost(job->lease));
    if (job->watch)
        job->watch(job->erasure->status);
    /* What is not saved is only done again. */
    if (job->lease && !job->is_halted && clock_steady_ms() - job->saved_ms >= SAVE_EVERY_MS) {
        ledger_save(job->db, job->lease, job->erasure, &(struct error){0});
        job->saved_ms = clock_steady_ms();
    }
    return !job->is_halted || fail(err, ERROR_BUSY, "the erasure was stopped");
}

bool job_pause(struct job *job, int64_t deadline_ms)
{
    latch_wait_for(&job->eraser->stop, POLL_MS);
    return job_advance(job, 0, 0, &(struct error){0}) && clock_steady_ms() < deadline_ms;
}

static int is_fatal(const char *path, int cause)
{
    (void)path;
    return cause != ENOENT && cause != ENOTDIR;
}

struct strings job_state_files(struct job *job, const char *pattern)
{
    SCOPED(buf_release) struct buf whole = {0};
    for (const char *c = job->gateway->settings->state; *c; c++)
        buf_printf(&whole, strchr("*?[\\", *c) ? "\\%c" : "%c", *c);
    buf_printf(&whole, "/%s", pattern);
    SCOPED(globfree) glob_t found = {0};
    int result = glob(buf_text(&whole), 0, is_fatal, &found);
    if (result != 0 && result != GLOB_NOMATCH)
        job_failed(job, (struct place){NULL, "state", pattern},
                   &(struct error){ERROR_UNAVAILABLE, "it cannot be listed"});
    struct strings paths = {arena_alloc(&job->arena, (found.gl_pathc + 1) * sizeof *paths.items)};
    for (; paths.count < found.gl_pathc; paths.count++)
        paths.items[paths.count] = arena_text(&job->arena, slice_of(found.gl_pathv[paths.count]));
    return paths;
}
