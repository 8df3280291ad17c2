#include "lib/schema/shape.h"

#include "lib/base/map.h"
#include "lib/schema/format.h"
#include "lib/schema/pattern.h"
#include "lib/schema/rule.h"

enum { PATTERN_WORK = 100000 };

/* The shapes of one root, by the rules that they start from, so that recursion ends in a shape seen before.
 */
struct family {
    struct arena *arena;
    struct map shapes;
};

struct shape {
    struct family *family;
    unsigned types;
    struct rules rules; /* every rule that may apply here */
    size_t start_count; /* the first rules, which apply the others */
    struct map members; /* of struct member, for each declared name */
    struct buf keys;    /* the same names in order, as slices */
    bool has_patterns;
    struct shape *other_member;
    struct shape **items; /* for each index of the longest tuple, and then for the rest */
    size_t tuple_length;
};

struct member {
    struct shape *shape;
};

static void release_map(void *map)
{
    map_release(map);
}

static void release_shape(void *context)
{
    struct shape *shape = context;
    map_release(&shape->members);
    buf_release(&shape->keys);
}

static struct rules rules_in(const struct buf *list)
{
    return (struct rules){(const struct rule **)(void *)list->ptr, list->len / sizeof(struct rule *)};
}

static void add_rule(struct buf *list, const struct rule *rule)
{
    /* `false` says only that the place is not for this branch. */
    if (!rule || !rule->types)
        return;
    struct rules rules = rules_in(list);
    for (size_t i = 0; i < rules.count; i++)
        if (rules.items[i] == rule)
            return;
    buf_add(list, (struct slice){(const char *)&rule, sizeof rule});
}

static void add_rules(struct buf *list, struct rules rules)
{
    for (size_t i = 0; i < rules.count; i++)
        add_rule(list, rules.items[i]);
}

/* Extends the list with all that its rules apply to the same value. */
static void add_applied(struct buf *list)
{
    for (size_t i = 0; i < rules_in(list).count; i++) {
        const struct logic_rule *logic = rules_in(list).items[i]->logic;
        if (!logic)
            continue;
        const struct rule *single[] = {logic->ref, logic->dynamic_ref, logic->then, logic->otherwise};
        add_rules(list, (struct rules){single, COUNT_OF(single)});
        add_rules(list, logic->all);
        add_rules(list, logic->any.branches);
        add_rules(list, logic->one.branches);
        for (const struct dependency *dependency = logic->dependencies; dependency;
             dependency = dependency->next)
            add_rule(list, dependency->rule);
    }
}

/* Any of the rules may be the one that counts, and those that leave the type open add nothing. */
static unsigned types_suggested(struct rules rules)
{
    unsigned types = 0;
    for (size_t i = 0; i < rules.count; i++) {
        unsigned own = rule_types(rules.items[i]);
        types |= own == TYPE_ANY ? 0 : own;
    }
    return types ? types : TYPE_ANY;
}

static void declare_members(struct shape *shape, const struct object_rule *object)
{
    shape->has_patterns |= object->pattern_count > 0;
    for (size_t i = 0; i < object->properties.count; i++) {
        const struct name *name = &object->properties.items[i];
        struct slice key = name_text(name);
        if (!name->rule || !name->rule->types || map_get(&shape->members, key))
            continue;
        map_put(&shape->members, key, arena_alloc(shape->family->arena, sizeof(struct member)));
        buf_add(&shape->keys, (struct slice){(const char *)&key, sizeof key});
    }
}

/* Uses up the list. */
static struct shape *shape_of_rules(struct family *family, struct buf *list)
{
    if (!list->ptr)
        return NULL;
    size_t start_bytes = list->len;
    struct shape *shape = map_get(&family->shapes, buf_slice(list));
    if (shape)
        return shape;
    shape = arena_alloc(family->arena, sizeof *shape);
    *shape = (struct shape){.family = family, .types = types_suggested(rules_in(list))};
    shape->start_count = rules_in(list).count;
    arena_defer(family->arena, release_shape, shape);
    add_applied(list);
    shape->rules.count = rules_in(list).count;
    shape->rules.items = memcpy(arena_alloc(family->arena, list->len), list->ptr, list->len);
    map_put(&family->shapes, (struct slice){(const char *)shape->rules.items, start_bytes}, shape);
    for (size_t i = 0; i < shape->rules.count; i++) {
        const struct rule *rule = shape->rules.items[i];
        if (rule->object)
            declare_members(shape, rule->object);
        if (rule->array && rule->array->prefix.count > shape->tuple_length)
            shape->tuple_length = rule->array->prefix.count;
    }
    shape->items = arena_alloc(family->arena, (shape->tuple_length + 1) * sizeof *shape->items);
    return shape;
}

struct shape *shape_of_schema(const struct schema *schema, struct arena *arena)
{
    struct family *family = arena_alloc(arena, sizeof *family);
    family->arena = arena;
    arena_defer(arena, release_map, &family->shapes);
    SCOPED(buf_release) struct buf list = {0};
    add_rule(&list, schema->root);
    return shape_of_rules(family, &list);
}

unsigned shape_types(const struct shape *shape)
{
    return shape ? shape->types : TYPE_ANY;
}

bool shape_declares(const struct shape *shape, struct slice key)
{
    return shape && map_get(&shape->members, key);
}

static void add_member_rules(struct buf *list, const struct object_rule *object, struct slice key)
{
    const struct name *name = names_find(&object->properties, key);
    add_rule(list, name ? name->rule : NULL);
    for (size_t i = 0; i < object->pattern_count; i++)
        if (pattern_search(object->patterns[i].pattern, key, &(int64_t){PATTERN_WORK}) == PATTERN_MATCHES)
            add_rule(list, object->patterns[i].rule);
}

