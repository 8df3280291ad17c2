/* A run takes the rows out of the latest version, then finds every other data file that has any, takes what
 * it says of those out of the log, and deletes them last. So a run that is cut short leaves the next its
 * trail. */
#include "lib/delta/removal.h"

#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/config/document.h"
#include "lib/delta/private.h"
#include "lib/record/reader.h"
#include "lib/store/local.h"
#include "lib/table/rows.h"

enum { MAX_ROUNDS = 20, FILES_A_COMMIT = 64, REWRITES_A_COMMIT = 8, POLL_MS = 1000 };

/* One data file, and what a search finds in it. */
struct finding {
    const char *path, *key;
    uint64_t size;
    int64_t written_ms;
    const json_t *add; /* NULL unless it is live */

    uint64_t rows, picked;
    struct buf picks; /* the set of those rows; unless they are all */
};

struct run {
    struct delta_table *table;
    struct delta_removal *removal;
    bool (*search)(struct run *run, struct finding *file, struct error *err);
    struct delta_erasure *erasure; /* one of these two */
    struct delta_expiry *expiry;

    struct arena arena;
    struct snapshot snapshot;
    struct map clean, doomed, present; /* sets of paths */
};

static void finding_release(struct finding *file)
{
    buf_release(&file->picks);
}

static void run_release(struct run *run)
{
    snapshot_release(&run->snapshot);
    map_release(&run->clean);
    map_release(&run->doomed);
    map_release(&run->present);
    arena_release(&run->arena);
}

static void set_add(struct run *run, struct map *set, const char *path)
{
    if (!map_get(set, slice_of(path)))
        map_put(set, slice_of(arena_text(&run->arena, slice_of(path))), run);
}

static bool may_go_on(const struct run *run, struct error *err)
{
    return !(run->removal->stop && latch_is_set(run->removal->stop)) || fail(err, ERROR_BUSY, "stopped");
}

static bool may_delete(const struct run *run, struct error *err)
{
    return may_go_on(run, err) && (!run->removal->may_delete || run->removal->may_delete(run->removal, err));
}

static bool refresh(struct run *run, struct error *err)
{
    struct snapshot *snapshot = &run->snapshot;
    return (snapshot->version < 0 ? delta_log_load : delta_log_refresh)(&run->table->log, snapshot, err) &&
           (snapshot->version < 0 || snapshot_check(snapshot, DELTA_READ, err));
}

static bool refresh_again(struct run *run, struct error *err)
{
    return refresh(run, err) &&
           (run->snapshot.version >= 0 || fail(err, ERROR_CONFLICT, "the table was removed meanwhile"));
}

static void count_row(struct finding *file, bool is_picked)
{
    uint64_t number = file->rows++;
    if (number % 8 == 0)
        buf_add_char(&file->picks, 0);
    if (is_picked && !file->picks.failed)
        ((unsigned char *)file->picks.ptr)[number / 8] |= 1U << number % 8;
    file->picked += is_picked;
}

/* Searching for people. */

/* The table's columns tell best what a file's hold, but an old file may have others, or other types. */
static struct columns *open_for_records(const struct run *run, const struct finding *file,
                                        struct data_reader *reader, struct error *err)
{
    if (!data_reader_open(reader, file->size, NULL, err))
        return NULL;
    SCOPED(columns_release) struct columns *own = columns_of_file(reader->rows, err);
    SCOPED(columns_release)
    struct columns *both =
        own ? columns_merge(run->snapshot.columns, own) : columns_ref(run->snapshot.columns);
    if (parquet_reader_select(reader->rows, &both->fields, err))
        return columns_ref(both);
    data_reader_release(reader);
    *reader = (struct data_reader){reader->store, reader->key};
    return own && data_reader_open(reader, file->size, &own->fields, err) ? columns_ref(own) : NULL;
}

