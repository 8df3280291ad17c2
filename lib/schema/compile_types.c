/* Compiles the keywords that apply to one type of value. */
#include "lib/schema/compiler.h"
#include "lib/schema/pattern.h"

static struct decimal read_number(struct compiler *c, struct place at)
{
    struct decimal value = decimal_read(node_text(at.node));
    if (llabs(value.magnitude) > DECIMAL_MAX_MAGNITUDE)
        compile_fail(c, at, "has an exponent of more than 16 digits");
    return value;
}

static int compare_decimals(const void *a, const void *b)
{
    return decimal_compare(a, b);
}

static struct values *make_values(struct compiler *c, const struct subschema *s, enum keyword_id id,
                                  struct values *next)
{
    const struct node *node = s->keys[id];
    if (!node)
        return next;
    struct values values = {keywords[id].name.ptr, id == KEY_ENUM ? node + 1 : node, node + node->span,
                            .next = next};
    size_t strings = 0, numbers = 0;
    for (const struct node *value = values.first; value < values.end; value += value->span) {
        strings += value->type == NODE_STRING;
        numbers += value->type == NODE_NUMBER;
    }
    names_reserve(&values.strings, &c->schema->arena, strings);
    values.numbers = arena_alloc(&c->schema->arena, numbers * sizeof *values.numbers);
    for (const struct node *value = values.first; value < values.end; value += value->span) {
        if (value->type == NODE_STRING)
            names_add(&values.strings, node_text(value));
        if (value->type == NODE_NUMBER)
            values.numbers[values.number_count++] = read_number(c, (struct place){s->resource, value});
    }
    qsort(values.numbers, numbers, sizeof *values.numbers, compare_decimals);
    return compiler_keep(c, &values, sizeof values);
}

struct values *compile_values(struct compiler *c, const struct subschema *s)
{
    return make_values(c, s, KEY_CONST, make_values(c, s, KEY_ENUM, NULL));
}

static struct bound read_bound(struct compiler *c, const struct subschema *s, enum keyword_id id,
                               bool exclusive)
{
    if (!s->keys[id])
        return (struct bound){0};
    return (struct bound){keywords[id].name.ptr, node_text(s->keys[id]),
                          read_number(c, (struct place){s->resource, s->keys[id]}), exclusive};
}

/* Keeps the tighter of one side's two keywords. `side` is -1 for the lower side and 1 for the upper. */
static struct bound compile_side(struct compiler *c, const struct subschema *s, int side)
{
    const struct node *flag = s->keys[side < 0 ? KEY_MINIMUM_EXCLUDED : KEY_MAXIMUM_EXCLUDED];
    struct bound plain = read_bound(c, s, side < 0 ? KEY_MINIMUM : KEY_MAXIMUM, flag && node_is_true(flag));
    struct bound exclusive = read_bound(c, s, side < 0 ? KEY_EXCLUSIVE_MINIMUM : KEY_EXCLUSIVE_MAXIMUM, true);
    if (flag && node_is_true(flag) && !plain.keyword)
        compile_fail(c, (struct place){s->resource, flag},
                     "must be a number, or have \"%s\" beside it as in draft 4",
                     side < 0 ? "minimum" : "maximum");
    if (!plain.keyword || !exclusive.keyword)
        return plain.keyword ? plain : exclusive;
    return decimal_compare(&exclusive.value, &plain.value) == side ? plain : exclusive;
}

struct number_rule *compile_number(struct compiler *c, const struct subschema *s)
{
    struct number_rule rule = {compile_side(c, s, -1), compile_side(c, s, 1),
                               read_bound(c, s, KEY_MULTIPLE_OF, false)};
    if (rule.multiple.keyword &&
        (rule.multiple.value.sign <= 0 || rule.multiple.value.count > DECIMAL_DIVISOR_DIGITS))
        compile_fail(c, (struct place){s->resource, s->keys[KEY_MULTIPLE_OF]},
                     "must be more than 0, with at most %d significant digits", DECIMAL_DIVISOR_DIGITS);
    return rule.lower.keyword || rule.upper.keyword || rule.multiple.keyword
               ? compiler_keep(c, &rule, sizeof rule)
               : NULL;
}

/* No value is longer than UNLIMITED, so a greater count means the same. */
static uint32_t read_count(const struct node *node, uint32_t fallback)
{
    if (!node)
        return fallback;
    struct decimal value = decimal_read(node_text(node));
    uint64_t count = value.head;
    for (int64_t digits = DECIMAL_HEAD_DIGITS; digits > value.magnitude; digits--)
        count /= 10;
    return count < UNLIMITED ? (uint32_t)count : UNLIMITED;
}

static struct range read_range(const struct subschema *s, enum keyword_id min, enum keyword_id max)
{
    return (struct range){read_count(s->keys[min], 0), read_count(s->keys[max], UNLIMITED)};
}

static bool is_limited(struct range range)
{
    return range.min > 0 || range.max < UNLIMITED;
}

