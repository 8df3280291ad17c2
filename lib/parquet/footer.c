#include "lib/parquet/footer.h"

#include "lib/parquet/thrift.h"

/* One entry of the schema's depth-first list. */
struct element {
    struct slice name;
    int64_t physical, length, repetition, children, converted, scale, precision, bits;
    int logical, unit;
    bool is_local, is_unsigned;
};

struct parse {
    struct thrift_reader in;
    struct footer *footer;
    struct arena *arena;
    uint64_t data_end;
    const struct element *next, *end;
    bool lacks_memory;
};

static void *allocate(struct parse *parse, size_t count, size_t size)
{
    void *items = parse->in.failed ? NULL : arena_try(parse->arena, count * size);
    parse->lacks_memory |= !items && !parse->in.failed;
    parse->in.failed |= !items;
    return items;
}

static void read_logical_details(struct thrift_reader *in, struct element *element)
{
    for (int id = 0; thrift_next_field(in, &id);) {
        if (element->logical == LOGICAL_DECIMAL && id == DECIMAL_SCALE)
            element->scale = thrift_int(in);
        else if (element->logical == LOGICAL_DECIMAL && id == DECIMAL_PRECISION)
            element->precision = thrift_int(in);
        else if (element->logical == LOGICAL_INTEGER && id == INTEGER_BITS)
            element->bits = thrift_int(in);
        else if (element->logical == LOGICAL_INTEGER && id == INTEGER_IS_SIGNED)
            element->is_unsigned = !thrift_bool(in);
        else if (element->logical == LOGICAL_TIMESTAMP && id == TIMESTAMP_IS_UTC)
            element->is_local = !thrift_bool(in);
        else if (element->logical == LOGICAL_TIMESTAMP && id == TIMESTAMP_UNIT)
            for (element->unit = 0; thrift_next_field(in, &element->unit);)
                thrift_skip(in);
        else
            thrift_skip(in);
    }
}

/* Older writers give only a converted type. One that is not known here becomes a logical type that is not. */
static void adopt_converted_type(struct element *element)
{
    static const int logical_types[] = {
        [CONVERTED_UTF8] = LOGICAL_STRING,
        [CONVERTED_MAP] = LOGICAL_MAP,
        [CONVERTED_MAP_KEY_VALUE] = LOGICAL_MAP,
        [CONVERTED_LIST] = LOGICAL_LIST,
        [CONVERTED_ENUM] = LOGICAL_ENUM,
        [CONVERTED_DECIMAL] = LOGICAL_DECIMAL,
        [CONVERTED_DATE] = LOGICAL_DATE,
        [CONVERTED_TIMESTAMP_MILLIS... CONVERTED_TIMESTAMP_MICROS] = LOGICAL_TIMESTAMP,
        [CONVERTED_INT8... CONVERTED_INT64] = LOGICAL_INTEGER,
        [CONVERTED_JSON] = LOGICAL_JSON,
    };
    int64_t converted = element->converted;
    bool is_known = (uint64_t)converted < COUNT_OF(logical_types) && logical_types[converted];
    element->logical = is_known ? logical_types[converted] : -1;
    element->unit = converted == CONVERTED_TIMESTAMP_MILLIS ? UNIT_MILLIS : UNIT_MICROS;
    if (element->logical == LOGICAL_INTEGER)
        element->bits = 8 << (converted - CONVERTED_INT8);
}

static struct element read_element(struct thrift_reader *in)
{
    struct element element = {.name = SLICE(""), .physical = -1, .converted = CONVERTED_NONE};
    int64_t *const numbers[] = {
        [ELEMENT_TYPE] = &element.physical,         [ELEMENT_LENGTH] = &element.length,
        [ELEMENT_REPETITION] = &element.repetition, [ELEMENT_CHILDREN] = &element.children,
        [ELEMENT_CONVERTED] = &element.converted,   [ELEMENT_SCALE] = &element.scale,
        [ELEMENT_PRECISION] = &element.precision,
    };
    for (int id = 0; thrift_next_field(in, &id);) {
        if ((size_t)id < COUNT_OF(numbers) && numbers[id])
            *numbers[id] = thrift_int(in);
        else if (id == ELEMENT_NAME)
            element.name = thrift_binary(in);
        else if (id == ELEMENT_LOGICAL)
            while (thrift_next_field(in, &element.logical))
                read_logical_details(in, &element);
        else
            thrift_skip(in);
    }
    if (element.logical == LOGICAL_NONE && element.converted != CONVERTED_NONE)
        adopt_converted_type(&element);
    return element;
}

