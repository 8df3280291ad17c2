/* Records go in batches. Before each is delivered, a plan that says what it holds is put in the target's
 * store under the next number, which only one run can do. A plan is thus known to be delivered once it has a
 * successor, and a run begins by delivering the last one again, under the same id. It ends with an empty
 * plan. */
#include "lib/convert/convert.h"

#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/buffer/buffer.h"
#include "lib/config/document.h"
#include "lib/sink/delta.h"
#include "lib/sink/files.h"
#include "lib/sink/landed.h"
#include "lib/sink/layout.h"
#include "lib/table/rows.h"

enum { PLAN_FORMAT = 1, BATCH_BYTES = 32 << 20 };

/* For {client}, where the old folders do not tell. */
#define UNKNOWN_CLIENT "unknown"

/* The records of one file that a batch holds. */
struct span {
    const char *name; /* within the table's folder */
    json_int_t first, end;
    int is_last;
};

struct batch {
    struct arena arena;
    struct parcel parcel;
    struct buf lines;
    json_t *spans;
    bool keeps_id; /* it is one whole file */
};

/* How far the plans of earlier runs reach into a file. */
struct progress {
    json_int_t records;
    bool is_done;
};

struct run {
    struct conversion *conversion;
    struct arena arena;
    const char *source_folder, *plan_folder;
    struct map progress; /* by the file's name */
    int64_t next_plan;
    bool needs_end; /* the last plan is not empty */
    uint64_t files_listed, files_seen;

    /* What the target holds. The maps are sets. */
    struct map held, planned; /* ids: of its files or parts, and of the plans */
    struct map pulled;        /* the times of the held ids that no plan has, which are buckets' starts */
    int64_t others_since_ms;  /* the earliest of those, or of what waits in its buffer */
    bool has_unnamed;         /* a file whose name does not tell its records, as after a compaction */
    json_int_t unplanned;     /* records counted in it, less those planned */
    int64_t newest_ms;        /* of the source's files that are yet to be converted */
    struct consumer parts;

    struct batch batch;
    struct landed_reader landed;
    struct span span; /* being read */
};

static void batch_release(struct batch *batch)
{
    arena_release(&batch->arena);
    buf_release(&batch->lines);
    json_decref(batch->spans);
    *batch = (struct batch){0};
}

static void run_release(struct run *run)
{
    batch_release(&run->batch);
    map_release(&run->progress);
    map_release(&run->held);
    map_release(&run->planned);
    map_release(&run->pulled);
    arena_release(&run->arena);
}

static void set_add(struct run *run, struct map *set, struct slice key)
{
    if (!map_get(set, key))
        map_put(set, slice_of(arena_text(&run->arena, key)), run);
}

static bool read_id(struct slice text, struct uuid *id)
{
    return uuid_parse(text, id) && uuid_has_time(id);
}

static void wake(struct delivery *delivery)
{
    latch_set(delivery->context);
}

/* Records of a version that is gone get the current one's columns. */
static enum outcome deliver(struct run *run, struct error *err)
{
    const struct table *table = run->conversion->table;
    struct batch *batch = &run->batch;
    struct parcel *parcel = &batch->parcel;
    const struct table_version *version = table_version(table, parcel->version, err);
    if (!version && err->kind == ERROR_NOT_FOUND)
        version = table_version(table, NULL, err);
    SCOPED(columns_release)
    struct columns *columns = version ? columns_from_schema(version->schema, &table->columns, err) : NULL;
    if (!columns || !buf_check(&batch->lines, err))
        return OUTCOME_RETRY;
    parcel->table = table->name;
    parcel->schema = version->schema;
    parcel->columns = columns;
    /* Only so does a Delta table note the part that its rows came in. */
    parcel->replace = run->conversion->pull_client && run->conversion->to->delta;
    parcel->content.bytes = buf_slice(&batch->lines);

    struct sink *sink = sink_direct(run->conversion->to);
    struct latch done = {0};
    struct delivery delivery = {parcel, &batch->arena, wake, &done};
    sink->driver->submit(sink, &delivery);
    latch_wait(&done);
    if (delivery.outcome == OUTCOME_STORED)
        run->conversion->records += parcel->records;
    *err = delivery.error;
    return delivery.outcome;
}

static const char *plan_folder_of(struct sink *to, const char *table, struct arena *arena)
{
    return arena_printf(arena, "_converted/%s", files_table_folder(to, ZONE_INCOMING, table, arena));
}

static const char *plan_key(const struct run *run, int64_t number, struct arena *arena)
{
    return arena_printf(arena, "%s/%010lld.plan", run->plan_folder, (long long)number);
}

