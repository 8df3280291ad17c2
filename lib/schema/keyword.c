#include "lib/schema/keyword.h"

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
    if (!slice_starts_with(uri, SLICE("http")))
        return false;
    uri = slice_after(uri, slice_starts_with(uri, SLICE("https")) ? 5 : 4);
    uri.len -= slice_ends_with(uri, SLICE("#"));
    /* This one stands for the latest draft. */
    if (slice_equal(uri, SLICE("://json-schema.org/schema")))
        uri = slice_of(drafts[DRAFT_2020_12].address);
    for (size_t i = 0; i < COUNT_OF(drafts); i++) {
        if (slice_equal(uri, slice_of(drafts[i].address))) {
            *out = (enum schema_draft)i;
            return true;
        }
    }
    return false;
}

const struct keyword *keyword_named(struct slice name, enum schema_draft draft)
{
    /* The drafts are numbered from the newest. */
    for (const struct keyword *keyword = keywords; keyword < keywords + KEY_COUNT; keyword++)
        if (slice_equal(keyword->name, name) && draft <= keyword->first && draft >= keyword->last)
            return keyword;
    return NULL;
}

/* Whether one character is added, lost or changed, or two neighbours are swapped. */
static bool is_one_slip_apart(struct slice a, struct slice b)
{
    for (; a.len && b.len && a.ptr[0] == b.ptr[0]; b = slice_after(b, 1))
        a = slice_after(a, 1);
    for (; a.len && b.len && a.ptr[a.len - 1] == b.ptr[b.len - 1]; b.len--)
        a.len--;
    return (a.len <= 1 && b.len <= 1) ||
           (a.len == 2 && b.len == 2 && a.ptr[0] == b.ptr[1] && a.ptr[1] == b.ptr[0]);
}

const struct keyword *keyword_like(struct slice name)
{
    for (const struct keyword *keyword = keywords; keyword < keywords + KEY_COUNT; keyword++)
        if (slice_equal_nocase(keyword->name, name))
            return keyword;
    for (const struct keyword *keyword = keywords; keyword < keywords + KEY_COUNT; keyword++)
        if (name.len > 2 && is_one_slip_apart(keyword->name, name))
            return keyword;
    return NULL;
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
