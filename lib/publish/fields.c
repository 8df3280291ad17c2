/* Checks what a person says about a dataset, by CKAN's own rules where it has any. */
#include "lib/publish/private.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>

#include "lib/config/document.h"

enum { NAME_MAX_CHARACTERS = 100 };

struct rule {
    const char *pattern, *expected;
};

#define ONE_LINE \
    { \
        "\\P{Cc}{0,500}", "must be one line of up to 500 characters" \
    }

static const struct rule rules[FIELD_COUNT] = {
    [FIELD_NAME] = {"(?!(?:new|edit|search)\\z)[a-z0-9_-]{2,100}",
                    "must be 2 to 100 lower-case letters, digits, '-' and '_', and not new, edit or search"},
    [FIELD_TITLE] = ONE_LINE,
    [FIELD_NOTES] = {"(?s).{0,20000}", "must be text of up to 20,000 characters"},
    [FIELD_LICENSE_ID] = ONE_LINE,
    [FIELD_OWNER_ORG] = {"|[a-z0-9_-]{2,100}",
                         "must be the organisation's name as its address spells it, or its id"},
    [FIELD_TAG_STRING] = {"(?s).{0,5000}", "must be text of up to 5,000 characters"},
    [FIELD_ACCESSLEVEL] = {"public|restricted public|non-public",
                           "must be \"public\", \"restricted public\" or \"non-public\""},
    [FIELD_CONTACT_NAME] = ONE_LINE,
    [FIELD_CONTACT_EMAIL] = {"|[^\\s\\p{Cc}@<>,;:]{1,64}@[\\w-]{1,63}(?:\\.[\\w-]{1,63}){1,8}",
                             "must be one e-mail address"},
    [FIELD_RIGHTS] = {"(?s).{0,5000}", "must be text of up to 5,000 characters"},
    [FIELD_ACCRUALPERIODICITY] = ONE_LINE,
};

static const struct rule tag_rule = {"[\\p{L}\\p{N} _.-]{2,100}",
                                     "must be 2 to 100 letters, digits, spaces, '-', '_' and '.'"};

static bool follows(const struct rule *rule, struct slice text)
{
    int code;
    size_t offset;
    uint32_t options = PCRE2_UTF | PCRE2_UCP | PCRE2_ANCHORED | PCRE2_ENDANCHORED;
    pcre2_code *pattern = must_have(
        pcre2_compile((PCRE2_SPTR)rule->pattern, PCRE2_ZERO_TERMINATED, options, &code, &offset, NULL));
    pcre2_match_data *match = must_have(pcre2_match_data_create(1, NULL));
    code = pcre2_match(pattern, (PCRE2_SPTR)text.ptr, text.len, 0, 0, match, NULL);
    pcre2_match_data_free(match);
    pcre2_code_free(pattern);
    return code >= 0;
}

static const char *lower_case(struct slice text, struct arena *arena)
{
    char *copy = arena_text(arena, text);
    for (char *c = copy; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    return copy;
}

static const char *name_from_table(const char *table_name, struct arena *arena)
{
    char name[NAME_MAX_CHARACTERS];
    size_t length = 0;
    for (const char *c = table_name; *c && length < sizeof name; c++) {
        if (isalnum((unsigned char)*c) || *c == '_')
            name[length++] = *c;
        else if (length && name[length - 1] != '-')
            name[length++] = '-';
    }
    return lower_case((struct slice){name, length}, arena);
}

static bool tidy_tags(struct dataset *dataset, struct arena *arena, struct error *err)
{
    SCOPED(buf_release) struct buf tidy = {0};
    struct slice rest = slice_of(dataset->fields[FIELD_TAG_STRING]), tag;
    for (size_t number = 1; slice_split(&rest, ',', &tag); number++) {
        if ((tag = slice_trim(tag)).len == 0)
            continue;
        if (!follows(&tag_rule, tag))
            return fail(err, ERROR_INVALID, "tag_string: tag %zu %s", number, tag_rule.expected);
        buf_printf(&tidy, "%s%.*s", tidy.len ? "," : "", SLICE_ARG(tag));
    }
    dataset->fields[FIELD_TAG_STRING] = arena_text(arena, buf_slice(&tidy));
    return true;
}

/* From a list, or from names with commas between them. */
static bool set_columns(struct dataset *dataset, json_t *given, struct arena *arena, struct error *err)
{
    json_t *columns = document_keep(arena, json_is_array(given) ? json_copy(given) : json_array());
    struct slice rest = slice_of(json_string_value(given)), name;
    while (slice_split(&rest, ',', &name))
        if ((name = slice_trim(name)).len)
            json_array_append_new(columns, json_stringn(name.ptr, name.len));
    /* A slip must not widen a dataset to all its columns. */
    bool is_blank = json_is_string(given) && slice_trim(slice_of(json_string_value(given))).len == 0;
    bool is_list = json_is_array(given) || is_blank || json_array_size(columns) > 0;
    for (size_t i = 0; i < json_array_size(columns); i++) {
        is_list = is_list && json_is_string(json_array_get(columns, i));
        for (size_t j = 0; j < i && i < EXTRACT_MAX_COLUMNS; j++)
            is_list = is_list && !json_equal(json_array_get(columns, i), json_array_get(columns, j));
    }
    if (!is_list || json_array_size(columns) > EXTRACT_MAX_COLUMNS)
        return fail(err, ERROR_INVALID, "columns: must be a list of up to %d different names",
                    EXTRACT_MAX_COLUMNS);
    dataset->columns = columns;
    return true;
}

static bool set_field(struct dataset *dataset, const char *key, json_t *value, struct arena *arena,
                      struct error *err)
{
    if (strcmp(key, "columns") == 0)
        return set_columns(dataset, value, arena, err);
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        if (strcmp(key, dataset_field_names[i]) != 0)
            continue;
        struct slice text = slice_trim(slice_of(json_string_value(value)));
        /* Such as a script's unset variable, which must not fall back on "public". */
        if (i == FIELD_ACCESSLEVEL && text.len == 0)
            return fail(err, ERROR_INVALID, "%s: %s", key, rules[i].expected);
        dataset->fields[i] = i == FIELD_ACCESSLEVEL ? lower_case(text, arena) : arena_text(arena, text);
        return json_is_string(value) || fail(err, ERROR_INVALID, "%s: must be a string", key);
    }
    return fail(err, ERROR_INVALID, "%.60s: is not a field of a dataset that can be set", key);
}

bool dataset_apply(struct dataset *dataset, json_t *fields, struct arena *arena, struct error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach (fields, key, value)
        if (strcmp(key, "version") != 0 && !set_field(dataset, key, value, arena, err))
            return false;
    const char *fallbacks[FIELD_COUNT] = {[FIELD_NAME] = name_from_table(dataset->table_name, arena),
                                          [FIELD_TITLE] = dataset->table_name,
                                          [FIELD_ACCESSLEVEL] = "public"};
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        if (slice_of(dataset->fields[i]).len == 0)
            dataset->fields[i] = slice_of(fallbacks[i]).ptr;
        if (!follows(&rules[i], slice_of(dataset->fields[i])))
            return fail(err, ERROR_INVALID, "%s: %s", dataset_field_names[i], rules[i].expected);
    }
    if (!dataset->columns)
        dataset->columns = document_keep(arena, json_array());
    return tidy_tags(dataset, arena, err);
}
