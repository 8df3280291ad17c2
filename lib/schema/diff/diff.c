/* Walks two schemas side by side, and compares the keywords that combine subschemas. */
#include "lib/schema/diff/differ.h"
#include "lib/schema/equal.h"

enum { MAX_DIFF_DEPTH = 300 };

static enum risk risk_of(unsigned effect, unsigned sure, unsigned possible)
{
    return effect & sure ? RISK_YES : effect & possible ? RISK_UNKNOWN : RISK_NO;
}

void note_change(struct differ *d, unsigned effect, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    effect |= effect ? d->doubts : 0;
    struct schema_change *change = arena_alloc(d->arena, sizeof *change);
    *change = (struct schema_change){
        .pointer = arena_text(d->arena, buf_slice(&d->pointer)),
        .message = arena_vprintf(d->arena, format, args),
        .sender = risk_of(effect, NARROWS, MAY_NARROW),
        .reader = risk_of(effect, WIDENS, MAY_WIDEN),
    };
    va_end(args);
    *d->last = change;
    d->last = &change->next;
}

struct pair {
    const struct rule *before, *after;
    uintptr_t context;
};

static struct slice pair_key(const struct pair *pair)
{
    return (struct slice){(const char *)pair, sizeof *pair};
}

static void add_pair(struct map *pairs, struct arena *arena, struct pair pair)
{
    struct pair *kept = arena_alloc(arena, sizeof *kept);
    *kept = pair;
    map_put(pairs, pair_key(kept), kept);
}

static void differ_release(struct differ *d)
{
    buf_release(&d->pointer);
    map_release(&d->compared);
}

static bool rules_differ(struct differ *d, const struct rule *before, const struct rule *after)
{
    if (d->only_probing) {
        compare_rules(d, before, after);
        return d->first != NULL;
    }
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(differ_release)
    struct differ probe = {.arena = &arena, .unchanged = d->unchanged, .only_probing = true};
    probe.last = &probe.first;
    if (rules_differ(&probe, before, after))
        return true;
    const struct map_entry *entry;
    for (size_t position = 0; (entry = map_next(&probe.compared, &position));) {
        const struct pair *pair = entry->value;
        add_pair(d->unchanged, d->arena, (struct pair){pair->before, pair->after});
    }
    return false;
}

void compare_opaque(struct differ *d, const char *keyword, const struct rule *before,
                    const struct rule *after)
{
    if (!before != !after)
        note_change(d, after ? NARROWS : WIDENS, "\"%s\" was %s", keyword, after ? "added" : "removed");
    else if (before && rules_differ(d, before, after))
        note_change(d, UNCLEAR, "\"%s\" changed", keyword);
}

static bool share_a_value(const struct values *a, const struct values *b)
{
    for (const struct node *value = a->first; value < a->end; value += value->span)
        if (values_have(b, value))
            return true;
    return false;
}

static bool requires_tag(const struct choice *choice, size_t index)
{
    struct flat_rule branch = flatten(choice->branches.items[index]);
    const struct name *tag = branch.object ? names_find(&branch.object->properties, choice->tag) : NULL;
    return branch.types == TYPE_OBJECT && tag && tag->required;
}

/* Whether the tag keeps any value from matching two branches. */
static bool is_exclusive(const struct choice *choice)
{
    for (size_t i = 0; i < choice->branches.count; i++) {
        if (!choice->tag_values || !choice->tag_values[i] || !requires_tag(choice, i))
            return false;
        for (size_t j = 0; j < i; j++)
            if (share_a_value(choice->tag_values[i], choice->tag_values[j]))
                return false;
    }
    return true;
}

/* Ever weaker reasons to take a new branch for an old one. */
enum likeness { LIKE_UNCHANGED, LIKE_IN_TAG, LIKE_IN_TYPE, LIKENESS_COUNT };

