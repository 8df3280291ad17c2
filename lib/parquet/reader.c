#include "lib/parquet/reader.h"

#include <assert.h>
#include <math.h>

#include "lib/parquet/chunk_reader.h"

enum {
    MAX_MEMORY_DEFAULT = 512 << 20,
    TAIL_BYTES = 256 << 10, /* the first read, which is all of a small file and most footers */
    FETCH_BYTES = 16 << 20, /* of a row group, held at once */
    MIN_WINDOW_BYTES = 16 << 10,
    TRAILER_BYTES = 8,
};

/* How a field of the file is read into a row. */
struct selection {
    const struct placement *place;
    struct selection *children; /* only those that are read */
    size_t child_count;
    size_t width;                     /* how many values a struct, or an entry, has in the row */
    size_t slot;                      /* which of its parent's this is; `width` of them to throw it away */
    struct chunk_reader *first, *end; /* the leaves that are read under it, or its own */
};

struct parquet_reader {
    struct budget budget;
    struct reservation reservation;
    struct arena arena, row_arena;
    struct chunk_source source;
    struct buf tail, group_bytes;
    uint64_t tail_offset;
    struct footer footer;

    struct selection root;
    struct chunk_reader *chunks, *chunks_end;
    size_t next_group;
    uint64_t rows_left;
    struct parquet_value row;
};

/* The reservation's own words are about requests. */
static bool fail_reading(const struct parquet_reader *reader, struct error *err)
{
    if (err->kind == ERROR_BUSY || err->kind == ERROR_TOO_LARGE)
        if (reader->reservation.could_never_fit)
            error_set(err, ERROR_TOO_LARGE, "the Parquet file is damaged, or takes more than %zu MiB to read",
                      reader->budget.limit >> 20);
    return false;
}

static bool fetch_tail(struct parquet_reader *reader, uint64_t bytes, struct error *err)
{
    const struct parquet_source *file = &reader->source.file;
    reader->tail_offset = file->size > bytes ? file->size - bytes : 0;
    reader->tail.len = 0;
    return source_fetch(file, reader->tail_offset, file->size - reader->tail_offset, &reader->tail, err);
}

static bool read_footer(struct parquet_reader *reader, struct error *err)
{
    uint64_t size = reader->source.file.size;
    if (size < PARQUET_MAGIC.len + TRAILER_BYTES)
        return fail_damaged(err, "it is too short to be one");
    if (!fetch_tail(reader, TAIL_BYTES, err))
        return false;
    if (slice_ends_with(buf_slice(&reader->tail), SLICE("PARE")))
        return fail(err, ERROR_UNSUPPORTED, "encrypted Parquet files are not supported");
    if (!slice_ends_with(buf_slice(&reader->tail), PARQUET_MAGIC))
        return fail_damaged(err, "it does not end with PAR1, so it was cut short or is no Parquet file");
    uint64_t length = load_u32(reader->tail.ptr + reader->tail.len - TRAILER_BYTES);
    if (length > size - PARQUET_MAGIC.len - TRAILER_BYTES)
        return fail_damaged(err, "its footer is longer than the file");
    if (length + TRAILER_BYTES > reader->tail.len && !fetch_tail(reader, length + TRAILER_BYTES, err))
        return false;
    struct slice bytes = {reader->tail.ptr + reader->tail.len - TRAILER_BYTES - length, length};
    return footer_parse(&reader->footer, bytes, size - TRAILER_BYTES - length, &reader->arena, err);
}

struct parquet_reader *parquet_reader_open(struct parquet_source source, struct error *err)
{
    struct parquet_reader *reader = must_alloc(sizeof *reader);
    reader->budget.limit = source.max_memory ? source.max_memory : MAX_MEMORY_DEFAULT;
    reader->reservation.budget = &reader->budget;
    reader->arena.reservation = reader->row_arena.reservation = &reader->reservation;
    reader->tail.reservation = reader->group_bytes.reservation = &reader->reservation;
    reader->source = (struct chunk_source){source, &reader->reservation, must_have(ZSTD_createDCtx())};
    if (!read_footer(reader, err)) {
        fail_reading(reader, err);
        parquet_reader_release(&reader);
    }
    return reader;
}

void parquet_reader_release(struct parquet_reader **reader)
{
    struct parquet_reader *own = *reader;
    if (!own)
        return;
    for (struct chunk_reader *chunk = own->chunks; chunk != own->chunks_end; chunk++)
        chunk_reader_release(chunk);
    ZSTD_freeDCtx(own->source.zstd);
    buf_release(&own->tail);
    buf_release(&own->group_bytes);
    arena_release(&own->row_arena);
    arena_release(&own->arena);
    free(own);
    *reader = NULL;
}

