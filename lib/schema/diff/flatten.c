/* Gives one form to the several ways of saying the same thing, such as "type": ["string", "null"] and an
 * "anyOf" of the two. */
#include "lib/schema/diff/differ.h"

enum { MAX_FLATTEN_STEPS = 200 };

static struct flat_rule flatten_within(const struct rule *rule, size_t *steps);

static bool has_logic(const struct logic_rule *logic)
{
    return logic->ref || logic->dynamic_ref || logic->all.count || logic->any.branches.count ||
           logic->one.branches.count || logic->negated || logic->condition || logic->dependencies ||
           logic->unevaluated_properties || logic->unevaluated_items;
}

/* Takes on the other's keywords, unless both have some of one group. */
static bool absorb(struct flat_rule *into, const struct flat_rule *from)
{
    if ((into->format && from->format) || (into->values && from->values) || (into->number && from->number) ||
        (into->string && from->string) || (into->array && from->array) || (into->object && from->object))
        return false;
    into->format = into->format ? into->format : from->format;
    into->values = into->values ? into->values : from->values;
    into->listed_types |= from->listed_types;
    into->number = into->number ? into->number : from->number;
    into->string = into->string ? into->string : from->string;
    into->array = into->array ? into->array : from->array;
    into->object = into->object ? into->object : from->object;
    return true;
}

/* `rest` is the logic that `into` keeps if this succeeds. */
static void fold_all(struct flat_rule *into, struct rules parts, const struct logic_rule *rest, size_t *steps)
{
    struct flat_rule folded = *into;
    folded.logic = *rest;
    for (size_t i = 0; i < parts.count; i++) {
        struct flat_rule part = flatten_within(parts.items[i], steps);
        if (has_logic(&part.logic) && has_logic(&folded.logic))
            return;
        /* "unevaluated*" sees only its own subschema's properties and items. */
        if ((part.logic.unevaluated_properties || part.logic.unevaluated_items) &&
            (parts.count > 1 || folded.object || folded.array))
            return;
        if (!absorb(&folded, &part))
            return;
        folded.types &= part.types;
        folded.logic = has_logic(&part.logic) ? part.logic : folded.logic;
    }
    *into = folded;
}

/* Branches that each take different types amount to one rule. */
static bool fold_choice(struct flat_rule *into, const struct choice *choice, size_t *steps)
{
    struct flat_rule folded = *into;
    unsigned taken = 0;
    for (size_t i = 0; i < choice->branches.count; i++) {
        struct flat_rule branch = flatten_within(choice->branches.items[i], steps);
        unsigned overlap = branch.types & TYPE_NUMBER ? branch.types | TYPE_NUMBER : branch.types;
        if (taken & overlap || has_logic(&branch.logic) || !absorb(&folded, &branch))
            return false;
        taken |= branch.types;
    }
    *into = folded;
    return true;
}

static struct flat_rule flatten_within(const struct rule *rule, size_t *steps)
{
    if (!rule)
        return (struct flat_rule){.types = TYPE_ANY};
    rule = rule_target(rule);
    /* With both "const" and "enum", the first says all that matters. */
    struct flat_rule flat = {rule_types(rule), rule->format, rule->values, rule->values ? TYPE_ANY : 0,
                             rule->number,     rule->string, rule->array,  rule->object};
    if (rule->logic)
        flat.logic = *rule->logic;
    if (rule->logic && ++*steps < MAX_FLATTEN_STEPS) {
        if (fold_choice(&flat, &flat.logic.any, steps))
            flat.logic.any = (struct choice){0};
        if (fold_choice(&flat, &flat.logic.one, steps))
            flat.logic.one = (struct choice){0};
        struct logic_rule rest = flat.logic;
        rest.all = (struct rules){0};
        fold_all(&flat, flat.logic.all, &rest, steps);
        rest = flat.logic;
        const struct rule *ref = rest.ref;
        rest.ref = NULL;
        fold_all(&flat, (struct rules){&ref, ref != NULL}, &rest, steps);
    }
    flat.format = flat.types & TYPE_STRING ? flat.format : NULL;
    flat.string = flat.types & TYPE_STRING ? flat.string : NULL;
    flat.number = flat.types & TYPE_NUMBER ? flat.number : NULL;
    flat.array = flat.types & TYPE_ARRAY ? flat.array : NULL;
    flat.object = flat.types & TYPE_OBJECT ? flat.object : NULL;
    flat.listed_types &= flat.types;
    return flat;
}

struct flat_rule flatten(const struct rule *rule)
{
    return flatten_within(rule, &(size_t){0});
}
