#include "lib/delta/log.h"

#include <inttypes.h>
#include <sys/param.h>

#include "lib/base/clock.h"
#include "lib/base/thread.h"
#include "lib/delta/checkpoint.h"
#include "lib/store/local.h"

enum { VERSION_DIGITS = 20, PART_DIGITS = 10, LOAD_TRIES = 3 };

struct checkpoint_name {
    int64_t version;
    int64_t parts; /* 0 if its name has no numbers of parts */
};

/* What the names in a log show. */
struct survey {
    size_t prefix_length;
    int64_t last_version;
    struct checkpoint_name newest; /* of those that are whole */
    int64_t before_ms;             /* only checkpoints older than this count */
    json_t *parts_seen;
    bool has_v2_checkpoint;
};

static const char *key_in_log(const struct delta_log *log, const char *name, struct arena *arena)
{
    return arena_printf(arena, "%s/_delta_log/%s", log->folder, name);
}

const char *delta_log_commit_key(const struct delta_log *log, int64_t version, struct arena *arena)
{
    return key_in_log(log, arena_printf(arena, "%020" PRId64 ".json", version), arena);
}

static const char *checkpoint_key(const struct delta_log *log, struct checkpoint_name name, int64_t part,
                                  struct arena *arena)
{
    const char *middle =
        name.parts ? arena_printf(arena, ".%010" PRId64 ".%010" PRId64, part, name.parts) : "";
    return key_in_log(log, arena_printf(arena, "%020" PRId64 ".checkpoint%s.parquet", name.version, middle),
                      arena);
}

/* Takes that many digits off the front. */
static bool take_number(struct slice *rest, size_t digits, int64_t *number)
{
    if (rest->len < digits || !slice_to_int((struct slice){rest->ptr, digits}, number) || *number < 0 ||
        *number > INT64_MAX / 2)
        return false;
    *rest = slice_after(*rest, digits);
    return true;
}

static bool take_text(struct slice *rest, struct slice text)
{
    bool matches = slice_starts_with(*rest, text);
    *rest = slice_after(*rest, matches ? text.len : 0);
    return matches;
}

static bool survey_name(void *context, const struct store_entry *entry, struct error *err)
{
    (void)err;
    struct survey *survey = context;
    struct slice rest = slice_of(entry->key + survey->prefix_length);
    struct checkpoint_name name = {0};
    int64_t part;
    if (!take_number(&rest, VERSION_DIGITS, &name.version))
        return true;
    bool is_commit = slice_equal(rest, SLICE(".json"));
    if (is_commit || take_text(&rest, SLICE(".checkpoint.")))
        survey->last_version = MAX(survey->last_version, name.version);
    else
        return true;
    if (is_commit || entry->modified_ms >= survey->before_ms)
        return true;
    if (take_number(&rest, PART_DIGITS, &part) && take_text(&rest, SLICE(".")) &&
        take_number(&rest, PART_DIGITS, &name.parts) && slice_equal(rest, SLICE(".parquet"))) {
        SCOPED(heap_release) char *whole = must_printf("%" PRId64 "/%" PRId64, name.version, name.parts);
        json_int_t seen = json_integer_value(json_object_get(survey->parts_seen, whole)) + 1;
        json_object_set_new(survey->parts_seen, whole, json_integer(seen));
        if (seen < name.parts)
            return true;
    } else if (!slice_equal(rest, SLICE("parquet"))) {
        survey->has_v2_checkpoint |= rest.len > strlen(".parquet") + 32 && !strchr(rest.ptr, '#');
        return true;
    }
    if (name.version >= survey->newest.version)
        survey->newest = name;
    return true;
}

static bool survey_log(const struct delta_log *log, int64_t before_ms, struct survey *survey,
                       struct error *err)
{
    SCOPED(heap_release) char *folder = must_printf("%s/_delta_log", log->folder);
    json_auto_t *parts_seen = must_have(json_object());
    *survey = (struct survey){strlen(folder) + 1, -1, {-1}, before_ms, parts_seen};
    return (before_ms == INT64_MAX ? store_walk_keys : store_walk)(log->store, folder, survey_name, survey,
                                                                   err);
}