struct slice shape_declared_key(const struct shape *shape, size_t index)
{
    struct slice key = {0};
    if (shape && index < shape->keys.len / sizeof key)
        memcpy(&key, shape->keys.ptr + index * sizeof key, sizeof key);
    return key;
}

static bool is_closed(const struct rule *rule);

static size_t count_closed(struct rules rules)
{
    size_t count = 0;
    for (size_t i = 0; i < rules.count; i++)
        count += is_closed(rules.items[i]);
    return count;
}

static bool are_all_closed(struct rules rules)
{
    return rules.count && count_closed(rules) == rules.count;
}

static bool is_false(const struct rule *rule)
{
    return rule && !rule_target(rule)->types;
}

/* Whether the rule refuses every object that has a member which nothing declares. */
static bool is_closed(const struct rule *rule)
{
    const struct logic_rule *logic = rule->logic;
    if (!(rule->types & TYPE_OBJECT) || (rule->object && is_false(rule->object->additional)))
        return true;
    return logic && (is_false(logic->unevaluated_properties) || (logic->ref && is_closed(logic->ref)) ||
                     count_closed(logic->all) || are_all_closed(logic->any.branches) ||
                     are_all_closed(logic->one.branches));
}

bool shape_forbids(const struct shape *shape, struct slice key)
{
    if (!shape || !are_all_closed((struct rules){shape->rules.items, shape->start_count}))
        return false;
    SCOPED(buf_release) struct buf list = {0};
    for (size_t i = 0; i < shape->rules.count; i++)
        if (shape->rules.items[i]->object)
            add_member_rules(&list, shape->rules.items[i]->object, key);
    return list.len == 0;
}

bool shape_requires(const struct shape *shape, struct slice key)
{
    for (size_t i = 0; shape && i < shape->rules.count; i++) {
        const struct object_rule *object = shape->rules.items[i]->object;
        const struct name *name = object ? names_find(&object->properties, key) : NULL;
        if (name && name->required)
            return true;
    }
    return false;
}

bool shape_lists(const struct shape *shape, struct slice text)
{
    for (size_t i = 0; shape && i < shape->rules.count; i++) {
        const struct values *values = shape->rules.items[i]->values;
        if (values && names_find(&values->strings, text))
            return true;
    }
    return false;
}

const char *shape_format(const struct shape *shape)
{
    for (size_t i = 0; shape && i < shape->rules.count; i++)
        if (shape->rules.items[i]->format)
            return shape->rules.items[i]->format->name;
    return NULL;
}

static bool says_write_only(const struct node *member)
{
    return member && node_is_true(member) && slice_equal(node_key(member), SLICE("writeOnly"));
}

bool shape_is_write_only(const struct shape *shape)
{
    for (size_t i = 0; shape && i < shape->rules.count; i++)
        if (says_write_only(node_member(shape->rules.items[i]->source, SLICE("writeOnly"))))
            return true;
    return false;
}

bool schema_has_write_only(const struct schema *schema)
{
    for (const struct file_use *use = schema->files; use; use = use->next)
        for (const struct node *root = use->file->root, *node = root; node < root + root->span; node++)
            if (says_write_only(node))
                return true;
    return false;
}

size_t shape_tuple_length(const struct shape *shape)
{
    return shape ? shape->tuple_length : 0;
}

static struct shape *find_member(const struct shape *shape, struct slice key)
{
    SCOPED(buf_release) struct buf list = {0};
    for (size_t i = 0; i < shape->rules.count; i++)
        if (shape->rules.items[i]->object)
            add_member_rules(&list, shape->rules.items[i]->object, key);
    bool is_other = list.len == 0;
    for (size_t i = 0; is_other && i < shape->rules.count; i++) {
        const struct rule *rule = shape->rules.items[i];
        add_rule(&list, rule->object ? rule->object->additional : NULL);
        add_rule(&list, rule->logic ? rule->logic->unevaluated_properties : NULL);
    }
    return shape_of_rules(shape->family, &list);
}

struct shape *shape_of_member(struct shape *shape, struct slice key)
{
    if (!shape)
        return NULL;
    struct member *member = map_get(&shape->members, key);
    if (!member && shape->has_patterns)
        return find_member(shape, key);
    struct shape **known = member ? &member->shape : &shape->other_member;
    if (!*known)
        *known = find_member(shape, key);
    return *known;
}

struct shape *shape_of_item(struct shape *shape, size_t index)
{
    if (!shape)
        return NULL;
    struct shape **known = &shape->items[index < shape->tuple_length ? index : shape->tuple_length];
    if (*known)
        return *known;
    SCOPED(buf_release) struct buf list = {0};
    for (size_t i = 0; i < shape->rules.count; i++) {
        const struct array_rule *array = shape->rules.items[i]->array;
        if (array)
            add_rule(&list, index < array->prefix.count ? array->prefix.items[index] : array->rest);
    }
    bool is_other = list.len == 0;
    for (size_t i = 0; is_other && i < shape->rules.count; i++)
        if (shape->rules.items[i]->logic)
            add_rule(&list, shape->rules.items[i]->logic->unevaluated_items);
    return *known = shape_of_rules(shape->family, &list);
}

struct shape *shape_of_patterns(struct shape *shape)
{
    SCOPED(buf_release) struct buf list = {0};
    for (size_t i = 0; shape && i < shape->rules.count; i++) {
        const struct object_rule *object = shape->rules.items[i]->object;
        for (size_t k = 0; object && k < object->pattern_count; k++)
            add_rule(&list, object->patterns[k].rule);
    }
    return shape ? shape_of_rules(shape->family, &list) : NULL;
}
