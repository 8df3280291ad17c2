/* Sets of columns: as Delta's schemaString, and one laid over another. */
#include "lib/table/columns.h"

#include <stdio.h>
#include <unicode/ucasemap.h>

#include "lib/base/digest.h"
#include "lib/base/encode.h"

/* In a field's metadata. The last two tell of the innermost value, since only fields have metadata. */
#define KEY_NOTE "landfall.key"
#define NULL_NOTE "landfall.null"
#define JSON_NOTE "landfall.json"
#define UTC_NOTE "landfall.utc"

enum { MAX_TEXT_DEPTH = 3 * PARQUET_MAX_DEPTH, LONG_DIGITS = 19 };

static const char *const type_names[] = {
    [PARQUET_UNSUPPORTED] = "unknown",
    [PARQUET_BOOLEAN] = "boolean",
    [PARQUET_INT8] = "byte",
    [PARQUET_INT16] = "short",
    [PARQUET_INT32] = "integer",
    [PARQUET_INT64] = "long",
    [PARQUET_DATE] = "date",
    [PARQUET_TIMESTAMP] = "timestamp",
    [PARQUET_LOCAL_TIMESTAMP] = "timestamp_ntz",
    [PARQUET_FLOAT] = "float",
    [PARQUET_DOUBLE] = "double",
    [PARQUET_DECIMAL] = "decimal",
    [PARQUET_STRING] = "string",
    [PARQUET_BINARY] = "binary",
    [PARQUET_STRUCT] = "struct",
    [PARQUET_LIST] = "array",
    [PARQUET_MAP] = "map",
};

struct type_name column_type_name(const struct column *column)
{
    struct type_name name;
    if (column->type == PARQUET_DECIMAL)
        snprintf(name.text, sizeof name.text, "decimal(%d,%d)", column->precision, column->scale);
    else
        snprintf(name.text, sizeof name.text, "%s", type_names[column->type]);
    return name;
}

static bool set_decimal(struct column *column, struct slice name)
{
    struct slice rest = slice_after(name, strlen("decimal(")), first;
    int64_t precision, scale;
    rest.len--;
    if (!slice_split(&rest, ',', &first) || !slice_to_int(slice_trim(first), &precision) ||
        !slice_to_int(slice_trim(rest), &scale) || precision < 1 || precision > PARQUET_MAX_PRECISION ||
        scale < 0 || scale > precision)
        return false;
    column->type = PARQUET_DECIMAL;
    column->precision = (uint8_t)precision;
    column->scale = (uint8_t)scale;
    return true;
}

bool column_set_type(struct column *column, struct slice name)
{
    if (slice_starts_with(name, SLICE("decimal(")) && slice_ends_with(name, SLICE(")")))
        return set_decimal(column, name);
    for (enum parquet_type type = PARQUET_BOOLEAN; !parquet_is_nested(type); type++) {
        if (type != PARQUET_DECIMAL && slice_equal(name, slice_of(type_names[type]))) {
            column->type = type;
            return true;
        }
    }
    return false;
}

struct slice column_folded_name(struct arena *arena, const char *name)
{
    int32_t room = (int32_t)(2 * strlen(name) + 1);
    char *folded = arena_alloc(arena, (size_t)room);
    UErrorCode status = U_ZERO_ERROR;
    UCaseMap *cases = must_have(ucasemap_open("", 0, &status));
    ucasemap_utf8ToLower(cases, folded, room, name, -1, &status);
    ucasemap_close(cases);
    return slice_of(U_SUCCESS(status) ? folded : name);
}

struct columns *columns_new(void)
{
    struct columns *columns = must_alloc(sizeof *columns);
    columns->holders = 1;
    columns->root.type = PARQUET_STRUCT;
    return columns;
}

struct columns *columns_ref(const struct columns *columns)
{
    struct columns *held = (struct columns *)columns;
    held->holders++;
    return held;
}

void columns_unref(const struct columns *columns)
{
    struct columns *held = (struct columns *)columns;
    if (held && --held->holders == 0) {
        arena_release(&held->arena);
        free(held);
    }
}