static bool are_alike(struct differ *d, enum likeness likeness, const struct choice *before, size_t i,
                      const struct choice *after, size_t j)
{
    if (likeness == LIKE_UNCHANGED)
        return d->only_probing ? i == j
                               : !rules_differ(d, before->branches.items[i], after->branches.items[j]);
    if (before->tag_values && after->tag_values && slice_equal(before->tag, after->tag) &&
        before->tag_values[i] && after->tag_values[j])
        return share_a_value(before->tag_values[i], after->tag_values[j]);
    return likeness == LIKE_IN_TYPE &&
           rule_types(before->branches.items[i]) & rule_types(after->branches.items[j]);
}

static void note_branch(struct differ *d, const struct choice *choice, size_t index, bool added)
{
    SCOPED(buf_release) struct buf name = {0};
    const struct values *tag = choice->tag_values ? choice->tag_values[index] : NULL;
    if (tag && tag->first < tag->end) {
        buf_printf(&name, "for %.*s ", SLICE_ARG(choice->tag));
        node_write(&name, tag->first);
    } else {
        buf_printf(&name, "%zu", index);
    }
    note_change(d, added ? WIDENS : NARROWS, "the \"%s\" alternative %s was %s", choice->keyword,
                buf_text(&name), added ? "added" : "removed");
}

static void compare_choices(struct differ *d, const struct choice *before, const struct choice *after)
{
    /* Each holds its partner's index plus 1. */
    size_t *successor = arena_alloc(d->arena, before->branches.count * sizeof *successor);
    size_t *forerunner = arena_alloc(d->arena, after->branches.count * sizeof *forerunner);
    for (enum likeness likeness = 0; likeness < LIKENESS_COUNT; likeness++) {
        for (size_t i = 0; i < before->branches.count; i++) {
            for (size_t j = 0; j < after->branches.count && !successor[i]; j++) {
                if (!forerunner[j] && are_alike(d, likeness, before, i, after, j)) {
                    successor[i] = j + 1;
                    forerunner[j] = i + 1;
                }
            }
        }
    }
    for (size_t i = 0; i < before->branches.count; i++) {
        if (successor[i])
            compare_rules(d, before->branches.items[i], after->branches.items[successor[i] - 1]);
        else
            note_branch(d, before, i, false);
    }
    for (size_t j = 0; j < after->branches.count; j++)
        if (!forerunner[j])
            note_branch(d, after, j, true);
}

static const struct dependency *dependency_like(const struct dependency *list,
                                                const struct dependency *wanted)
{
    while (list &&
           !(slice_equal(node_key(list->trigger), node_key(wanted->trigger)) && !list->rule == !wanted->rule))
        list = list->next;
    return list;
}

static void compare_dependencies(struct differ *d, const struct dependency *before,
                                 const struct dependency *after)
{
    for (const struct dependency *old = before; old; old = old->next) {
        const struct dependency *new = dependency_like(after, old);
        struct slice name = node_key(old->trigger);
        if (!new)
            note_change(d, WIDENS, "nothing depends on \"%.*s\" any more", SLICE_ARG(name));
        else if (old->rule)
            compare_rules(d, old->rule, new->rule);
        else if (!node_equal(old->trigger, new->trigger))
            note_change(d, UNCLEAR, "the properties that \"%.*s\" needs changed", SLICE_ARG(name));
    }
    for (const struct dependency *new = after; new; new = new->next)
        if (!dependency_like(before, new))
            note_change(d, NARROWS, "\"%.*s\" now brings requirements of its own",
                        SLICE_ARG(node_key(new->trigger)));
}

