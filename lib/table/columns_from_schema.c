/* Which column each part of a schema gets. */
#include "lib/schema/outline.h"
#include "lib/table/columns.h"

enum { MAX_COLUMNS = 20000, SHORT_DECIMAL_DIGITS = 18, MAX_SCALE = 30 };

/* Deeper values are JSON text. Engines give up at about a hundred levels, and a list takes two or three. */
enum { MAX_DEPTH = 16 };

struct derivation {
    struct columns *columns;
    const struct column_options *options;
    struct arena scratch;
    struct buf pointer;
    size_t count;
    struct error *err;
};

bool column_type_is_known(const char *type)
{
    struct column column = {0};
    return strcmp(type, "json") == 0 || strcmp(type, "none") == 0 ||
           (column_set_type(&column, slice_of(type)) && column.type != PARQUET_BINARY &&
            column.type != PARQUET_LOCAL_TIMESTAMP);
}

static const char *override_here(struct derivation *derivation)
{
    for (size_t i = 0; i < derivation->options->override_count; i++) {
        struct column_override *override = &derivation->options->overrides[i];
        typo_consider(&override->hint, buf_text(&derivation->pointer));
        if (slice_equal(slice_of(override->pointer), buf_slice(&derivation->pointer))) {
            override->is_used = true;
            return override->type;
        }
    }
    return NULL;
}

static bool is_hashed_here(const struct derivation *derivation)
{
    const struct transform *transform = derivation->options->transform;
    return transform && transform_rules_over(transform, buf_slice(&derivation->pointer)) & transform->hashing;
}

static void set_json(struct column *column)
{
    column->type = PARQUET_STRING;
    column->is_json = true;
}

static bool is_past(const struct decimal *bound, const char *limit, int sign)
{
    struct decimal value = decimal_read(slice_of(limit));
    return bound && decimal_compare(bound, &value) * sign > 0;
}

static void set_number(struct column *column, const struct outline *outline)
{
    const struct decimal *lower = outline->lower, *upper = outline->upper;
    if (!(outline->types & TYPE_FRACTION) && !is_past(lower, "-9223372036854775808", -1) &&
        !is_past(upper, "9223372036854775807", 1)) {
        column->type = PARQUET_INT64;
    } else if (outline->has_scale && outline->scale <= MAX_SCALE) {
        int64_t whole_digits = SHORT_DECIMAL_DIGITS - outline->scale;
        bool is_short = lower && upper && whole_digits >= 0 && lower->magnitude <= whole_digits &&
                        upper->magnitude <= whole_digits;
        column->type = PARQUET_DECIMAL;
        column->precision = is_short ? SHORT_DECIMAL_DIGITS : PARQUET_MAX_PRECISION;
        column->scale = (uint8_t)outline->scale;
    } else {
        column->type = PARQUET_DOUBLE;
    }
}

static enum parquet_type string_type(const struct derivation *derivation, const char *format)
{
    if (format && strcmp(format, "date-time") == 0 && !derivation->options->naive_times)
        return PARQUET_TIMESTAMP;
    return format && strcmp(format, "date") == 0 ? PARQUET_DATE : PARQUET_STRING;
}

static const char *name_for(struct arena *arena, struct slice key)
{
    char *name = arena_text(arena, key.len ? key : SLICE("_"));
    for (size_t i = 0; i < key.len; i++)
        if ((unsigned char)name[i] <= ' ' || strchr(",;{}()=", name[i]))
            name[i] = '_';
    return name;
}

static struct column *add_field(struct derivation *derivation, struct column *parent, struct slice key,
                                enum parquet_type type)
{
    struct arena *arena = &derivation->columns->arena;
    struct column *field = &parent->children[parent->child_count++];
    *field = (struct column){name_for(arena, key), {arena_text(arena, key), key.len}, type};
    return field;
}

static bool derive(struct derivation *derivation, struct column *column, const struct outline *outline,
                   unsigned depth);

