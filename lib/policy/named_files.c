/* Public keys, CAs and secrets live in files of their own, and a change to one is a change to its policy. */
#include <sys/stat.h>

#include "lib/config/secrets.h"
#include "lib/policy/policy_private.h"

struct named_file {
    const char *path;
    struct stat status; /* from before it was read; zeros if it was missing */
    struct named_file *next;
};

static struct stat status_of(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? status : (struct stat){0};
}

static void note_file(struct policy_set *set, const char *folder, struct slice name)
{
    struct named_file *file = arena_alloc(&set->arena, sizeof *file);
    const char *path = path_join(&set->arena, folder, arena_text(&set->arena, name));
    *file = (struct named_file){path, status_of(path), set->named_files};
    set->named_files = file;
}

static void note_secret_files(struct policy_set *set, const char *folder, json_t *json)
{
    for (const char *rest = json_string_value(json); rest && (rest = strstr(rest, "${file:"));) {
        rest += strlen("${file:");
        note_file(set, folder, (struct slice){rest, strcspn(rest, "}")});
    }
    for (size_t i = 0; i < json_array_size(json); i++)
        note_secret_files(set, folder, json_array_get(json, i));
    const char *key;
    json_t *member;
    json_object_foreach (json, key, member)
        note_secret_files(set, folder, member);
}

bool policy_expand(struct policy_set *set, const char *path, json_t *document, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct option_scope scope = {&arena, path, path_parent(&arena, path)};
    note_secret_files(set, scope.folder, document);
    if (!secrets_expand(&scope, document, err))
        return false;
    static const char *const file_keys[] = {"public_key_file", "ca_file"};
    const json_t *rules = json_object_get(document, "jwt");
    for (size_t i = 0; i < json_array_size(rules); i++)
        for (size_t k = 0; k < COUNT_OF(file_keys); k++) {
            const char *name = json_string_value(json_object_get(json_array_get(rules, i), file_keys[k]));
            if (name)
                note_file(set, scope.folder, slice_of(name));
        }
    return true;
}

bool policy_set_is_stale(const struct policy_set *set)
{
    for (const struct named_file *file = set->named_files; file; file = file->next) {
        struct stat now = status_of(file->path);
        const struct stat *then = &file->status;
        if (now.st_ino != then->st_ino || now.st_size != then->st_size ||
            now.st_ctim.tv_sec != then->st_ctim.tv_sec || now.st_ctim.tv_nsec != then->st_ctim.tv_nsec)
            return true;
    }
    return clock_steady_ms() >= set->retry_at_ms;
}
