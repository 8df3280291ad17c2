#include "lib/catalog/refs.h"

bool refs_read(const struct settings *settings, struct arena *arena, struct schema_loader_options *options,
               struct error *err)
{
    struct option_scope scope = settings->scope;
    scope.arena = arena;
    scope = option_scope_enter(&scope, "refs");
    struct schema_mapping *mappings = arena_alloc(arena, json_object_size(settings->refs) * sizeof *mappings);
    size_t count = 0;
    const char *prefix;
    json_t *folder;
    json_object_foreach (settings->refs, prefix, folder) {
        if (!json_is_string(folder))
            return option_fail(&scope, prefix, err, "must be the path of a folder");
        mappings[count++] =
            (struct schema_mapping){prefix, path_join(arena, scope.folder, json_string_value(folder))};
    }
    options->mappings = mappings;
    options->mapping_count = count;
    return true;
}