/* Leaves room for `spare` more fields. */
static bool derive_fields(struct derivation *derivation, struct column *column, const struct outline *outline,
                          size_t spare, unsigned depth)
{
    const struct transform *transform = derivation->options->transform;
    size_t start = derivation->pointer.len;
    column_add_children(derivation->columns, column, outline->member_count + spare);
    column->child_count = 0;
    for (size_t i = 0; i < outline->member_count; i++, derivation->pointer.len = start) {
        const struct outline_member *member = &outline->members[i];
        pointer_add_key(&derivation->pointer, member->key);
        const char *override = member->outline ? override_here(derivation) : NULL;
        if (!member->outline || !member->outline->types || (override && strcmp(override, "none") == 0) ||
            transform_drops(transform, buf_slice(&derivation->pointer)) ||
            (!depth && transform && transform->stamp.len && slice_equal(member->key, transform->stamp)))
            continue;
        struct column *field = add_field(derivation, column, member->key, PARQUET_STRING);
        field->keeps_null = member->outline->types & TYPE_NULL &&
                            (member->is_required ||
                             (member->prefers_null && !member->prefers_missing && !member->is_conditional));
        if (!derive(derivation, field, member->outline, depth + 1))
            return false;
    }
    return true;
}

/* The first `declared` fields are the schema's, and the rest are ours. */
static bool check_names(struct derivation *derivation, const struct column *column, size_t declared)
{
    SCOPED(map_release) struct map names = {0};
    for (size_t i = 0; i < column->child_count; i++) {
        struct column *field = &column->children[i];
        const struct column *other =
            map_put(&names, column_folded_name(&derivation->scratch, field->name), field);
        if (other) {
            pointer_add_key(&derivation->pointer, i < declared ? field->key : other->key);
            return fail(
                derivation->err, ERROR_CONFIG,
                "the columns for \"%.*s\" and \"%.*s\" would have one name, as engines ignore case and "
                "some characters become _. Rename one, or send it to " RESCUED_COLUMN
                " with \"columns\": {\"%s\": \"none\"}",
                SLICE_ARG(other->key), SLICE_ARG(field->key), buf_text(&derivation->pointer));
        }
    }
    return true;
}

static bool derive_entries(struct derivation *derivation, struct column *column, enum parquet_type type,
                           const struct outline *value, unsigned depth)
{
    size_t start = derivation->pointer.len;
    column->type = type;
    column_add_children(derivation->columns, column, type == PARQUET_MAP ? 2 : 1);
    column->children->type = PARQUET_STRING;
    buf_add_text(&derivation->pointer, "/*");
    bool is_derived = derive(derivation, &column->children[column->child_count - 1], value, depth + 1);
    derivation->pointer.len = start;
    return is_derived;
}

/* Many schemas list properties and never say "type": "object". */
static bool has_properties(const struct outline *outline)
{
    bool is_object = outline->types == TYPE_ANY || (outline->types & ~TYPE_NULL) == TYPE_OBJECT;
    for (size_t i = 0; is_object && i < outline->member_count; i++)
        if (outline->members[i].outline)
            return true;
    return false;
}

static bool is_typed(const struct outline *outline)
{
    return outline && (outline->types != TYPE_ANY || has_properties(outline));
}

static bool derive_struct(struct derivation *derivation, struct column *column, const struct outline *outline,
                          unsigned depth)
{
    column->type = PARQUET_STRUCT;
    if (!derive_fields(derivation, column, outline, 0, depth))
        return false;
    if (!column->child_count)
        set_json(column);
    return check_names(derivation, column, column->child_count);
}

static bool derive(struct derivation *derivation, struct column *column, const struct outline *outline,
                   unsigned depth)
{
    if (++derivation->count > MAX_COLUMNS)
        return fail(
            derivation->err, ERROR_CONFIG,
            "the schema gives more than %d columns; make some of its objects \"json\" under \"columns\"",
            MAX_COLUMNS);
    const char *override = override_here(derivation);
    unsigned types = is_hashed_here(derivation) ? TYPE_STRING : outline->types & ~TYPE_NULL;
    bool may_nest = depth < MAX_DEPTH;
    if (override) {
        /* As a string, what is never one keeps its spelling. */
        if (!column_set_type(column, slice_of(override)) ||
            (column->type == PARQUET_STRING && !(types & TYPE_STRING)))
            set_json(column);
        column->assumes_utc = column->type == PARQUET_TIMESTAMP;
    } else if (types == TYPE_STRING) {
        column->type = is_hashed_here(derivation) ? PARQUET_STRING : string_type(derivation, outline->format);
    } else if (types == TYPE_BOOLEAN) {
        column->type = PARQUET_BOOLEAN;
    } else if (types && !(types & ~TYPE_NUMBER)) {
        set_number(column, outline);
    } else if (may_nest && has_properties(outline)) {
        return derive_struct(derivation, column, outline, depth);
    } else if (may_nest && types == TYPE_OBJECT && is_typed(outline->other_member)) {
        return derive_entries(derivation, column, PARQUET_MAP, outline->other_member, depth);
    } else if (may_nest && types == TYPE_ARRAY && outline->item && !outline->is_tuple) {
        return derive_entries(derivation, column, PARQUET_LIST, outline->item, depth);
    } else {
        set_json(column);
    }
    return true;
}

