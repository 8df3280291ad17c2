/* Writes commits and checkpoints again without what they tell of rows that are gone. Every version keeps its
 * name and its effect, so no writer can commit under a name that was freed, and no txn is lost. */
#include "lib/base/clock.h"
#include "lib/base/encode.h"
#include "lib/config/document.h"
#include "lib/delta/checkpoint.h"
#include "lib/delta/private.h"
#include "lib/delta/removal.h"
#include "lib/record/reader.h"

struct scrub {
    const struct delta_log *log;
    struct snapshot *snapshot;
    const struct map *doomed, *present;
    struct delta_erasure *erasure;
    bool has_new_checkpoint;

    /* Of the file at hand. */
    bool is_ours;           /* so its bounds are only of times, and name nobody */
    bool has_parsed_bounds; /* in columns that we do not read, and do not write back */
    size_t edits;
    bool renames;
};

static bool contains(struct slice text, const char *word)
{
    return text.len && memmem(text.ptr, text.len, word, strlen(word));
}

static struct slice written(const json_t *value, struct arena *arena)
{
    SCOPED(buf_release) struct buf text = {0};
    document_write(&text, value);
    return slice_of(arena_text(arena, buf_slice(&text)));
}

static bool is_picked(const struct scrub *scrub, const json_t *partition)
{
    SCOPED(arena_release) struct arena arena = {0};
    const struct node *record = json_object_size(partition)
                                    ? node_parse(&arena, written(partition, &arena), 2, &(struct error){0})
                                    : NULL;
    return record && scrub->erasure->picks(scrub->erasure, record);
}

static void drop_bounds(struct scrub *scrub, json_t *action)
{
    json_auto_t *statistics = json_loads(document_string(action, "stats"), JSON_ALLOW_NUL, NULL);
    bool is_unreadable = !statistics && *document_string(action, "stats");
    if (is_unreadable || json_object_size(json_object_get(statistics, "minValues")) ||
        json_object_size(json_object_get(statistics, "maxValues"))) {
        json_object_del(action, "stats");
        scrub->edits++;
    }
}

static void drop_partition(struct scrub *scrub, json_t *action, const char *path)
{
    json_auto_t *in_path = delta_partition_of(slice_of(path));
    json_t *partition = json_object_get(action, "partitionValues"), *value;
    const char *name;
    if (is_picked(scrub, in_path)) {
        json_object_set_new(
            action, "path",
            json_sprintf(ERASED_FOLDER "%.32s.parquet", digest_to_hex(sha256(slice_of(path))).text));
        scrub->renames = true;
        scrub->edits++;
    }
    if (is_picked(scrub, partition)) {
        json_object_foreach (partition, name, value)
            json_object_set_new(partition, name, json_null());
        scrub->edits++;
    }
}

static void scrub_file_action(struct scrub *scrub, json_t *action, bool is_add)
{
    SCOPED(buf_release) struct buf path = {0};
    if (!action || !percent_decode(&path, slice_of(document_string(action, "path"))))
        return;
    const struct delta_file *file = map_get(&scrub->snapshot->files, buf_slice(&path));
    bool is_doomed = map_get(scrub->doomed, buf_slice(&path));
    if (!is_doomed && ((file && file->add) || map_get(scrub->present, buf_slice(&path))))
        return;
    if (is_doomed || !scrub->is_ours)
        drop_bounds(scrub, action);
    drop_partition(scrub, action, buf_text(&path));
    scrub->edits += is_add && scrub->has_parsed_bounds;
}

static void scrub_notes(struct scrub *scrub, json_t *info)
{
    static const char *const members[] = {"operationParameters", "userMetadata"};
    SCOPED(arena_release) struct arena arena = {0};
    scrub->is_ours = strcmp(document_string(info, "engineInfo"), "Landfall") == 0;
    for (size_t i = 0; !scrub->is_ours && scrub->erasure->is_named_in && i < COUNT_OF(members); i++) {
        const json_t *member = json_object_get(info, members[i]);
        if (member && scrub->erasure->is_named_in(scrub->erasure, written(member, &arena))) {
            json_object_set_new(info, members[i], json_is_object(member) ? json_object() : json_null());
            scrub->edits++;
        }
    }
}

static void scrub_action(void *context, json_t *action)
{
    struct scrub *scrub = context;
    if (json_object_get(action, "commitInfo"))
        scrub_notes(scrub, json_object_get(action, "commitInfo"));
    scrub_file_action(scrub, json_object_get(action, "add"), true);
    scrub_file_action(scrub, json_object_get(action, "remove"), false);
    scrub_file_action(scrub, json_object_get(action, "cdc"), false);
}

/* A line that needs no change keeps its bytes. */
static void scrub_commit(struct scrub *scrub, struct slice text, struct buf *out)
{
    for (struct slice line; slice_split(&text, '\n', &line); buf_add_char(out, '\n')) {
        json_auto_t *action = json_loadb(line.ptr, line.len, JSON_ALLOW_NUL, NULL);
        size_t edits = scrub->edits;
        scrub_action(scrub, action);
        if (scrub->edits == edits)
            buf_add(out, line);
        else
            document_write(out, action);
    }
}

