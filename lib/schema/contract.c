#include "lib/schema/contract.h"

#include "lib/base/encode.h"
#include "lib/record/reader.h"
#include "lib/schema/format.h"
#include "lib/schema/outline.h"
#include "lib/schema/rule.h"

/* Shared subschemas can spell out to any size. */
enum { MAX_RULES = 32, MAX_DEPTH = 32, MAX_FIELDS = 5000, MAX_EXAMPLE_BYTES = 16 << 10 };

/* The rules that surely hold at one place in a record. */
struct place {
    const struct rule *rules[MAX_RULES];
    size_t count;
    bool takes_first_branch; /* of each choice, as an example must take some */
    bool has_other_rules;    /* which hold only sometimes */
};

#define EACH_RULE(each, place) \
    for (const struct rule *const *each = (place)->rules; each < (place)->rules + (place)->count; each++)

static void add_rule(struct place *place, const struct rule *rule);

/* "This, or null" is no choice to speak of. */
static void add_choice(struct place *place, struct rules branches)
{
    const struct rule *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < branches.count; i++)
        if (rule_types(branches.items[i]) & ~TYPE_NULL && !count++)
            first = branches.items[i];
    place->has_other_rules |= count > 1;
    if (count == 1 || place->takes_first_branch)
        add_rule(place, first);
}

static void add_rule(struct place *place, const struct rule *rule)
{
    EACH_RULE(each, place)
    if (*each == rule)
        return;
    place->has_other_rules |= place->count == MAX_RULES;
    if (!rule || place->count == MAX_RULES)
        return;
    place->rules[place->count++] = rule;
    add_rule(place, rule->same_as);
    const struct logic_rule *logic = rule->logic;
    if (!logic)
        return;
    add_rule(place, logic->ref);
    add_rule(place, logic->dynamic_ref);
    for (size_t i = 0; i < logic->all.count; i++)
        add_rule(place, logic->all.items[i]);
    add_choice(place, logic->any.branches);
    add_choice(place, logic->one.branches);
    place->has_other_rules |= logic->negated || logic->condition || logic->dependencies;
}

/* With no key, that of the members which are not named. */
static struct place place_of_member(const struct place *object, struct slice key)
{
    struct place place = {.takes_first_branch = object->takes_first_branch};
    EACH_RULE(each, object)
    {
        const struct object_rule *rule = (*each)->object;
        const struct name *name = rule && key.ptr ? names_find(&rule->properties, key) : NULL;
        add_rule(&place, name ? name->rule : rule && !key.ptr ? rule->additional : NULL);
        place.has_other_rules |= rule && rule->pattern_count && !key.ptr;
    }
    return place;
}

static struct place place_of_item(const struct place *array, size_t index)
{
    struct place place = {.takes_first_branch = array->takes_first_branch};
    EACH_RULE(each, array)
    {
        const struct array_rule *rule = (*each)->array;
        if (rule)
            add_rule(&place, index < rule->prefix.count ? rule->prefix.items[index] : rule->rest);
    }
    return place;
}

static const struct node *annotation(const struct place *place, struct slice keyword)
{
    EACH_RULE(each, place)
    if (node_member((*each)->source, keyword))
        return node_member((*each)->source, keyword);
    return NULL;
}

/* Fields in words. */

static void say(json_t *limits, struct buf *words)
{
    json_array_append_new(limits, json_stringn(buf_text(words), words->len));
    buf_release(words);
}

static void say_range(json_t *limits, struct range range, const char *unit)
{
    if (!range.min && range.max == UNLIMITED)
        return;
    const char *plural = (range.max == UNLIMITED ? range.min : range.max) == 1 ? "" : "s";
    json_array_append_new(limits,
                          range.min == range.max   ? json_sprintf("exactly %u %s%s", range.min, unit, plural)
                          : range.max == UNLIMITED ? json_sprintf("at least %u %s%s", range.min, unit, plural)
                          : range.min ? json_sprintf("%u to %u %s%s", range.min, range.max, unit, plural)
                                      : json_sprintf("at most %u %s%s", range.max, unit, plural));
}

static void say_bound(json_t *limits, const struct bound *bound, const char *words)
{
    if (bound->keyword)
        json_array_append_new(limits, json_sprintf("%s %.*s", words, SLICE_ARG(bound->text)));
}

