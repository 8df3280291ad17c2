#include "lib/catalog/fit.h"

#include "lib/base/typo.h"
#include "lib/record/transform.h"
#include "lib/schema/shape.h"
#include "lib/sink/files.h"
#include "lib/sink/landed.h"

#define EACH_DECLARED_KEY(key, shape) \
    for (size_t index_ = 0; ((key) = shape_declared_key(shape, index_)).ptr; index_++)

/* Where a pointer leads in a schema. Of several ways through, the highest counts. */
enum reach { REACH_NOTHING, REACH_UNDECLARED, REACH_NEAR_MISS, REACH_DECLARED };

struct search {
    const struct transform *transform; /* a near miss of what this hides anyway does no harm */
    struct slice pointer;
    struct buf meant; /* for REACH_NEAR_MISS */
    bool has_strayed; /* it left an object that declares its members by a name that is not among them */
};

static enum reach follow(struct search *search, struct shape *shape, struct slice rest);

/* The pointer with `key` in the place of `typed`, which is a part of it. */
static enum reach suggest(struct search *search, struct slice typed, struct slice key)
{
    size_t start = (size_t)(typed.ptr - search->pointer.ptr);
    SCOPED(buf_release) struct buf meant = {0};
    buf_add(&meant, (struct slice){search->pointer.ptr, start - 1});
    pointer_add_key(&meant, key);
    struct slice rest = slice_after(search->pointer, start + typed.len);
    if (rest.len) {
        buf_add_char(&meant, '/');
        buf_add(&meant, slice_after(rest, 1));
    }
    if (transform_rules_over(search->transform, buf_slice(&meant)))
        return REACH_UNDECLARED;
    search->meant.len = 0;
    buf_add(&search->meant, buf_slice(&meant));
    return REACH_NEAR_MISS;
}

static enum reach better(enum reach a, enum reach b)
{
    return a > b ? a : b;
}

static enum reach follow_any(struct search *search, struct shape *shape, struct slice rest)
{
    enum reach reach = REACH_NOTHING;
    struct slice key;
    for (size_t i = 0; shape_types(shape) & TYPE_ARRAY && i <= shape_tuple_length(shape); i++)
        reach = better(reach, follow(search, shape_of_item(shape, i), rest));
    EACH_DECLARED_KEY (key, shape)
        reach = better(reach, follow(search, shape_of_member(shape, key), rest));
    if (shape_types(shape) & TYPE_OBJECT &&
        (!shape_forbids(shape, SLICE("*")) || !shape_declared_key(shape, 0).ptr))
        reach = better(reach, follow(search, shape_of_member(shape, SLICE("*")), rest));
    if (shape_of_patterns(shape))
        reach = better(reach, follow(search, shape_of_patterns(shape), rest));
    return reach;
}

static enum reach follow(struct search *search, struct shape *shape, struct slice rest)
{
    struct slice step, key;
    if (!pointer_next_step(&rest, &step))
        return REACH_DECLARED;
    if (!shape)
        return REACH_UNDECLARED;
    if (slice_equal(step, SLICE("*")))
        return follow_any(search, shape, rest);
    EACH_DECLARED_KEY (key, shape)
        if (pointer_step_is_key(step, key))
            return follow(search, shape_of_member(shape, key), rest);
    unsigned types = shape_types(shape);
    if (types & TYPE_ARRAY && pointer_step_index(step) >= 0)
        return follow(search, shape_of_item(shape, (size_t)pointer_step_index(step)), rest);