static enum parquet_type leaf_type(const struct element *element)
{
    static const enum parquet_type plain[] = {PARQUET_BOOLEAN,   PARQUET_INT32, PARQUET_INT64,
                                              PARQUET_TIMESTAMP, PARQUET_FLOAT, PARQUET_DOUBLE,
                                              PARQUET_BINARY,    PARQUET_BINARY};
    int64_t physical = element->physical;
    bool is_integer = physical == PHYSICAL_INT32 || physical == PHYSICAL_INT64;
    switch (element->logical) {
    case LOGICAL_NONE:
    case LOGICAL_ALWAYS_NULL:
        return plain[physical];
    case LOGICAL_STRING:
    case LOGICAL_ENUM:
    case LOGICAL_JSON:
        return physical == PHYSICAL_BYTES ? PARQUET_STRING : PARQUET_UNSUPPORTED;
    case LOGICAL_DATE:
        return physical == PHYSICAL_INT32 ? PARQUET_DATE : PARQUET_UNSUPPORTED;
    case LOGICAL_INTEGER:
        if (!is_integer || element->is_unsigned)
            return PARQUET_UNSUPPORTED;
        return element->bits == 8 ? PARQUET_INT8 : element->bits == 16 ? PARQUET_INT16 : plain[physical];
    case LOGICAL_TIMESTAMP:
        if (physical != PHYSICAL_INT64 || element->unit < UNIT_MILLIS || element->unit > UNIT_NANOS)
            return PARQUET_UNSUPPORTED;
        return element->is_local ? PARQUET_LOCAL_TIMESTAMP : PARQUET_TIMESTAMP;
    case LOGICAL_DECIMAL:
        return (is_integer || physical >= PHYSICAL_BYTES) && element->precision > 0 &&
                       element->precision <= PARQUET_MAX_PRECISION && element->scale >= 0 &&
                       element->scale <= element->precision
                   ? PARQUET_DECIMAL
                   : PARQUET_UNSUPPORTED;
    default:
        return PARQUET_UNSUPPORTED;
    }
}

static bool place_leaf(struct parse *parse, const struct element *element, struct parquet_field *field,
                       const struct placement *place)
{
    static const uint8_t widths[] = {0, 4, 8, 12, 4, 8, 0, 0};
    if (element->physical < 0 || element->physical > PHYSICAL_FIXED ||
        (element->physical == PHYSICAL_FIXED && (element->length <= 0 || element->length > INT32_MAX)))
        return false;
    field->type = leaf_type(element);
    if (field->type == PARQUET_DECIMAL) {
        field->precision = (uint8_t)element->precision;
        field->scale = (uint8_t)element->scale;
    }
    parse->footer->leaves[parse->footer->leaf_count++] = (struct leaf){
        .field = field,
        .physical = (enum physical_type)element->physical,
        .width = element->physical == PHYSICAL_FIXED ? (unsigned)element->length : widths[element->physical],
        .unit = element->logical == LOGICAL_TIMESTAMP ? (enum time_unit)element->unit : UNIT_MICROS,
        .max_repetition = place->repetition,
        .max_definition = place->definition,
    };
    return true;
}

/* In the lists of older writers, the repeated field is the element itself. */
static bool is_own_element(const struct element *entry)
{
    return entry->children != 1 || slice_equal(entry->name, SLICE("array")) ||
           slice_ends_with(entry->name, SLICE("_tuple"));
}

/* Takes the next element and all under it. `place` comes with the levels of what holds it. With `is_entry`
 * those count the element's own repetition already. */
