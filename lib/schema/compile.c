/* Reads a subschema's keywords, and compiles those that lead to other rules for the same value. */
#include "lib/schema/compiler.h"
#include "lib/schema/format.h"

void *compiler_keep(struct compiler *c, const void *group, size_t size)
{
    return memcpy(arena_alloc(&c->schema->arena, size), group, size);
}

static void warn_of_unknown(struct compiler *c, struct place at)
{
    struct slice name = node_key(at.node);
    if (!c->options->warnings || slice_starts_with(name, SLICE("x-")))
        return;
    const struct keyword *like = keyword_like(name);
    if (!like)
        compile_warn(c, at, "unknown keyword \"%.*s\" is ignored", SLICE_ARG(name));
    else if (slice_equal(like->name, name))
        compile_warn(c, at, "\"%s\" is ignored, as draft %s has no such keyword", like->name.ptr,
                     draft_name(at.resource->dialect.draft));
    else
        compile_warn(c, at, "unknown keyword \"%.*s\" is ignored; did you mean \"%s\"?", SLICE_ARG(name),
                     like->name.ptr);
}

static bool is_hidden_by_ref(const struct keyword *keyword)
{
    return keyword->role > ROLE_CORE || keyword->id == KEY_CONTENT_ENCODING ||
           keyword->id == KEY_CONTENT_MEDIA_TYPE;
}

/* Returns whether the subschema is a leaf, with nothing that counts but a type and a format. */
static bool read_subschema(struct compiler *c, struct place at, struct subschema *s)
{
    struct dialect dialect = at.resource->dialect;
    bool ref_hides = draft_is_legacy(dialect.draft) && node_member(at.node, keywords[KEY_REF].name);
    bool is_leaf = true;
    *s = (struct subschema){.resource = at.resource};
    if (!node_is_schema(at.node))
        return compile_fail(c, at, "must be a schema: an object, true or false");
    NODE_EACH_CHILD (member, at.node) {
        const struct keyword *keyword = keyword_named(node_key(member), dialect.draft);
        struct place culprit = {at.resource, member};
        const char *wanted = NULL;
        if (!keyword) {
            warn_of_unknown(c, culprit);
        } else if (dialect.ignored_roles >> keyword->role & 1) {
            continue;
        } else if (ref_hides && is_hidden_by_ref(keyword)) {
            compile_warn(c, culprit, "is ignored beside \"$ref\" in draft %s; put both under \"allOf\"",
                         draft_name(dialect.draft));
        } else if ((wanted = keyword_check(keyword, member, &culprit.node))) {
            compile_fail(c, culprit, "must be %s", wanted);
        } else {
            s->keys[keyword->id] = member;
            is_leaf &= keyword->role == ROLE_NOTE || keyword->id == KEY_TYPE || keyword->id == KEY_FORMAT;
        }
    }
    /* Leaves share a rule, which would lose the mark of a secret. */
    return is_leaf && !node_member(at.node, SLICE("writeOnly"));
}

static uint8_t compile_types(const struct node *node, const struct node *type)
{
    if (!type)
        return node->type == NODE_BOOLEAN && !node_is_true(node) ? 0 : TYPE_ANY;
    unsigned types = type->type == NODE_STRING ? types_named(node_text(type)) : 0;
    NODE_EACH_CHILD (name, type)
        types |= types_named(node_text(name));
    return (uint8_t)types;
}

static const struct format *compile_format(struct compiler *c, struct place at)
{
    const struct format *format = at.node ? format_named(node_text(at.node)) : NULL;
    if (at.node && !format && !format_is_note(node_text(at.node)))
        compile_warn(c, at, "unknown format \"%.*s\" is not checked", SLICE_ARG(node_text(at.node)));
    return format;
}

static void rule_settle(struct rule *rule)
{
    unsigned settled = rule->values || rule->logic ? 0 : rule->types & ~(unsigned)TYPE_INTEGER;
    settled &= rule->number ? ~(unsigned)TYPE_FRACTION : TYPE_ANY;
    settled &= rule->string || rule->format ? ~(unsigned)TYPE_STRING : TYPE_ANY;
    settled &= rule->array ? ~(unsigned)TYPE_ARRAY : TYPE_ANY;
    settled &= rule->object ? ~(unsigned)TYPE_OBJECT : TYPE_ANY;
    rule->settled = (uint8_t)settled;
}