static bool search_records(struct run *run, struct finding *file, struct error *err)
{
    struct delta_erasure *erasure = run->erasure;
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(buf_release) struct buf text = {0};
    SCOPED(data_reader_release) struct data_reader reader = {run->table->log.store, file->key};
    SCOPED(columns_release) struct columns *columns = open_for_records(run, file, &reader, err);
    if (!columns)
        return false;
    const json_t *partition = file->add ? json_object_get(file->add, "partitionValues")
                                        : document_keep(&arena, delta_partition_of(slice_of(file->path)));
    const struct parquet_value **stand_ins = delta_stand_ins(columns, partition, true, &arena);
    for (struct parquet_value *row; parquet_read_row(reader.rows, &row, err); text.len = 0) {
        if (!row)
            return buf_check(&file->picks, err) &&
                   (!erasure->searched || erasure->searched(erasure, file->size, err));
        SCOPED(arena_release) struct arena nodes = {0};
        row_stand_in(columns, stand_ins, row);
        row_to_json(columns, row, &text);
        const struct node *record =
            buf_check(&text, err) ? node_parse(&nodes, buf_slice(&text), 2 * ROW_MAX_JSON_DEPTH, err) : NULL;
        if (!record || !may_go_on(run, err))
            break;
        count_row(file, erasure->picks(erasure, record));
    }
    return false;
}

/* Searching for what is old. */

static bool has_expired(struct delta_expiry *expiry, int64_t time_ms)
{
    return time_ms < expiry->before_ms && !(expiry->is_spared && expiry->is_spared(expiry, time_ms));
}

static bool statistics_rule_out(const struct run *run, const struct finding *file, bool is_old)
{
    json_auto_t *statistics = json_loads(document_string(file->add, "stats"), 0, NULL);
    const char *earliest = document_string(json_object_get(statistics, "minValues"), ARRIVAL_COLUMN);
    int64_t earliest_ms;
    if (is_old || !statistics)
        return false;
    if (!*earliest) /* we give bounds whenever there are values */
        return delta_is_merged(file->path);
    return time_parse(slice_of(earliest), &earliest_ms) && earliest_ms >= run->expiry->before_ms;
}

static bool search_arrivals(struct run *run, struct finding *file, struct error *err)
{
    static const struct parquet_field arrival = {ARRIVAL_COLUMN, PARQUET_TIMESTAMP},
                                      only_arrival = {NULL, PARQUET_STRUCT, &arrival, 1};
    struct uuid id;
    bool is_old = has_expired(run->expiry, delta_arrival_ms(&run->snapshot, file->path, file->written_ms));
    bool has_one_time = delta_arrival_index(run->snapshot.columns) < 0 ||
                        (delta_id_of(file->path, &id) &&
                         ((is_old && !run->expiry->is_spared) || !delta_is_merged(file->path)));
    if (has_one_time ? !is_old : statistics_rule_out(run, file, is_old))
        return true;
    SCOPED(data_reader_release)
    struct data_reader reader = {run->table->log.store, file->key, .is_sparse = true};
    if (!data_reader_open(&reader, file->size, has_one_time ? NULL : &only_arrival, err))
        return false;
    if (has_one_time) {
        file->rows = file->picked = parquet_reader_rows(reader.rows);
        return true;
    }
    for (struct parquet_value *row; parquet_read_row(reader.rows, &row, err);) {
        if (!row)
            return buf_check(&file->picks, err);
        count_row(file, row->items->present ? has_expired(run->expiry, row->items->integer / 1000) : is_old);
    }
    return false;
}

/* The latest version. */

static struct delta_change new_change(const struct run *run)
{
    return (struct delta_change){run->table, .columns = columns_ref(run->snapshot.columns),
                                 .adds = must_have(json_array()), .removes = must_have(json_array())};
}

static bool clear_file(struct run *run, struct delta_change *change, const struct delta_file *live,
                       uint64_t *rows, struct error *err)
{
    SCOPED(heap_release) char *key = must_printf("%s/%s", run->table->log.folder, live->path);
    json_auto_t *add = json_loads(live->add, JSON_ALLOW_NUL, NULL);
    SCOPED(finding_release) struct finding file = {live->path, key, (uint64_t)live->size, live->time_ms, add};
    if ((live->is_outside || !store_key_is_valid(live->path)) && !delta_check_readable(live, err))
        return false;
    if (!run->search(run, &file, err))
        return fail_within(err, "%s", basename(key));
    if (!file.picked) {
        set_add(run, &run->clean, live->path);
        return true;
    }
    *rows += file.picked;
    if (!snapshot_check(&run->snapshot, DELTA_DELETE, err))
        return false;
    if (file.picked == file.rows || run->removal->only_counts)
        return delta_drop_file(change, live, err);
    return delta_rewrite(change, &run->snapshot, &live, 1, buf_slice(&file.picks), err);
}