const struct parquet_field *parquet_reader_schema(const struct parquet_reader *reader)
{
    return &reader->footer.schema;
}

uint64_t parquet_reader_rows(const struct parquet_reader *reader)
{
    return reader->footer.rows;
}

struct slice parquet_reader_metadata(const struct parquet_reader *reader, const char *key)
{
    for (size_t i = 0; i < reader->footer.metadata_count; i++)
        if (slice_equal(reader->footer.metadata[2 * i], slice_of(key)))
            return reader->footer.metadata[2 * i + 1];
    return (struct slice){0};
}

static bool read_bound(const struct leaf *leaf, struct slice bytes, struct parquet_value *value)
{
    /* INT96 has no order that writers agree on. */
    return bytes.ptr && leaf->physical != PHYSICAL_INT96 && leaf_decode(leaf, bytes, value) &&
           !((leaf->physical == PHYSICAL_FLOAT || leaf->physical == PHYSICAL_DOUBLE) && isnan(value->real));
}

struct parquet_statistics parquet_reader_statistics(const struct parquet_reader *reader,
                                                    const struct parquet_field *field)
{
    const struct footer *footer = &reader->footer;
    size_t index = 0;
    while (index < footer->leaf_count && footer->leaves[index].field != field)
        index++;
    assert(index < footer->leaf_count);
    struct parquet_statistics all = {0};
    bool is_bounded = field->type != PARQUET_UNSUPPORTED;
    for (size_t i = 0; i < footer->group_count; i++) {
        const struct chunk *chunk = &footer->groups[i].chunks[index];
        struct parquet_value min, max;
        if (all.nulls < 0 || chunk->nulls < 0 || __builtin_add_overflow(all.nulls, chunk->nulls, &all.nulls))
            all.nulls = -1;
        if ((uint64_t)chunk->nulls == chunk->entries)
            continue;
        is_bounded = is_bounded && read_bound(&footer->leaves[index], chunk->min, &min) &&
                     read_bound(&footer->leaves[index], chunk->max, &max);
        if (is_bounded && (!all.min.present || compare_values(field->type, &min, &all.min) < 0))
            all.min = min;
        if (is_bounded && (!all.max.present || compare_values(field->type, &max, &all.max) > 0))
            all.max = max;
    }
    return is_bounded ? all : (struct parquet_statistics){all.nulls};
}

static bool can_read_as(const struct parquet_field *stored, const struct parquet_field *wanted)
{
    switch (stored->type) {
    case PARQUET_UNSUPPORTED:
        return false;
    case PARQUET_INT8:
    case PARQUET_INT16:
    case PARQUET_INT32:
        return wanted->type >= stored->type && wanted->type <= PARQUET_INT64;
    case PARQUET_TIMESTAMP: /* INT96 does not say which it is */
    case PARQUET_LOCAL_TIMESTAMP:
        return wanted->type == PARQUET_TIMESTAMP || wanted->type == PARQUET_LOCAL_TIMESTAMP;
    case PARQUET_FLOAT:
        return wanted->type == PARQUET_FLOAT || wanted->type == PARQUET_DOUBLE;
    case PARQUET_DECIMAL:
        return wanted->type == PARQUET_DECIMAL && wanted->scale == stored->scale &&
               wanted->precision >= stored->precision;
    case PARQUET_STRING:
    case PARQUET_BINARY:
        return wanted->type == PARQUET_STRING || wanted->type == PARQUET_BINARY;
    default:
        return wanted->type == stored->type;
    }
}

/* Which child of `stored` is wanted->children[index], or its number of children if none. */
static size_t find_child(const struct parquet_field *stored, const struct parquet_field *wanted, size_t index)
{
    const char *name = wanted->children[index].name;
    if (stored->type != PARQUET_STRUCT ||
        (index < stored->child_count && strcmp(stored->children[index].name, name) == 0))
        return index;
    size_t found = stored->child_count;
    for (size_t i = 0; i < stored->child_count; i++) {
        if (strcmp(stored->children[i].name, name) == 0)
            return i;
        if (slice_equal_nocase(slice_of(stored->children[i].name), slice_of(name)))
            found = i;
    }
    return found;
}

