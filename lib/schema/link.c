/* What needs the whole graph of rules: refusing loops, and short cuts for the validator. */
#include "lib/schema/compiler.h"

enum { MAX_CHAINED_RULES = 500, MAX_TAG_STEPS = 64 };
enum { UNVISITED, VISITING, VISITED };

/* Every run comes through the root's resource first, so an anchor there always wins. */
static void fix_dynamic_reference(const struct compiler *c, const struct pending *pending)
{
    struct logic_rule *logic = pending->rule->logic;
    const struct rule *root = c->schema->root;
    for (int i = 0; root->same_as && i < MAX_CHAINED_RULES; i++)
        root = root->same_as;
    const struct dynamic_anchor *anchor = root->anchors;
    while (anchor && !slice_equal(anchor->name, logic->dynamic_name))
        anchor = anchor->next;
    const struct rule *target = anchor ? anchor->rule : NULL;
    if (target) {
        logic->dynamic_ref = target;
        logic->dynamic_name = (struct slice){0};
        pending->dynamic_reference->target = target->source;
    }
}

struct loop_search {
    const struct rule *culprit;
    bool too_long;
};

/* Follows only what stays on the same value. A loop through a dynamic reference that is still open meets the
 * validator's depth limit instead. */
static bool is_loop_free(struct loop_search *search, const struct rule *rule, unsigned depth)
{
    if (!rule || !rule->logic || rule->logic->visit == VISITED)
        return true;
    struct logic_rule *logic = rule->logic;
    if (logic->visit == VISITING || depth++ == MAX_CHAINED_RULES) {
        *search = (struct loop_search){rule, logic->visit != VISITING};
        return false;
    }
    logic->visit = VISITING;
    const struct rule *single[] = {logic->ref,     logic->dynamic_name.ptr ? NULL : logic->dynamic_ref,
                                   logic->negated, logic->condition,
                                   logic->then,    logic->otherwise};
    const struct rules lists[] = {
        {single, COUNT_OF(single)}, logic->all, logic->any.branches, logic->one.branches};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (size_t k = 0; k < lists[i].count; k++)
            if (!is_loop_free(search, lists[i].items[k], depth))
                return false;
    for (const struct dependency *dependency = logic->dependencies; dependency; dependency = dependency->next)
        if (!is_loop_free(search, dependency->rule, depth))
            return false;
    logic->visit = VISITED;
    return true;
}

bool refuse_loops(struct compiler *c)
{
    struct loop_search search = {0};
    const struct pending *pending = c->first;
    while (pending && is_loop_free(&search, pending->rule, 0))
        pending = pending->next;
    for (pending = c->first; pending; pending = pending->next) {
        if (pending->rule != search.culprit)
            continue;
        if (search.too_long)
            return compile_fail(c, pending->place, "is in a chain of more than %d references",
                                MAX_CHAINED_RULES);
        return compile_fail(c, pending->place,
                            "is in a $ref loop that never moves on to a property or an item");
    }
    return true;
}

/* Offers the object rules that a branch is sure to apply: its own, and those under $ref and allOf. */
static void gather_objects(const struct rule *rule, const struct object_rule **objects, size_t *count,
                           size_t *steps)
{
    if (!rule || ++*steps > MAX_TAG_STEPS)
        return;
    if (rule->object)
        objects[(*count)++] = rule->object;
    if (!rule->logic)
        return;
    gather_objects(rule->logic->ref, objects, count, steps);
    for (size_t i = 0; i < rule->logic->all.count; i++)
        gather_objects(rule->logic->all.items[i], objects, count, steps);
}

static const struct values *values_of(const struct name *property)
{
    return property && property->rule ? rule_target(property->rule)->values : NULL;
}

/* The fewest values that the branch allows the property, if it lists any. */
static const struct values *tag_values_in(const struct rule *branch, struct slice tag)
{
    const struct object_rule *objects[MAX_TAG_STEPS];
    const struct values *fewest = NULL;
    size_t count = 0, steps = 0;
    gather_objects(branch, objects, &count, &steps);
    for (size_t i = 0; i < count; i++) {
        const struct values *values = values_of(names_find(&objects[i]->properties, tag));
        if (values && (!fewest || values->end - values->first < fewest->end - fewest->first))
            fewest = values;
    }
    return fewest;
}

/* How many branches the property tells from the one before. */
static size_t tag_merit(const struct choice *choice, struct slice tag)
{
    const struct values *previous = NULL;
    size_t merit = 0;
    for (size_t i = 0; i < choice->branches.count; i++) {
        const struct values *values = tag_values_in(choice->branches.items[i], tag);
        if (!values || values->first == values->end)
            continue;
        merit += previous && !values_have(previous, values->first);
        previous = values;
    }
    return merit;
}

static void choose_tag(struct compiler *c, struct choice *choice)
{
    const struct object_rule *objects[MAX_TAG_STEPS];
    size_t count = 0, steps = 0, best = 0;
    for (size_t i = 0; i < choice->branches.count && count == 0; i++)
        gather_objects(choice->branches.items[i], objects, &count, &steps);
    for (size_t i = 0; i < count; i++) {
        const struct names *names = &objects[i]->properties;
        for (const struct name *name = names->items; name < names->items + names->count; name++) {
            size_t merit = values_of(name) ? tag_merit(choice, name_text(name)) : 0;
            if (merit > best) {
                best = merit;
                choice->tag = name_text(name);
            }
        }
    }
    if (best == 0)
        return;
    choice->tag_values = arena_alloc(&c->schema->arena, choice->branches.count * sizeof *choice->tag_values);
    for (size_t i = 0; i < choice->branches.count; i++)
        choice->tag_values[i] = tag_values_in(choice->branches.items[i], choice->tag);
}

static void tune(struct compiler *c, const struct rule *rule)
{
    for (size_t i = 0; rule->object && i < rule->object->properties.count; i++) {
        struct name *property = &rule->object->properties.items[i];
        if (property->rule) {
            property->rule = rule_target(property->rule);
            property->settled = property->rule->settled;
        }
    }
    if (rule->logic) {
        choose_tag(c, &rule->logic->any);
        choose_tag(c, &rule->logic->one);
    }
}

void link_rules(struct compiler *c)
{
    for (const struct pending *pending = c->first; pending; pending = pending->next)
        if (pending->dynamic_reference)
            fix_dynamic_reference(c, pending);
    if (!refuse_loops(c))
        return;
    for (const struct pending *pending = c->first; pending; pending = pending->next) {
        struct rule *rule = pending->rule;
        while (rule->same_as && rule->same_as->same_as)
            rule->same_as = rule->same_as->same_as;
        if (rule->same_as)
            rule->settled = rule->same_as->settled;
    }
    for (const struct pending *pending = c->first; pending; pending = pending->next)
        tune(c, pending->rule);
}
