#include "lib/schema/components.h"

#include <ctype.h>

#include "lib/base/encode.h"
#include "lib/base/map.h"
#include "lib/schema/keyword.h"
#include "lib/schema/rule.h"

struct component {
    const struct node *node;
    const char *name;
    struct component *next;
};

struct writer {
    const struct schema *schema;
    struct buf *out;
    struct arena arena;
    struct map targets, components; /* by the address of a node */
    struct map names;
    struct component *first, *last;
};

static struct component *add_component(struct writer *writer, const struct node *node, const char *name)
{
    struct component *component = arena_alloc(&writer->arena, sizeof *component);
    *component = (struct component){.node = node, .name = name};
    writer->last = *(writer->last ? &writer->last->next : &writer->first) = component;
    map_put(&writer->components, ADDRESS_KEY(component->node), component);
    map_put(&writer->names, slice_of(name), component);
    return component;
}

/* From the key that the subschema stands under, or else its title. */
static const char *choose_name(struct writer *writer, const struct node *node)
{
    const struct node *title = node_member(node, SLICE("title"));
    struct slice words = node->key_length                      ? node_key(node)
                         : title && title->type == NODE_STRING ? node_text(title)
                                                               : SLICE("part");
    char *stem = arena_text(&writer->arena, words);
    for (char *c = stem; *c; c++)
        if (!isalnum((unsigned char)*c) && *c != '-')
            *c = '_';
    const char *name = arena_printf(&writer->arena, "%s.%s", writer->first->name, stem);
    for (unsigned number = 2; map_get(&writer->names, slice_of(name)); number++)
        name = arena_printf(&writer->arena, "%s.%s-%u", writer->first->name, stem, number);
    return name;
}

static void write_schema(struct writer *writer, const struct node *schema);

/* `lists` chooses between the two kinds of member that "dependencies" has. */
static void write_by_name(struct writer *writer, struct slice key, const struct node *object, bool lists)
{
    json_add_key(writer->out, key);
    buf_add_char(writer->out, '{');
    NODE_EACH_CHILD (member, object) {
        if ((member->type == NODE_ARRAY) == lists) {
            json_add_key(writer->out, node_key(member));
            write_schema(writer, member);
        }
    }
    buf_add_char(writer->out, '}');
}

static void write_member(struct writer *writer, struct slice key, const struct node *value,
                         enum subschemas where)
{
    if (where == SUBSCHEMAS_CHILDREN && value->type == NODE_OBJECT) {
        write_by_name(writer, key, value, false);
        return;
    }
    json_add_key(writer->out, key);
    if (where == SUBSCHEMA_ITSELF) {
        write_schema(writer, value);
    } else if (where == SUBSCHEMAS_CHILDREN && value->type == NODE_ARRAY) {
        buf_add_char(writer->out, '[');
        NODE_EACH_CHILD (item, value) {
            buf_add_text(writer->out, item > value + 1 ? "," : "");
            write_schema(writer, item);
        }
        buf_add_char(writer->out, ']');
    } else {
        node_write(writer->out, value);
    }
}

static bool has(const struct node *schema, enum keyword_id keyword, enum node_type type)
{
    const struct node *value = node_member(schema, keywords[keyword].name);
    return value && value->type == type && (type != NODE_BOOLEAN || node_is_true(value));
}