/* With no `wanted`, reads as little as will tell whether the field's parent is null. */
static bool select_field(struct parquet_reader *reader, struct selection *selection,
                         const struct parquet_field *wanted, struct error *err)
{
    const struct placement *place = selection->place;
    const struct parquet_field *stored = place->field;
    if (stored->type == PARQUET_UNSUPPORTED)
        return fail(err, ERROR_UNSUPPORTED, "its Parquet type is not supported");
    if (wanted && !can_read_as(stored, wanted))
        return fail(err, ERROR_UNSUPPORTED, "it has another type in this file than in the table");
    selection->first = reader->chunks_end;
    if (!place->children) {
        if (reader->chunks_end == reader->chunks + reader->footer.leaf_count)
            return fail(err, ERROR_UNSUPPORTED, "its name differs from another only in case");
        *reader->chunks_end++ =
            (struct chunk_reader){&reader->source, &reader->footer.leaves[place->first_leaf]};
        selection->end = reader->chunks_end;
        return true;
    }
    selection->width = wanted ? wanted->child_count : 0;
    selection->children = arena_try(&reader->arena, (selection->width + 1) * sizeof *selection->children);
    if (!selection->children)
        return reservation_fail(&reader->reservation, err);
    for (size_t i = 0; i < selection->width; i++) {
        size_t found = find_child(stored, wanted, i);
        if (found >= stored->child_count)
            continue;
        struct selection *child = &selection->children[selection->child_count++];
        *child = (struct selection){&place->children[found], .slot = i};
        if (!select_field(reader, child, &wanted->children[i], err))
            return stored->type == PARQUET_STRUCT && fail_within(err, "column %s", wanted->children[i].name);
    }
    if (!selection->child_count && selection != &reader->root) {
        selection->children[selection->child_count++] =
            (struct selection){place->children, .slot = selection->width};
        if (!select_field(reader, selection->children, NULL, err))
            return false;
    }
    selection->end = reader->chunks_end;
    return true;
}

bool parquet_reader_select(struct parquet_reader *reader, const struct parquet_field *wanted,
                           struct error *err)
{
    assert(!reader->chunks);
    reader->chunks = arena_try(&reader->arena, reader->footer.leaf_count * sizeof *reader->chunks);
    reader->chunks_end = reader->chunks;
    reader->root.place = &reader->footer.root;
    return (reader->chunks ? select_field(reader, &reader->root, wanted, err)
                           : reservation_fail(&reader->reservation, err)) ||
           fail_reading(reader, err);
}

static bool fail_in_column(const struct chunk_reader *chunk, struct error *err)
{
    return fail_within(err, "column %s", chunk->leaf->field->name);
}

static const struct chunk *chunk_of(const struct parquet_reader *reader, const struct row_group *group,
                                    const struct chunk_reader *chunk)
{
    return &group->chunks[chunk->leaf - reader->footer.leaves];
}

/* Each fetch may be a request to a store. So chunks that lie close together come in one, and otherwise each
 * has an equal share of the same memory. */
static bool open_group(struct parquet_reader *reader, const struct row_group *group, struct error *err)
{
    uint64_t start = UINT64_MAX, end = 0;
    for (struct chunk_reader *chunk = reader->chunks; chunk < reader->chunks_end; chunk++) {
        const struct chunk *stored = chunk_of(reader, group, chunk);
        start = stored->offset < start ? stored->offset : start;
        end = stored->offset + stored->size > end ? stored->offset + stored->size : end;
        chunk_reader_release(chunk);
    }
    size_t fetch_bytes = reader->budget.limit / 4 < FETCH_BYTES ? reader->budget.limit / 4 : FETCH_BYTES;
    const char *fetched = NULL;
    buf_release(&reader->group_bytes);
    if (start > end)
        return true;
    if (start >= reader->tail_offset) {
        fetched = reader->tail.ptr + (start - reader->tail_offset);
    } else if (end - start <= fetch_bytes) {
        if (!source_fetch(&reader->source.file, start, end - start, &reader->group_bytes, err))
            return false;
        fetched = reader->group_bytes.ptr;
    }
    size_t share = fetch_bytes / (size_t)(reader->chunks_end - reader->chunks);
    reader->source.window_bytes = share > MIN_WINDOW_BYTES ? share : MIN_WINDOW_BYTES;
    for (struct chunk_reader *chunk = reader->chunks; chunk < reader->chunks_end; chunk++) {
        const struct chunk *stored = chunk_of(reader, group, chunk);
        struct slice bytes =
            fetched ? (struct slice){fetched + (stored->offset - start), stored->size} : SLICE("");
        if (!chunk_open(chunk, stored, bytes, err))
            return fail_in_column(chunk, err);
    }
    return true;
}

