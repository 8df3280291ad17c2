/* Every keyword of every draft, declared once. */
#pragma once

#include "lib/schema/schema.h"

/* What a keyword's value must be. */
enum holds {
    HOLDS_ANYTHING,
    HOLDS_BOOLEAN,
    HOLDS_STRING,
    HOLDS_NUMBER,
    HOLDS_COUNT,
    HOLDS_LIST,
    HOLDS_NAMES,
    HOLDS_NAMES_BY_NAME,
    HOLDS_TYPES,
    HOLDS_SCHEMA,
    HOLDS_SCHEMAS,
    HOLDS_SCHEMA_OR_SCHEMAS,
    HOLDS_SCHEMA_BY_NAME,
    HOLDS_SCHEMA_OR_NAMES_BY_NAME,
};

/* The vocabularies that a metaschema can switch off, and two roles that it cannot. */
enum role { ROLE_NOTE, ROLE_CORE, ROLE_APPLICATOR, ROLE_UNEVALUATED, ROLE_VALIDATION, ROLE_FORMAT };

/* The id, the name, what it holds, its role, and its first and last draft. The commonest come first.
 * People mix the drafts, so a keyword works outside its own too: see keyword_of(). */
/* clang-format off */
#define KEYWORDS(X) \
    X(TYPE,                   "type",                  TYPES,                   VALIDATION,  4,       2020_12) \
    X(DESCRIPTION,            "description",           STRING,                  NOTE,        4,       2020_12) \
    X(FORMAT,                 "format",                STRING,                  FORMAT,      4,       2020_12) \
    X(TITLE,                  "title",                 STRING,                  NOTE,        4,       2020_12) \
    X(REF,                    "$ref",                  STRING,                  CORE,        4,       2020_12) \
    X(PROPERTIES,             "properties",            SCHEMA_BY_NAME,          APPLICATOR,  4,       2020_12) \
    X(REQUIRED,               "required",              NAMES,                   VALIDATION,  4,       2020_12) \
    X(ADDITIONAL_PROPERTIES,  "additionalProperties",  SCHEMA,                  APPLICATOR,  4,       2020_12) \
    X(ENUM,                   "enum",                  LIST,                    VALIDATION,  4,       2020_12) \
    X(CONST,                  "const",                 ANYTHING,                VALIDATION,  6,       2020_12) \
    X(ITEMS,                  "items",                 SCHEMA_OR_SCHEMAS,       APPLICATOR,  4,       2020_12) \
    X(ALL_OF,                 "allOf",                 SCHEMAS,                 APPLICATOR,  4,       2020_12) \
    X(ANY_OF,                 "anyOf",                 SCHEMAS,                 APPLICATOR,  4,       2020_12) \
    X(ONE_OF,                 "oneOf",                 SCHEMAS,                 APPLICATOR,  4,       2020_12) \
    X(NOT,                    "not",                   SCHEMA,                  APPLICATOR,  4,       2020_12) \
    X(IF,                     "if",                    SCHEMA,                  APPLICATOR,  7,       2020_12) \
    X(THEN,                   "then",                  SCHEMA,                  APPLICATOR,  7,       2020_12) \
    X(ELSE,                   "else",                  SCHEMA,                  APPLICATOR,  7,       2020_12) \
    X(MINIMUM,                "minimum",               NUMBER,                  VALIDATION,  4,       2020_12) \
    X(MAXIMUM,                "maximum",               NUMBER,                  VALIDATION,  4,       2020_12) \
    X(EXCLUSIVE_MINIMUM,      "exclusiveMinimum",      NUMBER,                  VALIDATION,  6,       2020_12) \
    X(EXCLUSIVE_MAXIMUM,      "exclusiveMaximum",      NUMBER,                  VALIDATION,  6,       2020_12) \
    X(MINIMUM_EXCLUDED,       "exclusiveMinimum",      BOOLEAN,                 VALIDATION,  4,       4)       \
    X(MAXIMUM_EXCLUDED,       "exclusiveMaximum",      BOOLEAN,                 VALIDATION,  4,       4)       \
    X(MULTIPLE_OF,            "multipleOf",            NUMBER,                  VALIDATION,  4,       2020_12) \
    X(MIN_LENGTH,             "minLength",             COUNT,                   VALIDATION,  4,       2020_12) \
    X(MAX_LENGTH,             "maxLength",             COUNT,                   VALIDATION,  4,       2020_12) \
    X(PATTERN,                "pattern",               STRING,                  VALIDATION,  4,       2020_12) \
    X(MIN_ITEMS,              "minItems",              COUNT,                   VALIDATION,  4,       2020_12) \
    X(MAX_ITEMS,              "maxItems",              COUNT,                   VALIDATION,  4,       2020_12) \
    X(UNIQUE_ITEMS,           "uniqueItems",           BOOLEAN,                 VALIDATION,  4,       2020_12) \
    X(PREFIX_ITEMS,           "prefixItems",           SCHEMAS,                 APPLICATOR,  2020_12, 2020_12) \
    X(ADDITIONAL_ITEMS,       "additionalItems",       SCHEMA,                  APPLICATOR,  4,       2019_09) \
    X(CONTAINS,               "contains",              SCHEMA,                  APPLICATOR,  6,       2020_12) \
    X(MIN_CONTAINS,           "minContains",           COUNT,                   VALIDATION,  2019_09, 2020_12) \
    X(MAX_CONTAINS,           "maxContains",           COUNT,                   VALIDATION,  2019_09, 2020_12) \
    X(MIN_PROPERTIES,         "minProperties",         COUNT,                   VALIDATION,  4,       2020_12) \
    X(MAX_PROPERTIES,         "maxProperties",         COUNT,                   VALIDATION,  4,       2020_12) \
    X(PATTERN_PROPERTIES,     "patternProperties",     SCHEMA_BY_NAME,          APPLICATOR,  4,       2020_12) \
    X(PROPERTY_NAMES,         "propertyNames",         SCHEMA,                  APPLICATOR,  6,       2020_12) \
    X(DEPENDENCIES,           "dependencies",          SCHEMA_OR_NAMES_BY_NAME, APPLICATOR,  4,       2020_12) \
    X(DEPENDENT_REQUIRED,     "dependentRequired",     NAMES_BY_NAME,           VALIDATION,  2019_09, 2020_12) \
    X(DEPENDENT_SCHEMAS,      "dependentSchemas",      SCHEMA_BY_NAME,          APPLICATOR,  2019_09, 2020_12) \
    X(UNEVALUATED_PROPERTIES, "unevaluatedProperties", SCHEMA,                  UNEVALUATED, 2019_09, 2020_12) \
    X(UNEVALUATED_ITEMS,      "unevaluatedItems",      SCHEMA,                  UNEVALUATED, 2019_09, 2020_12) \
    X(SCHEMA,                 "$schema",               STRING,                  CORE,        4,       2020_12) \
    X(ID,                     "$id",                   STRING,                  CORE,        6,       2020_12) \
    X(OLD_ID,                 "id",                    STRING,                  CORE,        4,       4)       \
    X(ANCHOR,                 "$anchor",               STRING,                  CORE,        2019_09, 2020_12) \
    X(DYNAMIC_ANCHOR,         "$dynamicAnchor",        STRING,                  CORE,        2020_12, 2020_12) \
    X(DYNAMIC_REF,            "$dynamicRef",           STRING,                  CORE,        2020_12, 2020_12) \
    X(RECURSIVE_ANCHOR,       "$recursiveAnchor",      BOOLEAN,                 CORE,        2019_09, 2019_09) \
    X(RECURSIVE_REF,          "$recursiveRef",         STRING,                  CORE,        2019_09, 2019_09) \
    X(DEFS,                   "$defs",                 SCHEMA_BY_NAME,          CORE,        4,       2020_12) \
    X(DEFINITIONS,            "definitions",           SCHEMA_BY_NAME,          CORE,        4,       2020_12) \
    X(VOCABULARY,             "$vocabulary",           ANYTHING,                NOTE,        2019_09, 2020_12) \
    X(COMMENT,                "$comment",              STRING,                  NOTE,        4,       2020_12) \
    X(DEFAULT,                "default",               ANYTHING,                NOTE,        4,       2020_12) \
    X(EXAMPLES,               "examples",              LIST,                    NOTE,        4,       2020_12) \
    X(DEPRECATED,             "deprecated",            ANYTHING,                NOTE,        4,       2020_12) \
    X(READ_ONLY,              "readOnly",              BOOLEAN,                 NOTE,        4,       2020_12) \
    X(WRITE_ONLY,             "writeOnly",             BOOLEAN,                 NOTE,        4,       2020_12) \
    X(CONTENT_ENCODING,       "contentEncoding",       STRING,                  CORE,        4,       2020_12) \
    X(CONTENT_MEDIA_TYPE,     "contentMediaType",      STRING,                  CORE,        4,       2020_12) \
    X(CONTENT_SCHEMA,         "contentSchema",         SCHEMA,                  NOTE,        2019_09, 2020_12) \
    X(OPENAPI_NULLABLE,       "nullable",              BOOLEAN,                 CORE,        4,       2020_12) \
    X(OPENAPI_EXAMPLE,        "example",               ANYTHING,                NOTE,        4,       2020_12) \
    X(OPENAPI_DISCRIMINATOR,  "discriminator",         ANYTHING,                NOTE,        4,       2020_12)