/* Takes the reference. */
static bool put_plan(struct run *run, json_t *plan, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    json_object_set_new(must_have(plan), "format", json_integer(PLAN_FORMAT));
    SCOPED(heap_release) char *text = must_have(json_dumps(plan, JSON_COMPACT));
    json_decref(plan);
    struct put put = {.key = plan_key(run, run->next_plan++, &arena), .content.bytes = slice_of(text)};
    if (!store_put(run->conversion->to->store, &put))
        *err = put.error;
    else if (put.result == PUT_EXISTED)
        error_set(err, ERROR_CONFLICT, "another run is converting this table; try again when it has ended");
    return put.result == PUT_CREATED;
}

/* The refusal of a first try means that nothing was stored, so its plan goes, and the file can be mended. */
static bool deliver_planned(struct run *run, struct error *err)
{
    enum outcome outcome = run->batch.parcel.records ? deliver(run, err) : OUTCOME_STORED;
    if (outcome == OUTCOME_REFUSED && !run->batch.parcel.is_repeat)
        store_remove(run->conversion->to->store, plan_key(run, run->next_plan - 1, &run->batch.arena),
                     &(struct error){0});
    run->needs_end = true;
    return (outcome != OUTCOME_REFUSED && outcome != OUTCOME_RETRY) ||
           fail_within(err, "the sink %s", run->conversion->to->name);
}

/* The batch is then empty, and still bound for the same folder. */
static bool ship(struct run *run, struct error *err)
{
    struct batch *batch = &run->batch;
    struct parcel *parcel = &batch->parcel;
    if (!json_array_size(batch->spans))
        return true;
    if (!batch->keeps_id)
        parcel->origin.id = uuid_new(parcel->origin.time_ms);
    json_t *plan = json_pack("{s:s, s:I, s:o, s:o, s:o, s:O}", "id", parcel->origin.id.text, "time_ms",
                             (json_int_t)parcel->origin.time_ms, "client",
                             document_text(parcel->origin.client), "version", document_text(parcel->version),
                             "folder", document_text(parcel->folder), "files", batch->spans);
    if (!put_plan(run, plan, err) || !deliver_planned(run, err))
        return false;
    json_array_clear(batch->spans);
    batch->lines.len = parcel->records = 0;
    return true;
}

static bool end_span(struct run *run, bool is_last, struct error *err)
{
    struct span *span = &run->span;
    json_t *json = json_pack("[s, I, I, b]", span->name, span->first, span->end, is_last);
    span->first = span->end;
    return json_array_append_new(run->batch.spans, json) == 0 ||
           fail(err, ERROR_INVALID, "a file's name is not UTF-8");
}

static bool read_span(const json_t *json, struct span *span)
{
    return json_unpack((json_t *)json, "[s, I, I, b]", &span->name, &span->first, &span->end,
                       &span->is_last) == 0;
}

static void add_record(struct batch *batch, const struct record *record)
{
    buf_add(&batch->lines, record->compact);
    buf_add_char(&batch->lines, '\n');
    batch->parcel.records++;
}

static bool take_new(struct landed_reader *landed, const struct record *record, struct error *err)
{
    struct run *run = CONTAINER_OF(landed, struct run, landed);
    struct batch *batch = &run->batch;
    if ((json_int_t)record->index < run->span.first)
        return true;
    bool is_full = batch->lines.len && batch->lines.len + record->compact.len >= BATCH_BYTES;
    if (is_full && !batch->keeps_id && !(end_span(run, false, err) && ship(run, err)))
        return false;
    add_record(batch, record);
    run->span.end++;
    return true;
}

static bool take_planned(struct landed_reader *landed, const struct record *record, struct error *err)
{
    (void)err;
    struct run *run = CONTAINER_OF(landed, struct run, landed);
    if ((json_int_t)record->index >= run->span.first && (json_int_t)record->index < run->span.end)
        add_record(&run->batch, record);
    return true;
}

static bool fail_as_damaged(const struct run *run, int64_t number, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    return fail(err, ERROR_INVALID, "%s is damaged", plan_key(run, number, &arena));
}