static void compare_logic(struct differ *d, const struct logic_rule *before, const struct logic_rule *after)
{
    compare_rules(d, before->ref, after->ref);
    compare_opaque(d, "$dynamicRef", before->dynamic_ref, after->dynamic_ref);
    for (size_t i = 0; i < before->all.count; i++)
        compare_rules(d, before->all.items[i], after->all.items[i]);
    compare_choices(d, &before->any, &after->any);
    /* Where branches may overlap, widening one can make a record match two, and so fail. */
    unsigned doubts = d->doubts;
    d->doubts |= is_exclusive(&before->one) && is_exclusive(&after->one) ? 0 : UNCLEAR;
    compare_choices(d, &before->one, &after->one);
    d->doubts = doubts;
    compare_opaque(d, "not", before->negated, after->negated);
    compare_opaque(d, "if", before->condition, after->condition);
    if (before->condition && after->condition) {
        compare_rules(d, before->then, after->then);
        compare_rules(d, before->otherwise, after->otherwise);
    }
    compare_dependencies(d, before->dependencies, after->dependencies);
    compare_opaque(d, "unevaluatedProperties", before->unevaluated_properties, after->unevaluated_properties);
    compare_opaque(d, "unevaluatedItems", before->unevaluated_items, after->unevaluated_items);
}

static bool are_built_alike(const struct logic_rule *a, const struct logic_rule *b)
{
    return !a->ref == !b->ref && a->all.count == b->all.count &&
           !a->any.branches.count == !b->any.branches.count &&
           !a->one.branches.count == !b->one.branches.count;
}

static void compare_types(struct differ *d, unsigned before, unsigned after)
{
    if (before == after)
        return;
    SCOPED(buf_release) struct buf text = {0};
    for (int side = 0; side < 2; side++) {
        unsigned types = side ? after : before;
        buf_add_text(&text, side ? " to " : "");
        if (types == 0 || types == TYPE_ANY)
            buf_add_text(&text, types ? "anything" : "nothing");
        else
            types_describe(&text, types);
    }
    note_change(d, (before & ~after ? NARROWS : 0) | (after & ~before ? WIDENS : 0), "changed from %s",
                buf_text(&text));
}

static bool is_new_pair(struct differ *d, const struct rule *before, const struct rule *after)
{
    const struct pair pair = {before, after, d->doubts << 1 | d->maybe_closed};
    if (map_get(&d->compared, pair_key(&pair)) ||
        map_get(d->unchanged, pair_key(&(struct pair){before, after})))
        return false;
    add_pair(&d->compared, d->arena, pair);
    return true;
}

/* Leaves are shared between unrelated places, and cannot recur. */
static bool has_subschemas(const struct rule *rule)
{
    return rule && (rule->object || rule->array || rule->logic);
}

void compare_rules(struct differ *d, const struct rule *before, const struct rule *after)
{
    before = before ? rule_target(before) : NULL;
    after = after ? rule_target(after) : NULL;
    if (before == after || (d->only_probing && d->first))
        return;
    if ((has_subschemas(before) || has_subschemas(after)) && !is_new_pair(d, before, after))
        return;
    if (d->depth == MAX_DIFF_DEPTH) {
        note_change(d, UNCLEAR, "is nested too deeply to compare");
        return;
    }
    struct flat_rule old = flatten(before), new = flatten(after);
    compare_types(d, old.types, new.types);
    if (!(old.types & new.types))
        return;
    if (!are_built_alike(&old.logic, &new.logic)) {
        note_change(d, UNCLEAR,
                    "is put together differently from \"allOf\", \"anyOf\", \"oneOf\" or \"$ref\"");
        return;
    }
    bool maybe_closed = d->maybe_closed;
    d->maybe_closed |= new.logic.unevaluated_properties != NULL;
    d->depth++;
    compare_keywords(d, &old, &new);
    compare_logic(d, &old.logic, &new.logic);
    d->depth--;
    d->maybe_closed = maybe_closed;
}

const struct schema_change *schema_diff(const struct schema *before, const struct schema *after,
                                        struct arena *arena)
{
    SCOPED(map_release) struct map unchanged = {0};
    SCOPED(differ_release) struct differ d = {.arena = arena, .unchanged = &unchanged};
    d.last = &d.first;
    compare_rules(&d, before->root, after->root);
    return d.first;
}
