/* The keywords of arrays and objects. */
#include "lib/schema/equal.h"
#include "lib/schema/run.h"

static bool check_items(struct run *run, const struct array_rule *rule, const struct node *array,
                        uint64_t *marks)
{
    size_t index = 0;
    NODE_EACH_CHILD (item, array) {
        if (index < rule->prefix.count) {
            if (!apply(run, rule->prefix.items[index], item, NULL))
                return false;
        } else if (!rule->rest) {
            break;
        } else if (!apply_to_extra(run, rule->rest, item, rule->rest_keyword)) {
            return false;
        }
        mark_child(marks, index++);
    }
    return true;
}

static bool check_contains(struct run *run, const struct array_rule *rule, const struct node *array,
                           uint64_t *marks)
{
    struct range wanted = rule->matches;
    size_t found = 0, index = 0;
    marks = rule->contains_evaluates ? marks : NULL;
    NODE_EACH_CHILD (item, array) {
        if (found >= wanted.min && wanted.max == UNLIMITED && !marks)
            break;
        if (passes(run, rule->contains, item, NULL)) {
            found++;
            mark_child(marks, index);
        }
        index++;
    }
    if (found < wanted.min)
        return fault(run, array, wanted.min == 1 ? "contains" : "minContains",
                     "must have at least %u item%s of the kind that \"contains\" describes", wanted.min,
                     plural(wanted.min));
    return found <= wanted.max || fault(run, array, "maxContains",
                                        "must have at most %u item%s of the kind that \"contains\" describes",
                                        wanted.max, plural(wanted.max));
}

static bool check_unique(struct run *run, const struct node *array)
{
    size_t index = 0;
    if (!spend(run, array, array->span))
        return false;
    enum repeat_result result = array_find_repeat(array, &index);
    if (result == REPEAT_NO_MEMORY)
        return give_up(run, array, "limit", "is too large to check");
    return result == REPEAT_NONE ||
           fault(run, array, "uniqueItems",
                 "must have no two equal items, but item %zu repeats an earlier one", index);
}

bool check_array(struct run *run, const struct array_rule *rule, const struct node *node, uint64_t *marks)
{
    struct range length = rule->length;
    if (node->length < length.min &&
        !fault(run, node, "minItems", "must have at least %u item%s", length.min, plural(length.min)))
        return false;
    if (node->length > length.max &&
        !fault(run, node, "maxItems", "must have at most %u item%s", length.max, plural(length.max)))
        return false;
    return spend(run, node, node->length) && check_items(run, rule, node, marks) &&
           (!rule->contains || check_contains(run, rule, node, marks)) &&
           (!rule->unique || check_unique(run, node));
}

static bool check_keys(struct run *run, const struct rule *rule, const struct node *object)
{
    NODE_EACH_CHILD (member, object) {
        const struct node key = {
            .type = NODE_STRING, .text = member->key, .length = member->key_length, .span = 1};
        if (!passes(run, rule, &key, NULL) &&
            !fault(run, member, "propertyNames", "has a name that the schema does not allow"))
            return false;
    }
    return true;
}

/* Applies what "properties" does not: the patterns, and then "additionalProperties". */
static bool check_other_member(struct run *run, const struct object_rule *rule, const struct node *member,
                               bool *evaluated)
{
    for (size_t i = 0; i < rule->pattern_count; i++) {
        if (!matches(run, rule->patterns[i].pattern, node_key(member), member))
            continue;
        *evaluated = true;
        if (!apply(run, rule->patterns[i].rule, member, NULL))
            return false;
    }
    if (*evaluated || !rule->additional)
        return true;
    *evaluated = true;
    return apply_to_extra(run, rule->additional, member, "additionalProperties");
}

static bool fault_missing(struct run *run, const struct names *names, const struct node *object)
{
    SCOPED(heap_release) bool *present = must_alloc(names->count * sizeof *present);
    NODE_EACH_CHILD (member, object) {
        const struct name *name = names_find(names, node_key(member));
        if (name)
            present[name - names->items] = true;
    }
    for (size_t i = 0; i < names->count; i++)
        if (names->items[i].required && !present[i] &&
            !fault(run, object, "required", "must have the property \"%.*s\"",
                   SLICE_ARG(name_text(&names->items[i]))))
            return false;
    return true;
}

static bool check_members(struct run *run, const struct object_rule *rule, const struct node *object,
                          uint64_t *marks)
{
    const struct names *names = &rule->properties;
    const struct name *expected = names->items, *last = names->items + names->count;
    size_t required = 0, index = 0;
    int64_t known = 0;
    NODE_EACH_CHILD (member, object) {
        /* Senders mostly keep the schema's order, which saves the look-up. */
        const struct name *name = expected < last && name_is(expected, node_key(member))
                                      ? expected
                                      : names_find(names, node_key(member));
        bool evaluated = name && name->rule;
        if (name) {
            expected = name + 1;
            required += name->required;
            known++;
        }
        if (evaluated && !(name->settled >> member->type & 1) && !apply_rule(run, name->rule, member, NULL))
            return false;
        if ((!evaluated || rule->pattern_count) && !check_other_member(run, rule, member, &evaluated))
            return false;
        if (evaluated)
            mark_child(marks, index);
        index++;
    }
    run->score += known;
    /* Counting is enough, as the reader refuses a repeated key. */
    return required == rule->required_count ||
           (run->mode != RUN_VERDICT && fault_missing(run, names, object));
}

bool check_object(struct run *run, const struct object_rule *rule, const struct node *node, uint64_t *marks)
{
    struct range length = rule->length;
    if (node->length < length.min && !fault(run, node, "minProperties", "must have at least %u propert%s",
                                            length.min, length.min == 1 ? "y" : "ies"))
        return false;
    if (node->length > length.max && !fault(run, node, "maxProperties", "must have at most %u propert%s",
                                            length.max, length.max == 1 ? "y" : "ies"))
        return false;
    return spend(run, node, node->length) && (!rule->key_rule || check_keys(run, rule->key_rule, node)) &&
           check_members(run, rule, node, marks);
}
