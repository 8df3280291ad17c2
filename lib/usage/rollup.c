/* Adds event files to the totals. A file's name is committed together with what it adds, so no file counts
 * twice, and one that is not yet named counts whenever it turns up. */
#include "lib/usage/private.h"

#include "lib/base/log.h"
#include "lib/base/name.h"
#include "lib/sink/landed.h"

/* These bound the memory, and the work that an interruption wastes. */
enum {
    BATCH_MAX_FILES = 1000,
    BATCH_MAX_BYTES = 256 << 20,
    BATCH_MAX_TALLIES = 100000,
};

struct tally {
    const char *table, *client;
    int64_t day_ms;
    int64_t uploads, records, bytes, rejected, refused, downloads, last_delivery_ms;
};

/* What has been read and not yet committed. */
struct batch {
    struct arena arena;
    struct map tallies, files;
    uint64_t bytes;
};

struct rollup {
    struct usage *usage;
    struct db *db;
    struct db_rows is_counted;
    struct consumer lines;
    struct batch batch;
    struct buf tally_key;
    size_t bad_lines; /* in the file being read */
    bool met_later_format;
    struct error later_format;
};

static void batch_release(struct batch *batch)
{
    map_release(&batch->tallies);
    map_release(&batch->files);
    arena_release(&batch->arena);
    *batch = (struct batch){0};
}

static struct tally *find_tally(struct rollup *rollup, struct slice table, struct slice client,
                                int64_t day_ms)
{
    struct buf *key = &rollup->tally_key;
    key->len = 0;
    buf_add(key, (struct slice){(const char *)&day_ms, sizeof day_ms});
    buf_add(key, table);
    buf_add_char(key, '/');
    buf_add(key, client);
    must_have(key->failed ? NULL : key);

    struct batch *batch = &rollup->batch;
    struct tally *tally = map_get(&batch->tallies, buf_slice(key));
    if (!tally) {
        tally = arena_alloc(&batch->arena, sizeof *tally);
        *tally = (struct tally){arena_text(&batch->arena, table), arena_text(&batch->arena, client), day_ms};
        map_put(&batch->tallies, (struct slice){arena_text(&batch->arena, buf_slice(key)), key->len}, tally);
    }
    return tally;
}

static struct slice member_text(const struct node *object, struct slice key)
{
    const struct node *member = node_member(object, key);
    return member && member->type < NODE_ARRAY ? node_text(member) : SLICE("");
}

static bool read_count(const struct node *object, struct slice key, size_t *out)
{
    int64_t count;
    if (!slice_to_int(member_text(object, key), &count) || count < 0 || count > INT64_C(1) << 40)
        return false;
    *out = (size_t)count;
    return true;
}

/* `count` if the name is none of these. */
static unsigned index_of(struct slice name, const char *const *names, unsigned count)
{
    unsigned i = 0;
    while (i < count && !slice_equal(name, slice_of(names[i])))
        i++;
    return i;
}

/* All but the id and the names. */
static bool read_event(const struct node *line, struct usage_event *event)
{
    unsigned action = index_of(member_text(line, SLICE("action")), usage_action_names, USAGE_ACTIONS);
    unsigned outcome = index_of(member_text(line, SLICE("outcome")), usage_outcome_names, USAGE_OUTCOMES);
    *event = (struct usage_event){.action = action, .outcome = outcome};
    return action < USAGE_ACTIONS && outcome < USAGE_OUTCOMES &&
           time_parse(member_text(line, SLICE("time")), &event->time_ms) &&
           read_count(line, SLICE("records"), &event->records) &&
           read_count(line, SLICE("bytes"), &event->bytes);
}

