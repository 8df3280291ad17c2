#include "lib/delta/snapshot.h"

#include "lib/base/clock.h"
#include "lib/base/encode.h"
#include "lib/config/document.h"

enum { MAX_READER_VERSION = 3, MAX_WRITER_VERSION = 7 };

static void file_free(struct delta_file *file)
{
    if (file) {
        free(file->add);
        free(file->spelling);
    }
    free(file);
}

void snapshot_release(struct snapshot *snapshot)
{
    size_t position = 0;
    for (const struct map_entry *entry; (entry = map_next(&snapshot->files, &position));)
        file_free(entry->value);
    map_release(&snapshot->files);
    json_decref(snapshot->protocol);
    json_decref(snapshot->metadata);
    json_decref(snapshot->transactions);
    columns_unref(snapshot->columns);
    *snapshot = SNAPSHOT_EMPTY;
}

static int64_t number_in(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static bool apply_file(struct snapshot *snapshot, json_t *action, bool is_add, struct error *err)
{
    const char *spelling = document_string(action, "path");
    const json_t *vector = json_object_get(action, "deletionVector");
    SCOPED(buf_release) struct buf key = {0};
    if (!*spelling || !percent_decode(&key, slice_of(spelling)) || strlen(buf_text(&key)) != key.len)
        return fail(err, ERROR_INVALID, "a file's path is missing or malformed");
    if (is_add && (!json_is_integer(json_object_get(action, "size")) || number_in(action, "size") < 0))
        return fail(err, ERROR_INVALID, "a file has no size");
    if (json_is_object(vector)) {
        buf_add_char(&key, '\0');
        buf_printf(&key, "%s@%lld", document_string(vector, "pathOrInlineDv"),
                   (long long)number_in(vector, "offset"));
    }
    if (!buf_check(&key, err))
        return false;
    struct delta_file *file = must_alloc(sizeof *file + key.len + 1);
    file->path = memcpy(file->key, key.ptr, key.len);
    file->spelling = must_strdup(spelling);
    file->add = is_add ? must_have(json_dumps(action, JSON_COMPACT)) : NULL;
    file->size = number_in(action, "size");
    file->time_ms = number_in(action, is_add ? "modificationTime" : "deletionTimestamp");
    file->has_deletion_vector = json_is_object(vector);
    file->is_outside = *spelling == '/' || strstr(spelling, ":/");
    snapshot->missed_renaming |= !is_add && slice_starts_with(buf_slice(&key), SLICE(ERASED_FOLDER));
    file_free(map_remove(&snapshot->files, buf_slice(&key)));
    map_put(&snapshot->files, (struct slice){file->key, key.len}, file);
    return true;
}

static bool is_list_of_strings(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_array_get(list, i)))
            return false;
    return json_is_array(list);
}

static void replace(json_t **held, json_t *value)
{
    json_decref(*held);
    *held = json_incref(value);
}

bool snapshot_apply_action(struct snapshot *snapshot, json_t *action, struct error *err)
{
    const char *kind;
    json_t *body;
    json_object_foreach (action, kind, body) {
        if (json_is_null(body))
            continue;
        if (strcmp(kind, "add") == 0 || strcmp(kind, "remove") == 0) {
            if (!apply_file(snapshot, body, *kind == 'a', err))
                return false;
        } else if (strcmp(kind, "protocol") == 0) {
            if (number_in(body, "minReaderVersion") < 1 || number_in(body, "minWriterVersion") < 1)
                return fail(err, ERROR_INVALID, "a protocol has no versions");
            replace(&snapshot->protocol, body);
        } else if (strcmp(kind, "metaData") == 0) {
            if (!*document_string(body, "schemaString") ||
                !is_list_of_strings(json_object_get(body, "partitionColumns")))
                return fail(err, ERROR_INVALID, "a metaData lacks its schema or its partition columns");
            replace(&snapshot->metadata, body);
            columns_unref(snapshot->columns);
            snapshot->columns = NULL;
        } else if (strcmp(kind, "txn") == 0) {
            if (!snapshot->transactions)
                snapshot->transactions = must_have(json_object());
            if (!json_is_integer(json_object_get(body, "version")) ||
                json_object_set(snapshot->transactions, json_string_value(json_object_get(body, "appId")),
                                body))
                return fail(err, ERROR_INVALID, "a txn lacks its appId or its version");
        }
    }
    return true;
}