void column_add_children(struct columns *columns, struct column *column, size_t count)
{
    column->children = arena_alloc(&columns->arena, count * sizeof *column->children);
    column->child_count = count;
}

static struct column *innermost(const struct column *column)
{
    while (column->type == PARQUET_LIST || column->type == PARQUET_MAP)
        column = &column->children[column->child_count - 1];
    return (struct column *)column;
}

static void write_metadata(struct buf *out, const struct column *field)
{
    if (field->metadata.len) {
        buf_add(out, field->metadata);
        return;
    }
    size_t start = out->len;
    if (!slice_equal(field->key, slice_of(field->name))) {
        buf_add_text(out, ",\"" KEY_NOTE "\":");
        json_quote(out, field->key);
    }
    buf_add_text(out, field->keeps_null ? ",\"" NULL_NOTE "\":true" : "");
    buf_add_text(out, innermost(field)->is_json ? ",\"" JSON_NOTE "\":true" : "");
    buf_add_text(out, innermost(field)->assumes_utc ? ",\"" UTC_NOTE "\":true" : "");
    if (out->len > start)
        out->ptr[start] = '{';
    buf_add_text(out, out->len > start ? "}" : "{}");
}

static void write_type(struct buf *out, const struct column *column)
{
    if (!column->child_count) {
        buf_printf(out, "\"%s\"", column_type_name(column).text);
        return;
    }
    const struct column *last = &column->children[column->child_count - 1];
    buf_printf(out, "{\"type\":\"%s\",", type_names[column->type]);
    if (column->type == PARQUET_STRUCT) {
        for (const struct column *field = column->children; field <= last; field++) {
            buf_add_text(out, field == column->children ? "\"fields\":[{\"name\":" : ",{\"name\":");
            json_quote(out, slice_of(field->name));
            buf_add_text(out, ",\"type\":");
            write_type(out, field);
            buf_printf(out, ",\"nullable\":%s,\"metadata\":", field->is_required ? "false" : "true");
            write_metadata(out, field);
            buf_add_char(out, '}');
        }
        buf_add_text(out, "]}");
        return;
    }
    if (column->type == PARQUET_MAP) {
        buf_add_text(out, "\"keyType\":");
        write_type(out, column->children);
    }
    buf_add_text(out, column->type == PARQUET_MAP ? ",\"valueType\":" : "\"elementType\":");
    write_type(out, last);
    buf_printf(out, ",\"%s\":%s}", column->type == PARQUET_MAP ? "valueContainsNull" : "containsNull",
               last->is_required ? "false" : "true");
}

static void release_map(void *map)
{
    map_release(map);
}

static void index_column(struct columns *columns, struct column *column, struct parquet_field *field)
{
    struct parquet_field *children = arena_alloc(&columns->arena, column->child_count * sizeof *children);
    *field = (struct parquet_field){column->name,        column->type,      children,
                                    column->child_count, column->precision, column->scale};
    for (size_t i = 0; i < column->child_count; i++) {
        struct column *child = &column->children[i];
        index_column(columns, child, &children[i]);
        if (column->type == PARQUET_STRUCT && child != columns->rescued && child != columns->raw &&
            child != columns->record)
            map_put(&column->by_key, child->key, child);
    }
    if (column->type == PARQUET_STRUCT)
        arena_defer(&columns->arena, release_map, &column->by_key);
}

struct columns_id columns_id_of(struct slice text)
{
    struct columns_id id = {0};
    memcpy(id.text, digest_to_hex(sha256(text)).text, sizeof id.text - 1);
    return id;
}

