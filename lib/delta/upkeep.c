/* What keeps a table quick to read: compaction, checkpoints, and the removal of what has expired. Any writer
 * may do it at any time, and none needs to know of another. */
#include <stdatomic.h>
#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/base/metrics.h"
#include "lib/config/document.h"
#include "lib/delta/private.h"

enum { USUAL_INTERVAL = 100, MIN_FILES = 8, MAX_FILES = 1000, TARGET_BYTES = 32 << 20, RETRY_MS = 15000 };

static struct metric failures = {
    .name = "landfall_delta_upkeep_failures_total",
    .help = "Attempts to compact, checkpoint, vacuum or verify a Delta table that failed, and will be made "
            "again.",
    .type = METRIC_COUNTER,
    .labels = {"sink"},
};

struct candidate {
    const struct delta_file *file;
    const char *partition; /* and day of arrival, so that no row is dated much too late by its file's name */
};

static int compare_candidates(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    int order = strcmp(a->partition, b->partition);
    return order ? order : (a->file->size > b->file->size) - (a->file->size < b->file->size);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(const struct delta_file *const *)a)->path, (*(const struct delta_file *const *)b)->path);
}

/* How many of the first, which are the smallest, to merge. None is merged with less than its own size, so
 * that a row is rewritten only a few times in its life; and a few files are left alone while more are coming.
 */
static size_t choose(const struct candidate *candidates, size_t count, int64_t now_ms)
{
    size_t chosen = 0;
    int64_t total = 0, newest_ms = 0;
    for (size_t i = 0; i < MIN(count, MAX_FILES) && total < TARGET_BYTES; i++) {
        const struct delta_file *file = candidates[i].file;
        if (file->size <= total + total / 2)
            chosen = i + 1;
        total += file->size;
        newest_ms = MAX(newest_ms, file->time_ms);
    }
    return chosen >= MIN_FILES || total >= TARGET_BYTES || newest_ms < now_ms - HOUR_MS ? chosen : 0;
}

static bool merge(struct delta_table *table, const struct snapshot *snapshot,
                  const struct candidate *candidates, size_t count, struct error *err)
{
    const struct delta_file *files[MAX_FILES];
    for (size_t i = 0; i < count; i++)
        files[i] = candidates[i].file;
    qsort(files, count, sizeof *files, compare_names); /* which is by age, for ours */
    SCOPED(delta_change_release)
    struct delta_change change = {table, .columns = columns_ref(snapshot->columns),
                                  .adds = must_have(json_array()), .removes = must_have(json_array()),
                                  .keeps_rows = true};
    if (delta_rewrite(&change, snapshot, files, count, SLICE(""), err) && delta_commit_actions(&change, err))
        return true;
    if (err->kind != ERROR_CONFLICT && err->kind != ERROR_NOT_FOUND)
        return false;
    delta_discard_rewrites(&change); /* another writer was first */
    return true;
}

static bool compact(struct delta_table *table, const struct snapshot *snapshot, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    size_t live, count = 0;
    int64_t now = clock_earliest_ms();
    const struct delta_file **files = snapshot_live_files(snapshot, &arena, &live);
    struct candidate *candidates = arena_alloc(&arena, (live + 1) * sizeof *candidates);
    for (size_t i = 0; i < live; i++) {
        /* If its commit were yet overwritten, its rows would be both in the old files and in the next. */
        bool is_unsettled = delta_is_merged(files[i]->path) && files[i]->time_ms > now - OVERWRITE_WINDOW_MS;
        if (files[i]->size >= TARGET_BYTES / 2 || is_unsettled || files[i]->is_outside)
            continue;
        json_auto_t *add = json_loads(files[i]->add, JSON_ALLOW_NUL, NULL);
        SCOPED(heap_release)
        char *partition = json_dumps(json_object_get(add, "partitionValues"), JSON_SORT_KEYS);
        long long day = delta_arrival_ms(snapshot, files[i]->path, files[i]->time_ms) / DAY_MS;
        candidates[count++] =
            (struct candidate){files[i], arena_printf(&arena, "%s %lld", partition ?: "", day)};
    }
    qsort(candidates, count, sizeof *candidates, compare_candidates);
    bool ok = true;
    for (size_t start = 0, end = 0; start < count && !latch_is_set(&table->lake->stop);) {
        while (end < count && strcmp(candidates[end].partition, candidates[start].partition) == 0)
            end++;
        size_t chosen = choose(candidates + start, end - start, now);
        struct error cause;
        if (chosen > 1 && !merge(table, snapshot, candidates + start, chosen, &cause)) {
            *err = cause;
            ok = false;
            if (cause.kind == ERROR_UNAVAILABLE)
                break;
        }
        start = chosen > 1 ? start + chosen : end;
    }
    return ok;
}

struct vacuum {
    struct delta_table *table;
    const struct snapshot *snapshot;
    int64_t removed_before_ms, written_before_ms;
};

/* A file that the log does not know is removed only if a Delta writer named it, and cannot be about to commit
 * it. */