/* One commit's worth, from files[*next] on. */
static bool clear_some(struct run *run, const struct delta_file *const *files, size_t count, size_t *next,
                       struct error *err)
{
    SCOPED(delta_change_release) struct delta_change change = new_change(run);
    change.deletes_rows = true;
    uint64_t rows = 0;
    bool ok = true;
    for (; ok && *next < count && json_array_size(change.removes) < FILES_A_COMMIT &&
           json_array_size(change.adds) < REWRITES_A_COMMIT;
         ++*next)
        ok = map_get(&run->clean, slice_of(files[*next]->path)) ||
             (may_go_on(run, err) && clear_file(run, &change, files[*next], &rows, err));
    bool commits = rows && !run->removal->only_counts;
    ok = ok && (!commits || may_delete(run, err));
    if (!ok || (commits && !delta_commit_actions(&change, err))) {
        if (!ok || err->kind == ERROR_CONFLICT)
            delta_discard_rewrites(&change);
        return false;
    }
    run->removal->rows += rows;
    run->removal->files += json_array_size(change.removes);
    return true;
}

/* A file that another writer took away first has its rows in some other, so the search goes round again. */
static bool clear_latest(struct run *run, struct error *err)
{
    struct delta_removal before = *run->removal;
    for (int round = 1;; round++) {
        SCOPED(arena_release) struct arena arena = {0};
        size_t count, next = 0;
        const struct delta_file **files = snapshot_live_files(&run->snapshot, &arena, &count);
        bool ok = true;
        while (ok && next < count)
            ok = clear_some(run, files, count, &next, err);
        if (!ok && ((err->kind != ERROR_CONFLICT && err->kind != ERROR_NOT_FOUND) || round == MAX_ROUNDS))
            return false;
        if (!refresh_again(run, err))
            return false;
        if (ok)
            return true;
        if (run->removal->only_counts)
            *run->removal = before;
    }
}

/* The files of earlier versions, and those of none. */

static bool is_live(const struct run *run, const char *path)
{
    const struct delta_file *file = map_get(&run->snapshot.files, slice_of(path));
    return file && file->add;
}

static bool put_remainder(const struct run *run, const struct finding *file, const char *key,
                          struct error *err)
{
    SCOPED(buf_release) struct buf bytes = {0};
    SCOPED(data_reader_release) struct data_reader reader = {run->table->log.store, file->key};
    if (!data_reader_open(&reader, file->size, NULL, err))
        return false;
    struct parquet_writer_options options = {parquet_write_to_buf, &bytes};
    if ((options.metadata.value = parquet_reader_metadata(reader.rows, COLUMNS_FOOTER_KEY)).ptr)
        options.metadata.key = COLUMNS_FOOTER_KEY;
    SCOPED(parquet_writer_release)
    struct parquet_writer *writer = parquet_writer_new(parquet_reader_schema(reader.rows), &options);
    struct parquet_value *row;
    for (uint64_t number = 0; number < file->rows; number++)
        if (!parquet_read_row(reader.rows, &row, err) ||
            (row && !rows_include(buf_slice(&file->picks), number) && !parquet_write_row(writer, row, err)))
            return false;
    if (!parquet_writer_finish(writer, err))
        return false;
    struct put put = {key, {buf_slice(&bytes)}};
    return store_put(run->table->log.store, &put) || fail(err, put.error.kind, "%s", put.error.message);
}

/* Sees to it that a file which the log does not know will not be committed, unless it has been by now.
 * Another engine cannot be told so, and is given time. */
static bool disown(struct run *run, const struct finding *file, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct uuid id;
    if (!delta_id_of(file->path, &id)) {
        int64_t age_ms = MAX(clock_earliest_ms() - file->written_ms, 0);
        for (int64_t end_ms = clock_steady_ms() + OVERWRITE_WINDOW_MS - age_ms;;) {
            if (!may_go_on(run, err) || !refresh_again(run, err))
                return false;
            if (clock_steady_ms() >= end_ms || map_get(&run->snapshot.files, slice_of(file->path)))
                return true;
            latch_wait_for(run->removal->stop ?: &(struct latch){0}, POLL_MS);
        }
    }
    id = delta_remainder_id(&id);
    const char *remainder = delta_sibling(file->key, &id, &arena);
    SCOPED(delta_change_release) struct delta_change change = new_change(run);
    change.app_id = delta_void_app_id(file->path, &arena);
    if ((file->picked < file->rows && !put_remainder(run, file, remainder, err)) ||
        !delta_commit_actions(&change, err) || !refresh_again(run, err))
        return false;
    return !is_live(run, file->path) || store_remove(run->table->log.store, remainder, err);
}

