#include "lib/schema/rule.h"

#include "lib/schema/equal.h"

enum { MAX_TYPE_STEPS = 2000 };

/* "number" comes before "integer", which it includes. */
static const struct {
    const char *name, *phrase;
    unsigned types;
} type_names[] = {
    {"object", "an object", TYPE_OBJECT},
    {"array", "an array", TYPE_ARRAY},
    {"string", "a string", TYPE_STRING},
    {"number", "a number", TYPE_NUMBER},
    {"integer", "an integer", TYPE_INTEGER},
    {"boolean", "a boolean", TYPE_BOOLEAN},
    {"null", "null", TYPE_NULL},
};

unsigned types_named(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(type_names); i++)
        if (slice_equal(name, slice_of(type_names[i].name)))
            return type_names[i].types;
    return 0;
}

unsigned types_listed(const struct node *type)
{
    unsigned types = type->type == NODE_STRING ? types_named(node_text(type)) : 0;
    NODE_EACH_CHILD (name, type)
        types |= types_named(node_text(name));
    return types;
}

/* Takes the first name's bits out of *types, which has some, and returns its row. */
static size_t take_type(unsigned *types)
{
    size_t row = 0;
    while (row + 1 < COUNT_OF(type_names) &&
           !(*types & (type_names[row].types == TYPE_NUMBER ? TYPE_FRACTION : type_names[row].types)))
        row++;
    *types &= ~type_names[row].types;
    return row;
}

void types_describe(struct buf *out, unsigned types)
{
    for (bool first = true; types; first = false) {
        size_t row = take_type(&types);
        buf_printf(out, "%s%s", first ? "" : types ? ", " : " or ", type_names[row].phrase);
    }
}

void types_write(struct buf *out, unsigned types)
{
    size_t row = take_type(&types);
    if (!types) {
        buf_printf(out, "\"%s\"", type_names[row].name);
        return;
    }
    buf_printf(out, "[\"%s\"", type_names[row].name);
    while (types)
        buf_printf(out, ", \"%s\"", type_names[take_type(&types)].name);
    buf_add_char(out, ']');
}

static unsigned types_within(const struct rule *rule, size_t *steps);

static unsigned types_of_any(struct rules rules, size_t *steps)
{
    unsigned types = rules.count ? 0 : TYPE_ANY;
    for (size_t i = 0; i < rules.count; i++)
        types |= types_within(rules.items[i], steps);
    return types;
}

static unsigned types_within(const struct rule *rule, size_t *steps)
{
    if (!rule || ++*steps > MAX_TYPE_STEPS)
        return TYPE_ANY;
    unsigned types = rule->types;
    for (const struct values *values = rule->values; values; values = values->next) {
        unsigned listed = 0;
        for (const struct node *value = values->first; value < values->end; value += value->span)
            listed |= type_of(value);
        types &= listed & TYPE_FRACTION ? listed | TYPE_INTEGER : listed;
    }
    const struct logic_rule *logic = rule->logic;
    if (!logic)
        return types;
    types &= types_within(logic->ref, steps) &
             types_within(logic->dynamic_name.ptr ? NULL : logic->dynamic_ref, steps);
    for (size_t i = 0; i < logic->all.count; i++)
        types &= types_within(logic->all.items[i], steps);
    return types & types_of_any(logic->any.branches, steps) & types_of_any(logic->one.branches, steps);
}

unsigned rule_types(const struct rule *rule)
{
    return types_within(rule, &(size_t){0});
}

static bool has_number(const struct values *values, struct slice text)
{
    struct decimal number = decimal_read(text);
    for (size_t low = 0, high = values->number_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        int order = decimal_compare(&number, &values->numbers[middle]);
        if (order == 0)
            return true;
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return false;
}

bool values_have(const struct values *values, const struct node *node)
{
    if (node->type == NODE_STRING)
        return names_find(&values->strings, node_text(node)) != NULL;
    if (node->type == NODE_NUMBER)
        return has_number(values, node_text(node));
    for (const struct node *value = values->first; value < values->end; value += value->span)
        if (node_equal(value, node))
            return true;
    return false;
}

void pointer_to_node(struct buf *out, const struct node *root, const struct node *node)
{
    while (root != node) {
        const struct node *child = root + 1;
        int64_t index = 0;
        for (; child + child->span <= node; child += child->span)
            index++;
        if (root->type == NODE_OBJECT) {
            pointer_add_key(out, node_key(child));
        } else {
            buf_add_char(out, '/');
            buf_add_int(out, index);
        }
        root = child;
    }
}