static bool fail_as_damaged(const char *key, struct error *err)
{
    err->kind = ERROR_UNAVAILABLE;
    return fail_within(err, "the Delta log is damaged: %s", key);
}

static bool read_commit(const struct delta_log *log, int64_t version, struct buf *text, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    text->len = 0;
    return store_read(log->store, delta_log_commit_key(log, version, &arena), (struct byte_range){0}, text,
                      err);
}

static bool read_onwards(const struct delta_log *log, struct snapshot *snapshot, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(buf_release) struct buf text = {0};
    for (int64_t version; read_commit(log, version = snapshot->version + 1, &text, err);)
        if (!snapshot_apply_commit(snapshot, buf_slice(&text), err))
            return fail_as_damaged(delta_log_commit_key(log, version, &arena), err);
    return err->kind == ERROR_NOT_FOUND;
}

static bool read_checkpoint(const struct delta_log *log, struct checkpoint_name name,
                            struct snapshot *snapshot, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(buf_release) struct buf bytes = {0};
    for (int64_t part = 1; part <= MAX(name.parts, 1); part++, bytes.len = 0) {
        const char *key = checkpoint_key(log, name, part, &arena);
        if (!store_read(log->store, key, (struct byte_range){0}, &bytes, err))
            return false;
        if (!delta_checkpoint_read(snapshot, buf_slice(&bytes), err))
            return err->kind == ERROR_INVALID ? fail_as_damaged(key, err) : fail_within(err, "%s", key);
    }
    snapshot->version = snapshot->checkpoint_version = name.version;
    if (!read_commit(log, name.version, &bytes, err))
        return err->kind == ERROR_NOT_FOUND;
    snapshot->last_commit = sha256(buf_slice(&bytes));
    return true;
}

/* Another engine's cleanup may take files between the listing and their reading, and so it tries again. */
static bool load_by_listing(const struct delta_log *log, struct snapshot *snapshot, struct error *err)
{
    struct survey survey;
    for (int tries = 0; tries < LOAD_TRIES; tries++) {
        snapshot_release(snapshot);
        if (!survey_log(log, INT64_MAX, &survey, err))
            return false;
        if (survey.newest.version >= 0 && !read_checkpoint(log, survey.newest, snapshot, err)) {
            if (err->kind == ERROR_NOT_FOUND)
                continue;
            return false;
        }
        if (!read_onwards(log, snapshot, err))
            return false;
        if (snapshot->version >= survey.last_version)
            return true;
    }
    if (survey.has_v2_checkpoint)
        return fail(err, ERROR_UNSUPPORTED, "Landfall cannot read a table that uses v2Checkpoint");
    SCOPED(arena_release) struct arena arena = {0};
    error_set(err, ERROR_UNAVAILABLE, "it is missing, though version %" PRId64 " is there",
              survey.last_version);
    return fail_as_damaged(delta_log_commit_key(log, snapshot->version + 1, &arena), err);
}

/* Cleanup goes from the oldest commit to the newest. So while a snapshot's last commit stands, the first one
 * missing after it is the end of the log, and not a name that cleanup has freed, which no reader would see.
 */
static bool read_last_commit(const struct delta_log *log, int64_t version, struct digest expected,
                             bool *stands, struct error *err)
{
    SCOPED(buf_release) struct buf text = {0};
    *stands = false;
    if (!read_commit(log, version, &text, err))
        return err->kind == ERROR_NOT_FOUND;
    struct digest found = sha256(buf_slice(&text));
    *stands = digest_equal(&found, &expected);
    return true;
}

/* A buffer drops its records, and an erasure its files, on the strength of a commit that it has read. */
static bool sync_new_commits(const struct delta_log *log, const struct snapshot *snapshot, int64_t known,
                             struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    return snapshot->version == known ||
           store_sync_found(log->store, delta_log_commit_key(log, snapshot->version, &arena), err);
}