static void add_stamp(struct derivation *derivation, struct slice key)
{
    struct column *stamp = add_field(derivation, &derivation->columns->root, key, PARQUET_STRUCT);
    stamp->children = arena_alloc(&derivation->columns->arena, 3 * sizeof *stamp->children);
    add_field(derivation, stamp, SLICE("id"), PARQUET_STRING);
    add_field(derivation, stamp, SLICE("client"), PARQUET_STRING);
    add_field(derivation, stamp, SLICE("time"), PARQUET_TIMESTAMP);
}

static bool is_member(const struct outline *outline, struct slice key)
{
    for (size_t i = 0; i < outline->member_count; i++)
        if (outline->members[i].outline && outline->members[i].outline->types &&
            slice_equal(outline->members[i].key, key))
            return true;
    return false;
}

/* One that the schema declares has its column from there. */
static bool derive_additions(struct derivation *derivation, const struct outline *outline)
{
    const struct transform *transform = derivation->options->transform;
    for (size_t i = 0; transform && i < transform->addition_count; i++) {
        struct slice name = transform->additions[i].name;
        derivation->pointer.len = 0;
        pointer_add_key(&derivation->pointer, name);
        const char *override = override_here(derivation);
        if (is_member(outline, name) || (override && strcmp(override, "none") == 0) ||
            transform_drops(transform, buf_slice(&derivation->pointer)))
            continue;
        struct column *field = add_field(derivation, &derivation->columns->root, name, PARQUET_STRING);
        if (!derive(derivation, field, &(struct outline){.types = TYPE_STRING}, 1))
            return false;
    }
    derivation->pointer.len = 0;
    return true;
}

static bool derive_root(struct derivation *derivation, const struct outline *outline)
{
    const struct column_options *options = derivation->options;
    struct column *root = &derivation->columns->root;
    struct slice stamp = options->transform ? options->transform->stamp : SLICE("");
    size_t additions = options->transform ? options->transform->addition_count : 0;
    if (!has_properties(outline)) {
        root->children = arena_alloc(&derivation->columns->arena, 3 * sizeof *root->children);
        struct column *record = add_field(derivation, root, SLICE(RECORD_COLUMN), PARQUET_STRING);
        record->is_json = (stamp.len || additions) && outline->types & TYPE_OBJECT;
        if (!record->is_json && !derive(derivation, record, outline, 1))
            return false;
        add_field(derivation, root, SLICE(RESCUED_COLUMN), PARQUET_STRING);
        add_field(derivation, root, SLICE(RAW_COLUMN), PARQUET_STRING);
        root->child_count -= !options->raw;
        return true;
    }
    if (!derive_fields(derivation, root, outline, additions + 5, 0) || !derive_additions(derivation, outline))
        return false;
    size_t declared = root->child_count;
    if (stamp.len)
        add_stamp(derivation, stamp);
    /* All of our names are checked, whether or not this table has them. */
    add_field(derivation, root, SLICE(RESCUED_COLUMN), PARQUET_STRING);
    add_field(derivation, root, SLICE(RAW_COLUMN), PARQUET_STRING);
    add_field(derivation, root, SLICE(RECORD_COLUMN), PARQUET_STRING);
    add_field(derivation, root, SLICE(PART_COLUMN), PARQUET_STRING);
    bool has_sound_names = check_names(derivation, root, declared);
    root->child_count -= options->raw ? 2 : 3;
    return has_sound_names;
}

struct columns *columns_from_schema(const struct schema *schema, const struct column_options *options,
                                    struct error *err)
{
    SCOPED(columns_release) struct columns *columns = columns_new();
    struct derivation derivation = {columns, options, .err = err};
    bool is_derived = derive_root(&derivation, outline_of_schema(schema, &derivation.scratch));
    arena_release(&derivation.scratch);
    buf_release(&derivation.pointer);
    return is_derived ? columns_ref(columns_finish(columns)) : NULL;
}