static bool place_field(struct parse *parse, struct parquet_field *field, struct placement *place,
                        bool is_entry, unsigned depth)
{
    if (parse->next == parse->end || depth > PARQUET_MAX_DEPTH)
        return false;
    const struct element *element = parse->next++, *entry = parse->next;
    char *name = allocate(parse, element->name.len + 1, 1);
    if (!name)
        return false;
    field->name = memcpy(name, element->name.ptr, element->name.len);
    bool is_bare_list = !is_entry && element->repetition == FIELD_REPEATED;
    place->field = field;
    place->first_leaf = parse->footer->leaf_count;
    place->definition += !is_entry && element->repetition != FIELD_REQUIRED;
    place->repetition += is_bare_list;
    if (!element->children) {
        bool is_sound = place_leaf(parse, element, field, place);
        field->type = is_bare_list ? PARQUET_UNSUPPORTED : field->type;
        return is_sound;
    }

    int64_t count = element->children;
    bool repeats = depth && count == 1 && entry < parse->end && entry->repetition == FIELD_REPEATED;
    bool has_entry_group = false;
    if (repeats && element->logical == LOGICAL_LIST) {
        field->type = PARQUET_LIST;
        has_entry_group = !is_own_element(entry);
    } else if (repeats && element->logical == LOGICAL_MAP && entry->children == 2) {
        field->type = PARQUET_MAP;
        has_entry_group = true;
        count = 2;
    } else {
        field->type = element->logical == LOGICAL_NONE || !depth ? PARQUET_STRUCT : PARQUET_UNSUPPORTED;
        repeats = false;
    }
    field->type = is_bare_list ? PARQUET_UNSUPPORTED : field->type;
    parse->next += has_entry_group;
    place->repetition += repeats;
    if (count < 0 || count > parse->end - parse->next)
        return false;
    struct parquet_field *children = allocate(parse, (size_t)count, sizeof *children);
    place->children = allocate(parse, (size_t)count, sizeof *place->children);
    field->children = children;
    field->child_count = (size_t)count;
    for (size_t i = 0; place->children && i < field->child_count; i++) {
        place->children[i].definition = place->definition + repeats;
        place->children[i].repetition = place->repetition;
        if (!place_field(parse, &children[i], &place->children[i], repeats && !has_entry_group, depth + 1))
            return false;
    }
    return place->children;
}

static void read_schema(struct parse *parse)
{
    struct footer *footer = parse->footer;
    size_t count = thrift_structs(&parse->in);
    struct element *elements = allocate(parse, count, sizeof *elements);
    footer->leaves = allocate(parse, count, sizeof *footer->leaves);
    if (!footer->leaves)
        return;
    for (size_t i = 0; i < count; i++)
        elements[i] = read_element(&parse->in);
    parse->next = elements;
    parse->end = elements + count;
    if (!place_field(parse, &footer->schema, &footer->root, true, 0) || parse->next != parse->end ||
        footer->schema.type != PARQUET_STRUCT)
        parse->in.failed = true;
}

static void read_statistics(struct thrift_reader *in, struct chunk *chunk)
{
    for (int id = 0; thrift_next_field(in, &id);) {
        if (id == STATISTICS_NULLS)
            chunk->nulls = thrift_int(in);
        else if (id == STATISTICS_MIN)
            chunk->min = thrift_binary(in);
        else if (id == STATISTICS_MAX)
            chunk->max = thrift_binary(in);
        else
            thrift_skip(in);
    }
}