/* Most of a large schema is a few leaves over and over, so sharing them keeps it small and in cache. */
static struct rule *share_leaf(struct compiler *c, const struct rule *leaf)
{
    const uintptr_t traits[] = {(uintptr_t)leaf->format, leaf->types, leaf->plain_integers,
                                leaf->format_mandatory};
    struct slice key = {(const char *)traits, sizeof traits};
    struct rule *rule = map_get(&c->leaves, key);
    if (!rule) {
        rule = compiler_keep(c, leaf, sizeof *leaf);
        rule_settle(rule);
        map_put(&c->leaves, (struct slice){arena_text(&c->scratch, key), key.len}, rule);
    }
    return rule;
}

/* Any of a resource's dynamic anchors may be reached once a run can come through it. */
static void enter_resource(struct compiler *c, struct resource *resource)
{
    if (resource->entered)
        return;
    resource->entered = true;
    for (const struct anchor *anchor = resource->anchors; anchor; anchor = anchor->next) {
        if (!anchor->dynamic)
            continue;
        struct dynamic_anchor dynamic = {anchor->name, rule_for(c, resource, anchor->node),
                                         resource->dynamic_anchors};
        resource->dynamic_anchors = compiler_keep(c, &dynamic, sizeof dynamic);
    }
}

struct rule *rule_for(struct compiler *c, struct resource *resource, const struct node *node)
{
    if (!node)
        return NULL;
    struct node_facts *facts = facts_of((struct place){resource, node});
    if (facts->rule)
        return facts->rule;
    struct place at = {facts->resource ? facts->resource : resource, node};
    struct subschema s;
    bool is_leaf = read_subschema(c, at, &s);
    const struct rule start = {
        .types = compile_types(node, s.keys[KEY_TYPE]),
        .format = compile_format(c, (struct place){at.resource, s.keys[KEY_FORMAT]}),
        .plain_integers = at.resource->dialect.draft == DRAFT_4,
        .format_mandatory = at.resource->dialect.format_mandatory,
        .source = node,
    };
    c->schema->subschema_count++;
    if (is_leaf)
        return facts->rule = share_leaf(c, &start);
    struct pending *pending = arena_alloc(&c->scratch, sizeof *pending);
    *pending = (struct pending){.rule = compiler_keep(c, &start, sizeof start), .place = at};
    *c->last = pending;
    c->last = &pending->next;
    return facts->rule = pending->rule;
}

struct rules compile_list(struct compiler *c, const struct subschema *s, const struct node *list)
{
    struct rules rules = {0};
    if (!list)
        return rules;
    rules.items = arena_alloc(&c->schema->arena, list->length * sizeof *rules.items);
    NODE_EACH_CHILD (item, list)
        rules.items[rules.count++] = rule_for(c, s->resource, item);
    return rules;
}

static const struct rule *compile_reference(struct compiler *c, struct place from,
                                            const struct anchor **anchor)
{
    struct place target;
    if (!from.node || !resolve_reference(c, from, &target, anchor))
        return NULL;
    struct reference reference = {from.node, target.node, c->schema->references};
    c->schema->references = compiler_keep(c, &reference, sizeof reference);
    return rule_for(c, target.resource, target.node);
}

static void compile_dynamic_reference(struct compiler *c, const struct subschema *s, struct logic_rule *logic,
                                      struct pending *pending)
{
    const struct node *keyword =
        s->keys[KEY_DYNAMIC_REF] ? s->keys[KEY_DYNAMIC_REF] : s->keys[KEY_RECURSIVE_REF];
    const struct anchor *anchor = NULL;
    logic->dynamic_ref = compile_reference(c, (struct place){s->resource, keyword}, &anchor);
    /* It is only dynamic if it first lands on a dynamic anchor. */
    if (logic->dynamic_ref && anchor && anchor->dynamic) {
        logic->dynamic_name = anchor->name;
        pending->dynamic_reference = c->schema->references;
    }
}

