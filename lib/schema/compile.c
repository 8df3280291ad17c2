/* Reads a subschema's keywords, and compiles those that lead to other rules for the same value. */
#include "lib/schema/compiler.h"
#include "lib/schema/format.h"

void *compiler_keep(struct compiler *c, const void *group, size_t size)
{
    return memcpy(arena_alloc(&c->schema->arena, size), group, size);
}

static void judge_unknown(struct compiler *c, struct place at)
{
    struct slice name = node_key(at.node);
    bool is_identifier =
        slice_equal(name, keywords[KEY_ID].name) || slice_equal(name, keywords[KEY_OLD_ID].name);
    if (keyword_is_foreign_note(name))
        return;
    const struct keyword *meant = is_identifier ? NULL : keyword_meant(at.node);
    if (is_identifier)
        compile_warn(c, at, "\"%.*s\" is ignored, as draft %s has no such keyword", SLICE_ARG(name),
                     draft_name(at.resource->dialect.draft));
    else if (!meant)
        compile_warn(c, at, "unknown keyword \"%.*s\" is ignored", SLICE_ARG(name));
    else if (keyword_matters(meant))
        compile_fail(c, at,
                     "unknown keyword \"%.*s\"; did you mean \"%s\"? If it is your own, start it with \"x-\"",
                     SLICE_ARG(name), meant->name.ptr);
    else
        compile_warn(c, at, "unknown keyword \"%.*s\" is ignored; did you mean \"%s\"?", SLICE_ARG(name),
                     meant->name.ptr);
}

/* A misspelt keyword counts, so that it gets its own error. */
static bool tries_to_check(const struct node *member, const struct keyword *keyword)
{
    if (keyword && keyword->id == KEY_FORMAT)
        return member->type == NODE_STRING && format_meant(node_text(member));
    keyword = keyword ? keyword : keyword_meant(member);
    return keyword && keyword_matters(keyword);
}

static bool looks_like_schema(const struct node *node, enum schema_draft draft)
{
    if (node->type == NODE_OBJECT) {
        NODE_EACH_CHILD (member, node) {
            const struct keyword *keyword = keyword_of(member, draft);
            if (keyword && keyword_matters(keyword))
                return true;
        }
    }
    return false;
}

/* To JSON Schema, any object is a schema: an OpenAPI document, a registry's reply, a sample record. */
static void refuse_other_documents(struct compiler *c, struct place at)
{
    enum schema_draft draft = at.resource->dialect.draft;
    const struct node *stranger = NULL, *stray_schema = NULL;
    bool is_root = at.node == c->schema->document, wants_object = false, has_definitions = false;
    NODE_EACH_CHILD (member, at.node) {
        const struct keyword *keyword = keyword_of(member, draft);
        /* Any record passes that, so it shows nothing. */
        if (is_root && keyword == &keywords[KEY_TYPE] && member->type == NODE_STRING &&
            slice_equal(node_text(member), SLICE("object"))) {
            wants_object = true;
        } else if (tries_to_check(member, keyword)) {
            return;
        } else if (keyword == &keywords[KEY_DEFS] || keyword == &keywords[KEY_DEFINITIONS]) {
            has_definitions |= member->type == NODE_OBJECT && member->length;
        } else if (!keyword && member != root_identifier(at.node) &&
                   !keyword_is_foreign_note(node_key(member))) {
            stranger = stranger ?: member;
            stray_schema = stray_schema ?: looks_like_schema(member, draft) ? member : NULL;
        }
    }
    const char *advice =
        c->options->mapped_files_only
            ? "Is \"pointer\" right?"
            : "To use a schema inside it, move it to a sub-folder and refer to that part, as in "
              "{\"$ref\": \"api/openapi.json#/components/schemas/Order\"}";
    if (stranger && !wants_object)
        compile_fail(
            c, at,
            "is not a JSON Schema, and would accept anything: \"%.*s\" is no keyword, and it has none "
            "that checks anything. %s",
            SLICE_ARG(node_key(stranger)), advice);
    else if (stray_schema)
        compile_fail(c, at, "would accept anything: \"%.*s\" is no keyword. Fields go under \"properties\"",
                     SLICE_ARG(node_key(stray_schema)));
    else if (has_definitions && is_root)
        compile_fail(
            c, at,
            "has only definitions, and would accept anything. Add a \"$ref\" to one of them, or move "
            "a shared file to a sub-folder, where it makes no table");
    else if (has_definitions)
        compile_warn(c, at, "has only definitions, so it accepts anything; add a \"$ref\" to one of them");
}