struct columns *columns_finish(struct columns *columns)
{
    for (size_t i = 0; i < columns->root.child_count; i++) {
        const struct column *column = &columns->root.children[i];
        if (strcmp(column->name, RESCUED_COLUMN) == 0 && column->type == PARQUET_STRING)
            columns->rescued = column;
        else if (strcmp(column->name, RAW_COLUMN) == 0 && column->type == PARQUET_STRING)
            columns->raw = column;
        else if (strcmp(column->name, RECORD_COLUMN) == 0)
            columns->record = column;
    }
    index_column(columns, &columns->root, &columns->fields);
    SCOPED(buf_release) struct buf text = {0};
    write_type(&text, &columns->root);
    must_have(text.failed ? NULL : text.ptr);
    columns->text = (struct slice){arena_text(&columns->arena, buf_slice(&text)), text.len};
    columns->id = columns_id_of(columns->text);
    return columns;
}

static struct slice keep(struct columns *columns, struct slice text)
{
    return (struct slice){arena_text(&columns->arena, text), text.len};
}

static bool is_false(const struct node *node)
{
    return node && node->type == NODE_BOOLEAN && !node_is_true(node);
}

/* deltalake turns every note into a string when it merges schemas. */
static bool has_note(const struct node *metadata, const char *name)
{
    const struct node *note = node_member(metadata, slice_of(name));
    return note &&
           (node_is_true(note) || (note->type == NODE_STRING && slice_equal(node_text(note), SLICE("true"))));
}

static bool parse_type(struct columns *columns, struct column *column, const struct node *type,
                       unsigned depth, struct error *err);

static bool parse_field(struct columns *columns, struct column *column, const struct node *field,
                        unsigned depth, struct error *err)
{
    const struct node *name = node_member(field, SLICE("name")),
                      *metadata = node_member(field, SLICE("metadata"));
    const struct node *key = node_member(metadata, SLICE(KEY_NOTE));
    if (!name || name->type != NODE_STRING || memchr(name->text, '\0', name->length))
        return fail(err, ERROR_INVALID, "a field has no name");
    column->name = keep(columns, node_text(name)).ptr;
    column->key = key && key->type == NODE_STRING ? keep(columns, node_text(key)) : slice_of(column->name);
    column->is_required = is_false(node_member(field, SLICE("nullable")));
    column->keeps_null = has_note(metadata, NULL_NOTE);
    if (!parse_type(columns, column, node_member(field, SLICE("type")), depth, err))
        return fail_within(err, "column %s", column->name);
    struct column *value = innermost(column);
    value->is_json = value->type == PARQUET_STRING && has_note(metadata, JSON_NOTE);
    value->assumes_utc = has_note(metadata, UTC_NOTE);
    SCOPED(buf_release) struct buf text = {0};
    if (metadata)
        node_write(&text, metadata);
    column->metadata = keep(columns, buf_slice(&text));
    return buf_check(&text, err);
}

static bool parse_type(struct columns *columns, struct column *column, const struct node *type,
                       unsigned depth, struct error *err)
{
    const struct node *kind = node_member(type, SLICE("type")), *fields = node_member(type, SLICE("fields"));
    if (type && type->type == NODE_STRING)
        return column_set_type(column, node_text(type)) ||
               fail(err, ERROR_UNSUPPORTED, "the type \"%.*s\" is not supported", SLICE_ARG(node_text(type)));
    if (!kind || kind->type != NODE_STRING)
        return fail(err, ERROR_INVALID, "a type is missing");
    if (depth == PARQUET_MAX_DEPTH)
        return fail(err, ERROR_UNSUPPORTED, "types are nested too deeply");
    bool is_map = slice_equal(node_text(kind), SLICE("map"));
    if (is_map || slice_equal(node_text(kind), SLICE("array"))) {
        column->type = is_map ? PARQUET_MAP : PARQUET_LIST;
        column_add_children(columns, column, 1 + is_map);
        struct column *value = &column->children[is_map];
        value->is_required =
            is_false(node_member(type, is_map ? SLICE("valueContainsNull") : SLICE("containsNull")));
        return (!is_map ||
                parse_type(columns, column->children, node_member(type, SLICE("keyType")), depth + 1, err)) &&
               parse_type(columns, value,
                          node_member(type, is_map ? SLICE("valueType") : SLICE("elementType")), depth + 1,
                          err);
    }
    if (!slice_equal(node_text(kind), SLICE("struct")) || !fields || fields->type != NODE_ARRAY ||
        !fields->length)
        return fail(err, ERROR_UNSUPPORTED,
                    "only a struct with fields, an array or a map can hold other types");
    column->type = PARQUET_STRUCT;
    column_add_children(columns, column, fields->length);
    struct column *child = column->children;
    NODE_EACH_CHILD (field, fields)
        if (!parse_field(columns, child++, field, depth + 1, err))
            return false;
    return true;
}