    enum reach reach = REACH_NOTHING;
    struct slice dotted = step, before_dot = step;
    slice_split(&dotted, '.', &before_dot);
    EACH_DECLARED_KEY (key, shape) {
        if (typo_of(step, key))
            reach = better(reach, suggest(search, step, key));
        else if (slice_equal(before_dot, key) && shape_declares(shape_of_member(shape, key), dotted))
            reach = better(reach, suggest(search, before_dot, key));
    }
    if (types & TYPE_ARRAY && shape_declares(shape_of_item(shape, 0), step)) {
        size_t start = (size_t)(step.ptr - search->pointer.ptr);
        search->meant.len = 0;
        buf_printf(&search->meant, "%.*s*/%.*s", (int)start, search->pointer.ptr,
                   SLICE_ARG(slice_after(search->pointer, start)));
        reach = transform_rules_over(search->transform, buf_slice(&search->meant)) ? REACH_UNDECLARED
                                                                                   : REACH_NEAR_MISS;
    }
    if (reach || !(types & TYPE_OBJECT) || shape_forbids(shape, step))
        return reach;
    search->has_strayed |= shape_declared_key(shape, 0).ptr != NULL;
    return rest.len ? follow(search, shape_of_member(shape, step), rest) : REACH_UNDECLARED;
}

static bool find_namesake(const struct schema *schema, struct search *search);

static bool is_declared_at_top(const struct table *table, struct slice name)
{
    SCOPED(arena_release) struct arena arena = {0};
    for (size_t i = 0; i < table->version_count; i++)
        if (table->versions[i].schema &&
            shape_declares(shape_of_schema(table->versions[i].schema, &arena), name))
            return true;
    return false;
}

/* A near miss in any version is a field that lands unprotected. A pointer that no version allows is a mistake
 * too, unless it `is_shared`, having been written for all tables. */
static bool check_pointer(const struct table *table, const struct transform *transform, const char *pointer,
                          bool is_shared, struct error *err)
{
    /* No schema describes a field that is added. */
    for (size_t i = 0; table->transform && i < table->transform->addition_count; i++)
        if (pointer_step_is_key(pointer_step_at(slice_of(pointer), 0), table->transform->additions[i].name))
            return true;
    for (size_t i = 0; table->transform && i < table->transform->addition_count; i++) {
        struct slice name = table->transform->additions[i].name, step = pointer_step_at(slice_of(pointer), 0);
        if (typo_of(step, name) && !is_declared_at_top(table, step))
            return fail(err, ERROR_CONFIG, "there is no %s; did you mean the added field \"%.*s\"?", pointer,
                        SLICE_ARG(name));
    }
    bool may_miss = is_shared;
    for (size_t i = 0; i < table->version_count; i++) {
        SCOPED(arena_release) struct arena arena = {0};
        struct schema *schema = table->versions[i].schema;
        struct search search = {transform, slice_of(pointer)};
        enum reach reach = follow(&search, schema ? shape_of_schema(schema, &arena) : NULL, search.pointer);
        if (reach == REACH_UNDECLARED && search.has_strayed && !is_shared && find_namesake(schema, &search))
            reach = REACH_NEAR_MISS;
        const char *meant = arena_text(&arena, buf_slice(&search.meant));
        buf_release(&search.meant);
        if (reach == REACH_NEAR_MISS)
            return fail(err, ERROR_CONFIG,
                        "the schema has no %s; did you mean \"%s\"? If not, declare it in the schema",
                        pointer, meant);
        may_miss |= reach != REACH_NOTHING;
    }
    return may_miss ||
           fail(err, ERROR_CONFIG, "the schema allows no %s; mend or remove that pointer", pointer);
}

static bool check_transform(const struct table *table, struct error *err)
{
    const struct transform *transform = table->transform;
    for (size_t i = 0; transform && i < transform->rule_count; i++)
        if (!check_pointer(table, transform, transform->rules[i].pointer, transform->rules[i].inherited, err))
            return fail_within(err, "transform");
    return true;
}

static bool check_key(const struct table *table, struct error *err)
{
    bool is_used = false;
    for (size_t i = 0; i < table->sink_count; i++)
        is_used |= strcmp(sink_type(table->sinks[i]), "kafka") == 0;
    if (!table->key || !is_used)
        return true;
    if (transform_drops(table->transform, slice_of(table->key)))
        return fail(err, ERROR_CONFIG, "key: the transform drops %s, so no record would have a key",
                    table->key);
    return check_pointer(table, NULL, table->key, true, err) || fail_within(err, "key");
}