bool delta_log_refresh(const struct delta_log *log, struct snapshot *snapshot, struct error *err)
{
    int64_t version = snapshot->version;
    struct digest last = snapshot->last_commit;
    bool stands = snapshot->missed_renaming = false;
    if ((version < 0 ||
         (read_onwards(log, snapshot, err) && read_last_commit(log, version, last, &stands, err))) &&
        ((stands && !snapshot->missed_renaming) || load_by_listing(log, snapshot, err)) &&
        sync_new_commits(log, snapshot, version, err))
        return true;
    snapshot_release(snapshot);
    if (err->kind == ERROR_INVALID || err->kind == ERROR_TOO_LARGE || err->kind == ERROR_NOT_FOUND)
        err->kind = ERROR_UNAVAILABLE;
    return false;
}

bool delta_log_load(const struct delta_log *log, struct snapshot *snapshot, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(buf_release) struct buf text = {0};
    json_auto_t *hint = store_read(log->store, key_in_log(log, "_last_checkpoint", &arena),
                                   (struct byte_range){0}, &text, err)
                            ? json_loads(buf_text(&text), 0, NULL)
                            : NULL;
    struct checkpoint_name name = {json_integer_value(json_object_get(hint, "version")),
                                   json_integer_value(json_object_get(hint, "parts"))};
    if (name.version <= 0 || name.version > INT64_MAX / 2 || !read_checkpoint(log, name, snapshot, err))
        snapshot_release(snapshot);
    return delta_log_refresh(log, snapshot, err);
}

bool delta_log_checkpoint(const struct delta_log *log, struct snapshot *snapshot, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(buf_release) struct buf file = {0};
    int64_t rows;
    if (!delta_checkpoint_write(snapshot, clock_earliest_ms(), &file, &rows, err))
        return false;
    struct put put = {checkpoint_key(log, (struct checkpoint_name){snapshot->version}, 0, &arena),
                      {buf_slice(&file)}};
    if (store_put(log->store, &put) && put.result == PUT_CREATED) {
        const char *hint =
            arena_printf(&arena, "{\"version\":%" PRId64 ",\"size\":%" PRId64 "}", snapshot->version, rows);
        put = (struct put){key_in_log(log, "_last_checkpoint", &arena), {slice_of(hint)}, .replace = true};
        store_put(log->store, &put);
    }
    if (put.result == PUT_FAILED)
        return fail(err, put.error.kind, "%s", put.error.message);
    snapshot->checkpoint_version = snapshot->version;
    return true;
}

struct expiry {
    struct store *store;
    const struct survey *survey;
    struct latch *stop;
};

static bool expire_name(void *context, const struct store_entry *entry, struct error *err)
{
    const struct expiry *expiry = context;
    struct slice rest = slice_of(entry->key + expiry->survey->prefix_length);
    int64_t version;
    return latch_is_set(expiry->stop) || !take_number(&rest, VERSION_DIGITS, &version) ||
           version >= expiry->survey->newest.version || store_remove(expiry->store, entry->key, err);
}

bool delta_log_expire(const struct delta_log *log, int64_t before_ms, struct latch *stop, struct error *err)
{
    SCOPED(heap_release) char *folder = must_printf("%s/_delta_log", log->folder);
    SCOPED(snapshot_release) struct snapshot kept = SNAPSHOT_EMPTY;
    struct survey survey;
    if (!survey_log(log, before_ms, &survey, err))
        return false;
    /* The checkpoint is about to be the only record of all before it, so it must read. */
    return survey.newest.version <= 0 ||
           (read_checkpoint(log, survey.newest, &kept, err) && snapshot_check(&kept, DELTA_READ, err) &&
            store_walk_keys(log->store, folder, expire_name, &(struct expiry){log->store, &survey, stop},
                            err));
}