static void read_column(struct parse *parse, const struct leaf *leaf, struct chunk *chunk)
{
    struct thrift_reader *in = &parse->in;
    uint64_t dictionary_offset = 0;
    chunk->nulls = -1;
    for (int id = 0; thrift_next_field(in, &id);) {
        if (id == COLUMN_TYPE)
            in->failed = thrift_int(in) != leaf->physical || in->failed;
        else if (id == COLUMN_CODEC)
            chunk->codec = thrift_int(in);
        else if (id == COLUMN_ENTRIES)
            chunk->entries = (uint64_t)thrift_int(in);
        else if (id == COLUMN_STORED_BYTES)
            chunk->size = (uint64_t)thrift_int(in);
        else if (id == COLUMN_DATA_OFFSET)
            chunk->offset = (uint64_t)thrift_int(in);
        else if (id == COLUMN_DICTIONARY_OFFSET)
            dictionary_offset = (uint64_t)thrift_int(in);
        else if (id == COLUMN_STATISTICS)
            read_statistics(in, chunk);
        else
            thrift_skip(in);
    }
    if (dictionary_offset && (dictionary_offset < chunk->offset || !chunk->offset))
        chunk->offset = dictionary_offset;
    if (chunk->nulls < 0 || (uint64_t)chunk->nulls > chunk->entries)
        chunk->nulls = -1;
    in->failed |= chunk->offset > parse->data_end || chunk->size > parse->data_end - chunk->offset;
}

static void read_chunks(struct parse *parse, struct row_group *group)
{
    struct thrift_reader *in = &parse->in;
    size_t count = thrift_structs(in);
    in->failed |= count != parse->footer->leaf_count;
    group->chunks = allocate(parse, count, sizeof *group->chunks);
    for (size_t i = 0; group->chunks && i < count; i++) {
        for (int id = 0; thrift_next_field(in, &id);) {
            if (id == CHUNK_METADATA)
                read_column(parse, &parse->footer->leaves[i], &group->chunks[i]);
            else
                thrift_skip(in);
        }
    }
}

static void read_groups(struct parse *parse)
{
    struct thrift_reader *in = &parse->in;
    struct footer *footer = parse->footer;
    footer->group_count = thrift_structs(in);
    footer->groups = allocate(parse, footer->group_count, sizeof *footer->groups);
    for (size_t i = 0; footer->groups && i < footer->group_count; i++) {
        struct row_group *group = &footer->groups[i];
        for (int id = 0; thrift_next_field(in, &id);) {
            if (id == GROUP_CHUNKS)
                read_chunks(parse, group);
            else if (id == GROUP_ROWS)
                group->rows = (uint64_t)thrift_int(in);
            else
                thrift_skip(in);
        }
        in->failed |= !group->chunks || group->rows > INT64_MAX - footer->rows;
        footer->rows += group->rows;
    }
}

static void read_metadata(struct parse *parse)
{
    struct footer *footer = parse->footer;
    footer->metadata_count = thrift_structs(&parse->in);
    footer->metadata = allocate(parse, footer->metadata_count, 2 * sizeof *footer->metadata);
    for (size_t i = 0; footer->metadata && i < footer->metadata_count; i++) {
        for (int id = 0; thrift_next_field(&parse->in, &id);) {
            if (id == PAIR_KEY || id == PAIR_VALUE)
                footer->metadata[2 * i + (id == PAIR_VALUE)] = thrift_binary(&parse->in);
            else
                thrift_skip(&parse->in);
        }
    }
}

bool footer_parse(struct footer *footer, struct slice bytes, uint64_t data_end, struct arena *arena,
                  struct error *err)
{
    struct parse parse = {{bytes}, footer, arena, data_end};
    int64_t rows = -1;
    *footer = (struct footer){0};
    for (int id = 0; thrift_next_field(&parse.in, &id);) {
        if (id == FILE_SCHEMA && !footer->leaves)
            read_schema(&parse);
        else if (id == FILE_ROWS)
            rows = thrift_int(&parse.in);
        else if (id == FILE_GROUPS && footer->leaves && !footer->groups)
            read_groups(&parse);
        else if (id == FILE_METADATA)
            read_metadata(&parse);
        else
            thrift_skip(&parse.in);
    }
    if (parse.lacks_memory)
        return reservation_fail(arena->reservation, err);
    if (parse.in.failed || !footer->groups)
        return fail_damaged(err, "its footer cannot be read");
    return (uint64_t)rows == footer->rows || fail_damaged(err, "its row groups do not add up to its rows");
}