static bool check_subject(const struct table *table, struct error *err)
{
    return !table->subject || check_pointer(table, NULL, table->subject, table->subject_is_inherited, err) ||
           fail_within(err, "subject");
}

/* A visit of each place that a schema declares. */
struct walk {
    const struct transform *transform;                     /* what it names is passed over; may be NULL */
    bool (*visit)(struct walk *walk, struct shape *shape); /* false ends the walk */
    void *context;
    struct arena arena;
    struct buf pointer;
    struct map seen;
};

static void walk_release(struct walk *walk)
{
    arena_release(&walk->arena);
    buf_release(&walk->pointer);
    map_release(&walk->seen);
}

static bool walk_shape(struct walk *walk, struct shape *shape, uint64_t rules, size_t depth);

static bool walk_child(struct walk *walk, struct shape *child, struct slice key, uint64_t rules, size_t depth)
{
    uint64_t passing = 0;
    for (; rules; rules &= rules - 1) {
        const struct transform_rule *rule = &walk->transform->rules[__builtin_ctzll(rules)];
        if (!slice_equal(rule->steps[depth], SLICE("*")) && !pointer_step_is_key(rule->steps[depth], key))
            continue;
        if (rule->length == depth + 1)
            return true;
        passing |= rules & -rules;
    }
    size_t length = walk->pointer.len;
    pointer_add_key(&walk->pointer, key);
    if (!walk_shape(walk, child, passing, depth + 1))
        return false;
    walk->pointer.len = length;
    return true;
}

/* `rules` have matched the pointer so far. A shape is visited once for each such set, so recursion ends. */
static bool walk_shape(struct walk *walk, struct shape *shape, uint64_t rules, size_t depth)
{
    const uint64_t state[] = {(uintptr_t)shape, rules, rules ? depth : 0};
    struct slice key = {(const char *)state, sizeof state};
    if (!shape || map_get(&walk->seen, key))
        return true;
    map_put(&walk->seen, (struct slice){arena_text(&walk->arena, key), key.len}, shape);
    if (!walk->visit(walk, shape))
        return false;
    EACH_DECLARED_KEY (key, shape)
        if (!walk_child(walk, shape_of_member(shape, key), key, rules, depth))
            return false;
    for (size_t i = 0; i < shape_tuple_length(shape); i++)
        if (!walk_child(walk, shape_of_item(shape, i), slice_of(arena_printf(&walk->arena, "%zu", i)), rules,
                        depth))
            return false;
    return walk_child(walk, shape_of_item(shape, SIZE_MAX), SLICE("*"), rules, depth) &&
           walk_child(walk, shape_of_patterns(shape), SLICE("*"), rules, depth) &&
           walk_child(walk, shape_of_member(shape, SLICE("*")), SLICE("*"), rules, depth);
}

static bool walk_schema(struct walk *walk, const struct schema *schema)
{
    size_t count = walk->transform ? walk->transform->rule_count : 0;
    return walk_shape(walk, shape_of_schema(schema, &walk->arena), count ? UINT64_MAX >> (64 - count) : 0, 0);
}

static bool has_no_namesake(struct walk *walk, struct shape *shape)
{
    struct search *search = walk->context;
    struct slice name = slice_of(strrchr(search->pointer.ptr, '/') + 1);
    search->meant.len = 0;
    buf_add(&search->meant, buf_slice(&walk->pointer));
    pointer_add_key(&search->meant, name);
    return !shape_declares(shape, name) || transform_rules_over(search->transform, buf_slice(&search->meant));
}

/* The right name by a wrong way, as /phone, /properties/user/phone and /user[*]/phone are for /user/phone. */
static bool find_namesake(const struct schema *schema, struct search *search)
{
    SCOPED(walk_release) struct walk walk = {search->transform, has_no_namesake, search};
    return !walk_schema(&walk, schema);
}

