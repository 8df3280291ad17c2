/* Applies a rule to a value. */
#include "lib/schema/run.h"

enum {
    FIRST_ALLOWANCE = 100000,
    MAX_NESTED_RULES = 2500, /* bounds the stack */
    STACK_MARK_WORDS = 8,
};

/* Marks for one value's children: on the stack unless they are very many. */
struct mark_set {
    uint64_t *words;
    size_t count;
    uint64_t few[STACK_MARK_WORDS];
};

static bool mark_set_open(struct mark_set *set, struct run *run, const struct node *node)
{
    set->count = node->length / 64 + 1;
    set->words = set->count <= STACK_MARK_WORDS ? set->few : calloc(set->count, sizeof *set->words);
    return set->words ? spend(run, node, set->count) : give_up(run, node, "limit", "is too large to check");
}

static void mark_set_release(struct mark_set *set)
{
    if (set->words != set->few)
        free(set->words);
}

static inline bool has_type(const struct rule *rule, const struct node *node)
{
    if (rule->types >> node->type & 1)
        return true;
    return node->type == NODE_NUMBER && rule->types & TYPE_INTEGER &&
           (number_is_plain(node_text(node)) ||
            (!rule->plain_integers && number_is_integer(node_text(node))));
}

static inline bool check_keywords_of_type(struct run *run, const struct rule *rule, const struct node *node,
                                          uint64_t *marks)
{
    switch (node->type) {
    case NODE_STRING:
        if (rule->string && !check_string(run, rule->string, node))
            return false;
        return !rule->format || !(run->options.formats || rule->format_mandatory) ||
               check_format(run, rule->format, node);
    case NODE_NUMBER:
        return !rule->number || check_number(run, rule->number, node);
    case NODE_ARRAY:
        return !rule->array || check_array(run, rule->array, node, marks);
    case NODE_OBJECT:
        return !rule->object || check_object(run, rule->object, node, marks);
    default:
        return true;
    }
}

static inline bool check_keywords(struct run *run, const struct rule *rule, const struct node *node,
                                  uint64_t *marks)
{
    for (const struct values *values = rule->values; values; values = values->next)
        if (!values_have(values, node) &&
            (run->mode == RUN_VERDICT || !fault_values(run, node, (const struct values *[]){values}, 1)))
            return false;
    return check_keywords_of_type(run, rule, node, marks) &&
           (!rule->logic || check_logic(run, rule->logic, node, marks));
}

__attribute__((noinline)) static bool check_with_unevaluated(struct run *run, const struct rule *rule,
                                                             const struct rule *extra,
                                                             const struct node *node, uint64_t *marks)
{
    const char *keyword = node->type == NODE_OBJECT ? "unevaluatedProperties" : "unevaluatedItems";
    SCOPED(mark_set_release) struct mark_set own = {0};
    if (!mark_set_open(&own, run, node) || !check_keywords(run, rule, node, own.words) ||
        !spend(run, node, node->length))
        return false;
    size_t index = 0;
    NODE_EACH_CHILD (child, node) {
        if (!(own.words[index / 64] >> index % 64 & 1) && !apply_to_extra(run, extra, child, keyword))
            return false;
        mark_child(marks, index++);
    }
    return true;
}

static inline bool check_rule(struct run *run, const struct rule *rule, const struct node *node,
                              uint64_t *marks)
{
    const struct logic_rule *logic = rule->logic;
    if (logic && node->type == NODE_OBJECT && logic->unevaluated_properties)
        return check_with_unevaluated(run, rule, logic->unevaluated_properties, node, marks);
    if (logic && node->type == NODE_ARRAY && logic->unevaluated_items)
        return check_with_unevaluated(run, rule, logic->unevaluated_items, node, marks);
    return check_keywords(run, rule, node, marks);
}

/* Only a resource's outermost entry can decide a dynamic reference, so none is entered twice. */
__attribute__((noinline)) static bool check_in_scope(struct run *run, const struct rule *rule,
                                                     const struct node *node, uint64_t *marks)
{
    const struct scope *entered = run->scope;
    while (entered && entered->anchors != rule->anchors)
        entered = entered->outer;
    const struct scope scope = {rule->anchors, run->scope};
    if (!entered)
        run->scope = &scope;
    bool carry_on = check_rule(run, rule, node, marks);
    run->scope = scope.outer;
    return carry_on;
}

bool apply_rule(struct run *run, const struct rule *rule, const struct node *node, uint64_t *marks)
{
    rule = rule_target(rule);
    if (!spend(run, node, node->type == NODE_NUMBER ? 1 + node->length / 16 : 1))
        return false;
    if (!has_type(rule, node))
        return run->mode != RUN_VERDICT && fault_type(run, node, rule->types);
    if (run->depth == MAX_NESTED_RULES)
        return give_up(run, node, "limit", "is nested too deeply to check");
    run->depth++;
    bool carry_on =
        rule->anchors ? check_in_scope(run, rule, node, marks) : check_rule(run, rule, node, marks);
    run->depth--;
    return carry_on;
}

__attribute__((noinline)) static bool passes_and_marks(struct run *run, const struct rule *rule,
                                                       const struct node *node, uint64_t *marks)
{
    SCOPED(mark_set_release) struct mark_set own = {0};
    if (!mark_set_open(&own, run, node) || !apply(run, rule, node, own.words))
        return false;
    for (size_t i = 0; i < own.count; i++)
        marks[i] |= own.words[i];
    return true;
}

bool passes(struct run *run, const struct rule *rule, const struct node *node, uint64_t *marks)
{
    enum run_mode mode = run->mode;
    int64_t score = run->score;
    run->mode = RUN_VERDICT;
    bool valid = marks ? passes_and_marks(run, rule, node, marks) : apply(run, rule, node, NULL);
    run->mode = mode;
    run->score = valid ? run->score : score;
    return valid;
}

bool apply_to_extra(struct run *run, const struct rule *rule, const struct node *child, const char *keyword)
{
    if (rule->types)
        return apply(run, rule, child, NULL);
    return fault(run, child, keyword, "is not allowed: the schema has no such %s",
                 strstr(keyword, "Properties") ? "property" : "item");
}

static void report_limit(const struct run *run, struct violations *why)
{
    SCOPED(buf_release) struct buf pointer = {0};
    pointer_to_node(&pointer, run->record, run->limit_node);
    violations_add(why, buf_slice(&pointer), run->limit_keyword, "%s", run->limit);
}

bool schema_validate(const struct schema *schema, const struct node *record,
                     const struct validate_options *options, struct violations *why)
{
    const struct run start = {
        .options = *options, .work = FIRST_ALLOWANCE, .schema = schema, .record = record, .why = why};
    struct run run = start;
    if (apply(&run, schema->root, record, NULL) && !run.limit)
        return true;
    if (!why || violations_full(why))
        return false;
    size_t listed = why->count;
    if (!run.limit) {
        run = start;
        run.mode = RUN_REPORT;
        apply(&run, schema->root, record, NULL);
    }
    if (run.limit && why->count == listed)
        report_limit(&run, why);
    return false;
}