static void say_limits(json_t *limits, const struct rule *rule)
{
    struct buf words = {0};
    for (const struct values *values = rule->values; values; values = values->next) {
        buf_add_text(&words, strcmp(values->keyword, "const") == 0 ? "exactly " : "one of ");
        for (const struct node *value = values->first; value < values->end; value += value->span) {
            buf_add_text(&words, value == values->first ? "" : ", ");
            node_write(&words, value);
        }
        say(limits, &words);
    }
    if (rule->format)
        json_array_append_new(limits, json_string(rule->format->message + strlen("must be ")));
    if (rule->number) {
        say_bound(limits, &rule->number->lower, rule->number->lower.exclusive ? "more than" : "at least");
        say_bound(limits, &rule->number->upper, rule->number->upper.exclusive ? "less than" : "at most");
        say_bound(limits, &rule->number->multiple, "a multiple of");
    }
    if (rule->string)
        say_range(limits, rule->string->length, "character");
    if (rule->string && rule->string->pattern) {
        buf_add_text(&words, "matches ");
        buf_add(&words, node_text(node_member(rule->source, SLICE("pattern"))));
        say(limits, &words);
    }
    if (rule->array)
        say_range(limits, rule->array->length, "item");
    if (rule->array && rule->array->unique)
        json_array_append_new(limits, json_string("no item twice"));
    if (rule->object)
        say_range(limits, rule->object->length, "field");
    if (rule->object && rule->object->additional && !rule->object->additional->types)
        json_array_append_new(limits, json_string("no other fields"));
}

struct walk {
    contract_field_fn *take;
    void *context;
    struct buf pointer;
    size_t count;
    bool is_whole;
};

static json_t *describe(struct walk *walk, const struct outline_member *field, const struct place *place)
{
    unsigned types = field->outline ? field->outline->types : TYPE_ANY;
    SCOPED(buf_release) struct buf type = {0};
    if (types == TYPE_ANY || !types)
        buf_add_text(&type, types ? "anything" : "not allowed");
    else
        types_describe(&type, types);
    json_t *limits = json_array();
    bool has_other_rules = place->has_other_rules || field->is_conditional ||
                           (field->outline && (field->outline->is_tuple || field->outline->is_recursive));
    EACH_RULE(each, place)
    {
        say_limits(limits, *each);
        has_other_rules |= (*each)->array && (*each)->array->contains;
        has_other_rules |= (*each)->object && (*each)->object->key_rule;
    }
    if (has_other_rules)
        json_array_append_new(limits, json_string("further rules, which the schema gives"));
    const struct node *about = annotation(place, SLICE("description"));
    return json_pack("{ss%, ss, so, so, so*}", "pointer", buf_text(&walk->pointer), walk->pointer.len, "type",
                     buf_text(&type), "required",
                     field->is_conditional ? json_null() : json_boolean(field->is_required), "limits", limits,
                     "description",
                     about && about->type == NODE_STRING ? json_stringn(about->text, about->length) : NULL);
}

/* A field with no key stands for items or values. The record itself is at depth 0. */
static bool visit(struct walk *walk, struct outline_member field, struct place place, unsigned depth,
                  struct error *err)
{
    if (depth > MAX_DEPTH || ++walk->count > MAX_FIELDS) {
        walk->is_whole = false;
        return true;
    }
    size_t start = walk->pointer.len;
    if (depth)
        pointer_add_key(&walk->pointer, field.key.ptr ? field.key : SLICE("*"));
    bool ok = walk->take(walk->context, describe(walk, &field, &place), err);
    const struct outline *outline = field.outline ?: &(struct outline){0};
    for (size_t i = 0; ok && i < outline->member_count && walk->count <= MAX_FIELDS; i++)
        ok = visit(walk, outline->members[i], place_of_member(&place, outline->members[i].key), depth + 1,
                   err);
    if (ok && outline->other_member)
        ok = visit(walk, (struct outline_member){.outline = outline->other_member},
                   place_of_member(&place, (struct slice){0}), depth + 1, err);
    if (ok && outline->item)
        ok = visit(walk, (struct outline_member){.outline = outline->item}, place_of_item(&place, SIZE_MAX),
                   depth + 1, err);
    walk->pointer.len = start;
    return ok;
}

bool contract_each_field(const struct schema *schema, contract_field_fn *take, void *context, bool *is_whole,
                         struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct walk walk = {take, context, .is_whole = true};
    struct place root = {0};
    add_rule(&root, schema->root);
    bool ok = visit(
        &walk, (struct outline_member){.outline = outline_of_schema(schema, &arena), .is_required = true},
        root, 0, err);
    buf_release(&walk.pointer);
    *is_whole = walk.is_whole;
    return ok;
}

/* Examples. */

static const struct node *given_example(const struct place *place)
{
    const struct node *examples = annotation(place, SLICE("examples"));
    if (examples && examples->type == NODE_ARRAY && examples->length)
        return examples + 1;
    return annotation(place, SLICE("example"));
}

static void write_string(struct buf *out, const struct place *place)
{
    static const char *const by_format[][2] = {
        {"date-time", "2026-01-31T08:15:00Z"},
        {"date", "2026-01-31"},
        {"time", "08:15:00Z"},
        {"duration", "P1DT12H"},
        {"email idn-email", "someone@example.org"},
        {"hostname idn-hostname", "example.org"},
        {"ipv4", "192.0.2.1"},
        {"ipv6", "2001:db8::1"},
        {"uri iri", "https://example.org/"},
        {"uuid", "019ca877-1f20-7c3e-9d41-5b0e6a7f2c18"},
        {"json-pointer", "/a"},
    };
    size_t length = strlen("text");
    EACH_RULE(each, place)
    {
        for (size_t i = 0; (*each)->format && i < COUNT_OF(by_format); i++)
            if (slice_in_words(slice_of((*each)->format->name), by_format[i][0], slice_equal)) {
                json_quote(out, slice_of(by_format[i][1]));
                return;
            }
        struct range range = (*each)->string ? (*each)->string->length : (struct range){0, UNLIMITED};
        length = length < range.min ? range.min : length > range.max ? range.max : length;
    }
    buf_add_char(out, '"');
    for (size_t i = 0; i < length && i < MAX_EXAMPLE_BYTES; i++)
        buf_add_char(out, "text"[i % strlen("text")]);
    buf_add_char(out, '"');
}