/* clang-format on */

#define AS_KEYWORD_ID(id, ...) KEY_##id,
enum keyword_id { KEYWORDS(AS_KEYWORD_ID) KEY_COUNT };

struct keyword {
    struct slice name;
    enum keyword_id id;
    enum holds holds;
    enum role role;
    enum schema_draft first, last;
};

extern const struct keyword keywords[KEY_COUNT];

/* The keyword of any draft that a subschema's member is, or NULL. Where drafts use one name for two things,
 * the value's form decides. Only `draft`'s own spelling of "$id" counts, since it moves every reference. */
const struct keyword *keyword_of(const struct node *member, enum schema_draft draft);

static inline bool keyword_is_in(const struct keyword *keyword, enum schema_draft draft)
{
    /* The drafts are numbered from the newest. */
    return draft <= keyword->first && draft >= keyword->last;
}

/* Whether its loss would change which records land, or what lands of them. */
bool keyword_matters(const struct keyword *keyword);

/* The keyword that a member which is none was meant to be, or NULL. */
const struct keyword *keyword_meant(const struct node *member);

/* Whether the member is a note for other tools, which needs no warning. */
bool keyword_is_foreign_note(struct slice name);

/* Whether OpenAPI's "nullable" has to let null past other subschemas, and not just past "type". */
bool nullable_needs_branch(const struct node *subschema);

/* NULL if the value has the right form, and otherwise what it must be. *culprit is the part at fault. */
const char *keyword_check(const struct keyword *keyword, const struct node *value,
                          const struct node **culprit);

/* Where the subschemas are in a keyword's value. */
enum subschemas { SUBSCHEMAS_NONE, SUBSCHEMA_ITSELF, SUBSCHEMAS_CHILDREN };
enum subschemas keyword_subschemas(const struct keyword *keyword, const struct node *value);

static inline bool node_is_schema(const struct node *node)
{
    return node->type == NODE_OBJECT || node->type == NODE_BOOLEAN;
}

/* Up to draft 7, "$ref" hides the keywords beside it, and "$id" also makes anchors. */
static inline bool draft_is_legacy(enum schema_draft draft)
{
    return draft >= DRAFT_7;
}

const char *draft_name(enum schema_draft draft);

/* Whether a "$schema" names one of the drafts. */
bool draft_of_uri(struct slice uri, enum schema_draft *out);
