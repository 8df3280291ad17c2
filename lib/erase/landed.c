/* What has landed, in every store, and what was made from it. */
#include <sys/stat.h>

#include "lib/config/document.h"
#include "lib/convert/convert.h"
#include "lib/delta/removal.h"
#include "lib/erase/job.h"
#include "lib/erase/mention.h"
#include "lib/publish/publish.h"
#include "lib/sink/delta.h"
#include "lib/sink/files.h"
#include "lib/sink/landed.h"
#include "lib/store/local.h"

enum { TRIES_A_FILE = 4 };

/* A file that has lain so long in a local store's staging folder is not on its way anywhere. */
#define STAGING_PATIENCE_MS (2 * SECOND_MS)

static bool sieve_landed_file(const struct walk *walk, const struct store_entry *listed, struct error *err)
{
    struct job *job = walk->job;
    struct store_entry file = *listed;
    struct sieve sieve = job_sieve(job, walk->table);
    if (!file_format_of(file.key))
        return true;
    const char *scratch = job->only_counts ? NULL : job->gateway->settings->state;
    for (int tries = 1; !sieve_file(&sieve, walk->store, &file, scratch, err); tries++) {
        /* A pull replaces files, and one that changed under the reader looks damaged. */
        bool may_have_changed = err->kind == ERROR_CONFLICT || (err->kind == ERROR_INVALID && tries == 1);
        if (!may_have_changed || tries == TRIES_A_FILE || !store_stat(walk->store, listed->key, &file, err))
            return false;
    }
    job_found(job, walk->place, sieve.caught, sieve.caught > 0);
    return !sieve.met_bad_line ||
           fail(err, ERROR_INVALID, "a line that is not JSON mentions a subject: mend or delete the file");
}

/* Plain files can lie in a Delta table's folder, from before it was one. */
static bool sieve_beside_delta(const struct walk *walk, const struct store_entry *file, struct error *err)
{
    const struct file_format *format = file_format_of(file->key);
    return !format || format->is_typed || strstr(file->key, "/_delta_log/") ||
           sieve_landed_file(walk, file, err);
}

/* A table's first commit may come at any moment, and its files are not named as plain ones are. */
static bool sieve_before_delta(const struct walk *walk, const struct store_entry *file, struct error *err)
{
    const char *name = basename(file->key);
    bool is_plain = uuid_parse((struct slice){name, strcspn(name, ".")}, &(struct uuid){0});
    return is_plain ? sieve_landed_file(walk, file, err) : sieve_beside_delta(walk, file, err);
}

struct delta_job {
    struct delta_erasure erasure;
    struct job *job;
    struct sieve sieve;
};

static bool picks(struct delta_erasure *erasure, const struct node *record)
{
    return sieve_catches(&CONTAINER_OF(erasure, struct delta_job, erasure)->sieve, record);
}

static bool is_named_in(struct delta_erasure *erasure, struct slice text)
{
    return mentions(CONTAINER_OF(erasure, struct delta_job, erasure)->sieve.subjects, text);
}

static bool note_searched(struct delta_erasure *erasure, uint64_t bytes, struct error *err)
{
    return job_advance(CONTAINER_OF(erasure, struct delta_job, erasure)->job, 1, bytes, err);
}

static void erase_from_delta(struct job *job, const struct table *table, struct sink *sink)
{
    struct delta_job delta = {{{job->only_counts, &job->eraser->stop}, picks, is_named_in, note_searched},
                              job,
                              job_sieve(job, table)};
    const struct delta_removal *removal = &delta.erasure.removal;
    struct place place = {table->name, "delta", sink->name};
    struct error err;
    if (!delta_erase(sink_delta_table(sink, table->name), &delta.erasure, &err))
        job_failed(job, place, &err);
    job_found(job, place, removal->rows, removal->files + removal->old_files + removal->log_files);
}

/* A conversion remembers its place in a file by counting records, and copies what it has read. */
static bool count_conversion_plans(struct job *job, const struct table *table, int64_t *sum,
                                   struct error *err)
{
    *sum = 0;
    for (size_t i = 0; i < job->gateway->sink_count && !job->only_counts; i++) {
        struct sink *sink = job->gateway->sinks[i];
        struct conversion_state state = {0};
        /* A store that cannot be asked fails for itself, and holds up no other. */
        if (sink_is_typed(sink))
            convert_look(sink, table->name, &state, &(struct error){0});
        if (state.is_unfinished)
            return fail(err, ERROR_CONFLICT,
                        "a conversion into %s is unfinished: let `landfall convert` finish it", sink->name);
        *sum += state.plans;
    }
    return true;
}