/* Takes one entry from each leaf of a value, a null or an empty list. All must tell the same story. */
static bool take_entries(struct parquet_reader *reader, const struct selection *selection,
                         unsigned repetition, struct parquet_value *value, struct error *err)
{
    uint32_t definition = selection->first->definition;
    for (struct chunk_reader *chunk = selection->first; chunk < selection->end; chunk++) {
        if (!chunk->has_entry || chunk->repetition != repetition || chunk->definition != definition)
            return fail_damaged(err, "its columns do not line up") || fail_in_column(chunk, err);
        if (!chunk_take(chunk, value, &reader->row_arena, err))
            return fail_in_column(chunk, err);
    }
    return true;
}

static bool read_field(struct parquet_reader *reader, const struct selection *selection, unsigned repetition,
                       unsigned min_definition, struct parquet_value *value, struct error *err);

static bool read_children(struct parquet_reader *reader, const struct selection *selection,
                          unsigned repetition, struct parquet_value *items, struct error *err)
{
    unsigned definition = selection->place->definition + (selection->place->field->type != PARQUET_STRUCT);
    for (size_t i = 0; i < selection->child_count; i++) {
        const struct selection *child = &selection->children[i];
        struct parquet_value unwanted = {0};
        if (!read_field(reader, child, repetition, definition,
                        child->slot < selection->width ? &items[child->slot] : &unwanted, err))
            return false;
    }
    return true;
}

static bool read_struct(struct parquet_reader *reader, const struct selection *selection, unsigned repetition,
                        struct parquet_value *value, struct error *err)
{
    *value = (struct parquet_value){.count = selection->width, .present = true};
    value->items = arena_try(&reader->row_arena, selection->width * sizeof *value->items);
    return value->items ? read_children(reader, selection, repetition, value->items, err)
                        : reservation_fail(&reader->reservation, err);
}

static bool read_entries(struct parquet_reader *reader, const struct selection *selection,
                         unsigned repetition, struct parquet_value *value, struct error *err)
{
    /* Entries that are thrown away are charged too, or a few bytes could describe a list with no end. */
    size_t entry_bytes = (selection->width ? selection->width : 1) * sizeof *value->items, room = 0;
    do {
        if (value->count == room) {
            room = room ? 2 * room : 4;
            struct parquet_value *items = arena_try(&reader->row_arena, room * entry_bytes);
            if (!items)
                return reservation_fail(&reader->reservation, err);
            value->items = value->count ? memcpy(items, value->items, value->count * entry_bytes) : items;
        }
        if (!read_children(reader, selection, repetition, value->items + value->count++ * selection->width,
                           err))
            return false;
        repetition = selection->place->repetition;
    } while (selection->first->repetition == repetition);
    return true;
}

static bool read_field(struct parquet_reader *reader, const struct selection *selection, unsigned repetition,
                       unsigned min_definition, struct parquet_value *value, struct error *err)
{
    const struct placement *place = selection->place;
    uint32_t definition = selection->first->definition;
    if (definition < min_definition)
        return fail_damaged(err, "its columns do not line up") || fail_in_column(selection->first, err);
    if (!place->children || definition < place->definition)
        return take_entries(reader, selection, repetition, value, err);
    if (place->field->type == PARQUET_STRUCT)
        return read_struct(reader, selection, repetition, value, err);
    value->present = true;
    return definition == place->definition ? take_entries(reader, selection, repetition, value, err)
                                           : read_entries(reader, selection, repetition, value, err);
}

bool parquet_read_row(struct parquet_reader *reader, struct parquet_value **row, struct error *err)
{
    *row = NULL;
    arena_release(&reader->row_arena);
    if (!reader->chunks && !parquet_reader_select(reader, &reader->footer.schema, err))
        return false;
    while (!reader->rows_left) {
        for (const struct chunk_reader *chunk = reader->chunks; chunk < reader->chunks_end; chunk++)
            if (chunk->has_entry)
                return fail_damaged(err, "it has more values than rows") || fail_in_column(chunk, err);
        if (reader->next_group == reader->footer.group_count)
            return true;
        const struct row_group *group = &reader->footer.groups[reader->next_group++];
        reader->rows_left = group->rows;
        if (!open_group(reader, group, err))
            return fail_reading(reader, err);
    }
    reader->rows_left--;
    if (!read_struct(reader, &reader->root, 0, &reader->row, err))
        return fail_reading(reader, err);
    *row = &reader->row;
    return true;
}