/* The first that passes of 1 and the schema's own numbers, which need no arithmetic. */
static void write_number(struct buf *out, const struct place *place)
{
    struct slice chosen = SLICE("1");
    EACH_RULE(each, place)
    {
        const struct number_rule *rule = (*each)->number;
        if (!rule)
            continue;
        struct slice choices[] = {chosen, rule->multiple.text, rule->lower.text, rule->upper.text,
                                  SLICE("0.5")};
        for (size_t i = COUNT_OF(choices); i--;) {
            if (!choices[i].len)
                continue;
            struct decimal value = decimal_read(choices[i]);
            if ((!rule->lower.keyword ||
                 decimal_compare(&value, &rule->lower.value) >= rule->lower.exclusive) &&
                (!rule->upper.keyword ||
                 decimal_compare(&rule->upper.value, &value) >= rule->upper.exclusive) &&
                (!rule->multiple.keyword || decimal_is_multiple(&value, &rule->multiple.value)))
                chosen = choices[i];
        }
    }
    buf_add(out, chosen);
}

static void write_value(struct buf *out, const struct place *place, enum example_kind kind, unsigned depth);

static void write_object(struct buf *out, const struct place *place, enum example_kind kind, unsigned depth)
{
    buf_add_char(out, '{');
    EACH_RULE(each, place)
    for (size_t i = 0; (*each)->object && i < (*each)->object->properties.count; i++) {
        struct slice key = name_text(&(*each)->object->properties.items[i]);
        bool is_wanted = kind == EXAMPLE_FULL, is_written = false;
        EACH_RULE(other, place)
        {
            const struct name *name =
                (*other)->object ? names_find(&(*other)->object->properties, key) : NULL;
            is_wanted |= name && name->required;
            is_written |= name && other < each;
        }
        if (!is_wanted || is_written)
            continue;
        struct place member = place_of_member(place, key);
        json_add_key(out, key);
        write_value(out, &member, kind, depth + 1);
    }
    buf_add_char(out, '}');
}

static void write_array(struct buf *out, const struct place *place, enum example_kind kind, unsigned depth)
{
    size_t length = kind == EXAMPLE_FULL;
    EACH_RULE(each, place)
    if ((*each)->array && length < (*each)->array->length.min)
        length = (*each)->array->length.min;
    buf_add_char(out, '[');
    for (size_t i = 0; i < length && out->len < MAX_EXAMPLE_BYTES; i++) {
        struct place item = place_of_item(place, i);
        buf_add_text(out, i ? "," : "");
        write_value(out, &item, kind, depth + 1);
    }
    buf_add_char(out, ']');
}

static void write_value(struct buf *out, const struct place *place, enum example_kind kind, unsigned depth)
{
    const struct node *given = depth ? given_example(place) : NULL;
    unsigned types = depth > MAX_DEPTH || out->len > MAX_EXAMPLE_BYTES ? TYPE_NULL : TYPE_ANY;
    bool has_members = !depth;
    EACH_RULE(each, place)
    {
        types &= rule_types(*each);
        has_members |= (*each)->object != NULL;
        if (!given && (*each)->values && (*each)->values->first < (*each)->values->end)
            given = (*each)->values->first;
    }
    if (given)
        node_write(out, given);
    else if (types & TYPE_OBJECT && (has_members || !(types & TYPE_STRING)))
        write_object(out, place, kind, depth);
    else if (types & TYPE_STRING)
        write_string(out, place);
    else if (types & TYPE_NUMBER)
        write_number(out, place);
    else if (types & TYPE_ARRAY)
        write_array(out, place, kind, depth);
    else
        buf_add_text(out, types & TYPE_BOOLEAN ? "true" : "null");
}

const struct node *contract_example(const struct schema *schema, const struct validate_options *options,
                                    enum example_kind kind, struct arena *arena)
{
    struct place root = {.takes_first_branch = true};
    add_rule(&root, schema->root);
    SCOPED(buf_release) struct buf text = {0};
    if (kind != EXAMPLE_OWN)
        write_value(&text, &root, kind, 0);
    const struct node *example = kind == EXAMPLE_OWN
                                     ? given_example(&root)
                                     : node_parse(arena, buf_slice(&text), 2 * MAX_DEPTH, &(struct error){0});
    return example && schema_validate(schema, example, options, NULL) ? example : NULL;
}
