/* For a "$ref" to a draft's own address, which says "this value is a schema": a schema of the form of each of
 * the draft's keywords, in draft 7. */
#include "lib/schema/compiler.h"

#define SELF "{\"$ref\":\"#\"}"
#define PART(name) "{\"$ref\":\"#/definitions/" name "\"}"
#define BY_NAME(each) "{\"type\":\"object\",\"additionalProperties\":" each "}"
#define EITHER(one, other) "{\"anyOf\":[" one "," other "]}"
#define COUNT "{\"type\":\"integer\",\"minimum\":0}"

static const char *const forms[] = {
    [HOLDS_ANYTHING] = "{}",
    [HOLDS_BOOLEAN] = "{\"type\":\"boolean\"}",
    [HOLDS_STRING] = "{\"type\":\"string\"}",
    [HOLDS_NUMBER] = "{\"type\":\"number\"}",
    [HOLDS_COUNT] = COUNT,
    [HOLDS_LIST] = "{\"type\":\"array\"}",
    [HOLDS_NAMES] = PART("stringArray"),
    [HOLDS_NAMES_BY_NAME] = BY_NAME(PART("stringArray")),
    [HOLDS_TYPES] =
        EITHER(PART("simpleTypes"), "{\"type\":\"array\",\"minItems\":1,\"items\":" PART("simpleTypes") "}"),
    [HOLDS_SCHEMA] = SELF,
    [HOLDS_SCHEMAS] = PART("schemaArray"),
    [HOLDS_SCHEMA_OR_SCHEMAS] = EITHER(SELF, PART("schemaArray")),
    [HOLDS_SCHEMA_BY_NAME] = BY_NAME(SELF),
    [HOLDS_SCHEMA_OR_NAMES_BY_NAME] = BY_NAME(EITHER(SELF, PART("stringArray"))),
};

/* Under the names by which schemas refer to them. */
static const struct {
    const char *name, *form;
} parts[] = {
    {"stringArray", "{\"type\":\"array\",\"uniqueItems\":true,\"items\":{\"type\":\"string\"}}"},
    {"schemaArray", "{\"type\":\"array\",\"minItems\":1,\"items\":" SELF "}"},
    {"simpleTypes",
     "{\"enum\":[\"object\",\"array\",\"string\",\"number\",\"integer\",\"boolean\",\"null\"]}"},
    {"positiveInteger", COUNT},
    {"positiveIntegerDefault0", COUNT},
    {"nonNegativeInteger", COUNT},
    {"nonNegativeIntegerDefault0", COUNT},
};

void metaschema_write(struct buf *out, enum schema_draft draft)
{
    buf_add_text(out, "{\"type\":[\"object\",\"boolean\"],\"definitions\":{");
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        buf_printf(out, "%s\"%s\":%s", i ? "," : "", parts[i].name, parts[i].form);
    buf_add_text(out, "},\"properties\":{");
    for (const struct keyword *keyword = keywords; keyword < keywords + KEY_COUNT; keyword++)
        if (keyword_is_in(keyword, draft))
            buf_printf(out, "%s\"%s\":%s", keyword > keywords ? "," : "", keyword->name.ptr,
                       forms[keyword->holds]);
    buf_add_text(out, "}}");
}
