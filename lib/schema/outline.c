#include "lib/schema/outline.h"

#include "lib/base/map.h"
#include "lib/schema/format.h"
#include "lib/schema/rule.h"

enum { MAX_DEPTH = 200, MAX_WORK = 2000000 };

struct sketch {
    struct arena *arena;
    struct map known; /* from a rule's address to its struct known */
    unsigned depth;
    size_t work; /* bounds time and memory, as merging shared subschemas can take exponential amounts */
};

struct known {
    const struct rule *rule;
    const struct outline *outline;
};

static const struct outline anything = {TYPE_ANY}, recursive = {TYPE_ANY, .is_recursive = true};

static struct outline *new_outline(struct sketch *sketch, struct outline from, size_t max_members)
{
    struct outline *outline = arena_alloc(sketch->arena, sizeof *outline);
    *outline = from;
    outline->members = arena_alloc(sketch->arena, max_members * sizeof *outline->members);
    outline->member_count = 0;
    sketch->work += 4 + max_members;
    return outline;
}

/* What is left to go by of a subschema that may not apply: the members that it declares. */
static const struct outline *perhaps(struct sketch *sketch, const struct outline *outline)
{
    if (!outline || sketch->work > MAX_WORK)
        return NULL;
    struct outline *loose = new_outline(sketch, anything, outline->member_count);
    for (size_t i = 0; i < outline->member_count; i++)
        loose->members[loose->member_count++] = (struct outline_member){
            outline->members[i].key, outline->members[i].outline, .is_conditional = true};
    loose->item = perhaps(sketch, outline->item);
    return loose;
}

/* Whether a value is held to both outlines, or to either. NULL is an outline that has no say. */
enum mode { BOTH, EITHER };

static const struct outline *combine(struct sketch *sketch, enum mode mode, const struct outline *a,
                                     const struct outline *b);

static bool may_be_null(const struct outline_member *member)
{
    return !member->outline || member->outline->types & TYPE_NULL;
}

static struct outline_member combine_member(struct sketch *sketch, enum mode mode, struct outline_member a,
                                            struct outline_member b)
{
    bool is_required = mode == BOTH ? a.is_required || b.is_required : a.is_required && b.is_required;
    bool prefers_null = a.prefers_null || b.prefers_null,
         prefers_missing = a.prefers_missing || b.prefers_missing;
    if (mode == EITHER) {
        prefers_null |= (a.is_required && may_be_null(&a)) || (b.is_required && may_be_null(&b));
        prefers_missing |= (!a.is_required && !may_be_null(&a)) || (!b.is_required && !may_be_null(&b));
    }
    if (mode == EITHER || a.is_conditional == b.is_conditional) {
        a.outline = combine(sketch, a.is_conditional ? EITHER : mode, a.outline, b.outline);
        a.is_conditional |= b.is_conditional;
    } else {
        struct outline_member sure = a.is_conditional ? b : a, unsure = a.is_conditional ? a : b;
        bool says_nothing = !sure.outline || (sure.outline->types == TYPE_ANY && !sure.outline->member_count);
        a = says_nothing && unsure.outline ? unsure : sure;
        if (!says_nothing)
            a.outline = combine(sketch, BOTH, sure.outline, perhaps(sketch, unsure.outline));
    }
    a.is_required = is_required;
    a.prefers_null = prefers_null;
    a.prefers_missing = prefers_missing;
    return a;
}

static void combine_members(struct sketch *sketch, enum mode mode, const struct outline *a,
                            const struct outline *b, struct outline *out)
{
    SCOPED(map_release) struct map unmatched = {0};
    for (size_t i = 0; i < b->member_count; i++)
        map_put(&unmatched, b->members[i].key, &b->members[i]);
    for (size_t i = 0; i < a->member_count + b->member_count; i++) {
        bool is_of_a = i < a->member_count;
        struct outline_member member = is_of_a ? a->members[i] : b->members[i - a->member_count];
        const struct outline_member *in_b = map_remove(&unmatched, member.key);
        if (!is_of_a && !in_b)
            continue;
        if (is_of_a && in_b)
            member = combine_member(sketch, mode, member, *in_b);
        else if (mode == EITHER)
            member = (struct outline_member){member.key, member.outline, .is_conditional = true};
        out->members[out->member_count++] = member;
    }
    out->other_member = combine(sketch, mode, a->other_member, b->other_member);
}