static bool count_line(struct rollup *rollup, const struct node *line)
{
    struct usage_event event;
    struct slice table = member_text(line, SLICE("table")), client = member_text(line, SLICE("client"));
    if (!read_event(line, &event) || !name_is_valid(table))
        return false;
    bool landed = usage_landed_data(&event);
    bool downloaded = event.action == USAGE_DOWNLOAD && event.outcome == USAGE_OK;
    /* A replay that is refused again was counted the first time. */
    bool rejected =
        event.action != USAGE_REPLAY && (event.outcome == USAGE_UNREADABLE || event.outcome == USAGE_INVALID);
    if (!landed && !downloaded && !rejected)
        return true;

    struct tally *tally = find_tally(rollup, table, client, event.time_ms - event.time_ms % DAY_MS);
    tally->rejected += rejected;
    if (event.action != USAGE_REPLAY && read_count(line, SLICE("refused"), &event.refused))
        tally->refused += (int64_t)event.refused;
    tally->downloads += downloaded;
    if (landed) {
        tally->uploads++;
        tally->records += (int64_t)event.records;
        tally->bytes += (int64_t)event.bytes;
    }
    if (usage_is_delivery(&event) && event.time_ms > tally->last_delivery_ms)
        tally->last_delivery_ms = event.time_ms;
    return true;
}

static bool count_lines(struct consumer *consumer, struct slice lines, struct error *err)
{
    struct rollup *rollup = CONTAINER_OF(consumer, struct rollup, lines);
    if (latch_is_set(&rollup->usage->stopping))
        return fail(err, ERROR_BUSY, "the server is stopping");
    SCOPED(reader_release)
    struct reader *reader = reader_open(lines, &(struct reader_options){.max_depth = 8, .by_lines = true});
    struct record record;
    struct error why;
    enum read_result result;
    while ((result = reader_next(reader, &record, &why)) == READ_RECORD || result == READ_BAD_LINE)
        rollup->bad_lines += result == READ_BAD_LINE || !count_line(rollup, record.root);
    rollup->bad_lines += result == READ_FAILED;
    rollup->batch.bytes += lines.len;
    return true;
}

static bool count_file(struct rollup *rollup, const struct file_format *format, const char *key,
                       struct error *err)
{
    struct stored_file file = stored_file_at(rollup->usage->store, key);
    rollup->bad_lines = 0;
    if (!format->read(&file.source, &rollup->lines, err)) {
        if (err->kind != ERROR_INVALID)
            return fail_within(err, "%s", key);
        /* One damaged file must not hold up the figures for ever. */
        log_event(LOG_WARNING, "usage_file_skipped", LOG_TEXT("file", key),
                  LOG_TEXT("message", err->message));
    }
    if (rollup->bad_lines)
        log_event(LOG_WARNING, "usage_lines_skipped", LOG_TEXT("file", key),
                  LOG_NUMBER("lines", rollup->bad_lines), LOG_TEXT("message", "these are not usage events"));
    return true;
}

static bool save_files(struct db *db, const struct batch *batch, struct error *err)
{
    size_t position = 0;
    for (const struct map_entry *entry; (entry = map_next(&batch->files, &position));)
        if (!db_run(db, "INSERT INTO files VALUES (?)", DB_ARGS(DB_TEXT(entry->value)), err))
            return false;
    return true;
}

static bool save_tallies(struct db *db, const struct batch *batch, struct error *err)
{
    static const char add[] =
        "INSERT INTO totals VALUES (?, date(?, 'unixepoch'), ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE "
        "SET "
        "uploads = uploads + excluded.uploads, records = records + excluded.records, "
        "bytes = bytes + excluded.bytes, rejected = rejected + excluded.rejected, "
        "downloads = downloads + excluded.downloads, refused = refused + excluded.refused, "
        "last_delivery_ms = max(last_delivery_ms, excluded.last_delivery_ms)";
    SCOPED(db_rows_release) struct db_rows rows = db_query(db, add, NULL);
    size_t position = 0;
    for (const struct map_entry *entry; (entry = map_next(&batch->tallies, &position));) {
        const struct tally *tally = entry->value;
        db_rebind(&rows, DB_ARGS(DB_TEXT(tally->table), DB_INT(tally->day_ms / SECOND_MS),
                                 DB_TEXT(tally->client), DB_INT(tally->uploads), DB_INT(tally->records),
                                 DB_INT(tally->bytes), DB_INT(tally->rejected), DB_INT(tally->downloads),
                                 DB_INT(tally->last_delivery_ms), DB_INT(tally->refused)));
        db_next(&rows);
        if (!db_rows_check(&rows, err))
            return false;
    }
    return true;
}