json_t *commit_parse(struct slice text, struct error *err)
{
    json_auto_t *actions = must_have(json_array());
    size_t number = 1;
    for (struct slice line; slice_split(&text, '\n', &line); number++) {
        if (!slice_trim(line).len)
            continue;
        json_t *action = json_loadb(line.ptr, line.len, 0, NULL);
        if (json_array_append_new(actions, action) < 0 || !json_is_object(action)) {
            error_set(err, ERROR_INVALID, "line %zu is not a JSON object", number);
            return NULL;
        }
    }
    if (json_array_size(actions))
        return json_incref(actions);
    error_set(err, ERROR_INVALID, "it is empty");
    return NULL;
}

bool snapshot_apply_commit(struct snapshot *snapshot, struct slice text, struct error *err)
{
    json_auto_t *actions = commit_parse(text, err);
    for (size_t i = 0; i < json_array_size(actions); i++)
        if (!snapshot_apply_action(snapshot, json_array_get(actions, i), err))
            return false;
    snapshot->version++;
    snapshot->last_commit = sha256(text);
    return actions != NULL;
}

const struct delta_file *snapshot_file(const struct snapshot *snapshot, const char *spelling)
{
    SCOPED(buf_release) struct buf path = {0};
    return percent_decode(&path, slice_of(spelling)) ? map_get(&snapshot->files, buf_slice(&path)) : NULL;
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp((*(const struct delta_file *const *)a)->path, (*(const struct delta_file *const *)b)->path);
}

const struct delta_file **snapshot_live_files(const struct snapshot *snapshot, struct arena *arena,
                                              size_t *count)
{
    const struct delta_file **files = arena_alloc(arena, (snapshot->files.count + 1) * sizeof *files);
    size_t position = *count = 0;
    for (const struct map_entry *entry; (entry = map_next(&snapshot->files, &position));)
        if (((const struct delta_file *)entry->value)->add)
            files[(*count)++] = entry->value;
    qsort(files, *count, sizeof *files, compare_paths);
    return files;
}

void snapshot_forget_removed(struct snapshot *snapshot, int64_t before_ms)
{
    struct map kept = {0};
    size_t position = 0;
    for (const struct map_entry *entry; (entry = map_next(&snapshot->files, &position));) {
        struct delta_file *file = entry->value;
        if (file->add || file->time_ms >= before_ms)
            map_put(&kept, entry->key, file);
        else
            file_free(file);
    }
    map_release(&snapshot->files);
    snapshot->files = kept;
}

const char *snapshot_property(const struct snapshot *snapshot, const char *name)
{
    return document_string(json_object_get(snapshot->metadata, "configuration"), name);
}

int64_t snapshot_retention_ms(const struct snapshot *snapshot, const char *name, int64_t fallback_ms)
{
    static const struct {
        const char *name;
        int64_t ms;
    } units[] = {{"millisecond", 1}, {"second", SECOND_MS}, {"minute", MINUTE_MS},
                 {"hour", HOUR_MS},  {"day", DAY_MS},       {"week", 7 * DAY_MS}};
    struct slice rest = slice_trim(slice_of(snapshot_property(snapshot, name))), word;
    int64_t total = -1, count;
    if (!rest.len)
        return fallback_ms;
    while (slice_split(&rest, ' ', &word)) {
        if (!word.len || slice_equal_nocase(word, SLICE("interval")))
            continue;
        if (!slice_to_int(word, &count) || count < 0 || count > INT32_MAX || !slice_split(&rest, ' ', &word))
            return FOR_EVER_MS;
        word.len -= word.len && (word.ptr[word.len - 1] | ' ') == 's';
        size_t unit = 0;
        while (unit < COUNT_OF(units) && !slice_equal_nocase(word, slice_of(units[unit].name)))
            unit++;
        if (unit == COUNT_OF(units) || total > FOR_EVER_MS / 2)
            return FOR_EVER_MS;
        total = (total < 0 ? 0 : total) + count * units[unit].ms;
    }
    return total < 0 ? FOR_EVER_MS : total;
}

int64_t snapshot_file_retention_ms(const struct snapshot *snapshot)
{
    return snapshot_retention_ms(snapshot, "delta.deletedFileRetentionDuration", 7 * DAY_MS);
}