static struct dependency *compile_dependencies(struct compiler *c, const struct subschema *s)
{
    struct dependency *first = NULL, **last = &first;
    for (size_t id = KEY_DEPENDENCIES; id <= KEY_DEPENDENT_SCHEMAS; id++) {
        if (!s->keys[id])
            continue;
        NODE_EACH_CHILD (trigger, s->keys[id]) {
            struct dependency dependency = {keywords[id].name.ptr, trigger};
            dependency.rule = node_is_schema(trigger) ? rule_for(c, s->resource, trigger) : NULL;
            *last = compiler_keep(c, &dependency, sizeof dependency);
            last = &(*last)->next;
        }
    }
    return first;
}

/* Returns whether "$ref" is all that the logic has. */
static bool compile_logic(struct compiler *c, const struct subschema *s, struct pending *pending)
{
    const struct anchor *anchor = NULL;
    struct logic_rule logic = {
        .all = compile_list(c, s, s->keys[KEY_ALL_OF]),
        .any = {"anyOf", compile_list(c, s, s->keys[KEY_ANY_OF])},
        .one = {"oneOf", compile_list(c, s, s->keys[KEY_ONE_OF])},
        .negated = rule_for(c, s->resource, s->keys[KEY_NOT]),
        .condition = rule_for(c, s->resource, s->keys[KEY_IF]),
        .then = s->keys[KEY_IF] ? rule_for(c, s->resource, s->keys[KEY_THEN]) : NULL,
        .otherwise = s->keys[KEY_IF] ? rule_for(c, s->resource, s->keys[KEY_ELSE]) : NULL,
        .dependencies = compile_dependencies(c, s),
        .unevaluated_properties = rule_for(c, s->resource, s->keys[KEY_UNEVALUATED_PROPERTIES]),
        .unevaluated_items = rule_for(c, s->resource, s->keys[KEY_UNEVALUATED_ITEMS]),
    };
    logic.ref = compile_reference(c, (struct place){s->resource, s->keys[KEY_REF]}, &anchor);
    compile_dynamic_reference(c, s, &logic, pending);
    bool has_more = logic.dynamic_ref || logic.all.count || logic.any.branches.count ||
                    logic.one.branches.count || logic.negated || logic.condition || logic.dependencies ||
                    logic.unevaluated_properties || logic.unevaluated_items;
    if (has_more || logic.ref)
        pending->rule->logic = compiler_keep(c, &logic, sizeof logic);
    return logic.ref && !has_more;
}

/* The schema's own definitions are checked even if nothing uses them. A shared file's are not, so that a
 * fault in one holds up only the tables that need it. */
static void compile_definitions(struct compiler *c, const struct subschema *s, const struct node *definitions)
{
    if (definitions && s->resource->unit == c->root->unit) {
        NODE_EACH_CHILD (definition, definitions)
            rule_for(c, s->resource, definition);
    }
}

static void compile_rule(struct compiler *c, struct pending *pending)
{
    struct rule *rule = pending->rule;
    struct subschema s;
    read_subschema(c, pending->place, &s);
    enter_resource(c, s.resource);
    rule->anchors = s.resource->dynamic_anchors;
    rule->values = compile_values(c, &s);
    rule->number = compile_number(c, &s);
    rule->string = compile_string(c, &s);
    rule->array = compile_array(c, &s);
    rule->object = compile_object(c, &s);
    if (compile_logic(c, &s, pending) && rule->types == TYPE_ANY && rule_has_only_types(rule) &&
        !rule->anchors)
        rule->same_as = rule->logic->ref;
    compile_definitions(c, &s, s.keys[KEY_DEFS]);
    compile_definitions(c, &s, s.keys[KEY_DEFINITIONS]);
    rule_settle(rule);
}

void compile_pending(struct compiler *c)
{
    for (struct pending *pending = c->first; pending && !c->failed; pending = pending->next)
        compile_rule(c, pending);
}
