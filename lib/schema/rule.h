/* The compiled form of a schema, which only lib/schema sees: a graph with one rule for each subschema.
 * Keywords are grouped by the type that they apply to, and a group that a subschema does not use is NULL. */
#pragma once

#include <stdatomic.h>

#include "lib/base/buf.h"
#include "lib/schema/decimal.h"
#include "lib/schema/names.h"
#include "lib/schema/shape.h"

#define UNLIMITED UINT32_MAX

struct rules {
    const struct rule **items;
    size_t count;
};

struct range {
    uint32_t min, max;
};

/* An "enum" or a "const". */
struct values {
    const char *keyword;
    const struct node *first, *end; /* the values are a run of siblings */
    struct names strings;
    struct decimal *numbers; /* sorted */
    size_t number_count;
    struct values *next; /* when a subschema has both keywords */
};

struct bound {
    const char *keyword; /* NULL if there is none */
    struct slice text;
    struct decimal value;
    bool exclusive;
};

struct number_rule {
    struct bound lower, upper, multiple;
};

struct string_rule {
    struct range length;
    const struct pattern *pattern;
    bool holds_base64, holds_json; /* draft 7's content keywords */
};

struct array_rule {
    struct range length, matches;
    struct rules prefix;
    struct rule *rest, *contains;
    const char *rest_keyword;
    bool unique;
    bool contains_evaluates; /* since 2020-12, "unevaluatedItems" passes over what "contains" matched */
};

struct pattern_property {
    const struct pattern *pattern;
    const struct rule *rule;
};

/* What must hold of an object that has the member which `trigger` names. */
struct dependency {
    const char *keyword;
    const struct node *trigger; /* its key is the name; without a rule, it lists the required names */
    const struct rule *rule;
    struct dependency *next;
};

struct object_rule {
    struct range length;
    struct names properties; /* the required names too */
    size_t required_count;
    struct pattern_property *patterns;
    size_t pattern_count;
    const struct rule *additional, *key_rule;
};

/* An "anyOf" or a "oneOf". Most are tagged: one property, such as "action", says which branch is meant. */
struct choice {
    const char *keyword;
    struct rules branches;
    struct slice tag;
    const struct values **tag_values; /* what each branch lets the tag be, or NULL; NULL without a tag */
};

/* The keywords that apply other rules to the same value, and those that depend on what these looked at. */
struct logic_rule {
    const struct rule *ref, *dynamic_ref;
    struct slice dynamic_name; /* .ptr is NULL if dynamic_ref always leads to the same rule */
    struct rules all;
    struct choice any, one;
    const struct rule *negated, *condition, *then, *otherwise;
    struct dependency *dependencies;
    const struct rule *unevaluated_properties, *unevaluated_items;
    uint8_t visit; /* for the search for loops */
};

/* A resource's "$dynamicAnchor"s. "$recursiveAnchor" is one with an empty name. */
struct dynamic_anchor {
    struct slice name;
    const struct rule *rule;
    struct dynamic_anchor *next;
};

struct rule {
    uint8_t types;              /* TYPE_ bits; none for the schema `false` */
    uint8_t settled;            /* a bit for each node_type that passes with no further look */
    bool plain_integers;        /* draft 4, where 1.0 is no integer */
    bool format_mandatory;      /* by the format-assertion vocabulary */
    const struct rule *same_as; /* set when this is only a reference */
    const struct format *format;
    struct values *values;
    struct number_rule *number;
    struct string_rule *string;
    struct array_rule *array;
    struct object_rule *object;
    struct logic_rule *logic;
    const struct dynamic_anchor *anchors; /* of its resource */
    const struct node *source;
};

/* A parsed file, shared by the schemas that use it. */
struct schema_file {
    atomic_uint holders;
    struct arena arena;
    const char *path;
    const struct node *root;
};

struct file_use {
    struct schema_file *file;
    struct file_use *next;
};

/* Where a "$ref" or one of its dynamic kin leads, in the files. */
struct reference {
    const struct node *keyword, *target;
    struct reference *next;
};

struct schema_warning {
    const char *message;
    struct schema_warning *next;
};

struct schema {
    struct schema_warning *borrowed; /* each has only a keyword's name */
    atomic_uint holders;
    struct arena arena;
    const struct rule *root;
    const struct node *document;
    enum schema_draft draft;
    struct reference *references;
    size_t subschema_count;
    struct file_use *files;
    struct schema_warning *warnings;
};

static inline const struct rule *rule_target(const struct rule *rule)
{
    return rule->same_as ? rule->same_as : rule;
}

/* Whether the rule, apart from its types and any logic, lets everything pass. */
static inline bool rule_has_only_types(const struct rule *rule)
{
    return !rule->format && !rule->values && !rule->number && !rule->string && !rule->array && !rule->object;
}

static inline bool rule_allows_all(const struct rule *rule)
{
    return rule->types == TYPE_ANY && rule_has_only_types(rule) && !rule->logic;
}

static inline bool node_holds(const struct node *outer, const struct node *inner)
{
    /* The two may be of different files, and C cannot order such pointers. */
    return (uintptr_t)inner - (uintptr_t)outer < outer->span * sizeof *outer;
}

/* The one TYPE_ bit of a value. */
static inline unsigned type_of(const struct node *node)
{
    if (node->type == NODE_NUMBER && (number_is_plain(node_text(node)) || number_is_integer(node_text(node))))
        return TYPE_INTEGER;
    return 1U << node->type;
}

/* The TYPE_ bits that the rule and those it applies leave possible. */
unsigned rule_types(const struct rule *rule);

bool values_have(const struct values *values, const struct node *node);

/* The TYPE_ bits that a name in "type" stands for, or none. */
unsigned types_named(struct slice name);

/* Those of a well-formed "type". */
unsigned types_listed(const struct node *type);

/* Appends "a string or null". */
void types_describe(struct buf *out, unsigned types);

/* Appends the names that "type" would give, as a JSON string or list. */
void types_write(struct buf *out, unsigned types);

/* Appends the pointer from `root` to a node within it. */
void pointer_to_node(struct buf *out, const struct node *root, const struct node *node);