static bool is_hidden_by_ref(const struct keyword *keyword)
{
    return keyword->role > ROLE_CORE || keyword->id == KEY_CONTENT_ENCODING ||
           keyword->id == KEY_CONTENT_MEDIA_TYPE;
}

static void note_borrowed(struct compiler *c, const struct keyword *keyword)
{
    struct schema_warning **last = &c->schema->borrowed;
    while (*last && (*last)->message != keyword->name.ptr)
        last = &(*last)->next;
    if (!*last)
        *last = compiler_keep(c, &(struct schema_warning){keyword->name.ptr}, sizeof **last);
}

const char *schema_borrowed_keyword(const struct schema *schema, size_t index)
{
    const struct schema_warning *note = schema->borrowed;
    for (; note && index; index--)
        note = note->next;
    return note ? note->message : NULL;
}

/* Returns whether the subschema is a leaf, with nothing that counts but a type and a format. */
static bool read_subschema(struct compiler *c, struct place at, struct subschema *s)
{
    struct dialect dialect = at.resource->dialect;
    bool ref_hides = draft_is_legacy(dialect.draft) && node_member(at.node, keywords[KEY_REF].name);
    bool strict = c->options->strict_across_drafts && dialect.draft != c->root->dialect.draft;
    bool is_leaf = true;
    *s = (struct subschema){.resource = at.resource};
    if (!node_is_schema(at.node))
        return compile_fail(c, at, "must be a schema: an object, true or false");
    NODE_EACH_CHILD (member, at.node) {
        const struct keyword *keyword = keyword_of(member, dialect.draft);
        struct place culprit = {at.resource, member};
        const char *wanted = NULL;
        if (!keyword) {
            judge_unknown(c, culprit);
        } else if (strict && keyword->role > ROLE_CORE && !keyword_is_in(keyword, dialect.draft)) {
            compile_warn(c, culprit,
                         "is ignored here, as draft %s has no such keyword; a table would enforce it",
                         draft_name(dialect.draft));
        } else if (dialect.ignored_roles >> keyword->role & 1) {
            continue;
        } else if (ref_hides && is_hidden_by_ref(keyword)) {
            compile_warn(c, culprit, "is ignored beside \"$ref\" in draft %s; put both under \"allOf\"",
                         draft_name(dialect.draft));
        } else if ((wanted = keyword_check(keyword, member, &culprit.node))) {
            is_leaf &= keyword->role == ROLE_NOTE;
            if (keyword_matters(keyword))
                compile_fail(c, culprit, "must be %s", wanted);
            else
                compile_warn(c, culprit, "must be %s", wanted);
        } else {
            s->keys[keyword->id] = member;
            if (keyword->id == KEY_OPENAPI_NULLABLE
                    ? node_is_true(member)
                    : keyword->role > ROLE_CORE && !keyword_is_in(keyword, dialect.draft))
                note_borrowed(c, keyword);
            is_leaf &= keyword->role == ROLE_NOTE || keyword->id == KEY_TYPE || keyword->id == KEY_FORMAT ||
                       keyword->id == KEY_OPENAPI_NULLABLE;
        }
    }
    /* Leaves share a rule, which would lose the mark of a secret. */
    return is_leaf && !node_member(at.node, SLICE("writeOnly"));
}

static bool is_nullable(const struct subschema *s)
{
    return s->keys[KEY_OPENAPI_NULLABLE] && node_is_true(s->keys[KEY_OPENAPI_NULLABLE]);
}