static bool is_no_secret(struct walk *walk, struct shape *shape)
{
    return !walk->pointer.len || !shape_is_write_only(shape);
}

static bool check_secrets(const struct table *table, const struct schema *schema, struct error *err)
{
    SCOPED(walk_release) struct walk walk = {table->transform, is_no_secret};
    return !schema_has_write_only(schema) || walk_schema(&walk, schema) ||
           fail(err, ERROR_CONFIG,
                "the schema marks %s as \"writeOnly\", and it would land in clear; name it under \"drop\" or "
                "\"hash\" in the table's transform, or under \"keep\" if it may land",
                buf_text(&walk.pointer));
}

/* Spark and Hive read a folder named `name=value` as a column, in place of a field of that name. */
static bool check_partition(const struct table *table, const struct schema *schema, struct sink *sink,
                            struct slice name, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct shape *root = shape_of_schema(schema, &arena);
    bool hides = table->transform && slice_equal_nocase(table->transform->stamp, name);
    for (size_t i = 0; table->transform && i < table->transform->addition_count; i++)
        hides |= slice_equal_nocase(table->transform->additions[i].name, name);
    struct slice key;
    EACH_DECLARED_KEY (key, root)
        hides |= slice_equal_nocase(key, name) &&
                 !transform_drops(table->transform, slice_of(arena_printf(&arena, "/%.*s", SLICE_ARG(key))));
    return !hides ||
           fail(err, ERROR_CONFIG,
                "the layout of the sink %s has a folder \"%.*s=\", whose value readers would take in "
                "place of the record's own field; call it \"landed_%.*s=\"",
                sink->name, SLICE_ARG(name), SLICE_ARG(name));
}

static bool check_layout(const struct table *table, const struct schema *schema, struct sink *sink,
                         struct error *err)
{
    struct slice rest = slice_of(sink->store ? strstr(files_layout(sink), "{table}") : NULL);
    for (struct slice folder, name; slice_split(&rest, '/', &folder);)
        if (memchr(folder.ptr, '=', folder.len) && slice_split(&folder, '=', &name) &&
            !check_partition(table, schema, sink, name, err))
            return false;
    return true;
}

bool table_check_fit(const struct table *table, struct error *err)
{
    if (!check_transform(table, err) || !check_key(table, err) || !check_subject(table, err))
        return false;
    for (size_t i = 0; i < table->sink_count; i++)
        if (!landed_check_folder(table->sinks[i], table->name, false, err))
            return false;
    for (size_t i = 0; i < table->version_count; i++) {
        const struct schema *schema = table->versions[i].schema;
        if (schema && !check_secrets(table, schema, err))
            return false;
        for (size_t k = 0; schema && k < table->sink_count; k++)
            if (!check_layout(table, schema, table->sinks[k], err))
                return false;
    }
    return true;
}

static bool has_no_twins(struct walk *walk, struct shape *shape)
{
    struct slice *twins = walk->context;
    for (size_t i = 0; (twins[0] = shape_declared_key(shape, i)).ptr; i++)
        for (size_t k = i + 1; (twins[1] = shape_declared_key(shape, k)).ptr; k++)
            if (slice_equal_nocase(twins[0], twins[1]))
                return false;
    return true;
}

void table_advise(const struct table *table, struct reporter *reporter)
{
    for (size_t i = 0; i < table->version_count; i++) {
        struct slice twins[2];
        SCOPED(walk_release) struct walk walk = {.visit = has_no_twins, .context = twins};
        if (table->versions[i].schema && !walk_schema(&walk, table->versions[i].schema))
            report_warning(
                reporter,
                "table %s: %s/%.*s and \"%.*s\" differ only in letter case, which Spark reads only "
                "with spark.sql.caseSensitive",
                table->name, buf_text(&walk.pointer), SLICE_ARG(twins[0]), SLICE_ARG(twins[1]));
    }
}
