/* One record's validation, shared by the validate*.c files.
 *
 * Every check returns whether to carry on. While only a verdict is wanted, the first fault stops the run, so
 * that is also whether the value is valid. A record that fails is then run again, to explain it. */
#pragma once

#include "lib/schema/rule.h"

enum run_mode {
    RUN_VERDICT,
    RUN_SCORE,  /* count faults, to find which branch of a choice came closest */
    RUN_REPORT, /* list them */
};

/* The resources with dynamic anchors that the run is inside, innermost first. */
struct scope {
    const struct dynamic_anchor *anchors;
    const struct scope *outer;
};

struct run {
    enum run_mode mode;
    struct validate_options options;
    int64_t work; /* steps left */
    unsigned depth;
    const struct scope *scope;
    int64_t score; /* up for each property that a rule knows, down for each fault */
    const struct schema *schema;
    const struct node *record;
    struct violations *why;
    bool has_full_allowance;
    const char *limit; /* the message of the limit that ended the run, if one did */
    const char *limit_keyword;
    const struct node *limit_node;
};

/* Which children of a value have been looked at, for "unevaluated*": a bit for each. NULL if no rule asks. */
static inline void mark_child(uint64_t *marks, size_t index)
{
    if (marks)
        marks[index / 64] |= UINT64_C(1) << index % 64;
}

bool apply_rule(struct run *run, const struct rule *rule, const struct node *node, uint64_t *marks);

static inline bool apply(struct run *run, const struct rule *rule, const struct node *node, uint64_t *marks)
{
    return (rule->settled >> node->type & 1) || apply_rule(run, rule, node, marks);
}

/* The verdict alone, whatever the run's mode. What the rule looked at is marked only if it passes. */
bool passes(struct run *run, const struct rule *rule, const struct node *node, uint64_t *marks);

/* Like apply(), for a child that no other keyword took. The schema `false` is reported as that keyword. */
bool apply_to_extra(struct run *run, const struct rule *rule, const struct node *child, const char *keyword);

/* Notes a fault, and is whether to carry on. The message's arguments are evaluated only when explaining. */
#define fault(run, ...) ((run)->mode != RUN_VERDICT && note_fault(run, __VA_ARGS__))
bool note_fault(struct run *run, const struct node *node, const char *keyword, const char *format, ...)
    PRINTF_LIKE(4, 5) __attribute__((cold));
bool fault_type(struct run *run, const struct node *node, unsigned types) __attribute__((cold));
bool fault_values(struct run *run, const struct node *node, const struct values *const *sets, size_t count)
    __attribute__((cold));

/* Ends the run and refuses the record, even from under a "not". Returns false. */
bool give_up(struct run *run, const struct node *node, const char *keyword, const char *message)
    __attribute__((cold));

/* A run starts with a small allowance of work. This adds what the record's size earns, once. */
bool extend_allowance(struct run *run) __attribute__((cold));
bool out_of_work(struct run *run, const struct node *node) __attribute__((cold));

static inline bool spend(struct run *run, const struct node *node, size_t steps)
{
    run->work -= (int64_t)steps;
    return run->work >= 0 || extend_allowance(run) || out_of_work(run, node);
}

/* False also when the search gave up, which ends the run. */
bool matches(struct run *run, const struct pattern *pattern, struct slice text, const struct node *node);

bool check_number(struct run *run, const struct number_rule *rule, const struct node *node);
bool check_string(struct run *run, const struct string_rule *rule, const struct node *node);
bool check_format(struct run *run, const struct format *format, const struct node *node);
bool check_array(struct run *run, const struct array_rule *rule, const struct node *node, uint64_t *marks);
bool check_object(struct run *run, const struct object_rule *rule, const struct node *node, uint64_t *marks);
bool check_logic(struct run *run, const struct logic_rule *rule, const struct node *node, uint64_t *marks);

static inline const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}