/* In every sink, since the table may have had others before. */
void erase_landed(struct job *job, const struct table *table)
{
    struct error err;
    int64_t plans_before, plans_after;
    if (!count_conversion_plans(job, table, &plans_before, &err)) {
        job_failed(job, (struct place){table->name, "files"}, &err);
        return;
    }
    for (size_t i = 0; i < job->gateway->sink_count && job_advance(job, 0, 0, &err); i++) {
        struct sink *sink = job->gateway->sinks[i];
        if (!job_searches(job, i, ZONE_INCOMING, table))
            continue;
        job_step(job, "%s in %s", table->name, sink->name);
        struct walk walk = {job,
                            {table->name, "files", sink->name},
                            table,
                            sink->store,
                            files_table_folder(sink, ZONE_INCOMING, table->name, &job->arena),
                            sieve_landed_file};
        bool has_log = false;
        if (sink->delta ? !landed_find_log(sink->store, walk.folder, &has_log, &err)
                        : !landed_check_folder(sink, table->name, true, &err)) {
            job_failed(job, walk.place, &err);
            continue;
        }
        if (sink->delta) {
            erase_from_delta(job, table, sink);
            walk.visit = has_log ? sieve_beside_delta : sieve_before_delta;
        }
        walk_files(&walk);
    }
    if (!count_conversion_plans(job, table, &plans_after, &err) ||
        (plans_after != plans_before && !fail(&err, ERROR_CONFLICT, "it was converted meanwhile"))) {
        job_failed(job, (struct place){table->name, "files"}, &err);
        json_object_clear(job->erasure->cursors);
    }
}

/* Part of a Parquet file cannot be searched. */
static bool may_hold_subject(const struct subjects *subjects, struct slice data)
{
    return slice_starts_with(data, SLICE("PAR1")) || mentions(subjects, data);
}

void erase_staging(struct job *job)
{
    for (size_t i = 0; i < job->gateway->sink_count; i++) {
        struct store *store = job->gateway->sinks[i]->store;
        if (!store || store->driver != &local_driver)
            continue;
        const char *folder = path_join(&job->arena, store->location, LOCAL_STAGING);
        struct strings names = {0};
        struct error err;
        if (!folder_list(folder, &job->arena, &names, &err) && err.kind != ERROR_NOT_FOUND)
            job_failed(job, (struct place){NULL, "leftovers", folder}, &err);
        int64_t deadline_ms = clock_steady_ms() + STAGING_PATIENCE_MS;
        for (size_t k = 0; k < names.count; k++) {
            const char *path = path_join(&job->arena, folder, names.items[k]);
            struct stat status;
            while (stat(path, &status) == 0 && status.st_mtime * SECOND_MS > clock_now_ms() - MINUTE_MS &&
                   job_pause(job, deadline_ms))
                continue;
            erase_leftover(job, path, may_hold_subject);
        }
    }
}

static bool has_records(const json_t *places, const char *table)
{
    for (size_t i = 0; i < json_array_size(places); i++) {
        const json_t *row = json_array_get(places, i);
        if (strcmp(document_string(row, "table"), table) == 0 &&
            json_integer_value(json_object_get(row, "records")) &&
            slice_in_words(slice_of(document_string(row, "place")), "files delta", slice_equal))
            return true;
    }
    return false;
}

/* It is made again even if nothing was found, as it may be older than the files that are there now. */
void erase_extracts(struct job *job, const struct table *table)
{
    struct place place = {table->name, "extracts"};
    bool is_published = false, has_changed = has_records(job->places, table->name);
    struct error err;
    job_step(job, "the extract of %s", table->name);
    if (!publisher_has_extract(job->eraser->publisher, table->name, &is_published, &err) ||
        (is_published && !job->only_counts &&
         !publisher_remake(job->eraser->publisher, table->name, &has_changed, &err)))
        job_failed(job, place, &err);
    else
        job_found(job, place, 0, is_published && has_changed);
}
