/* The keywords that apply other rules to the same value. */
#include "lib/schema/run.h"

static const struct rule *dynamic_target(const struct run *run, const struct logic_rule *rule)
{
    const struct rule *outermost = rule->dynamic_ref;
    for (const struct scope *scope = run->scope; scope && rule->dynamic_name.ptr; scope = scope->outer)
        for (const struct dynamic_anchor *anchor = scope->anchors; anchor; anchor = anchor->next)
            if (slice_equal(anchor->name, rule->dynamic_name))
                outermost = anchor->rule;
    return outermost;
}

static const struct node *tag_of(const struct choice *choice, const struct node *node)
{
    return choice->tag_values ? node_member(node, choice->tag) : NULL;
}

static bool tag_rules_out(const struct choice *choice, size_t branch, const struct node *tag)
{
    return tag && choice->tag_values[branch] && !values_have(choice->tag_values[branch], tag);
}

/* Counts the branches that pass, stopping at `enough`. */
static size_t count_passing(struct run *run, const struct choice *choice, const struct node *node,
                            uint64_t *marks, size_t enough)
{
    const struct node *tag = tag_of(choice, node);
    size_t count = 0;
    if (!spend(run, node,
               choice->branches.count + (choice->tag_values && node->type == NODE_OBJECT ? node->length : 0)))
        return 0;
    for (size_t i = 0; i < choice->branches.count && count < enough; i++)
        count += !tag_rules_out(choice, i, tag) && passes(run, choice->branches.items[i], node, marks);
    return count;
}

static int64_t score_of(struct run *run, const struct rule *branch, const struct node *node)
{
    enum run_mode mode = run->mode;
    int64_t before = run->score;
    run->mode = RUN_SCORE;
    apply(run, branch, node, NULL);
    int64_t score = run->score - before;
    run->mode = mode;
    run->score = before;
    return score;
}

/* For a choice among constants, such as a oneOf that gives each value a title. NULL for any other. */
static const struct values **values_of_branches(const struct choice *choice)
{
    const struct values **sets = must_alloc(choice->branches.count * sizeof *sets);
    for (size_t i = 0; i < choice->branches.count; i++) {
        sets[i] = rule_target(choice->branches.items[i])->values;
        if (!sets[i]) {
            free(sets);
            return NULL;
        }
    }
    return sets;
}

static bool is_in_any(const struct values *const *sets, size_t count, const struct node *node)
{
    for (size_t i = 0; i < count; i++)
        if (values_have(sets[i], node))
            return true;
    return false;
}

static bool all_tags_rule_out(const struct choice *choice, const struct node *tag)
{
    for (size_t i = 0; i < choice->branches.count; i++)
        if (!tag_rules_out(choice, i, tag))
            return false;
    return true;
}

/* No branch passed, so this reports the faults of the one that was most likely meant: among those of the
 * value's type and tag, the one that knows the most of its properties with the fewest faults. */
static bool explain_choice(struct run *run, const struct choice *choice, const struct node *node,
                           uint64_t *marks)
{
    const struct node *tag = tag_of(choice, node);
    size_t count = choice->branches.count;
    if (all_tags_rule_out(choice, tag))
        return fault_values(run, tag, choice->tag_values, count);
    SCOPED(heap_release) const struct values **constants = values_of_branches(choice);
    if (constants && !is_in_any(constants, count, node))
        return fault_values(run, node, constants, count);

    const struct rule *closest = NULL;
    int64_t best = 0;
    unsigned types = 0;
    for (size_t i = 0; i < count; i++) {
        const struct rule *branch = rule_target(choice->branches.items[i]);
        if (tag_rules_out(choice, i, tag))
            continue;
        types |= branch->types;
        if (!(branch->types & type_of(node)))
            continue;
        int64_t score = score_of(run, branch, node);
        if (!closest || score > best) {
            closest = branch;
            best = score;
        }
    }
    if (!closest)
        return tag ? fault(run, tag, choice->keyword, "is not a value that any alternative allows")
                   : fault_type(run, node, types);
    if (run->mode == RUN_REPORT)
        return apply(run, closest, node, marks);
    run->score += best;
    return !run->limit;
}

static bool check_any(struct run *run, const struct choice *choice, const struct node *node, uint64_t *marks)
{
    return count_passing(run, choice, node, marks, marks ? SIZE_MAX : 1) > 0 ||
           (run->mode != RUN_VERDICT && explain_choice(run, choice, node, marks));
}

static bool check_one(struct run *run, const struct choice *choice, const struct node *node, uint64_t *marks)
{
    size_t count = count_passing(run, choice, node, marks, 2);
    if (count > 1)
        return fault(run, node, "oneOf", "must match exactly one alternative, but matches several");
    return count == 1 || (run->mode != RUN_VERDICT && explain_choice(run, choice, node, marks));
}

static bool check_dependency(struct run *run, const struct dependency *dependency, const struct node *object,
                             uint64_t *marks)
{
    struct slice trigger = node_key(dependency->trigger);
    if (!spend(run, object, 1 + object->length / 8))
        return false;
    if (!node_member(object, trigger))
        return true;
    if (dependency->rule)
        return apply(run, dependency->rule, object, marks);
    NODE_EACH_CHILD (name, dependency->trigger)
        if (!node_member(object, node_text(name)) &&
            !fault(run, object, dependency->keyword, "must have the property \"%.*s\", as it has \"%.*s\"",
                   SLICE_ARG(node_text(name)), SLICE_ARG(trigger)))
            return false;
    return true;
}

bool check_logic(struct run *run, const struct logic_rule *rule, const struct node *node, uint64_t *marks)
{
    if (rule->ref && !apply(run, rule->ref, node, marks))
        return false;
    if (rule->dynamic_ref && !apply(run, dynamic_target(run, rule), node, marks))
        return false;
    for (size_t i = 0; i < rule->all.count; i++)
        if (!apply(run, rule->all.items[i], node, marks))
            return false;
    if (rule->any.branches.count && !check_any(run, &rule->any, node, marks))
        return false;
    if (rule->one.branches.count && !check_one(run, &rule->one, node, marks))
        return false;
    if (rule->negated && passes(run, rule->negated, node, NULL) &&
        !fault(run, node, "not", "matches what the schema forbids"))
        return false;
    for (const struct dependency *each = rule->dependencies; each && node->type == NODE_OBJECT;
         each = each->next)
        if (!check_dependency(run, each, node, marks))
            return false;
    if (!rule->condition)
        return true;
    const struct rule *consequence = passes(run, rule->condition, node, marks) ? rule->then : rule->otherwise;
    return !consequence || apply(run, consequence, node, marks);
}
