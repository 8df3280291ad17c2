#include "lib/gateway/edits.h"

#include <sys/stat.h>

#include "lib/audit/audit.h"
#include "lib/base/digest.h"
#include "lib/config/document.h"
#include "lib/record/edited.h"

enum { MAX_FOLDER_DEPTH = 8 };

/* What a policy allows, as it is written, and with no secret or hash. */
static json_t *describe_policy(struct slice text)
{
    json_auto_t *policy = edited_parse(text, "", &(struct error){0});
    const json_t *keys = json_object_get(policy, "keys");
    json_t *ids = json_array();
    for (size_t i = 0; i < json_array_size(keys); i++)
        json_array_append_new(ids, json_string(document_string(json_array_get(keys, i), "id")));
    return json_pack("{so sO* sO*}", "keys", ids, "admin", json_object_get(policy, "admin"), "grants",
                     json_object_get(policy, "grants"));
}

static void describe(json_t *files, enum audit_action action, const char *path, const char *name, int depth)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(buf_release) struct buf text = {0};
    struct strings names = {0};
    struct error ignored;
    struct stat status;
    if (stat(path, &status) != 0)
        return;
    if (S_ISDIR(status.st_mode) && depth < MAX_FOLDER_DEPTH)
        folder_list(path, &arena, &names, &ignored);
    for (size_t i = 0; i < names.count; i++)
        describe(files, action, path_join(&arena, path, names.items[i]),
                 arena_printf(&arena, "%s/%s", name, names.items[i]), depth + 1);
    if (!S_ISREG(status.st_mode) || !file_read(path, &text, &ignored))
        return;
    json_t *file = json_pack("{ss ss}", "action", audit_action_names[action], "sha256",
                             digest_to_hex(sha256(buf_slice(&text))).text);
    if (action == AUDIT_POLICY_CHANGE && slice_ends_with(slice_of(name), SLICE(".json")))
        json_object_update_new(file, describe_policy(buf_slice(&text)));
    json_auto_t *key = document_text(name);
    json_object_set_new(files, json_string_value(key), file);
}

/* The names do not depend on where a replica keeps its folders. */
static json_t *describe_all(const struct settings *settings)
{
    SCOPED(arena_release) struct arena arena = {0};
    json_t *files = json_object();
    describe(files, AUDIT_SETTINGS_CHANGE, settings->scope.file, "landfall.json", 0);
    describe(files, AUDIT_SCHEMA_CHANGE, settings->schemas, "schemas", 0);
    describe(files, AUDIT_SCHEMA_CHANGE, path_join(&arena, settings->state, "schemas"), "fetched", 0);
    json_object_del(files, "fetched/format");
    for (size_t i = 0; i < settings->mapping_count; i++) {
        struct slice prefix = slice_strip_end(slice_of(settings->mappings[i].prefix), "/");
        describe(files, AUDIT_SCHEMA_CHANGE, settings->mappings[i].folder, arena_text(&arena, prefix), 0);
    }
    describe(files, AUDIT_POLICY_CHANGE, settings->policies, "policies", 0);
    return files;
}

void edits_notice(struct gateway *gateway, json_t **seen)
{
    json_auto_t *before = *seen, *changed = json_object(), *digests = json_object();
    json_auto_t *now = describe_all(gateway->settings);
    const char *name;
    json_t *file;
    json_object_foreach (now, name, file) {
        json_object_set(digests, name, json_object_get(file, "sha256"));
        if (!json_equal(json_object_get(file, "sha256"), json_object_get(before, name)))
            json_object_set(changed, name, file);
    }
    json_object_foreach (before, name, file)
        if (!json_object_get(now, name))
            json_object_set_new(changed, name, json_null());
    if (json_object_size(changed))
        audit_note_files(gateway->audit, changed, !before);
    *seen = json_incref(digests);
}