static bool deliver_again(struct run *run, json_t *plan, struct error *err)
{
    const json_t *spans = json_object_get(plan, "files");
    if (!json_array_size(spans))
        return true;
    struct parcel *parcel = &run->batch.parcel;
    const char *id;
    json_int_t time_ms, records = 0;
    if (json_unpack(plan, "{s:s, s:I, s:s, s:s, s:s}", "id", &id, "time_ms", &time_ms, "client",
                    &parcel->origin.client, "version", &parcel->version, "folder", &parcel->folder) != 0 ||
        !uuid_parse(slice_of(id), &parcel->origin.id))
        return fail_as_damaged(run, run->next_plan - 1, err);
    parcel->origin.time_ms = time_ms;
    run->needs_end = true;
    if (map_get(&run->held, slice_of(id))) /* and a pull may have replaced it since */
        return true;
    parcel->is_repeat = true;
    run->landed.take = take_planned;
    for (size_t i = 0; read_span(json_array_get(spans, i), &run->span); i++) {
        const char *key = arena_printf(&run->batch.arena, "%s/%s", run->source_folder, run->span.name);
        if (!landed_read_file(&run->landed, run->conversion->from->store, key, err))
            return fail_within(err, "an earlier run was cut short, and its files are needed to finish it");
        if ((json_int_t)parcel->records != (records += run->span.end - run->span.first))
            return fail(err, ERROR_INVALID, "%s has lost records since an earlier run began to convert it",
                        key);
    }
    bool ok = deliver_planned(run, err);
    batch_release(&run->batch);
    return ok;
}

static bool note_plan(struct run *run, const json_t *plan, struct error *err)
{
    json_int_t format = json_integer_value(json_object_get(plan, "format"));
    const json_t *spans = json_object_get(plan, "files");
    if (format > PLAN_FORMAT)
        return fail(err, ERROR_UNSUPPORTED,
                    "%s has plans of format version %lld, and this release reads up to %d", run->plan_folder,
                    format, PLAN_FORMAT);
    if (!format || !json_is_array(spans))
        return fail_as_damaged(run, run->next_plan, err);
    set_add(run, &run->planned, slice_of(document_string(plan, "id")));
    for (size_t i = 0; i < json_array_size(spans); i++) {
        struct span span;
        if (!read_span(json_array_get(spans, i), &span))
            return fail_as_damaged(run, run->next_plan, err);
        run->unplanned -= span.end - span.first;
        struct progress *progress = arena_alloc(&run->arena, sizeof *progress);
        *progress = (struct progress){span.end, span.is_last};
        map_put(&run->progress, slice_of(arena_text(&run->arena, slice_of(span.name))), progress);
    }
    return true;
}

static bool resume(struct run *run, struct error *err)
{
    json_auto_t *last = NULL;
    for (;; run->next_plan++) {
        SCOPED(arena_release) struct arena arena = {0};
        SCOPED(buf_release) struct buf text = {0};
        if (!store_read(run->conversion->to->store, plan_key(run, run->next_plan, &arena),
                        (struct byte_range){0}, &text, err))
            return err->kind == ERROR_NOT_FOUND && deliver_again(run, last, err);
        json_decref(last);
        last = json_loadb(buf_slice(&text).ptr, text.len, 0, NULL);
        if (!note_plan(run, last, err))
            return false;
    }
}

static bool holds_json(const char *key)
{
    const struct file_format *format = file_format_of(key);
    return format && !format->is_typed;
}

/* What a file's name and folders tell of it. Its id is empty unless Landfall named it. */
static bool describe(const struct run *run, const char *key, struct parcel *parcel, struct arena *arena,
                     struct error *err)
{
    const struct conversion *conversion = run->conversion;
    const char *base = strrchr(key, '/') + 1;
    *parcel = (struct parcel){.origin.client = conversion->pull_client ?: UNKNOWN_CLIENT,
                              .table = conversion->table->name,
                              .version = CURRENT_VERSION};
    bool has_date = layout_read_folder(files_layout(conversion->from),
                                       (struct slice){key, (size_t)(base - 1 - key)}, parcel, arena);
    struct uuid id;
    struct store_entry entry;
    if (read_id((struct slice){base, strcspn(base, ".")}, &id)) {
        parcel->origin.id = id;
        parcel->origin.time_ms = uuid_time_ms(&id);
    } else if (!has_date) {
        if (!store_stat(conversion->from->store, key, &entry, err))
            return false;
        parcel->origin.time_ms = entry.modified_ms;
    }
    parcel->folder = files_folder(conversion->to, parcel, arena);
    return true;
}