static bool vacuum_file(void *context, const struct store_entry *entry, struct error *err)
{
    const struct vacuum *vacuum = context;
    const char *path = entry->key + strlen(vacuum->table->log.folder) + 1,
               *name = strrchr(entry->key, '/') + 1;
    const struct delta_file *file = map_get(&vacuum->snapshot->files, slice_of(path));
    bool is_expired = file ? !file->add && file->time_ms < vacuum->removed_before_ms
                           : *path != '_' && *path != '.' &&
                                 slice_starts_with(slice_of(name), SLICE("part-")) &&
                                 slice_ends_with(slice_of(name), SLICE(".parquet")) &&
                                 entry->modified_ms < vacuum->written_before_ms;
    if (latch_is_set(&vacuum->table->lake->stop))
        return fail(err, ERROR_BUSY, "the server is stopping");
    return !is_expired || store_remove(vacuum->table->log.store, entry->key, err);
}

static int64_t log_retention_ms(const struct snapshot *snapshot)
{
    bool is_off = strcasecmp(snapshot_property(snapshot, "delta.enableExpiredLogCleanup"), "false") == 0;
    return is_off ? FOR_EVER_MS : snapshot_retention_ms(snapshot, "delta.logRetentionDuration", 30 * DAY_MS);
}

static bool sweep(struct delta_table *table, const struct snapshot *snapshot, struct error *err)
{
    int64_t now = clock_earliest_ms(), retention_ms = snapshot_file_retention_ms(snapshot);
    struct vacuum vacuum = {table, snapshot, now - retention_ms, now - MAX(retention_ms, DAY_MS)};
    size_t position = 0;
    for (const struct map_entry *entry; (entry = map_next(&snapshot->files, &position));)
        if (((const struct delta_file *)entry->value)->is_outside)
            vacuum.written_before_ms = INT64_MIN; /* any file in the folder may be that one */
    return store_walk(table->log.store, table->log.folder, vacuum_file, &vacuum, err) &&
           delta_log_expire(&table->log, now - log_retention_ms(snapshot), &table->lake->stop, err);
}

static int64_t interval_of(const struct snapshot *snapshot)
{
    int64_t interval;
    bool is_set = slice_to_int(slice_of(snapshot_property(snapshot, "delta.checkpointInterval")), &interval);
    return is_set && interval > 0 && interval < INT32_MAX ? interval : USUAL_INTERVAL;
}

/* It works from the log as it is now, and not from the snapshot that commits use: that is not held up, and a
 * commit that was overwritten after it was read cannot get into a checkpoint. */
static bool maintain(struct delta_table *table, bool sweeps, struct error *err)
{
    SCOPED(snapshot_release) struct snapshot snapshot = SNAPSHOT_EMPTY;
    if (!delta_log_load(&table->log, &snapshot, err))
        return false;
    if (snapshot.version < 0 || !snapshot_check(&snapshot, DELTA_MAINTAIN, err)) {
        if (snapshot.version >= 0)
            log_event(LOG_WARNING, "delta_upkeep_left_to_others", LOG_TEXT("table", table->log.folder),
                      LOG_TEXT("message", err->message));
        table->due_version = snapshot.version + USUAL_INTERVAL;
        table->next_sweep_ms = clock_steady_ms() + HOUR_MS;
        return true;
    }
    int64_t interval = interval_of(&snapshot);
    bool is_due = snapshot.version >= MAX(snapshot.checkpoint_version, 0) + interval;
    struct error cause;
    bool is_compact = !(is_due || sweeps) || compact(table, &snapshot, &cause);
    if (!delta_log_refresh(&table->log, &snapshot, err) || !snapshot_check(&snapshot, DELTA_MAINTAIN, err))
        return false;
    /* Before the checkpoint, which forgets the files whose time is up. */
    bool is_swept = !sweeps || sweep(table, &snapshot, &cause);
    if (is_due && !delta_log_checkpoint(&table->log, &snapshot, err))
        return false;
    table->due_version = MAX(snapshot.checkpoint_version, 0) + interval;
    if (sweeps) {
        int64_t retention_ms = MIN(snapshot_file_retention_ms(&snapshot), log_retention_ms(&snapshot));
        table->next_sweep_ms = clock_steady_ms() + MIN(retention_ms, HOUR_MS);
    }
    if (is_due) { /* or it would remember every file that was ever removed */
        LOCKED(&table->mutex);
        snapshot_forget_removed(&table->snapshot,
                                clock_earliest_ms() - snapshot_file_retention_ms(&snapshot));
    }
    if (!is_compact || !is_swept)
        *err = cause;
    return is_compact && is_swept;
}

void delta_keep_up(struct delta_table *table)
{
    if (atomic_exchange(&table->is_in_upkeep, true))
        return;
    struct error err;
    int64_t now = clock_steady_ms();
    struct series *failed = metric_series(&failures, LABELS(table->log.store->sink_name));
    if (now >= table->next_try_ms) {
        /* An overwritten commit comes first: nothing may be vacuumed while its files are in no version. */
        bool sweeps = now >= table->next_sweep_ms, is_due = sweeps || table->version >= table->due_version;
        bool is_sound = delta_verify_commits(table, !table->is_verified, &err);
        struct error cause;
        table->is_verified |= is_sound;
        bool is_kept = !is_due || maintain(table, sweeps && is_sound, &cause);
        if (!(is_sound && is_kept) && !latch_is_set(&table->lake->stop)) {
            table->next_try_ms = clock_steady_ms() + RETRY_MS;
            series_add(failed, 1);
            log_event(is_sound ? LOG_WARNING : LOG_ERROR, "delta_upkeep_failed",
                      LOG_TEXT("table", table->log.folder),
                      LOG_TEXT("message", (is_sound ? cause : err).message));
        }
    }
    table->is_in_upkeep = false;
}