struct strings snapshot_partition_columns(const struct snapshot *snapshot, struct arena *arena)
{
    const json_t *list = json_object_get(snapshot->metadata, "partitionColumns");
    struct strings names = {arena_alloc(arena, json_array_size(list) * sizeof *names.items)};
    for (; names.count < json_array_size(list); names.count++)
        names.items[names.count] =
            arena_text(arena, slice_of(json_string_value(json_array_get(list, names.count))));
    return names;
}

/* Whether merely listing the feature allows that use. Most do nothing until the metadata turns them on. */
static bool feature_allows(const char *name, enum delta_use use)
{
    static const char *const dormant[] = {
        "appendOnly",      "changeDataFeed", "checkConstraints", "columnMapping",       "generatedColumns",
        "identityColumns", "invariants",     "timestampNtz",     "vacuumProtocolCheck", "variantType"};
    for (size_t i = 0; i < COUNT_OF(dormant); i++)
        if (strcmp(name, dormant[i]) == 0)
            return true;
    return use <= DELTA_APPEND &&
           (strcmp(name, "deletionVectors") == 0 || strcmp(name, "domainMetadata") == 0);
}

static bool is_on(const struct snapshot *snapshot, const char *property)
{
    return slice_equal_nocase(slice_of(snapshot_property(snapshot, property)), SLICE("true"));
}

static const char *feature_of_column(const struct column *column)
{
    static const char *const marks[][2] = {{"\"delta.invariants\"", "invariants"},
                                           {"\"delta.generationExpression\"", "generatedColumns"},
                                           {"\"delta.identity.", "identityColumns"},
                                           {"\"__CHAR_VARCHAR_TYPE_STRING\"", "CHAR or VARCHAR columns"}};
    for (size_t i = 0; column->metadata.len && i < COUNT_OF(marks); i++)
        if (memmem(column->metadata.ptr, column->metadata.len, marks[i][0], strlen(marks[i][0])))
            return marks[i][1];
    const char *feature = column->is_required ? "NOT NULL columns" : NULL;
    for (size_t i = 0; !feature && i < column->child_count; i++)
        feature = feature_of_column(&column->children[i]);
    return feature;
}

static const char *feature_in_the_way(const struct snapshot *snapshot, enum delta_use use)
{
    const char *lists[] = {"readerFeatures", "writerFeatures"}, *name;
    json_t *value;
    for (size_t i = 0; i < (use == DELTA_READ ? 1 : 2); i++) {
        const json_t *features = json_object_get(snapshot->protocol, lists[i]);
        for (size_t k = 0; k < json_array_size(features); k++)
            if ((name = json_string_value(json_array_get(features, k))) && !feature_allows(name, use))
                return name;
    }
    const char *mapping = snapshot_property(snapshot, "delta.columnMapping.mode");
    if (*mapping && strcasecmp(mapping, "none") != 0)
        return "columnMapping";
    if (use == DELTA_READ)
        return NULL;
    json_object_foreach (json_object_get(snapshot->metadata, "configuration"), name, value)
        if (slice_starts_with(slice_of(name), SLICE("delta.constraints.")))
            return "checkConstraints";
    if (use == DELTA_DELETE && is_on(snapshot, "delta.appendOnly"))
        return "appendOnly";
    if (use == DELTA_DELETE && is_on(snapshot, "delta.enableChangeDataFeed"))
        return "changeDataFeed";
    return feature_of_column(&snapshot->columns->root);
}

bool snapshot_check(struct snapshot *snapshot, enum delta_use use, struct error *err)
{
    static const char *const verbs[] = {"read", "append to", "maintain", "replace rows of"};
    if (!snapshot->protocol || !snapshot->metadata)
        return fail(err, ERROR_INVALID, "the log has no protocol or no metaData");
    int64_t reader = number_in(snapshot->protocol, "minReaderVersion");
    int64_t writer = number_in(snapshot->protocol, "minWriterVersion");
    if (reader > MAX_READER_VERSION || (use != DELTA_READ && writer > MAX_WRITER_VERSION))
        return fail(err, ERROR_UNSUPPORTED,
                    "Landfall cannot %s a table of reader version %lld and writer version %lld", verbs[use],
                    (long long)reader, (long long)writer);
    if (!snapshot->columns && !(snapshot->columns = columns_parse(
                                    slice_of(document_string(snapshot->metadata, "schemaString")), err)))
        return false;
    const char *feature = feature_in_the_way(snapshot, use);
    return !feature ||
           fail(err, ERROR_UNSUPPORTED, "Landfall cannot %s a table that uses %s", verbs[use], feature);
}