struct columns *columns_parse(struct slice text, struct error *err)
{
    SCOPED(arena_release) struct arena scratch = {0};
    SCOPED(columns_release) struct columns *columns = columns_new();
    const struct node *root = node_parse(&scratch, text, MAX_TEXT_DEPTH, err);
    if (root && parse_type(columns, &columns->root, root, 0, err) &&
        (columns->root.type == PARQUET_STRUCT || fail(err, ERROR_INVALID, "they are not a struct")))
        return columns_ref(columns_finish(columns));
    error_prefix(err, "the table's columns cannot be read");
    return NULL;
}

static bool adopt_field(struct columns *columns, struct column *column, const struct parquet_field *field,
                        struct error *err)
{
    if (field->type == PARQUET_UNSUPPORTED)
        return fail(err, ERROR_UNSUPPORTED, "column %s: its Parquet type is not supported", field->name);
    column->type = field->type;
    column->precision = field->precision;
    column->scale = field->scale;
    column_add_children(columns, column, field->child_count);
    for (size_t i = 0; i < field->child_count; i++) {
        struct column *child = &column->children[i];
        if (field->type == PARQUET_STRUCT)
            child->name = (child->key = keep(columns, slice_of(field->children[i].name))).ptr;
        if (!adopt_field(columns, child, &field->children[i], err))
            return false;
    }
    return true;
}

struct columns *columns_from_fields(const struct parquet_field *schema, struct error *err)
{
    SCOPED(columns_release) struct columns *columns = columns_new();
    return adopt_field(columns, &columns->root, schema, err) ? columns_ref(columns_finish(columns)) : NULL;
}

struct columns *columns_of_anything(void)
{
    struct columns *columns = columns_new();
    column_add_children(columns, &columns->root, 2);
    columns->root.children[0] =
        (struct column){RECORD_COLUMN, SLICE(RECORD_COLUMN), PARQUET_STRING, .is_json = true};
    columns->root.children[1] = (struct column){RESCUED_COLUMN, SLICE(RESCUED_COLUMN), PARQUET_STRING};
    return columns_finish(columns);
}

/* For each child of `wanted`, the child of `existing` that has its name, or NULL. The two have one type. */
static const struct column **match_children(struct arena *arena, const struct column *existing,
                                            const struct column *wanted)
{
    const struct column **matches = arena_alloc(arena, wanted->child_count * sizeof *matches);
    SCOPED(map_release) struct map names = {0};
    for (size_t i = 0; existing->type == PARQUET_STRUCT && i < existing->child_count; i++)
        map_put(&names, column_folded_name(arena, existing->children[i].name), &existing->children[i]);
    for (size_t i = 0; i < wanted->child_count; i++)
        matches[i] = existing->type == PARQUET_STRUCT
                         ? map_get(&names, column_folded_name(arena, wanted->children[i].name))
                         : &existing->children[i];
    return matches;
}

/* `wanted` may be NULL, for a plain copy. */
static void merge_column(struct columns *columns, struct column *out, const struct column *existing,
                         const struct column *wanted)
{
    SCOPED(arena_release) struct arena scratch = {0};
    size_t wanted_count = wanted && wanted->type == existing->type ? wanted->child_count : 0;
    const struct column **matches = wanted_count ? match_children(&scratch, existing, wanted) : NULL;
    const struct column **partners = arena_alloc(&scratch, existing->child_count * sizeof *partners);
    *out = *existing;
    out->name = existing->name ? keep(columns, slice_of(existing->name)).ptr : NULL;
    out->key = keep(columns, existing->key);
    out->metadata = keep(columns, existing->metadata);
    out->by_key = (struct map){0};
    out->assumes_utc |= wanted && wanted->assumes_utc; /* it tells how to write, and not what is stored */
    column_add_children(columns, out, existing->child_count + wanted_count);
    out->child_count = existing->child_count;
    for (size_t i = 0; i < wanted_count; i++) {
        if (matches[i])
            partners[matches[i] - existing->children] = &wanted->children[i];
        else
            merge_column(columns, &out->children[out->child_count++], &wanted->children[i], NULL);
    }
    for (size_t i = 0; i < existing->child_count; i++)
        merge_column(columns, &out->children[i], &existing->children[i], partners[i]);
}

