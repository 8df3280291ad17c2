#include "lib/config/options.h"

#include <assert.h>
#include <ctype.h>
#include <sys/stat.h>

#include "lib/base/clock.h"
#include "lib/base/typo.h"
#include "lib/config/document.h"
#include "lib/config/stand_in.h"

struct option_scope option_scope_enter(const struct option_scope *scope, const char *key)
{
    struct option_scope inner = *scope;
    inner.path =
        arena_printf(scope->arena, "%s%s%s", scope->path ? scope->path : "", scope->path ? "." : "", key);
    return inner;
}

bool option_fail(const struct option_scope *scope, const char *key, struct error *err, const char *format,
                 ...)
{
    va_list args;
    va_start(args, format);
    SCOPED(heap_release) char *message = must_vprintf(format, args);
    va_end(args);
    fail(err, ERROR_CONFIG, "%s", message);
    if (key && scope->path)
        fail_within(err, "%s.%s", scope->path, key);
    else if (key || scope->path)
        fail_within(err, "%s", key ? key : scope->path);
    return fail_within(err, "%s", scope->file);
}

static bool parse_bytes(struct slice text, int64_t *out)
{
    static const struct {
        const char *name;
        int64_t bytes;
    } units[] = {{"", 1},
                 {"B", 1},
                 {"KB", 1000},
                 {"KiB", 1 << 10},
                 {"MB", 1000000},
                 {"MiB", 1 << 20},
                 {"GB", 1000000000},
                 {"GiB", 1 << 30},
                 {"TB", INT64_C(1000000000000)},
                 {"TiB", INT64_C(1) << 40}};
    struct slice digits = slice_take_while(&text, isdigit);
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (slice_equal_nocase(slice_trim(text), slice_of(units[i].name)))
            return slice_to_int(digits, out) && !__builtin_mul_overflow(*out, units[i].bytes, out);
    return false;
}

static bool read_number(const struct option_scope *scope, const struct option_spec *spec, const json_t *value,
                        int64_t *out, struct error *err)
{
    static const struct {
        bool (*parse)(struct slice text, int64_t *out);
        int64_t scale; /* of a bare number; 0 where there is no such form */
        const char *expected, *unit;
    } forms[] = {
        [OPTION_COUNT] = {slice_to_int, 1, "a whole number", ""},
        [OPTION_BYTES] = {parse_bytes, 1, "a size such as 1048576 or \"64MiB\"", " bytes"},
        [OPTION_DURATION] = {duration_parse, SECOND_MS, "seconds, or a duration such as \"15m\" or \"7d\"",
                             "ms"},
        [OPTION_TIME] = {time_parse, 0, "a time such as \"2026-01-01T00:00:00Z\"", "ms after 1970"},
    };
    const typeof(forms[0]) *form = &forms[spec->type];
    assert(form->parse);
    double scaled = json_number_value(value) * (double)form->scale;
    bool understood = false;
    if (json_is_string(value)) {
        understood = form->parse(slice_trim(slice_of(json_string_value(value))), out);
    } else if (json_is_number(value) && form->scale && scaled > -1e18 && scaled < 1e18) {
        *out = (int64_t)(scaled + (scaled < 0 ? -0.5 : 0.5));
        understood = spec->type == OPTION_DURATION || (double)*out == scaled;
    }
    if (!understood)
        return option_fail(scope, spec->name, err, "must be %s", form->expected);
    if (*out < spec->min)
        return option_fail(scope, spec->name, err, "must be at least %lld%s", (long long)spec->min,
                           form->unit);
    if (spec->max && *out > spec->max)
        return option_fail(scope, spec->name, err, "must be at most %lld%s", (long long)spec->max,
                           form->unit);
    return true;
}

static bool read_choice(const struct option_scope *scope, const struct option_spec *spec, const json_t *value,
                        int *out, struct error *err)
{
    SCOPED(buf_release) struct buf known = {0};
    struct hint hint = {slice_of(json_string_value(value))};
    for (int i = 0; spec->choices[i]; i++) {
        typo_consider(&hint, spec->choices[i]);
        if (json_is_string(value) && strcmp(json_string_value(value), spec->choices[i]) == 0) {
            *out = i;
            return true;
        }
        buf_printf(&known, "%s\"%s\"", i ? ", " : "", spec->choices[i]);
    }
    return option_fail(scope, spec->name, err, "must be one of %s%s", buf_text(&known), hint.text);
}

static bool read_strings(const struct option_scope *scope, const struct option_spec *spec,
                         const json_t *value, struct strings *out, struct error *err)
{
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    *out = (struct strings){arena_alloc(scope->arena, count * sizeof *out->items), count};
    for (size_t i = 0; i < count; i++) {
        const char *text = json_string_value(json_is_array(value) ? json_array_get(value, i) : value);
        if (!text)
            return option_fail(scope, spec->name, err, "must be a list of strings");
        out->items[i] = arena_text(scope->arena, slice_of(text));
    }
    return true;
}