/* Records expire by the time in their file's name. So a batch has its latest, and keeps to one day. */
static bool aim_batch(struct run *run, const struct parcel *file, struct error *err)
{
    struct batch *batch = &run->batch;
    bool keeps_id = run->conversion->pull_client && file->origin.id.text[0];
    if (batch->spans && !keeps_id && !batch->keeps_id && strcmp(batch->parcel.folder, file->folder) == 0 &&
        strcmp(batch->parcel.version, file->version) == 0 &&
        batch->parcel.origin.time_ms / DAY_MS == file->origin.time_ms / DAY_MS) {
        batch->parcel.origin.time_ms = MAX(batch->parcel.origin.time_ms, file->origin.time_ms);
        return true;
    }
    if (!ship(run, err))
        return false;
    batch_release(batch);
    *batch =
        (struct batch){.parcel.origin = file->origin, .spans = must_have(json_array()), .keeps_id = keeps_id};
    batch->parcel.origin.client = arena_text(&batch->arena, slice_of(file->origin.client));
    batch->parcel.version = arena_text(&batch->arena, slice_of(file->version));
    batch->parcel.folder = arena_text(&batch->arena, slice_of(file->folder));
    batch->parcel.is_repeat = keeps_id; /* the job may have put this part there itself */
    return true;
}

static bool convert_file(void *context, const struct store_entry *entry, struct error *err)
{
    struct run *run = context;
    struct conversion *conversion = run->conversion;
    if (!holds_json(entry->key))
        return true;
    conversion->show_progress(run->files_seen++, run->files_listed);
    const char *name = entry->key + strlen(run->source_folder) + 1;
    const struct progress *progress = map_get(&run->progress, slice_of(name)) ?: &(struct progress){0};
    if (progress->is_done) {
        conversion->files_before++;
        return true;
    }
    SCOPED(arena_release) struct arena arena = {0};
    struct parcel file;
    if (!describe(run, entry->key, &file, &arena, err))
        return false;
    if (file.origin.time_ms >= conversion->until_ms)
        return true;
    bool is_part = conversion->pull_client && file.origin.id.text[0];
    bool is_stale = is_part && map_get(&run->pulled, slice_of(time_format_ms(file.origin.time_ms).text));
    if (is_part && !is_stale &&
        !conversion->find_empty(conversion->context, file.origin.time_ms, &is_stale, err))
        return false;
    if (is_stale) {
        conversion->files_pulled++;
        return true;
    }
    run->span = (struct span){name, progress->records, progress->records};
    run->landed.take = take_new;
    conversion->files++;
    return aim_batch(run, &file, err) &&
           landed_read_file(&run->landed, conversion->from->store, entry->key, err) &&
           end_span(run, true, err);
}

static bool count_file(void *context, const struct store_entry *entry, struct error *err)
{
    struct run *run = context;
    struct sink *to = run->conversion->to;
    run->conversion->files_skipped += !holds_json(entry->key);
    if (!holds_json(entry->key) || run->files_listed++)
        return true;
    /* Two sinks may be one folder under two names. */
    const char *twin = arena_printf(
        &run->arena, "%s%s", files_table_folder(to, ZONE_INCOMING, run->conversion->table->name, &run->arena),
        entry->key + strlen(run->source_folder));
    if (store_stat(to->store, twin, &(struct store_entry){0}, err))
        return fail(err, ERROR_CONFIG,
                    "the sink %s has %s itself, so its table would hold those records twice. Convert into "
                    "another folder",
                    to->name, twin);
    return err->kind == ERROR_NOT_FOUND;
}

static bool note_part(struct consumer *parts, struct slice id, struct error *err)
{
    (void)err;
    struct run *run = CONTAINER_OF(parts, struct run, parts);
    set_add(run, &run->held, id);
    return true;
}

static bool note_held(void *context, const struct store_entry *entry, struct error *err)
{
    (void)err;
    struct run *run = context;
    if (!file_format_of(entry->key) || holds_json(entry->key))
        return true;
    const char *name = strrchr(entry->key, '/') + 1;
    if (slice_starts_with(slice_of(name), SLICE("part-")))
        name += strlen("part-");
    struct uuid id;
    if (read_id((struct slice){name, strcspn(name, ".")}, &id))
        set_add(run, &run->held, slice_of(id.text));
    else
        run->has_unnamed = true;
    return true;
}

static bool survey_target(struct run *run, struct error *err)
{
    struct sink *to = run->conversion->to;
    const char *table = run->conversion->table->name;
    SCOPED(arena_release) struct arena arena = {0};
    /* Its buffer first, so that what moves on meanwhile is not missed. */
    if (to->wrapped && !buffer_first_arrival(to, table, &run->others_since_ms, err))
        return false;
    if (!to->delta)
        return store_walk_keys(to->store, files_table_folder(to, ZONE_INCOMING, table, &arena), note_held,
                               run, err);
    struct delta_view view;
    bool ok = delta_view(sink_delta_table(to, table), &arena, &view, err);
    for (size_t i = 0; ok && i < view.count; i++)
        ok = run->conversion->pull_client ? delta_read_parts(&view, &view.files[i], &run->parts, err)
                                          : note_held(run, &view.files[i].entry, err);
    return ok;
}

