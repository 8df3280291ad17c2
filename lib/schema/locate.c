/* Which file a reference's URI stands for. No URL is ever fetched. */
#include <sys/stat.h>

#include "lib/base/file.h"
#include "lib/schema/compiler.h"
#include "lib/schema/uri.h"

const char *mapped_path(struct compiler *c, struct slice uri)
{
    const struct schema_mapping *best = NULL;
    for (size_t i = 0; i < c->options->mapping_count; i++) {
        const struct schema_mapping *mapping = &c->options->mappings[i];
        if (slice_starts_with(uri, slice_of(mapping->prefix)) &&
            (!best || strlen(mapping->prefix) > strlen(best->prefix)))
            best = mapping;
    }
    if (!best)
        return NULL;
    const char *rest = uri_decode(&c->scratch, slice_after(uri, strlen(best->prefix))).ptr;
    if (strstr(arena_printf(&c->scratch, "/%s/", rest), "/../"))
        return NULL;
    return arena_printf(&c->scratch, "%s%s%s", best->folder, *rest && *rest != '/' ? "/" : "", rest);
}

static const char *path_of_uri(struct compiler *c, const char *uri)
{
    return slice_starts_with(slice_of(uri), SLICE("file:///"))
               ? uri_decode(&c->scratch, slice_of(uri + strlen("file://"))).ptr
               : NULL;
}

/* A schema whose "$id" is a web address still has its neighbours beside it on disk, whether it refers to
 * them by a relative address or by one in the same folder as its own. */
static const char *neighbour_path(struct compiler *c, const struct unit *unit, struct slice address,
                                  const char *uri)
{
    const char *own = unit->facts[0].resource->uri, *slash = strrchr(own, '/');
    struct slice folder = {own, slash ? (size_t)(slash - own) + 1 : 0};
    if (folder.len && slice_starts_with(slice_of(uri), folder))
        uri = uri_resolve(&c->scratch, unit->uri,
                          slice_of(arena_printf(&c->scratch, "./%s", uri + folder.len)));
    else if (!uri_is_absolute(address) && !slice_starts_with(slice_of(uri), SLICE("file:")))
        uri = uri_resolve(&c->scratch, unit->uri, address);
    return path_of_uri(c, uri);
}

static bool is_file(const char *path)
{
    struct stat status;
    return path && stat(path, &status) == 0 && !S_ISDIR(status.st_mode);
}

/* Leaves *found alone if no file near the table's schema has that identifier. Among several, only
 * `preferred` settles which is meant. */
static bool find_by_identifier(struct compiler *c, struct place from, const char *uri, const char *preferred,
                               const char **found)
{
    const char *folder = path_parent(&c->scratch, path_of_uri(c, c->root->unit->uri));
    const char *first = NULL, *second = NULL;
    for (const struct identified_file *file = loader_identified_files(c->loader, folder); file;
         file = file->next) {
        struct slice id = file->id;
        uri_take_fragment(&c->scratch, &id);
        /* A table's older versions, such as meal@1.json, often keep its identifier. */
        if (strchr(strrchr(file->path, '/'), '@') ||
            strcmp(uri_resolve(&c->scratch, from.resource->uri, id), uri) != 0)
            continue;
        if (preferred &&
            strcmp(uri_of_path(&c->scratch, preferred), uri_of_path(&c->scratch, file->path)) == 0) {
            *found = preferred;
            return true;
        }
        second = first;
        first = file->path;
    }
    if (second)
        return compile_fail(c, from, "cannot resolve \"%.*s\": both %s and %s have that identifier",
                            SLICE_ARG(node_text(from.node)), first, second);
    *found = first ? first : *found;
    return true;
}

const char *locate_file(struct compiler *c, struct place from, struct slice address, const char *uri)
{
    bool may_look_around = !c->options->mapped_files_only;
    const char *path = mapped_path(c, slice_of(uri));
    if (!path && may_look_around)
        path = neighbour_path(c, from.resource->unit, address, uri);
    if (is_file(path))
        return path;
    const char *with_ending = path ? arena_printf(&c->scratch, "%s.json", path) : NULL;
    if (is_file(with_ending))
        path = with_ending;
    if (may_look_around && !find_by_identifier(c, from, uri, with_ending, &path))
        return NULL;
    if (!path)
        compile_fail(c, from,
                     "cannot resolve %s: no URL is fetched, so map it to a folder with \"refs\" or --ref",
                     uri);
    return path;
}