/* `sign` is 1 for upper bounds and -1 for lower ones. */
static const struct decimal *combine_bounds(enum mode mode, const struct decimal *a, const struct decimal *b,
                                            int sign)
{
    if (!a || !b)
        return mode == EITHER ? NULL : a ? a : b;
    return (decimal_compare(a, b) * sign < 0) == (mode == BOTH) ? a : b;
}

static void combine_numbers(enum mode mode, const struct outline *a, const struct outline *b,
                            struct outline *out)
{
    out->lower = combine_bounds(mode, a->lower, b->lower, -1);
    out->upper = combine_bounds(mode, a->upper, b->upper, 1);
    out->has_scale = mode == BOTH ? a->has_scale || b->has_scale : a->has_scale && b->has_scale;
    if (a->has_scale && b->has_scale)
        out->scale = (a->scale < b->scale) == (mode == BOTH) ? a->scale : b->scale;
    else
        out->scale = a->has_scale ? a->scale : b->scale;
}

/* Of two alternatives, one that rules a type out has no say in what such values are like. */
static const struct outline *with_say(enum mode mode, const struct outline *own, const struct outline *other,
                                      unsigned types)
{
    return mode == BOTH || own->types & types ? own : other;
}

static const struct outline *combine(struct sketch *sketch, enum mode mode, const struct outline *a,
                                     const struct outline *b)
{
    if (!a || !b || a == b)
        return a ? a : b;
    if (a->is_recursive || b->is_recursive || sketch->work > MAX_WORK)
        return &recursive;
    struct outline *out = new_outline(sketch, anything, a->member_count + b->member_count);
    out->types = mode == BOTH ? a->types & b->types : a->types | b->types;

    const char *first = with_say(mode, a, b, TYPE_STRING)->format,
               *second = with_say(mode, b, a, TYPE_STRING)->format;
    out->format = first == second || (mode == BOTH && first) ? first : mode == BOTH ? second : NULL;
    combine_numbers(mode, with_say(mode, a, b, TYPE_NUMBER), with_say(mode, b, a, TYPE_NUMBER), out);
    if (out->types & TYPE_OBJECT) {
        const struct outline *left = with_say(mode, a, b, TYPE_OBJECT),
                             *right = with_say(mode, b, a, TYPE_OBJECT);
        combine_members(sketch, mode, left, right, out);
    }
    if (out->types & TYPE_ARRAY) {
        const struct outline *left = with_say(mode, a, b, TYPE_ARRAY),
                             *right = with_say(mode, b, a, TYPE_ARRAY);
        out->item = combine(sketch, mode, left->item, right->item);
        out->is_tuple = left->is_tuple || right->is_tuple;
    }
    return out;
}

static const struct outline *outline_of(struct sketch *sketch, const struct rule *rule);

/* NULL for a subschema that nothing passes. */
static const struct outline *outline_if_possible(struct sketch *sketch, const struct rule *rule)
{
    const struct outline *outline = outline_of(sketch, rule);
    return outline && outline->types ? outline : NULL;
}

static void read_numbers(const struct rule *rule, struct outline *outline)
{
    const struct number_rule *number = rule->number;
    outline->has_scale = !(outline->types & TYPE_FRACTION);
    if (rule->values && rule->values->number_count) {
        outline->lower = &rule->values->numbers[0];
        outline->upper = &rule->values->numbers[rule->values->number_count - 1];
    }
    if (!number)
        return;
    outline->lower =
        combine_bounds(BOTH, outline->lower, number->lower.keyword ? &number->lower.value : NULL, -1);
    outline->upper =
        combine_bounds(BOTH, outline->upper, number->upper.keyword ? &number->upper.value : NULL, 1);
    if (number->multiple.keyword && !outline->has_scale) {
        int64_t decimals = (int64_t)number->multiple.value.count - number->multiple.value.magnitude;
        outline->has_scale = true;
        outline->scale = decimals > 0 ? decimals : 0;
    }
}