static void find_others(struct run *run)
{
    MAP_EACH (entry, &run->held) {
        struct uuid id;
        if (map_get(&run->planned, entry->key) || !read_id(entry->key, &id))
            continue;
        int64_t time_ms = uuid_time_ms(&id);
        if (run->conversion->pull_client)
            set_add(run, &run->pulled, slice_of(time_format_ms(time_ms).text));
        if (time_ms < run->others_since_ms)
            run->others_since_ms = time_ms;
    }
}

static bool find_newest(void *context, const struct store_entry *entry, struct error *err)
{
    struct run *run = context;
    const struct progress *progress =
        map_get(&run->progress, slice_of(entry->key + strlen(run->source_folder) + 1));
    if (!holds_json(entry->key) || (progress && progress->is_done))
        return true;
    SCOPED(arena_release) struct arena arena = {0};
    struct parcel file;
    if (!describe(run, entry->key, &file, &arena, err))
        return false;
    if (file.origin.time_ms > run->newest_ms)
        run->newest_ms = file.origin.time_ms;
    return true;
}

static bool count_record(struct landed_reader *landed, const struct record *record, struct error *err)
{
    (void)record, (void)err;
    CONTAINER_OF(landed, struct run, landed)->unplanned++;
    return true;
}

/* Records that reached the target by themselves may be in the source too, unless all its files are older. */
static bool check_overlap(struct run *run, struct error *err)
{
    const struct conversion *conversion = run->conversion;
    if (conversion->until_ms != INT64_MAX || conversion->pull_client ||
        (run->others_since_ms == INT64_MAX && !run->has_unnamed))
        return true;
    if (!store_walk_keys(conversion->from->store, run->source_folder, find_newest, run, err))
        return false;
    if (run->newest_ms == INT64_MIN)
        return true;
    if (run->has_unnamed) {
        run->landed.take = count_record;
        if (!landed_read_table(&run->landed, conversion->to, conversion->table->name, err))
            return false;
        if (run->unplanned > 0)
            return fail(
                err, ERROR_CONFIG,
                "the sink %s has records that no conversion wrote, and its files do not tell since when. "
                "Give --until the time at which the table began to land there, or --until %s if it never "
                "landed in both sinks",
                conversion->to->name, time_format_ms(run->newest_ms + 1).text);
    }
    return run->newest_ms < run->others_since_ms ||
           fail(err, ERROR_CONFIG,
                "the sink %s has records that no conversion wrote, and newer files of %s may hold them too. "
                "Give --until %s, when they began, or a later time if the table never landed in both sinks",
                conversion->to->name, conversion->from->name, time_format_ms(run->others_since_ms).text);
}

bool convert_run(struct conversion *conversion, struct error *err)
{
    SCOPED(run_release)
    struct run run = {conversion, .others_since_ms = INT64_MAX, .newest_ms = INT64_MIN, .parts = {note_part},
                      .landed.max_depth = ROW_MAX_JSON_DEPTH};
    const char *table = conversion->table->name;
    run.source_folder = files_table_folder(conversion->from, ZONE_INCOMING, table, &run.arena);
    run.plan_folder = plan_folder_of(conversion->to, table, &run.arena);
    struct store *source = conversion->from->store;
    if (!store_walk_keys(source, run.source_folder, count_file, &run, err) || !survey_target(&run, err) ||
        !resume(&run, err))
        return false;
    find_others(&run);
    return check_overlap(&run, err) && store_walk_keys(source, run.source_folder, convert_file, &run, err) &&
           ship(&run, err) && (!run.needs_end || put_plan(&run, json_pack("{s:[]}", "files"), err));
}

static bool count_plan(void *run, const struct store_entry *entry, struct error *err)
{
    (void)err;
    ((struct run *)run)->next_plan += slice_ends_with(slice_of(entry->key), SLICE(".plan"));
    return true;
}

bool convert_look(struct sink *to, const char *table, struct conversion_state *out, struct error *err)
{
    SCOPED(run_release) struct run run = {0};
    SCOPED(buf_release) struct buf text = {0};
    run.plan_folder = plan_folder_of(to, table, &run.arena);
    if (!store_walk_keys(to->store, run.plan_folder, count_plan, &run, err) ||
        (run.next_plan && !store_read(to->store, plan_key(&run, run.next_plan - 1, &run.arena),
                                      (struct byte_range){0}, &text, err)))
        return false;
    json_auto_t *last = json_loadb(buf_slice(&text).ptr, text.len, 0, NULL);
    *out = (struct conversion_state){run.next_plan, json_array_size(json_object_get(last, "files")) > 0};
    return true;
}
