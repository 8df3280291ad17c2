/* Folds what a schema uses from other files into its own definitions. Every reference becomes a plain
 * pointer, which all tools can follow and which gives away no path on this machine. */
#include "lib/base/encode.h"
#include "lib/base/map.h"
#include "lib/schema/keyword.h"
#include "lib/schema/rule.h"

/* A subschema of another file. */
struct import {
    const struct node *node;
    const char *name;
    struct import *next;
};

struct bundler {
    const struct schema *schema;
    struct buf *out;
    struct slice holder; /* "$defs" or "definitions" */
    struct arena arena;
    struct map references, imports; /* by the address of a node */
    struct map names;
    struct import *first;
};

static void bundler_release(struct bundler *b)
{
    map_release(&b->references);
    map_release(&b->imports);
    map_release(&b->names);
    arena_release(&b->arena);
}

/* "user" for all of common/user.schema.json, and "Dose" for its "#/$defs/Dose". */
static const char *name_import(struct bundler *b, const struct node *node)
{
    const struct file_use *use = b->schema->files;
    while (!node_holds(use->file->root, node))
        use = use->next;
    const char *slash = strrchr(use->file->path, '/'), *file = slash ? slash + 1 : use->file->path;
    bool has_key = node != use->file->root && node->key_length;
    struct slice stem = has_key ? node_key(node) : (struct slice){file, strcspn(file, ".")};
    char *name = arena_printf(&b->arena, "%.*s", SLICE_ARG(stem));
    for (unsigned number = 2; map_get(&b->names, slice_of(name)); number++)
        name = arena_printf(&b->arena, "%.*s-%u", SLICE_ARG(stem), number);
    map_put(&b->names, slice_of(name), name);
    return name;
}

static void write_pointer(struct bundler *b, const struct node *target)
{
    SCOPED(buf_release) struct buf pointer = {0};
    const struct import *import = map_get(&b->imports, ADDRESS_KEY(target));
    if (import) {
        pointer_add_key(&pointer, b->holder);
        pointer_add_key(&pointer, slice_of(import->name));
    } else {
        pointer_to_node(&pointer, b->schema->document, target);
    }
    buf_add_text(b->out, "\"#");
    for (size_t i = 0; i < pointer.len; i++) {
        /* Legal in a fragment, and many tools would not know "%24defs". */
        if (pointer.ptr[i] == '$')
            buf_add_char(b->out, '$');
        else
            percent_encode_path(b->out, (struct slice){pointer.ptr + i, 1});
    }
    buf_add_char(b->out, '"');
}

static void write_value(struct bundler *b, const struct node *node, enum subschemas where, bool imported);

static void write_imports(struct bundler *b)
{
    for (const struct import *import = b->first; import; import = import->next) {
        json_add_key(b->out, slice_of(import->name));
        write_value(b, import->node, SUBSCHEMA_ITSELF, true);
    }
}

/* An identifier would change what the pointers below it mean. Imports bring no definitions, as those that
 * are used are imports themselves. */
static bool is_left_out(const struct keyword *keyword, bool is_root, bool imported)
{
    switch (keyword ? keyword->id : KEY_COUNT) {
    case KEY_ID:
    case KEY_OLD_ID:
    case KEY_SCHEMA:
        return !is_root;
    case KEY_ANCHOR:
    case KEY_DYNAMIC_ANCHOR:
    case KEY_RECURSIVE_ANCHOR:
        return true;
    case KEY_DEFS:
    case KEY_DEFINITIONS:
        return imported;
    default:
        return false;
    }
}

static void write_members(struct bundler *b, const struct node *object, enum subschemas where, bool imported)
{
    const struct node *root = b->schema->document;
    NODE_EACH_CHILD (member, object) {
        const struct keyword *keyword =
            where == SUBSCHEMA_ITSELF ? keyword_of(member, b->schema->draft) : NULL;
        const struct reference *reference = map_get(&b->references, ADDRESS_KEY(member));
        bool is_malformed_holder =
            object == root && member->type != NODE_OBJECT && slice_equal(node_key(member), b->holder);
        if (is_left_out(keyword, object == root, imported) || is_malformed_holder)
            continue;
        if (reference) {
            json_add_key(b->out, node_member(object, SLICE("$ref")) ? node_key(member) : SLICE("$ref"));
            write_pointer(b, reference->target);
            continue;
        }
        json_add_key(b->out, node_key(member));
        write_value(b, member,
                    where == SUBSCHEMAS_CHILDREN ? SUBSCHEMA_ITSELF : keyword_subschemas(keyword, member),
                    imported);
    }
    const struct node *holder = node_member(root, b->holder);
    if (object == holder) {
        write_imports(b);
    } else if (object == root && (!holder || holder->type != NODE_OBJECT)) {
        json_add_key(b->out, b->holder);
        buf_add_char(b->out, '{');
        write_imports(b);
        buf_add_char(b->out, '}');
    }
}

static void write_value(struct bundler *b, const struct node *node, enum subschemas where, bool imported)
{
    if (node->type == NODE_OBJECT) {
        buf_add_char(b->out, '{');
        write_members(b, node, where, imported);
        buf_add_char(b->out, '}');
    } else if (node->type == NODE_ARRAY) {
        buf_add_char(b->out, '[');
        NODE_EACH_CHILD (item, node) {
            buf_add_text(b->out, item > node + 1 ? "," : "");
            write_value(b, item, where == SUBSCHEMAS_CHILDREN ? SUBSCHEMA_ITSELF : SUBSCHEMAS_NONE, imported);
        }
        buf_add_char(b->out, ']');
    } else {
        node_write(b->out, node);
    }
}

void schema_bundle(const struct schema *schema, struct buf *out)
{
    SCOPED(bundler_release)
    struct bundler b = {.schema = schema,
                        .out = out,
                        .holder = keywords[draft_is_legacy(schema->draft) ? KEY_DEFINITIONS : KEY_DEFS].name};
    const struct node *own = node_member(b.schema->document, b.holder);
    if (own) {
        NODE_EACH_CHILD (definition, own)
            map_put(&b.names, node_key(definition), &b);
    }
    for (struct reference *reference = b.schema->references; reference; reference = reference->next) {
        map_put(&b.references, ADDRESS_KEY(reference->keyword), reference);
        if (node_holds(b.schema->document, reference->target) ||
            map_get(&b.imports, ADDRESS_KEY(reference->target)))
            continue;
        struct import *import = arena_alloc(&b.arena, sizeof *import);
        *import = (struct import){reference->target, name_import(&b, reference->target), b.first};
        b.first = import;
        map_put(&b.imports, ADDRESS_KEY(import->node), import);
    }
    if (b.first)
        write_value(&b, schema->document, SUBSCHEMA_ITSELF, false);
    else
        node_write(out, schema->document);
}
