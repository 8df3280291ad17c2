#include "lib/catalog/catalog.h"

#include "lib/base/name.h"

struct catalog *catalog_ref(struct catalog *catalog)
{
    catalog->references++;
    return catalog;
}

void catalog_release(struct catalog **reference)
{
    struct catalog *catalog = *reference;
    *reference = NULL;
    if (!catalog || --catalog->references)
        return;
    policy_set_unref(catalog->policies);
    map_release(&catalog->by_name);
    map_release(&catalog->by_path);
    arena_release(&catalog->arena);
    free(catalog);
}

static const struct table *find_folded(const struct map *map, struct slice key)
{
    char folded[NAME_MAX_LENGTH];
    if (key.len > sizeof folded)
        return NULL;
    for (size_t i = 0; i < key.len; i++)
        folded[i] = (char)tolower((unsigned char)key.ptr[i]);
    return map_get(map, (struct slice){folded, key.len});
}

const struct table *catalog_table(const struct catalog *catalog, struct slice name)
{
    return find_folded(&catalog->by_name, name);
}

struct hint catalog_hint(const struct catalog *catalog, struct slice name)
{
    struct hint hint = {name};
    for (size_t i = 0; i < catalog->table_count && !catalog_table(catalog, name); i++)
        typo_consider(&hint, catalog->tables[i].name);
    return hint;
}

const struct table *catalog_table_at(const struct catalog *catalog, struct slice path)
{
    return find_folded(&catalog->by_path, path);
}

const struct table_version *table_version(const struct table *table, const char *name, struct error *err)
{
    if (table->stopped) {
        fail(err, ERROR_BUSY, "table %s is stopped until its settings are mended", table->name);
        return NULL;
    }
    for (const struct table_version *version = table->versions;
         version < table->versions + table->version_count; version++) {
        if (strcmp(version->name, name ? name : CURRENT_VERSION) != 0)
            continue;
        if (version->schema)
            return version;
        fail(err, ERROR_BUSY, "table %s has no usable schema yet", table->name);
        return NULL;
    }
    SCOPED(buf_release) struct buf known = {0};
    for (size_t i = 0; i < table->version_count; i++)
        buf_printf(&known, "%s%s", i ? ", " : "", table->versions[i].name);
    fail(err, ERROR_NOT_FOUND, "table %s has no %s schema_version; it has: %s", table->name,
         name ? "such" : CURRENT_VERSION, buf_text(&known));
    return NULL;
}

struct sink *table_file_sink(const struct table *table)
{
    for (size_t i = 0; i < table->sink_count; i++)
        if (table->sinks[i]->store)
            return table->sinks[i];
    return NULL;
}

bool table_is_typed(const struct table *table)
{
    for (size_t i = 0; i < table->sink_count; i++)
        if (sink_is_typed(table->sinks[i]))
            return true;
    return false;
}
