/* Finds a file's identifiers and anchors, and follows references between files. */
#include "lib/schema/compiler.h"
#include "lib/schema/uri.h"

static const struct node *string_member(const struct node *object, enum keyword_id id)
{
    const struct node *member = node_member(object, keywords[id].name);
    return member && member->type == NODE_STRING ? member : NULL;
}

const struct node *root_identifier(const struct node *root)
{
    const struct node *id = string_member(root, KEY_ID);
    return id ? id : string_member(root, KEY_OLD_ID);
}

static bool read_vocabularies(struct compiler *c, struct place at, const struct node *listed,
                              struct dialect *dialect)
{
    static const struct {
        const char *name;
        unsigned roles;
    } known[] = {
        {"core", 0},
        {"meta-data", 0},
        {"content", 0},
        {"applicator", 1U << ROLE_APPLICATOR},
        {"unevaluated", 1U << ROLE_UNEVALUATED},
        {"validation", 1U << ROLE_VALIDATION},
        {"format", 1U << ROLE_FORMAT},
        {"format-annotation", 1U << ROLE_FORMAT},
        {"format-assertion", 1U << ROLE_FORMAT},
    };
    dialect->ignored_roles = ~(1U << ROLE_NOTE | 1U << ROLE_CORE);
    NODE_EACH_CHILD (vocabulary, listed) {
        size_t i = 0;
        while (i < COUNT_OF(known) &&
               !slice_equal(node_key(vocabulary),
                            slice_of(arena_printf(&c->scratch, "https://json-schema.org/draft/%s/vocab/%s",
                                                  draft_name(dialect->draft), known[i].name))))
            i++;
        if (i < COUNT_OF(known))
            dialect->ignored_roles &= ~known[i].roles;
        else if (node_is_true(vocabulary))
            return compile_fail(c, at, "requires the unknown vocabulary %.*s",
                                SLICE_ARG(node_key(vocabulary)));
        dialect->format_mandatory |= slice_ends_with(node_key(vocabulary), SLICE("/vocab/format-assertion"));
    }
    /* These were one vocabulary in 2019-09. */
    if (dialect->draft == DRAFT_2019_09 && !(dialect->ignored_roles & 1U << ROLE_APPLICATOR))
        dialect->ignored_roles &= ~(1U << ROLE_UNEVALUATED);
    return true;
}

/* Reads the "$schema" at `at`: a draft, or a metaschema of the operator's that is based on one. */
static bool read_dialect(struct compiler *c, struct place at, struct dialect *dialect)
{
    struct slice uri = node_text(at.node);
    *dialect = (struct dialect){0};
    if (draft_of_uri(uri, &dialect->draft))
        return true;
    uri_take_fragment(&c->scratch, &uri);
    const char *path = mapped_path(c, uri);
    if (!path)
        return compile_fail(c, at,
                            "is not one of the drafts 4, 6, 7, 2019-09 and 2020-12; the latest is "
                            "\"https://json-schema.org/draft/2020-12/schema\". For another dialect, save its "
                            "metaschema in a folder, and map its address to that with \"refs\" or --ref");
    struct error why;
    const struct schema_file *meta = loader_read(c->loader, path, &why);
    if (!meta)
        return compile_fail(c, at, "%s", why.message);
    const struct node *base = string_member(meta->root, KEY_SCHEMA);
    if (!base || !draft_of_uri(node_text(base), &dialect->draft))
        return compile_fail(c, at, "names a metaschema whose own \"$schema\" is not a known draft");
    const struct node *listed = node_member(meta->root, keywords[KEY_VOCABULARY].name);
    return !listed || listed->type != NODE_OBJECT || draft_is_legacy(dialect->draft) ||
           read_vocabularies(c, at, listed, dialect);
}

static void name_resource(struct compiler *c, struct resource *resource, const char *uri)
{
    const struct resource *other = map_get(&c->resources, slice_of(uri));
    if (!other)
        map_put(&c->resources, slice_of(uri), resource);
    else if (other != resource && other->unit == resource->unit)
        compile_warn(c, (struct place){resource, resource->root},
                     "repeats an identifier; references find the first");
}

static void add_anchor(struct compiler *c, struct place at, struct slice name, bool dynamic)
{
    struct anchor *anchor = arena_alloc(&c->scratch, sizeof *anchor);
    *anchor = (struct anchor){name, at.node, dynamic, at.resource->anchors};
    at.resource->anchors = anchor;
}

/* The resource that the subschema is in: a new one, if it has an identifier. */
static struct resource *identify(struct compiler *c, struct place at)
{
    struct resource *resource = at.resource;
    bool is_root = at.node == resource->root;
    struct dialect dialect = resource->dialect;
    const struct node *declared = string_member(at.node, KEY_SCHEMA);
    /* Only the root of a resource can change the dialect. */
    if (declared && (is_root || root_identifier(at.node)) &&
        !read_dialect(c, (struct place){resource, declared}, &dialect))
        return resource;
    if (is_root)
        resource->dialect = dialect;
    const struct node *id = string_member(at.node, dialect.draft == DRAFT_4 ? KEY_OLD_ID : KEY_ID);
    if (!id || (draft_is_legacy(dialect.draft) && !is_root && string_member(at.node, KEY_REF)))
        return resource;
    struct slice address = node_text(id);
    struct slice fragment = uri_take_fragment(&c->scratch, &address);
    if (address.len) {
        const char *uri = uri_resolve(&c->scratch, resource->uri, address);
        if (!is_root) {
            resource = arena_alloc(&c->scratch, sizeof *resource);
            *resource = (struct resource){.unit = at.resource->unit, .root = at.node, .dialect = dialect};
        }
        resource->uri = uri;
        name_resource(c, resource, uri);
    }
    if (fragment.len && fragment.ptr[0] != '/')
        add_anchor(c, (struct place){resource, at.node}, fragment, false);
    return resource;
}