static const struct format *compile_format(struct compiler *c, struct place at)
{
    const struct format *format = at.node ? format_named(node_text(at.node)) : NULL;
    if (!at.node || format || format_is_note(node_text(at.node)))
        return format;
    struct slice name = node_text(at.node);
    const struct format *meant = format_meant(name);
    if (meant)
        compile_fail(c, at, "unknown format \"%.*s\"; did you mean \"%s\"?", SLICE_ARG(name), meant->name);
    else
        compile_warn(c, at, "unknown format \"%.*s\" is not checked", SLICE_ARG(name));
    return NULL;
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

static struct pending *add_pending(struct compiler *c, const struct rule *start, struct place at)
{
    struct pending *pending = arena_alloc(&c->scratch, sizeof *pending);
    *pending = (struct pending){.rule = compiler_keep(c, start, sizeof *start), .place = at};
    *c->last = pending;
    c->last = &pending->next;
    return pending;
}

/* As {"anyOf": [{"type": "null"}, rule]}. */
static struct rule *null_or(struct compiler *c, const struct rule *rule, struct place at)
{
    const struct rule *branches[] = {share_leaf(c, &(struct rule){.types = TYPE_NULL}), rule};
    struct logic_rule logic = {
        .any = {"anyOf", {compiler_keep(c, branches, sizeof branches), COUNT_OF(branches)}},
        .one = {"oneOf"}};
    const struct rule choice = {
        .types = TYPE_ANY, .logic = compiler_keep(c, &logic, sizeof logic), .source = at.node};
    struct pending *pending = add_pending(c, &choice, at);
    pending->filled = true;
    return pending->rule;
}

struct rule *rule_for(struct compiler *c, struct resource *resource, const struct node *node)
{
    if (!node)
        return NULL;
    struct node_facts *facts = facts_of((struct place){resource, node});
    if (facts->rule)
        return facts->rule;
    struct place at = {facts->resource ? facts->resource : resource, node};
    if (node == at.resource->unit->file->root && node->type == NODE_OBJECT)
        refuse_other_documents(c, at);
    struct subschema s;
    bool is_leaf = read_subschema(c, at, &s);
    unsigned types = node->type == NODE_BOOLEAN && !node_is_true(node) ? 0 : TYPE_ANY;
    if (s.keys[KEY_TYPE])
        types = types_listed(s.keys[KEY_TYPE]) | (is_nullable(&s) ? TYPE_NULL : 0);
    const struct rule start = {
        .types = (uint8_t)types,
        .format = compile_format(c, (struct place){at.resource, s.keys[KEY_FORMAT]}),
        .plain_integers = at.resource->dialect.draft == DRAFT_4,
        .format_mandatory = at.resource->dialect.format_mandatory,
        .source = node,
    };
    c->schema->subschema_count++;
    if (is_leaf)
        return facts->rule = share_leaf(c, &start);
    struct rule *rule = add_pending(c, &start, at)->rule;
    return facts->rule = is_nullable(&s) && nullable_needs_branch(node) ? null_or(c, rule, at) : rule;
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
    const struct node *dynamic = s->keys[KEY_DYNAMIC_REF] ?: s->keys[KEY_RECURSIVE_REF];
    anchor = NULL;
    logic.dynamic_ref = compile_reference(c, (struct place){s->resource, dynamic}, &anchor);
    /* It is only dynamic if it first lands on a dynamic anchor. */
    if (logic.dynamic_ref && anchor && anchor->dynamic) {
        logic.dynamic_name = anchor->name;
        pending->dynamic_reference = c->schema->references;
    }
    bool has_more = logic.dynamic_ref || logic.all.count || logic.any.branches.count ||
                    logic.one.branches.count || logic.negated || logic.condition || logic.dependencies ||
                    logic.unevaluated_properties || logic.unevaluated_items;
    if (has_more || logic.ref)
        pending->rule->logic = compiler_keep(c, &logic, sizeof logic);
    return logic.ref && !has_more;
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
    /* OpenAPI 3.0.3 is explicit that "nullable" adds nothing to an "enum". */
    static const struct node null = {.text = "null", .length = 4, .span = 1, .type = NODE_NULL};
    if (is_nullable(&s) && rule->values && !values_have(rule->values, &null) &&
        !nullable_needs_branch(rule->source))
        compile_warn(c, (struct place){s.resource, s.keys[KEY_OPENAPI_NULLABLE]},
                     "null is still refused, as \"%s\" lacks it", rule->values->keyword);
    rule_settle(rule);
    pending->filled = true;
}

void compile_pending(struct compiler *c)
{
    for (struct pending *pending = c->first; pending && !c->failed; pending = pending->next)
        if (!pending->filled)
            compile_rule(c, pending);
}

/* Only the schema's own are checked. A shared file's are the business of the tables that use them. */
void check_unused_definitions(struct compiler *c)
{
    c->unreachable = true;
    for (struct pending *pending = c->first; pending; pending = pending->next) {
        if (!pending->filled)
            compile_rule(c, pending);
        struct place at = pending->place;
        for (size_t id = KEY_DEFS; id <= KEY_DEFINITIONS && at.resource->unit == c->root->unit; id++) {
            const struct node *definitions = node_member(at.node, keywords[id].name);
            if (definitions && definitions->type == NODE_OBJECT) {
                NODE_EACH_CHILD (definition, definitions)
                    rule_for(c, at.resource, definition);
            }
        }
    }
    refuse_loops(c);
}
