/* Compares the keywords that apply to one type of value. */
#include "lib/schema/diff/differ.h"
#include "lib/schema/format.h"
#include "lib/schema/pattern.h"

/* Notes the values of those types that `listed` has and `other` lacks. */
static void note_values(struct differ *d, const struct values *listed, const struct values *other,
                        unsigned types, enum effect effect)
{
    SCOPED(buf_release) struct buf list = {0};
    for (const struct node *value = listed->first; value < listed->end; value += value->span) {
        if (type_of(value) & types && !values_have(other, value)) {
            buf_add_text(&list, list.len ? ", " : "");
            node_write(&list, value);
        }
    }
    if (list.len)
        note_change(d, effect, "%s allows %s", effect == WIDENS ? "now" : "no longer", buf_text(&list));
}

static void compare_values(struct differ *d, const struct flat_rule *before, const struct flat_rule *after)
{
    /* Listing null restricts nothing. */
    unsigned shared = before->types & after->types & ~(unsigned)TYPE_NULL;
    unsigned old = before->listed_types & shared, new = after->listed_types &shared;
    if (new & ~old)
        note_change(d, NARROWS, "is now limited to listed values");
    if (old & ~new)
        note_change(d, WIDENS, "is no longer limited to listed values");
    if (before->values && after->values) {
        note_values(d, before->values, after->values, old & new, NARROWS);
        note_values(d, after->values, before->values, old & new, WIDENS);
    }
}

static const char *bound_text(struct differ *d, const struct bound *bound)
{
    if (!bound->keyword)
        return "none";
    return arena_printf(d->arena, "%.*s%s", SLICE_ARG(bound->text), bound->exclusive ? " (exclusive)" : "");
}

static void note_bound(struct differ *d, unsigned effect, const char *name, const struct bound *before,
                       const struct bound *after)
{
    if (effect)
        note_change(d, effect, "%s changed from %s to %s", name, bound_text(d, before), bound_text(d, after));
}

/* `outward` is -1 for a lower bound and 1 for an upper one. */
static enum effect effect_of_bound(const struct bound *before, const struct bound *after, int outward)
{
    int wider = !after->keyword - !before->keyword;
    if (before->keyword && after->keyword) {
        wider = outward * decimal_compare(&after->value, &before->value);
        wider = wider ? wider : before->exclusive - after->exclusive;
    }
    return wider > 0 ? WIDENS : wider < 0 ? NARROWS : HARMLESS;
}

static bool multiples_include(const struct bound *wide, const struct bound *narrow)
{
    return !wide->keyword || (narrow->keyword && decimal_is_multiple(&narrow->value, &wide->value));
}

static void compare_numbers(struct differ *d, const struct number_rule *before,
                            const struct number_rule *after)
{
    static const struct number_rule any;
    before = before ? before : &any;
    after = after ? after : &any;
    note_bound(d, effect_of_bound(&before->lower, &after->lower, -1), "minimum", &before->lower,
               &after->lower);
    note_bound(d, effect_of_bound(&before->upper, &after->upper, 1), "maximum", &before->upper,
               &after->upper);
    unsigned effect = (multiples_include(&after->multiple, &before->multiple) ? 0 : NARROWS) |
                      (multiples_include(&before->multiple, &after->multiple) ? 0 : WIDENS);
    note_bound(d, effect, "multipleOf", &before->multiple, &after->multiple);
}

static const char *count_text(struct differ *d, uint32_t count)
{
    return count == UNLIMITED ? "none" : arena_printf(d->arena, "%u", count);
}

static void compare_ranges(struct differ *d, const char *noun, struct range before, struct range after)
{
    if (before.min != after.min)
        note_change(d, after.min > before.min ? NARROWS : WIDENS, "min%s changed from %u to %u", noun,
                    before.min, after.min);
    if (before.max != after.max)
        note_change(d, after.max < before.max ? NARROWS : WIDENS, "max%s changed from %s to %s", noun,
                    count_text(d, before.max), count_text(d, after.max));
}

static void compare_flags(struct differ *d, const char *keyword, bool before, bool after)
{
    if (before != after)
        note_change(d, after ? NARROWS : WIDENS, "\"%s\" was %s", keyword, after ? "added" : "removed");
}

/* An empty text stands for no such keyword. */
static void compare_texts(struct differ *d, const char *keyword, struct slice before, struct slice after)
{
    if (slice_equal(before, after))
        return;
    unsigned effect = !before.len ? NARROWS : !after.len ? WIDENS : UNCLEAR;
    before = before.len ? before : SLICE("none");
    after = after.len ? after : SLICE("none");
    note_change(d, effect, "%s changed from %.*s to %.*s", keyword, SLICE_ARG(before), SLICE_ARG(after));
}

static struct slice pattern_text(const struct pattern *pattern)
{
    return pattern ? pattern_source(pattern) : SLICE("");
}

static void compare_strings(struct differ *d, const struct flat_rule *before, const struct flat_rule *after)
{
    static const struct string_rule any = {.length.max = UNLIMITED};
    const struct string_rule *old = before->string ? before->string : &any,
                             *new = after->string ? after->string : &any;
    struct slice old_format = slice_of(before->format ? before->format->name : NULL);
    struct slice new_format = slice_of(after->format ? after->format->name : NULL);
    compare_ranges(d, "Length", old->length, new->length);
    compare_texts(d, "pattern", pattern_text(old->pattern), pattern_text(new->pattern));
    compare_texts(d, "format", old_format, new_format);
    compare_flags(d, "contentEncoding", old->holds_base64, new->holds_base64);
    compare_flags(d, "contentMediaType", old->holds_json, new->holds_json);
}