static void scan(struct compiler *c, struct place at)
{
    if (at.node->type != NODE_OBJECT || c->failed)
        return;
    at.resource = identify(c, at);
    facts_of(at)->resource = at.resource;
    const struct node *plain = string_member(at.node, KEY_ANCHOR);
    const struct node *dynamic = string_member(at.node, KEY_DYNAMIC_ANCHOR);
    const struct node *recursive = node_member(at.node, keywords[KEY_RECURSIVE_ANCHOR].name);
    if (plain)
        add_anchor(c, at, node_text(plain), false);
    if (dynamic && dynamic->length)
        add_anchor(c, at, node_text(dynamic), true);
    if (recursive && node_is_true(recursive) && at.node == at.resource->root)
        add_anchor(c, at, SLICE(""), true);
    NODE_EACH_CHILD (member, at.node) {
        if (member->span == 1)
            continue;
        enum subschemas where = keyword_subschemas(keyword_of(member, at.resource->dialect.draft), member);
        if (where == SUBSCHEMA_ITSELF)
            scan(c, (struct place){at.resource, member});
        if (where == SUBSCHEMAS_CHILDREN) {
            NODE_EACH_CHILD (child, member)
                scan(c, (struct place){at.resource, child});
        }
    }
}

struct resource *resource_of_file(struct compiler *c, struct schema_file *file, const char *uri,
                                  struct dialect dialect)
{
    struct unit *unit = arena_alloc(&c->scratch, sizeof *unit);
    *unit = (struct unit){
        .file = file,
        .uri = uri_of_path(&c->scratch, file->path),
        .facts = arena_alloc(&c->scratch, file->root->span * sizeof *unit->facts),
    };
    struct resource *resource = arena_alloc(&c->scratch, sizeof *resource);
    *resource =
        (struct resource){.uri = uri ? uri : unit->uri, .unit = unit, .root = file->root, .dialect = dialect};
    unit->facts[0].resource = resource;
    struct file_use *use = arena_alloc(&c->schema->arena, sizeof *use);
    *use = (struct file_use){file, c->schema->files};
    c->schema->files = use;
    atomic_fetch_add(&file->holders, 1);
    map_put(&c->units, slice_of(unit->uri), unit);
    name_resource(c, resource, resource->uri);
    scan(c, (struct place){resource, file->root});
    return resource;
}

static struct resource *find_resource(struct compiler *c, struct place from, struct slice address)
{
    const char *uri = uri_resolve(&c->scratch, from.resource->uri, address);
    struct resource *resource = map_get(&c->resources, slice_of(uri));
    if (resource)
        return resource;
    enum schema_draft draft;
    if (draft_of_uri(slice_of(uri), &draft) && !mapped_path(c, slice_of(uri)))
        return resource_of_file(c, loader_metaschema(c->loader, draft), uri,
                                (struct dialect){.draft = DRAFT_7});
    const char *path = locate_file(c, from, address, uri);
    if (!path)
        return NULL;
    const struct unit *unit = map_get(&c->units, slice_of(uri_of_path(&c->scratch, path)));
    if (unit)
        return unit->facts[0].resource;
    struct error why;
    struct schema_file *file = loader_read(c->loader, path, &why);
    if (file)
        return resource_of_file(c, file, uri, (struct dialect){.draft = from.resource->dialect.draft});
    compile_fail(c, from, "cannot resolve \"%.*s\": %s", SLICE_ARG(node_text(from.node)), why.message);
    return NULL;
}

/* A pointer may lead where no subschema was expected, or into another resource. */
static struct resource *resource_around(struct place at)
{
    const struct node *node = at.node;
    while (!facts_of(at)->resource || !node_holds(at.node, node))
        at.node--;
    return facts_of(at)->resource;
}

bool resolve_reference(struct compiler *c, struct place from, struct place *target,
                       const struct anchor **anchor)
{
    struct slice address = node_text(from.node);
    struct slice fragment = uri_take_fragment(&c->scratch, &address);
    struct resource *resource = address.len ? find_resource(c, from, address) : from.resource;
    if (!resource || c->failed)
        return false;
    *anchor = NULL;
    for (const struct anchor *each = resource->anchors; each; each = each->next)
        if (slice_equal(each->name, fragment) && (!*anchor || each->node != (*anchor)->node))
            *anchor = each;
    const struct node *node = *anchor                      ? (*anchor)->node
                              : pointer_is_valid(fragment) ? node_at(resource->root, fragment)
                                                           : NULL;
    if (!node)
        return compile_fail(c, from, "cannot resolve \"%.*s\": %s has no such %s",
                            SLICE_ARG(node_text(from.node)), resource->unit->file->path,
                            fragment.ptr[0] == '/' ? "place" : "anchor");
    *target = (struct place){resource_around((struct place){resource, node}), node};
    return node_is_schema(node) ||
           compile_fail(c, from, "\"%.*s\" is not a schema", SLICE_ARG(node_text(from.node)));
}