/* `as_of_ms` is 0 until the last batch. */
static bool commit(struct rollup *rollup, int64_t as_of_ms, struct error *err)
{
    struct db *db = rollup->db;
    bool ok = db_begin(db, err) && save_files(db, &rollup->batch, err) &&
              save_tallies(db, &rollup->batch, err) &&
              (!as_of_ms || db_run(db, "UPDATE progress SET updated_ms = ?", DB_ARGS(DB_INT(as_of_ms)), err));
    batch_release(&rollup->batch);
    return db_end(db, ok, err);
}

static bool visit(void *context, const struct store_entry *file, struct error *err)
{
    struct rollup *rollup = context;
    struct batch *batch = &rollup->batch;
    if (latch_is_set(&rollup->usage->stopping))
        return fail(err, ERROR_BUSY, "the server is stopping");
    const struct file_format *format = file_format_of(file->key);
    if (format != &jsonl_format && format != &parquet_format)
        return true;

    /* Without its folders, so that moving the events elsewhere does not count them again, and with one
     * suffix, since a file that was sent twice may have landed in both forms. */
    const char *base = strrchr(file->key, '/') + 1;
    SCOPED(heap_release)
    char *name = must_printf("%.*s.json", (int)(strlen(base) - strlen(format->suffix)), base);
    db_rebind(&rollup->is_counted, DB_ARGS(DB_TEXT(name)));
    bool counted = db_next(&rollup->is_counted);
    if (!db_rows_check(&rollup->is_counted, err))
        return false;
    db_rebind(&rollup->is_counted, NULL); /* lets go of the read lock */
    if (counted || map_get(&batch->files, slice_of(name)))
        return true;

    if (!count_file(rollup, format, file->key, err))
        return false;
    char *copy = arena_text(&batch->arena, slice_of(name));
    map_put(&batch->files, slice_of(copy), copy);
    bool full = batch->files.count >= BATCH_MAX_FILES || batch->bytes >= BATCH_MAX_BYTES ||
                batch->tallies.count >= BATCH_MAX_TALLIES;
    return !full || commit(rollup, 0, err);
}

static bool visit_any_version(void *context, const struct store_entry *file, struct error *err)
{
    struct rollup *rollup = context;
    const struct usage *usage = rollup->usage;
    struct slice key = slice_of(file->key), rest = slice_after(key, strlen(usage->versions_folder) + 1),
                 version;
    slice_split(&rest, '/', &version);
    if (slice_equal((struct slice){key.ptr, (size_t)(version.ptr - key.ptr) + version.len},
                    slice_of(usage->events_folder)))
        return visit(rollup, file, err);
    rollup->met_later_format |= !events_check_version(usage->versions_folder, version, &rollup->later_format);
    return true;
}

static bool walk_day(struct rollup *rollup, int64_t time_ms, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct time_text day = time_format(time_ms);
    for (enum events_form form = EVENTS_JSONL; form <= EVENTS_PARQUET; form++)
        if (!store_walk_keys(rollup->usage->store,
                             events_day_folder(rollup->usage, form, date_of(&day), &arena), visit, rollup,
                             err))
            return false;
    return true;
}

static void rollup_release(struct rollup *rollup)
{
    db_rows_release(&rollup->is_counted);
    batch_release(&rollup->batch);
    buf_release(&rollup->tally_key);
}

bool rollup_run(struct usage *usage, struct db *db, enum rollup_reach reach, struct error *err)
{
    SCOPED(rollup_release)
    struct rollup rollup = {
        usage, db, db_query(db, "SELECT 1 FROM files WHERE name = ?", NULL), {count_lines}};
    int64_t now_ms = clock_now_ms();
    bool walked = reach == ROLLUP_EVERY_MONTH
                      ? store_walk_keys(usage->store, usage->versions_folder, visit_any_version, &rollup, err)
                      : walk_day(&rollup, now_ms - DAY_MS, err) && walk_day(&rollup, now_ms, err);
    if (!walked || !commit(&rollup, now_ms, err))
        return false;
    if (rollup.met_later_format)
        *err = rollup.later_format;
    return !rollup.met_later_format;
}