/* From the rule's own keywords, without those that apply other rules. */
static const struct outline *own_outline(struct sketch *sketch, const struct rule *rule)
{
    const struct object_rule *object = rule->object;
    struct outline *outline = new_outline(sketch, anything, object ? object->properties.count : 0);
    outline->types = rule_types(&(struct rule){.types = rule->types, .values = rule->values});
    outline->format = rule->format ? rule->format->name : NULL;
    read_numbers(rule, outline);
    if (object) {
        for (const struct name *name = object->properties.items;
             outline->member_count < object->properties.count; name++)
            outline->members[outline->member_count++] =
                (struct outline_member){name_text(name), outline_of(sketch, name->rule), name->required};
        outline->other_member = outline_if_possible(sketch, object->additional);
        for (size_t i = 0; i < object->pattern_count; i++)
            outline->other_member = combine(sketch, EITHER, outline->other_member,
                                            outline_if_possible(sketch, object->patterns[i].rule));
    }
    if (rule->array) {
        outline->is_tuple = rule->array->prefix.count > 0;
        outline->item = outline_if_possible(sketch, rule->array->rest);
    }
    return outline;
}

static const struct outline *outline_of_each(struct sketch *sketch, enum mode mode, struct rules rules)
{
    const struct outline *outline = NULL;
    for (size_t i = 0; i < rules.count; i++)
        outline = combine(sketch, mode, outline, outline_of(sketch, rules.items[i]));
    return outline;
}

static const struct outline *apply_logic(struct sketch *sketch, const struct outline *outline,
                                         const struct logic_rule *logic)
{
    const struct outline *applied[] = {
        outline_of_each(sketch, BOTH,
                        (struct rules){(const struct rule *[]){logic->ref, logic->dynamic_ref}, 2}),
        outline_of_each(sketch, BOTH, logic->all),
        outline_of_each(sketch, EITHER, logic->any.branches),
        outline_of_each(sketch, EITHER, logic->one.branches),
        perhaps(sketch,
                outline_of_each(sketch, EITHER,
                                (struct rules){(const struct rule *[]){logic->then, logic->otherwise}, 2})),
    };
    for (size_t i = 0; i < COUNT_OF(applied); i++)
        outline = combine(sketch, BOTH, outline, applied[i]);
    for (const struct dependency *dependency = logic->dependencies; dependency; dependency = dependency->next)
        outline = combine(sketch, BOTH, outline, perhaps(sketch, outline_of(sketch, dependency->rule)));
    return outline;
}

static const struct outline *outline_of(struct sketch *sketch, const struct rule *rule)
{
    if (!rule)
        return NULL;
    rule = rule_target(rule);
    struct known *known = map_get(&sketch->known, (struct slice){(const char *)&rule, sizeof rule});
    if (known || sketch->depth == MAX_DEPTH)
        return known ? known->outline : &recursive;
    known = arena_alloc(sketch->arena, sizeof *known);
    *known = (struct known){rule, &recursive};
    map_put(&sketch->known, (struct slice){(const char *)&known->rule, sizeof known->rule}, known);
    sketch->depth++;
    const struct outline *outline = own_outline(sketch, rule);
    known->outline = rule->logic ? apply_logic(sketch, outline, rule->logic) : outline;
    sketch->depth--;
    return known->outline;
}

const struct outline *outline_of_schema(const struct schema *schema, struct arena *arena)
{
    struct sketch sketch = {arena};
    const struct outline *outline = outline_of(&sketch, schema->root);
    map_release(&sketch.known);
    return outline;
}