static bool read_text(const struct option_scope *scope, const struct option_spec *spec, const char *text,
                      const char **out, struct error *err)
{
    bool is_path = spec->type != OPTION_STRING;
    if (!text || (!*text && (spec->required || is_path)))
        return option_fail(scope, spec->name, err, text ? "must not be empty" : "must be a string");
    *out = path_join(scope->arena, is_path ? scope->folder : ".", text);
    if (spec->type != OPTION_FILE)
        return true;
    struct stat status;
    if (stat(*out, &status) < 0 || eaccess(*out, R_OK) < 0)
        return option_fail(scope, spec->name, err, "cannot read %s: %m", *out) || stand_in_excuses(err);
    return !S_ISDIR(status.st_mode) ||
           option_fail(scope, spec->name, err, "%s is a folder, not a file", *out);
}

static bool read_value(const struct option_scope *scope, const struct option_spec *spec, json_t *value,
                       void *out, struct error *err)
{
    const char *text = json_string_value(value);
    switch (spec->type) {
    case OPTION_STRING:
    case OPTION_PATH:
    case OPTION_FILE:
        return read_text(scope, spec, text, out, err);
    case OPTION_BOOL:
        *(bool *)out = json_is_true(value) || (text && strcmp(text, "true") == 0);
        return *(bool *)out || json_is_false(value) || (text && strcmp(text, "false") == 0) ||
               option_fail(scope, spec->name, err, "must be true or false");
    case OPTION_CHOICE:
        return read_choice(scope, spec, value, out, err);
    case OPTION_STRINGS:
        return read_strings(scope, spec, value, out, err);
    case OPTION_OBJECT:
    case OPTION_JSON:
        *(json_t **)out = value;
        return spec->type == OPTION_JSON || json_is_object(value) ||
               option_fail(scope, spec->name, err, "must be an object");
    case OPTION_IGNORED:
        return true;
    case OPTION_GROUP: {
        struct option_scope inner = option_scope_enter(scope, spec->name);
        return options_read(&inner, value, spec->group, out, err);
    }
    default:
        return read_number(scope, spec, value, out, err);
    }
}

static bool takes_text(enum option_type type)
{
    return type == OPTION_STRING || type == OPTION_PATH || type == OPTION_STRINGS || type == OPTION_JSON;
}

static bool read_known(const struct option_scope *scope, json_t *object, const struct option_spec *specs,
                       void *out, struct error *err)
{
    if (object && !json_is_object(object))
        return option_fail(scope, NULL, err, "must be an object");
    for (const struct option_spec *spec = specs; spec->name; spec++) {
        json_auto_t *fallback = spec->fallback ? json_string(spec->fallback) : NULL;
        json_t *value = json_object_get(object, spec->name);
        if (!value && spec->required)
            return option_fail(scope, spec->name, err, "is required");
        /* Nothing can stand in for a number or a choice, so it has its default. */
        if (stand_in_within(json_string_value(value)) && !takes_text(spec->type))
            value = NULL;
        if ((value || fallback || spec->type == OPTION_GROUP) &&
            !read_value(scope, spec, value ? value : fallback, (char *)out + spec->offset, err))
            return false;
    }
    return true;
}

/* Ownership: the caller's; NULL if `object` is not an object. */
static json_t *unknown_members(json_t *object, const struct option_spec *specs)
{
    json_t *rest = json_is_object(object) ? json_copy(object) : NULL;
    for (const struct option_spec *spec = specs; rest && spec->name; spec++)
        json_object_del(rest, spec->name);
    return rest;
}

bool options_read(const struct option_scope *scope, json_t *object, const struct option_spec *specs,
                  void *out, struct error *err)
{
    /* A misspelt key is reported first, as it is the likely cause of a missing one. */
    json_auto_t *unknown = unknown_members(object, specs);
    if (json_object_size(unknown) == 0)
        return read_known(scope, object, specs, out, err);
    SCOPED(buf_release) struct buf known = {0};
    const char *key = json_object_iter_key(json_object_iter(unknown));
    struct hint hint = {slice_of(key)};
    for (const struct option_spec *spec = specs; spec->name; spec++) {
        buf_printf(&known, "%s%s", known.len ? ", " : "", spec->name);
        typo_consider(&hint, spec->name);
    }
    if (hint.text[0])
        return option_fail(scope, key, err, "unknown key%s", hint.text);
    return option_fail(scope, key, err, "unknown key (the keys here are %s)", buf_text(&known));
}

bool options_read_some(const struct option_scope *scope, json_t *object, const struct option_spec *specs,
                       void *out, json_t **rest, struct error *err)
{
    *rest = document_keep(scope->arena, unknown_members(object, specs));
    return read_known(scope, object, specs, out, err);
}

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

/* Where the latest variant has its own choices for a common key, the common ones are for the others. */
static void shadow_choices(json_t *whole, json_t *own, const char *name)
{
    json_t *common = json_object_get(json_object_get(json_object_get(whole, "properties"), name), "anyOf");
    json_t *variants = json_object_get(whole, "allOf");
    if (!common)
        return;
    json_t *others = member(json_array_get(variants, json_array_size(variants) - 1), "else", json_object);
    json_object_set_new(property(others, name), "anyOf", json_deep_copy(common));
    json_array_append(common, json_array_get(json_object_get(property(own, name), "anyOf"), 0));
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
        for (const struct option_spec *spec = table->specs; spec->name; spec++) {
            add_row(root, object, spec);
            if (object != whole && spec->choices)
                shadow_choices(whole, object, spec->name);
        }
    }
    return root;
}