struct columns *columns_merge(const struct columns *existing, const struct columns *wanted)
{
    struct columns *columns = columns_new();
    merge_column(columns, &columns->root, &existing->root, &wanted->root);
    return columns_finish(columns);
}

struct columns *columns_without(const struct columns *columns, struct strings names)
{
    struct columns *rest = columns_new();
    struct column *root = &rest->root;
    root->children = arena_alloc(&rest->arena, columns->root.child_count * sizeof *root->children);
    for (size_t i = 0; i < columns->root.child_count; i++) {
        bool is_named = false;
        for (size_t n = 0; n < names.count; n++)
            is_named |= strcmp(names.items[n], columns->root.children[i].name) == 0;
        if (!is_named)
            merge_column(rest, &root->children[root->child_count++], &columns->root.children[i], NULL);
    }
    return columns_finish(rest);
}

static bool type_can_take(const struct column *existing, const struct column *wanted)
{
    if (existing->is_json || wanted->is_json)
        return existing->is_json;
    bool is_long = wanted->type == PARQUET_INT64, is_decimal = wanted->type == PARQUET_DECIMAL;
    switch (existing->type) {
    case PARQUET_STRING:
        return wanted->type == PARQUET_STRING || wanted->type == PARQUET_DATE ||
               wanted->type == PARQUET_TIMESTAMP;
    case PARQUET_DOUBLE:
        return wanted->type == PARQUET_DOUBLE || is_long || is_decimal;
    case PARQUET_DECIMAL:
        return (is_long || is_decimal) && existing->scale >= wanted->scale &&
               existing->precision - existing->scale >=
                   (is_long ? LONG_DIGITS : wanted->precision - wanted->scale);
    case PARQUET_INT64:
        return is_long || (is_decimal && !wanted->scale && wanted->precision < LONG_DIGITS);
    default:
        return existing->type == wanted->type;
    }
}

static const char *described(const struct column *column, struct arena *arena)
{
    return column->is_json ? "JSON text" : arena_printf(arena, "%s", column_type_name(column).text);
}

static bool can_take(struct arena *arena, const char *path, const struct column *existing,
                     const struct column *wanted, struct error *err)
{
    if (!slice_equal(existing->key, wanted->key))
        return fail(err, ERROR_INVALID, "column %s holds \"%.*s\", and cannot hold \"%.*s\" too", path,
                    SLICE_ARG(existing->key), SLICE_ARG(wanted->key));
    if (!type_can_take(existing, wanted))
        return fail(err, ERROR_INVALID, "column %s is %s, and cannot become %s", path,
                    described(existing, arena), described(wanted, arena));
    if (!existing->child_count)
        return true;
    const struct column **matches = match_children(arena, existing, wanted);
    for (size_t i = 0; i < wanted->child_count; i++) {
        if (!matches[i])
            continue;
        const char *name = matches[i]->name ? matches[i]->name : "*";
        if (!can_take(arena, arena_printf(arena, "%s%s%s", path, *path ? "." : "", name), matches[i],
                      &wanted->children[i], err))
            return false;
    }
    return true;
}

bool columns_can_take(const struct columns *existing, const struct columns *wanted, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    if (!existing->record != !wanted->record)
        return fail(err, ERROR_INVALID,
                    "a table cannot go between a column for each property and one, %s, for all",
                    RECORD_COLUMN);
    return can_take(&arena, "", &existing->root, &wanted->root, err);
}