static bool consider(void *context, const struct store_entry *entry, struct error *err)
{
    struct run *run = context;
    const char *path = entry->key + strlen(run->table->log.folder) + 1;
    if (slice_starts_with(slice_of(path), SLICE("_delta_log/")) ||
        !slice_ends_with(slice_of(path), SLICE(".parquet")))
        return true;
    set_add(run, &run->present, path);
    if (map_get(&run->clean, slice_of(path)) || is_live(run, path))
        return true;
    const struct delta_file *known = map_get(&run->snapshot.files, slice_of(path));
    if (run->expiry &&
        (known ? known->time_ms : entry->modified_ms) > clock_earliest_ms() - run->expiry->grace_ms)
        return true;
    SCOPED(finding_release) struct finding file = {path, entry->key, entry->size, entry->modified_ms};
    if (!may_go_on(run, err))
        return false;
    if (!run->search(run, &file, err)) {
        if (err->kind != ERROR_INVALID)
            return err->kind == ERROR_NOT_FOUND || fail_within(err, "%s", basename(path));
        file.rows = file.picked = run->erasure != NULL; /* what a writer left half done may hold anyone */
    }
    if (file.picked && !known && !run->removal->only_counts && !disown(run, &file, err))
        return false;
    if (file.picked && !is_live(run, path))
        set_add(run, &run->doomed, path);
    return true;
}

static bool delete_doomed(struct run *run, struct error *err)
{
    const struct delta_log *log = &run->table->log;
    MAP_EACH (path, &run->doomed) {
        SCOPED(heap_release) char *key = must_printf("%s/%s", log->folder, path->key.ptr);
        const char *name = basename(key);
        SCOPED(heap_release) char *checksum = must_printf("%.*s.%s.crc", (int)(name - key), key, name);
        struct uuid id;
        if (!may_delete(run, err) || (!delta_id_of(key, &id) && !store_remove(log->store, checksum, err)) ||
            !store_remove(log->store, key, err))
            return false;
        store_prune_folders(log->store, key, log->folder);
        run->removal->old_files++;
    }
    return true;
}

static bool add_arrival_column(struct run *run, struct error *err)
{
    if (delta_column_index(run->snapshot.columns, ARRIVAL_COLUMN) >= 0)
        return true;
    SCOPED(delta_change_release) struct delta_change change = new_change(run);
    change.columns = delta_with_column(change.columns, ARRIVAL_COLUMN, PARQUET_TIMESTAMP);
    return delta_commit_actions(&change, err) && refresh_again(run, err);
}

/* Commits that were overwritten are made again first, so that their files are not taken for orphans. */
static bool remove_rows(struct run *run, struct error *err)
{
    struct delta_table *table = run->table;
    bool only_counts = run->removal->only_counts;
    run->snapshot = SNAPSHOT_EMPTY;
    if ((!only_counts && !delta_verify_commits(table, true, err)) || !refresh(run, err))
        return false;
    if (run->snapshot.version < 0)
        return true;
    if ((!only_counts && !run->erasure && !add_arrival_column(run, err)) || !clear_latest(run, err) ||
        !store_walk(table->log.store, table->log.folder, consider, run, err))
        return false;
    if (only_counts) {
        run->removal->old_files += run->doomed.count;
        return true;
    }
    return (!run->erasure ||
            delta_scrub_log(table, &run->snapshot, &run->doomed, &run->present, run->erasure, err)) &&
           delete_doomed(run, err);
}

bool delta_erase(struct delta_table *table, struct delta_erasure *erasure, struct error *err)
{
    SCOPED(run_release) struct run run = {table, &erasure->removal, search_records, erasure};
    return remove_rows(&run, err) || fail_within(err, "%s", table->log.folder);
}

bool delta_expire(struct delta_table *table, struct delta_expiry *expiry, struct error *err)
{
    SCOPED(run_release) struct run run = {table, &expiry->removal, search_arrivals, .expiry = expiry};
    return remove_rows(&run, err) || fail_within(err, "%s", table->log.folder);
}

bool delta_forget_erased(struct delta_table *table, struct error *err)
{
    return delta_verify_commits(table, true, err);
}