/* What draft 2020-12 calls the keyword, or KEY_COUNT if it is to be left out. */
static enum keyword_id modern_keyword(enum keyword_id id, const struct node *schema)
{
    switch (id) {
    case KEY_ITEMS:
        return has(schema, KEY_ITEMS, NODE_ARRAY) ? KEY_PREFIX_ITEMS : id;
    case KEY_ADDITIONAL_ITEMS:
        if (node_member(schema, keywords[KEY_ITEMS].name))
            return has(schema, KEY_ITEMS, NODE_ARRAY) ? KEY_ITEMS : KEY_COUNT;
        return has(schema, KEY_PREFIX_ITEMS, NODE_ARRAY) ? KEY_ITEMS : KEY_COUNT;
    case KEY_MINIMUM:
        return has(schema, KEY_MINIMUM_EXCLUDED, NODE_BOOLEAN) ? KEY_EXCLUSIVE_MINIMUM : id;
    case KEY_MAXIMUM:
        return has(schema, KEY_MAXIMUM_EXCLUDED, NODE_BOOLEAN) ? KEY_EXCLUSIVE_MAXIMUM : id;
    case KEY_DEPENDENCIES:
        return KEY_DEPENDENT_SCHEMAS;
    case KEY_MINIMUM_EXCLUDED:
    case KEY_MAXIMUM_EXCLUDED:
    case KEY_OPENAPI_DISCRIMINATOR: /* its mapping holds references that are no longer true */
    case KEY_VOCABULARY:
        return KEY_COUNT;
    default:
        /* Identifiers, anchors and definitions are of no use once every reference names a component. */
        return keywords[id].role == ROLE_CORE && id != KEY_CONTENT_ENCODING && id != KEY_CONTENT_MEDIA_TYPE
                   ? KEY_COUNT
                   : id;
    }
}

static void write_keyword(struct writer *writer, const struct node *schema, const struct node *member)
{
    const struct node *target = map_get(&writer->targets, ADDRESS_KEY(member));
    const struct keyword *keyword = keyword_of(member, writer->schema->draft);
    bool has_ref = has(schema, KEY_REF, NODE_STRING);
    if (target && (!has_ref || slice_equal(node_key(member), keywords[KEY_REF].name))) {
        json_add_key(writer->out, keywords[KEY_REF].name);
        struct component *component = map_get(&writer->components, ADDRESS_KEY(target));
        if (!component)
            component = add_component(writer, target, choose_name(writer, target));
        buf_printf(writer->out, "\"" COMPONENT_PREFIX "%s\"", component->name);
        return;
    }
    if (!keyword || (has_ref && draft_is_legacy(writer->schema->draft) && keyword->role != ROLE_NOTE))
        return;
    const struct node *culprit;
    if (keyword_check(keyword, member, &culprit))
        return;
    if (keyword->id == KEY_TYPE && has(schema, KEY_OPENAPI_NULLABLE, NODE_BOOLEAN)) {
        json_add_key(writer->out, keyword->name);
        types_write(writer->out, types_listed(member) | TYPE_NULL);
        return;
    }
    enum keyword_id id = modern_keyword(keyword->id, schema);
    if (keyword->id == KEY_DEPENDENCIES)
        write_by_name(writer, keywords[KEY_DEPENDENT_REQUIRED].name, member, true);
    if (id != KEY_COUNT)
        write_member(writer, keywords[id].name, member, keyword_subschemas(keyword, member));
}

static void write_schema(struct writer *writer, const struct node *schema)
{
    if (schema->type != NODE_OBJECT) {
        node_write(writer->out, schema);
        return;
    }
    bool or_null = nullable_needs_branch(schema);
    buf_add_text(writer->out, or_null ? "{\"anyOf\":[{\"type\":\"null\"},{" : "{");
    NODE_EACH_CHILD (member, schema)
        write_keyword(writer, schema, member);
    buf_add_text(writer->out, or_null ? "}]}" : "}");
}

void schema_write_components(const struct schema *schema, const char *name, struct buf *out)
{
    struct writer writer = {.schema = schema, .out = out};
    for (struct reference *reference = schema->references; reference; reference = reference->next)
        map_put(&writer.targets, ADDRESS_KEY(reference->keyword), (void *)reference->target);
    /* Writing one component may add others to the end of the list. */
    for (struct component *part = add_component(&writer, schema->document, name); part; part = part->next) {
        buf_printf(out, ",\"%s\":", part->name);
        write_schema(&writer, part->node);
    }
    map_release(&writer.targets);
    map_release(&writer.components);
    map_release(&writer.names);
    arena_release(&writer.arena);
}
