/* The JSON Schema that the option tables add up to. */
#include "lib/base/clock.h"
#include "lib/config/options.h"

static struct option_table *tables; /* written only before main() */

/* Kept sorted, so that the schema does not depend on the order of linking. */
void options_describe(struct option_table *table)
{
    struct option_table **at = &tables;
    while (*at && (strcmp((*at)->place, table->place) ?: strcmp((*at)->specs->name, table->specs->name)) < 0)
        at = &(*at)->next;
    table->next = *at;
    *at = table;
}

/* Any scalar may be a string, since it may come from "${NAME}". */
static const struct {
    const char *name, *schema;
} kinds[OPTION_IGNORED + 1] = {
    [OPTION_STRING] = {"text", "{\"type\": \"string\"}"},
    [OPTION_PATH] = {"path", "{\"type\": \"string\", \"minLength\": 1}"},
    [OPTION_FILE] = {"file", "{\"type\": \"string\", \"minLength\": 1}"},
    [OPTION_BOOL] = {"boolean",
                     "{\"type\": [\"boolean\", \"string\"], \"pattern\": \"^(true|false)$|[$][{]\"}"},
    [OPTION_COUNT] = {"integer", "{\"type\": [\"integer\", \"string\"], \"pattern\": \"^ *[0-9]|[$][{]\"}"},
    [OPTION_BYTES] = {"size", "{\"type\": [\"integer\", \"string\"], \"pattern\": \"^ *[0-9]|[$][{]\"}"},
    [OPTION_DURATION] = {"duration",
                         "{\"type\": [\"number\", \"string\"], \"pattern\": \"^ *[0-9]|[$][{]\"}"},
    [OPTION_TIME] = {"time", "{\"type\": \"string\"}"},
    [OPTION_STRINGS] = {"list", "{\"type\": [\"array\", \"string\"], \"items\": {\"type\": \"string\"}}"},
    [OPTION_OBJECT] = {"object", "{\"type\": \"object\"}"},
    [OPTION_GROUP] = {"object", "{\"type\": \"object\"}"},
};

/* Makes the member if it is missing. */
static json_t *member(json_t *object, const char *key, json_t *(*make)(void))
{
    if (!json_object_get(object, key))
        json_object_set_new(object, key, make());
    return json_object_get(object, key);
}

static json_t *property(json_t *schema, const char *name)
{
    return member(member(schema, "properties", json_object), name, json_object);
}

/* The tables are sorted, so a type that is known already is the last one. */
static json_t *variant(json_t *schema, const char *type)
{
    json_t *types = member(property(schema, "type"), "enum", json_array);
    json_t *variants = member(schema, "allOf", json_array);
    size_t count = json_array_size(types);
    if (!count)
        json_array_append_new(member(schema, "required", json_array), json_string("type"));
    if (!count || strcmp(json_string_value(json_array_get(types, count - 1)), type) != 0) {
        json_array_append_new(types, json_string(type));
        json_array_append_new(variants, json_pack("{s{s{s{ss}}s[s]}s{}}", "if", "properties", "type", "const",
                                                  type, "required", "type", "then"));
    }
    return json_object_get(json_array_get(variants, json_array_size(variants) - 1), "then");
}

static void add_row(json_t *root, json_t *object, const struct option_spec *spec)
{
    json_t *row = property(object, spec->name);
    const char *kind = kinds[spec->type].name;
    json_object_set_new(row, "description", json_string(spec->help ?: ""));
    if (kind) {
        json_object_set_new(member(root, "$defs", json_object), kind,
                            json_loads(kinds[spec->type].schema, 0, NULL));
        json_object_set_new(row, "$ref", json_sprintf("#/$defs/%s", kind));
    }
    if (spec->choices) {
        json_t *choices = json_array();
        for (const char *const *choice = spec->choices; *choice; choice++)
            json_array_append_new(choices, json_string(*choice));
        json_object_set_new(
            row, "anyOf", json_pack("[{so}{ssss}]", "enum", choices, "type", "string", "pattern", "[$][{]"));
    }
    if (spec->fallback)
        json_object_set_new(row, "default",
                            json_loads(spec->fallback, JSON_DECODE_ANY, NULL) ?: json_string(spec->fallback));
    int64_t unit = spec->type == OPTION_DURATION ? SECOND_MS : 1;
    if (spec->min)
        json_object_set_new(row, "minimum",
                            spec->min % unit ? json_real((double)spec->min / (double)unit)
                                             : json_integer(spec->min / unit));
    if (spec->max)
        json_object_set_new(row, "maximum", json_integer(spec->max / unit));
    if (spec->required)
        json_array_append_new(member(object, "required", json_array), json_string(spec->name));
}

json_t *options_schema(const char *document)
{
    json_t *root = json_pack("{ssso ss}", "$schema", "https://json-schema.org/draft/2020-12/schema", "title",
                             json_sprintf("Landfall %s", document), "type", "object");
    for (const struct option_table *table = tables; table; table = table->next) {
        SCOPED(heap_release) char *place = must_printf("%s", table->place);
        char *rest = place;
        if (strcmp(strsep(&rest, "."), document) != 0)
            continue;
        json_t *object = root, *whole = root; /* a variant is only a part of its object */
        for (const char *step; (step = strsep(&rest, "."));) {
            if (step[0] == '=')
                object = variant(object, step + 1);
            else if (step[0] == '*' || step[0] == '[')
                whole = object =
                    member(object, step[0] == '*' ? "additionalProperties" : "items", json_object);
            else
                whole = object = property(object, step);
        }
        json_object_set_new(whole, "unevaluatedProperties", json_false());
        for (const struct option_spec *spec = table->specs; spec->name; spec++)
            add_row(root, object, spec);
    }
    return root;
}