static void compare_child(struct differ *d, struct slice key, const struct rule *before,
                          const struct rule *after)
{
    size_t length = d->pointer.len;
    bool maybe_closed = d->maybe_closed;
    pointer_add_key(&d->pointer, key);
    d->maybe_closed = false;
    compare_rules(d, before, after);
    d->maybe_closed = maybe_closed;
    d->pointer.len = length;
}

static const struct rule *item_rule(const struct array_rule *array, size_t index)
{
    return index < array->prefix.count ? array->prefix.items[index] : array->rest;
}

static void compare_arrays(struct differ *d, const struct array_rule *before, const struct array_rule *after)
{
    static const struct array_rule any = {.length.max = UNLIMITED};
    before = before ? before : &any;
    after = after ? after : &any;
    compare_ranges(d, "Items", before->length, after->length);
    compare_flags(d, "uniqueItems", before->unique, after->unique);
    compare_opaque(d, "contains", before->contains, after->contains);
    if (before->contains && after->contains)
        compare_ranges(d, "Contains", before->matches, after->matches);
    for (size_t i = 0; i < before->prefix.count || i < after->prefix.count; i++)
        compare_child(d, slice_of(arena_printf(d->arena, "%zu", i)), item_rule(before, i),
                      item_rule(after, i));
    compare_child(d, SLICE("*"), before->rest, after->rest);
}

/* What applies to a name that "properties" lacks. */
static const struct rule *rule_of_other(const struct object_rule *object, struct slice key)
{
    for (size_t i = 0; i < object->pattern_count; i++)
        if (pattern_search(object->patterns[i].pattern, key, &(int64_t){INT32_MAX}) == PATTERN_MATCHES)
            return object->patterns[i].rule;
    return object->additional;
}

static bool is_all_or_nothing(const struct rule *rule)
{
    return !rule || !rule->types || rule_allows_all(rule);
}

static void compare_property(struct differ *d, struct slice key, const struct object_rule *before,
                             const struct object_rule *after)
{
    static const struct name absent;
    const struct name *old = names_find(&before->properties, key), *new = names_find(&after->properties, key);
    old = old ? old : &absent;
    new = new ? new : &absent;
    const struct rule *old_rule = old->rule ? old->rule : rule_of_other(before, key);
    const struct rule *new_rule = new->rule ? new->rule : rule_of_other(after, key);
    bool added = !old->rule && new->rule &&new->rule->types && !old->required &&is_all_or_nothing(old_rule);
    bool removed =
        old->rule && old->rule->types && !new->rule && !new->required &&is_all_or_nothing(new_rule);

    size_t length = d->pointer.len;
    pointer_add_key(&d->pointer, key);
    if (added)
        note_change(d, new->required ? NARROWS : HARMLESS, "was added, and is %s",
                    new->required ? "required" : "optional");
    else if (removed && new_rule && !new_rule->types)
        note_change(d, NARROWS | (old->required ? WIDENS : 0), "was removed, and is now refused");
    else if (removed)
        note_change(d, WIDENS | (d->maybe_closed && !new_rule ? MAY_NARROW : 0),
                    "was removed, and is no longer checked");
    else if (old->required != new->required)
        note_change(d, new->required ? NARROWS : WIDENS, "is %s required",
                    new->required ? "now" : "no longer");
    d->pointer.len = length;
    if (!added && !removed)
        compare_child(d, key, old_rule, new_rule);
}

static bool have_same_patterns(const struct object_rule *a, const struct object_rule *b)
{
    bool same = a->pattern_count == b->pattern_count;
    for (size_t i = 0; same && i < a->pattern_count; i++)
        same = slice_equal(pattern_source(a->patterns[i].pattern), pattern_source(b->patterns[i].pattern));
    return same;
}

static void compare_objects(struct differ *d, const struct object_rule *before,
                            const struct object_rule *after)
{
    static const struct object_rule any = {.length.max = UNLIMITED};
    before = before ? before : &any;
    after = after ? after : &any;
    compare_ranges(d, "Properties", before->length, after->length);
    compare_opaque(d, "propertyNames", before->key_rule, after->key_rule);
    for (size_t i = 0; i < before->properties.count; i++)
        compare_property(d, name_text(&before->properties.items[i]), before, after);
    for (size_t i = 0; i < after->properties.count; i++)
        if (!names_find(&before->properties, name_text(&after->properties.items[i])))
            compare_property(d, name_text(&after->properties.items[i]), before, after);
    if (have_same_patterns(before, after)) {
        for (size_t i = 0; i < before->pattern_count; i++)
            compare_child(d, SLICE("*"), before->patterns[i].rule, after->patterns[i].rule);
    } else {
        note_change(d, UNCLEAR, "the patterns of \"patternProperties\" changed");
    }
    compare_child(d, SLICE("*"), before->additional, after->additional);
}

void compare_keywords(struct differ *d, const struct flat_rule *before, const struct flat_rule *after)
{
    unsigned shared = before->types & after->types;
    compare_values(d, before, after);
    if (shared & TYPE_NUMBER)
        compare_numbers(d, before->number, after->number);
    if (shared & TYPE_STRING)
        compare_strings(d, before, after);
    if (shared & TYPE_ARRAY)
        compare_arrays(d, before->array, after->array);
    if (shared & TYPE_OBJECT)
        compare_objects(d, before->object, after->object);
}