/* Hadoop keeps a checksum beside a file on a disk, and refuses a file that does not match it. */
static bool replace(const struct delta_log *log, const char *key, struct slice content, struct error *err)
{
    SCOPED(heap_release) char *checksum = must_printf("%s/_delta_log/.%s.crc", log->folder, basename(key));
    struct put put = {key, {content}, .replace = true};
    if (!store_remove(log->store, checksum, err))
        return false;
    if (!content.len)
        return store_remove(log->store, key, err);
    return store_put(log->store, &put) || fail(err, put.error.kind, "%s", put.error.message);
}

/* Another engine's hint may describe columns that its checkpoint is about to lose. */
static bool shorten_hint(const struct delta_log *log, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(buf_release) struct buf text = {0};
    const char *key = arena_printf(&arena, "%s/_delta_log/_last_checkpoint", log->folder);
    if (!store_read(log->store, key, (struct byte_range){0}, &text, err))
        return err->kind == ERROR_NOT_FOUND;
    json_auto_t *hint = json_loads(buf_text(&text), 0, NULL);
    json_auto_t *brief = json_pack("{s:O, s:O, s:O*}", "version", json_object_get(hint, "version"), "size",
                                   json_object_get(hint, "size"), "parts", json_object_get(hint, "parts"));
    return !brief || json_equal(hint, brief) || replace(log, key, written(brief, &arena), err);
}

/* Until its add and its remove both have a file's new name, the commits do not add up. So readers are first
 * given a checkpoint to start from. */
static bool cover_renaming(struct scrub *scrub, struct error *err)
{
    if (!scrub->renames || scrub->snapshot->checkpoint_version == scrub->snapshot->version)
        return true;
    scrub->has_new_checkpoint = true;
    return snapshot_check(scrub->snapshot, DELTA_MAINTAIN, err) &&
           delta_log_checkpoint(scrub->log, scrub->snapshot, err);
}

static bool scrub_log_file(void *context, const struct store_entry *entry, struct error *err)
{
    struct scrub *scrub = context;
    struct delta_removal *removal = &scrub->erasure->removal;
    struct slice name = slice_of(basename(entry->key));
    bool is_checkpoint = slice_ends_with(name, SLICE(".parquet"));
    bool is_summary = slice_ends_with(name, SLICE(".crc"));
    int64_t version;
    if (removal->stop && latch_is_set(removal->stop))
        return fail(err, ERROR_BUSY, "stopped");
    if (*name.ptr == '.' || !(is_checkpoint || is_summary || contains(name, ".json")))
        return true;
    /* A later commit may add files that are in none of the sets. */
    if (!is_checkpoint && slice_to_int((struct slice){name.ptr, strcspn(name.ptr, ".")}, &version) &&
        version > scrub->snapshot->version)
        return true;

    SCOPED(buf_release) struct buf old = {0};
    SCOPED(buf_release) struct buf new = {0};
    if (!store_read(scrub->log->store, entry->key, (struct byte_range){0}, &old, err))
        return err->kind == ERROR_NOT_FOUND;
    scrub->edits = scrub->renames = scrub->is_ours = false;
    scrub->has_parsed_bounds = is_checkpoint && contains(buf_slice(&old), "stats_parsed");
    if (is_summary) /* which may list a small table's files, and which no reader needs */
        scrub->edits = contains(buf_slice(&old), "\"allFiles\"");
    else if (!is_checkpoint)
        scrub_commit(scrub, buf_slice(&old), &new);
    else if (!delta_checkpoint_edit(buf_slice(&old), scrub_action, scrub, &new, err))
        return fail_within(err, "%s", entry->key);
    if (!scrub->edits)
        return true;
    if (!buf_check(&new, err) || !cover_renaming(scrub, err) ||
        (is_checkpoint &&
         !(snapshot_check(scrub->snapshot, DELTA_MAINTAIN, err) && shorten_hint(scrub->log, err))) ||
        !replace(scrub->log, entry->key, buf_slice(&new), err))
        return false;
    removal->log_files++;
    return true;
}

bool delta_scrub_log(struct delta_table *table, struct snapshot *snapshot, const struct map *doomed,
                     const struct map *present, struct delta_erasure *erasure, struct error *err)
{
    SCOPED(heap_release) char *folder = must_printf("%s/_delta_log", table->log.folder);
    struct scrub scrub = {&table->log, snapshot, doomed, present, erasure};
    /* Checking the notes forgets those of the commits that have changed. */
    return store_walk_keys(table->log.store, folder, scrub_log_file, &scrub, err) &&
           (!scrub.has_new_checkpoint ||
            store_walk_keys(table->log.store, folder, scrub_log_file, &scrub, err)) &&
           delta_verify_commits(table, true, err);
}