static const struct pattern *compile_pattern(struct compiler *c, struct place at, struct slice source)
{
    struct error why;
    const struct pattern *pattern = pattern_compile(&c->schema->arena, source, &why);
    if (!pattern)
        compile_fail(c, at, "%s", why.message);
    return pattern;
}

static bool says(const struct node *node, struct slice text)
{
    return node && slice_equal_nocase(node_text(node), text);
}

struct string_rule *compile_string(struct compiler *c, const struct subschema *s)
{
    struct string_rule rule = {.length = read_range(s, KEY_MIN_LENGTH, KEY_MAX_LENGTH)};
    const struct node *pattern = s->keys[KEY_PATTERN], *encoding = s->keys[KEY_CONTENT_ENCODING];
    if (pattern)
        rule.pattern = compile_pattern(c, (struct place){s->resource, pattern}, node_text(pattern));
    /* Later drafts make these mere notes. */
    if (s->resource->dialect.draft == DRAFT_7) {
        rule.holds_base64 = says(encoding, SLICE("base64"));
        rule.holds_json = says(s->keys[KEY_CONTENT_MEDIA_TYPE], SLICE("application/json")) &&
                          (!encoding || rule.holds_base64);
    }
    return is_limited(rule.length) || pattern || rule.holds_base64 || rule.holds_json
               ? compiler_keep(c, &rule, sizeof rule)
               : NULL;
}

struct array_rule *compile_array(struct compiler *c, const struct subschema *s)
{
    const struct node *items = s->keys[KEY_ITEMS], *unique = s->keys[KEY_UNIQUE_ITEMS];
    bool is_latest = s->resource->dialect.draft == DRAFT_2020_12;
    bool is_tuple = items && items->type == NODE_ARRAY;
    if (is_tuple && s->keys[KEY_PREFIX_ITEMS])
        compile_fail(c, (struct place){s->resource, items}, "must be one schema beside \"prefixItems\"");
    enum keyword_id rest =
        is_tuple || (!items && s->keys[KEY_PREFIX_ITEMS]) ? KEY_ADDITIONAL_ITEMS : KEY_ITEMS;
    struct array_rule rule = {
        .length = read_range(s, KEY_MIN_ITEMS, KEY_MAX_ITEMS),
        .matches = {read_count(s->keys[KEY_MIN_CONTAINS], 1),
                    read_count(s->keys[KEY_MAX_CONTAINS], UNLIMITED)},
        .prefix = compile_list(c, s, is_tuple ? items : s->keys[KEY_PREFIX_ITEMS]),
        .rest = rule_for(c, s->resource, s->keys[rest]),
        .rest_keyword = keywords[rest].name.ptr,
        .contains = rule_for(c, s->resource, s->keys[KEY_CONTAINS]),
        .contains_evaluates = is_latest,
        .unique = unique && node_is_true(unique),
    };
    bool used = is_limited(rule.length) || rule.prefix.count || rule.rest || rule.contains || rule.unique;
    return used ? compiler_keep(c, &rule, sizeof rule) : NULL;
}

struct object_rule *compile_object(struct compiler *c, const struct subschema *s)
{
    const struct node *patterns = s->keys[KEY_PATTERN_PROPERTIES];
    struct object_rule rule = {
        .length = read_range(s, KEY_MIN_PROPERTIES, KEY_MAX_PROPERTIES),
        .additional = rule_for(c, s->resource, s->keys[KEY_ADDITIONAL_PROPERTIES]),
        .key_rule = rule_for(c, s->resource, s->keys[KEY_PROPERTY_NAMES]),
    };
    if (!is_limited(rule.length) && !rule.additional && !rule.key_rule && !patterns &&
        !s->keys[KEY_PROPERTIES] && !s->keys[KEY_REQUIRED])
        return NULL;
    static const struct node none = {.span = 1};
    const struct node *properties = s->keys[KEY_PROPERTIES] ? s->keys[KEY_PROPERTIES] : &none;
    const struct node *required = s->keys[KEY_REQUIRED] ? s->keys[KEY_REQUIRED] : &none;
    size_t max = properties->length;
    NODE_EACH_CHILD (name, required)
        max += !node_member(properties, node_text(name));
    names_reserve(&rule.properties, &c->schema->arena, max);
    NODE_EACH_CHILD (property, properties)
        names_add(&rule.properties, node_key(property))->rule = rule_for(c, s->resource, property);
    NODE_EACH_CHILD (name, required) {
        struct name *entry = names_add(&rule.properties, node_text(name));
        rule.required_count += !entry->required;
        entry->required = true;
    }
    if (patterns) {
        rule.patterns = arena_alloc(&c->schema->arena, patterns->length * sizeof *rule.patterns);
        NODE_EACH_CHILD (member, patterns)
            rule.patterns[rule.pattern_count++] = (struct pattern_property){
                compile_pattern(c, (struct place){s->resource, member}, node_key(member)),
                rule_for(c, s->resource, member)};
    }
    return compiler_keep(c, &rule, sizeof rule);
}
