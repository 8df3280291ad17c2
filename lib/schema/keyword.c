#include "lib/schema/keyword.h"

#include "lib/base/typo.h"
#include "lib/schema/rule.h"

#define AS_KEYWORD(id, name, holds, role, first, last) \
    {{name, sizeof(name) - 1}, KEY_##id, HOLDS_##holds, ROLE_##role, DRAFT_##first, DRAFT_##last},
const struct keyword keywords[KEY_COUNT] = {KEYWORDS(AS_KEYWORD)};

static const struct {
    const char *name, *address;
} drafts[] = {
    [DRAFT_2020_12] = {"2020-12", "://json-schema.org/draft/2020-12/schema"},
    [DRAFT_2019_09] = {"2019-09", "://json-schema.org/draft/2019-09/schema"},
    [DRAFT_7] = {"7", "://json-schema.org/draft-07/schema"},
    [DRAFT_6] = {"6", "://json-schema.org/draft-06/schema"},
    [DRAFT_4] = {"4", "://json-schema.org/draft-04/schema"},
};

const char *draft_name(enum schema_draft draft)
{
    return drafts[draft].name;
}

bool schema_draft_parse(const char *name, enum schema_draft *out)
{
    for (size_t i = 0; i < COUNT_OF(drafts); i++) {
        if (strcmp(name, drafts[i].name) == 0) {
            *out = (enum schema_draft)i;
            return true;
        }
    }
    return false;
}

bool draft_of_uri(struct slice uri, enum schema_draft *out)
{
    static const struct {
        const char *address;
        enum schema_draft draft;
    } aliases[] = {
        {"://json-schema.org/schema", DRAFT_2020_12},
        {"://json-schema.org/draft-07/hyper-schema", DRAFT_7},
        {"://json-schema.org/draft-06/hyper-schema", DRAFT_6},
        {"://json-schema.org/draft-04/hyper-schema", DRAFT_4},
        {"://spec.openapis.org/oas/3.1/dialect/base", DRAFT_2020_12},
        {"://iglucentral.com/schemas/com.snowplowanalytics.self-desc/schema/jsonschema/1-0-0", DRAFT_4},
    };
    if (!slice_take(&uri, SLICE("https")) && !slice_take(&uri, SLICE("http")))
        return false;
    uri.len -= slice_ends_with(uri, SLICE("#"));
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (slice_equal(uri, slice_of(aliases[i].address)))
            uri = slice_of(drafts[aliases[i].draft].address);
    for (size_t i = 0; i < COUNT_OF(drafts); i++) {
        if (slice_equal(uri, slice_of(drafts[i].address))) {
            *out = (enum schema_draft)i;
            return true;
        }
    }
    return false;
}

const struct keyword *keyword_of(const struct node *member, enum schema_draft draft)
{
    const struct keyword *keyword = keywords;
    while (keyword < keywords + KEY_COUNT && !slice_equal(keyword->name, node_key(member)))
        keyword++;
    switch (keyword - keywords) {
    case KEY_COUNT:
        return NULL;
    case KEY_EXCLUSIVE_MINIMUM:
        return member->type == NODE_BOOLEAN ? &keywords[KEY_MINIMUM_EXCLUDED] : keyword;
    case KEY_EXCLUSIVE_MAXIMUM:
        return member->type == NODE_BOOLEAN ? &keywords[KEY_MAXIMUM_EXCLUDED] : keyword;
    case KEY_ID:
    case KEY_OLD_ID:
        return keyword_is_in(keyword, draft) ? keyword : NULL;
    default:
        return keyword;
    }
}

bool keyword_matters(const struct keyword *keyword)
{
    return keyword->role > ROLE_CORE || keyword->id == KEY_REF || keyword->id == KEY_DYNAMIC_REF ||
           keyword->id == KEY_RECURSIVE_REF || keyword->id == KEY_OPENAPI_NULLABLE ||
           keyword->id == KEY_WRITE_ONLY;
}

bool keyword_is_foreign_note(struct slice name)
{
    return slice_starts_with(name, SLICE("x-")) || slice_in_words(name, "self xml externalDocs", slice_equal);
}

static bool is_meant_as(const struct node *member, const struct keyword *keyword)
{
    struct slice name = node_key(member);
    if (!typo_of(name, keyword->name))
        return false;
    /* A mark in front makes another vocabulary's word, such as "@type", or switches a keyword off. */
    if (keyword->name.ptr[0] != '$' && strchr("@$_#x", name.ptr[0]) &&
        slice_equal_nocase(slice_after(name, 1), keyword->name))
        return false;
    const struct node *culprit;
    bool is_container = member->type == NODE_ARRAY || member->type == NODE_OBJECT;
    return typo_same_letters(name, keyword->name) || !is_container ||
           !keyword_check(keyword, member, &culprit);
}

const struct keyword *keyword_meant(const struct node *member)
{
    /* Other tools' words that happen to be one slip from a keyword. */
    if (slice_in_words(node_key(member), "when href xref requires nillable cost dtype ctype", slice_equal))
        return NULL;
    for (const struct keyword *keyword = keywords; keyword < keywords + KEY_COUNT; keyword++)
        if (is_meant_as(member, keyword))
            return keyword;
    return NULL;
}

bool nullable_needs_branch(const struct node *subschema)
{
    static const enum keyword_id leading_on[] = {KEY_REF, KEY_ALL_OF, KEY_ANY_OF, KEY_ONE_OF};
    const struct node *nullable = node_member(subschema, keywords[KEY_OPENAPI_NULLABLE].name);
    for (size_t i = 0; nullable && node_is_true(nullable) && i < COUNT_OF(leading_on); i++)
        if (node_member(subschema, keywords[leading_on[i]].name))
            return true;
    return false;
}

static const char *check_value(enum holds holds, const struct node *value, const struct node **culprit);

static const char *check_children(enum holds holds, const struct node *parent, const struct node **culprit)
{
    NODE_EACH_CHILD (child, parent) {
        bool is_names = holds == HOLDS_SCHEMA_OR_NAMES_BY_NAME && child->type == NODE_ARRAY;
        enum holds each = holds == HOLDS_NAMES                       ? HOLDS_STRING
                          : holds == HOLDS_NAMES_BY_NAME || is_names ? HOLDS_NAMES
                                                                     : HOLDS_SCHEMA;
        const char *wanted = check_value(each, child, culprit);
        if (wanted)
            return wanted;
    }
    return NULL;
}

static bool is_count(const struct node *value)
{
    return type_of(value) == TYPE_INTEGER && decimal_read(node_text(value)).sign >= 0;
}

static bool names_a_type(const struct node *value)
{
    return value->type == NODE_STRING && types_named(node_text(value));
}

static bool is_types(const struct node *value)
{
    if (value->type != NODE_ARRAY)
        return names_a_type(value);
    NODE_EACH_CHILD (name, value)
        if (!names_a_type(name))
            return false;
    return value->length > 0;
}

static const char *check_value(enum holds holds, const struct node *value, const struct node **culprit)
{
    bool is_list = value->type == NODE_ARRAY;
    *culprit = value;
    switch (holds) {
    case HOLDS_ANYTHING:
        return NULL;
    case HOLDS_BOOLEAN:
        return value->type == NODE_BOOLEAN ? NULL : "true or false";
    case HOLDS_STRING:
        return value->type == NODE_STRING ? NULL : "a string";
    case HOLDS_NUMBER:
        return value->type == NODE_NUMBER ? NULL : "a number";
    case HOLDS_COUNT:
        return is_count(value) ? NULL : "a whole number, 0 or more";
    case HOLDS_LIST:
        return is_list ? NULL : "an array";
    case HOLDS_TYPES:
        return is_types(value)
                   ? NULL
                   : "one of object, array, string, number, integer, boolean and null, or an array of those";
    case HOLDS_NAMES:
        return is_list ? check_children(holds, value, culprit) : "an array of property names";
    case HOLDS_SCHEMAS:
        return is_list && value->length ? check_children(holds, value, culprit)
                                        : "an array of one or more schemas";
    case HOLDS_SCHEMA:
    case HOLDS_SCHEMA_OR_SCHEMAS:
        if (is_list && holds == HOLDS_SCHEMA_OR_SCHEMAS)
            return check_children(holds, value, culprit);
        return node_is_schema(value) ? NULL : "a schema: an object, true or false";
    default:
        return value->type == NODE_OBJECT ? check_children(holds, value, culprit) : "an object";
    }
}

const char *keyword_check(const struct keyword *keyword, const struct node *value,
                          const struct node **culprit)
{
    return check_value(keyword->holds, value, culprit);
}

enum subschemas keyword_subschemas(const struct keyword *keyword, const struct node *value)
{
    if (!keyword || keyword->holds < HOLDS_SCHEMA)
        return SUBSCHEMAS_NONE;
    if (keyword->holds == HOLDS_SCHEMA ||
        (keyword->holds == HOLDS_SCHEMA_OR_SCHEMAS && value->type != NODE_ARRAY))
        return SUBSCHEMA_ITSELF;
    return SUBSCHEMAS_CHILDREN;
}
