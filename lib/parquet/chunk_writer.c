#include "lib/parquet/chunk_writer.h"

#include <math.h>

#include "lib/base/digest.h"

enum { ZSTD_LEVEL = 1, FIRST_SLOTS = 16, MAX_PROBES = 256, DICTIONARY_PAGE_OVERHEAD = 32 };

/* Values that hardly repeat, such as ids, end their first page early, and so give up the dictionary early. */
enum { TRIAL_VALUES = 4096, TRIAL_REPEATS = 64 };

struct dictionary_slot {
    uint32_t hash, number; /* the index plus 1, or 0 */
};

/* A number in its PLAIN encoding. */
union plain {
    char bytes[16];
    int64_t integer;
    float single;
    double real;
    uint64_t halves[2];
};

static enum physical_type physical_type_of(const struct parquet_field *field)
{
    switch (field->type) {
    case PARQUET_BOOLEAN:
        return PHYSICAL_BOOLEAN;
    case PARQUET_INT8:
    case PARQUET_INT16:
    case PARQUET_INT32:
    case PARQUET_DATE:
        return PHYSICAL_INT32;
    case PARQUET_FLOAT:
        return PHYSICAL_FLOAT;
    case PARQUET_DOUBLE:
        return PHYSICAL_DOUBLE;
    case PARQUET_DECIMAL:
        return field->precision <= 9    ? PHYSICAL_INT32
               : field->precision <= 18 ? PHYSICAL_INT64
                                        : PHYSICAL_FIXED;
    case PARQUET_STRING:
    case PARQUET_BINARY:
        return PHYSICAL_BYTES;
    default:
        return PHYSICAL_INT64;
    }
}

void chunk_writer_init(struct chunk_writer *chunk, struct page_workspace *workspace,
                       const struct parquet_field *field, unsigned max_repetition, unsigned max_definition)
{
    static const uint8_t widths[] = {[PHYSICAL_INT32] = 4,
                                     [PHYSICAL_FLOAT] = 4,
                                     [PHYSICAL_INT64] = 8,
                                     [PHYSICAL_DOUBLE] = 8,
                                     [PHYSICAL_FIXED] = 16};
    const struct buf empty = {.reservation = workspace->page.reservation};
    enum physical_type physical = physical_type_of(field);
    *chunk = (struct chunk_writer){
        .workspace = workspace,
        .field = field,
        .physical = physical,
        .width = widths[physical],
        .max_definition = max_definition,
        .repetitions = {empty, bits_for(max_repetition)},
        .definitions = {empty, bits_for(max_definition)},
        .uses_dictionary = physical != PHYSICAL_BOOLEAN,
    };
    chunk->values = chunk->dictionary = chunk->offsets = chunk->slots = empty;
    chunk->dictionary_page = chunk->pages = empty;
}

static void drop_dictionary(struct chunk_writer *chunk)
{
    chunk->uses_dictionary = false;
    chunk->distinct = 0;
    buf_release(&chunk->dictionary);
    buf_release(&chunk->offsets);
    buf_release(&chunk->slots);
}

void chunk_writer_release(struct chunk_writer *chunk)
{
    drop_dictionary(chunk);
    buf_release(&chunk->repetitions.out);
    buf_release(&chunk->definitions.out);
    buf_release(&chunk->values);
    buf_release(&chunk->dictionary_page);
    buf_release(&chunk->pages);
}

/* Buffers are given back, or each leaf in turn could come to hold a whole row group's worth. */
void chunk_reset(struct chunk_writer *chunk)
{
    chunk_writer_release(chunk);
    chunk->uses_dictionary = chunk->physical != PHYSICAL_BOOLEAN;
    chunk->entries = chunk->nulls = chunk->nans = chunk->uncompressed_bytes = 0;
    chunk->min.value.present = chunk->max.value.present = false;
}

static inline void add_u32(struct buf *out, uint32_t value)
{
    buf_add(out, (struct slice){(const char *)&value, sizeof value});
}

static void write_page(struct chunk_writer *chunk, enum page_type type, const struct buf *page,
                       size_t entries, enum encoding encoding)
{
    struct page_workspace *workspace = chunk->workspace;
    struct buf *stored = &workspace->compressed,
               *out = type == PAGE_DATA ? &chunk->pages : &chunk->dictionary_page;
    size_t room = ZSTD_compressBound(page->len), start = out->len;
    workspace->failed |=
        page->failed || room > INT32_MAX || entries > INT32_MAX || !buf_reserve(stored, room);
    if (workspace->failed)
        return;
    size_t size = ZSTD_compressCCtx(workspace->zstd, stored->ptr, room, page->ptr, page->len, ZSTD_LEVEL);
    if ((workspace->failed = ZSTD_isError(size)))
        return;

    struct thrift_writer header = {out};
    thrift_put_i32(&header, HEADER_TYPE, type);
    thrift_put_i32(&header, HEADER_BYTES, (int32_t)page->len);
    thrift_put_i32(&header, HEADER_STORED_BYTES, (int32_t)size);
    thrift_put_i32(&header, HEADER_CRC, (int32_t)crc32_of(0, (struct slice){stored->ptr, size}));
    struct thrift_writer details =
        thrift_put_struct(&header, type == PAGE_DATA ? HEADER_DATA : HEADER_DICTIONARY);
    thrift_put_i32(&details, PAGE_ENTRIES, (int32_t)entries);
    thrift_put_i32(&details, PAGE_ENCODING, encoding);
    if (type == PAGE_DATA) {
        thrift_put_i32(&details, PAGE_DEFINITION_ENCODING, ENCODING_RLE);
        thrift_put_i32(&details, PAGE_REPETITION_ENCODING, ENCODING_RLE);
    }
    thrift_end(&details);
    thrift_end(&header);
    chunk->uncompressed_bytes += out->len - start + page->len;
    buf_add(out, (struct slice){stored->ptr, size});
    workspace->failed |= out->failed;
}

static void move_runs(struct buf *page, struct rle_encoder *runs, bool with_length)
{
    rle_finish(runs);
    if (with_length)
        add_u32(page, (uint32_t)runs->out.len);
    buf_add(page, buf_slice(&runs->out));
    page->failed |= runs->out.failed;
    runs->out.len = 0;
}

/* In its PLAIN encoding. */
static struct slice dictionary_value(const struct chunk_writer *chunk, uint32_t index)
{
    if (chunk->width)
        return (struct slice){chunk->dictionary.ptr + (size_t)index * chunk->width, chunk->width};
    const char *at = chunk->dictionary.ptr + load_u32(chunk->offsets.ptr + index * sizeof index);
    return (struct slice){at, sizeof(uint32_t) + load_u32(at)};
}

static void end_dictionary(struct chunk_writer *chunk)
{
    if (chunk->distinct)
        write_page(chunk, PAGE_DICTIONARY, &chunk->dictionary, chunk->distinct, ENCODING_PLAIN);
    drop_dictionary(chunk);
}

/* The first page with values decides whether a dictionary pays, and later ones whether it has grown too big.
 */
static void end_page(struct chunk_writer *chunk)
{
    struct page_workspace *workspace = chunk->workspace;
    struct buf *page = &workspace->page;
    page->len = 0;
    page->failed |= chunk->values.failed;
    if (chunk->repetitions.bits)
        move_runs(page, &chunk->repetitions, true);
    move_runs(page, &chunk->definitions, true);

    size_t indexes = chunk->uses_dictionary ? chunk->values.len / sizeof(uint32_t) : 0;
    unsigned bits = bits_for(chunk->distinct > 1 ? chunk->distinct - 1 : 1);
    bool is_first = chunk->entries - chunk->nulls == chunk->page_values;
    bool pays =
        chunk->dictionary.len + indexes * bits / 8 + DICTIONARY_PAGE_OVERHEAD < chunk->page_bytes * 2 / 3;
    bool is_indexed = indexes && (!is_first || pays);
    if (is_indexed) {
        buf_add_char(page, (char)bits);
        workspace->indexes.bits = bits;
        for (size_t i = 0; i < indexes; i++)
            rle_add(&workspace->indexes, load_u32(chunk->values.ptr + i * sizeof(uint32_t)));
        move_runs(page, &workspace->indexes, false);
    } else if (indexes) {
        for (size_t i = 0; i < indexes; i++)
            buf_add(page, dictionary_value(chunk, load_u32(chunk->values.ptr + i * sizeof(uint32_t))));
        drop_dictionary(chunk);
    } else {
        buf_add(page, buf_slice(&chunk->values));
    }
    write_page(chunk, PAGE_DATA, page, chunk->page_entries,
               is_indexed ? ENCODING_RLE_DICTIONARY : ENCODING_PLAIN);
    if (chunk->dictionary.len > workspace->page_bytes)
        end_dictionary(chunk);
    chunk->ends_early = false;
    chunk->values.len = chunk->page_entries = chunk->page_values = chunk->page_bytes = 0;
}

void chunk_finish(struct chunk_writer *chunk)
{
    if (chunk->page_entries)
        end_page(chunk);
    end_dictionary(chunk);
}

static inline void add_entry(struct chunk_writer *chunk, unsigned repetition, unsigned definition,
                             size_t bytes)
{
    if (!repetition &&
        (chunk->page_bytes + chunk->page_entries >= chunk->workspace->page_bytes || chunk->ends_early))
        end_page(chunk);
    if (chunk->repetitions.bits)
        rle_add(&chunk->repetitions, repetition);
    rle_add(&chunk->definitions, definition);
    chunk->entries++;
    chunk->page_entries++;
    chunk->page_bytes += bytes;
    chunk->workspace->group_bytes += bytes + 1;
}

void chunk_add_null(struct chunk_writer *chunk, unsigned repetition, unsigned definition)
{
    add_entry(chunk, repetition, definition, 0);
    chunk->nulls++;
}

static union plain plain_number(const struct chunk_writer *chunk, const struct parquet_value *value)
{
    switch (chunk->physical) {
    case PHYSICAL_FLOAT:
        return (union plain){.single = (float)value->real};
    case PHYSICAL_FIXED:
        return (union plain){
            .halves = {htobe64((uint64_t)(value->decimal >> 64)), htobe64((uint64_t)value->decimal)}};
    default:
        /* A double's bits, or the low end of a decimal. */
        return (union plain){.integer = value->integer};
    }
}

static void set_bound(const struct chunk_writer *chunk, struct chunk_bound *bound,
                      const struct parquet_value *value)
{
    bound->value = *value;
    if (chunk->physical != PHYSICAL_BYTES)
        return;
    size_t kept = value->bytes.len < sizeof bound->text ? value->bytes.len : sizeof bound->text;
    bound->value.bytes = (struct slice){bound->text, kept};
    if (kept)
        memcpy(bound->text, value->bytes.ptr, kept);
}

static void widen_bounds(struct chunk_writer *chunk, const struct parquet_value *value)
{
    if (!chunk->min.value.present || compare_values(chunk->field->type, value, &chunk->min.value) < 0)
        set_bound(chunk, &chunk->min, value);
    if (!chunk->max.value.present || compare_values(chunk->field->type, value, &chunk->max.value) > 0)
        set_bound(chunk, &chunk->max, value);
}

/* Quick and unkeyed. Chosen collisions gain nothing: after MAX_PROBES a value is stored a second time. */
static inline uint32_t hash_bytes(struct slice bytes)
{
    const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
    uint64_t hash = bytes.len, word = 0;
    if (bytes.len >= sizeof word) {
        for (size_t at = 0; at + sizeof word < bytes.len; at += sizeof word) {
            memcpy(&word, bytes.ptr + at, sizeof word);
            hash = (hash ^ word) * odd;
            hash ^= hash >> 32;
        }
        memcpy(&word, bytes.ptr + bytes.len - sizeof word, sizeof word);
    } else if (bytes.len >= sizeof(uint32_t)) {
        word = (uint64_t)load_u32(bytes.ptr) << 32 | load_u32(bytes.ptr + bytes.len - sizeof(uint32_t));
    } else {
        for (size_t at = 0; at < bytes.len; at++)
            word = word << 8 | (unsigned char)bytes.ptr[at];
    }
    hash = (hash ^ word) * odd;
    return (uint32_t)((hash ^ hash >> 32) * odd >> 32);
}

static bool grow_slots(struct chunk_writer *chunk)
{
    const struct dictionary_slot *old = (const void *)chunk->slots.ptr;
    size_t old_count = chunk->slots.len / sizeof *old, count = old_count ? 2 * old_count : FIRST_SLOTS;
    struct buf grown = {.reservation = chunk->slots.reservation};
    if (!buf_reserve(&grown, count * sizeof *old))
        return false;
    grown.len = count * sizeof *old;
    struct dictionary_slot *slots = memset(grown.ptr, 0, grown.len);
    for (size_t i = 0; i < old_count; i++) {
        for (size_t probe = 0; old[i].number && probe < MAX_PROBES; probe++) {
            struct dictionary_slot *slot = &slots[(old[i].hash + probe) & (count - 1)];
            if (!slot->number) {
                *slot = old[i];
                break;
            }
        }
    }
    buf_release(&chunk->slots);
    chunk->slots = grown;
    return true;
}

/* From here on, `width` is the chunk's. The compiler makes a version for each that is a constant. */
#define FOR_EACH_WIDTH __attribute__((always_inline)) static inline

FOR_EACH_WIDTH void add_plain(struct buf *out, struct slice bytes, unsigned width)
{
    if (!width)
        add_u32(out, (uint32_t)bytes.len);
    buf_add(out, bytes);
}

FOR_EACH_WIDTH bool is_at_index(const struct chunk_writer *chunk, uint32_t index, struct slice bytes,
                                unsigned width)
{
    return width ? memcmp(chunk->dictionary.ptr + (size_t)index * width, bytes.ptr, width) == 0
                 : slice_equal_short(slice_after(dictionary_value(chunk, index), sizeof(uint32_t)), bytes);
}

static void add_to_dictionary(struct chunk_writer *chunk, struct dictionary_slot *slot, uint32_t hash,
                              struct slice bytes)
{
    if (!chunk->width)
        add_u32(&chunk->offsets, (uint32_t)chunk->dictionary.len);
    add_plain(&chunk->dictionary, bytes, chunk->width);
    if (chunk->offsets.failed || chunk->dictionary.failed || chunk->dictionary.len > INT32_MAX) {
        chunk->workspace->failed = true;
        return;
    }
    add_u32(&chunk->values, chunk->distinct);
    *slot = (struct dictionary_slot){hash, ++chunk->distinct};
    /* So that a row group's size stands for its memory too. */
    chunk->workspace->group_bytes += 2 * sizeof *slot;
    if (chunk->distinct == TRIAL_VALUES && chunk->entries - chunk->nulls < TRIAL_VALUES + TRIAL_REPEATS)
        chunk->ends_early = true;
}

/* Returns whether the value is new. */
FOR_EACH_WIDTH bool add_index(struct chunk_writer *chunk, struct slice bytes, unsigned width)
{
    if (chunk->distinct >= chunk->slots.len / sizeof(struct dictionary_slot) / 2 && !grow_slots(chunk))
        return chunk->workspace->failed = true;
    struct dictionary_slot *slots = (void *)chunk->slots.ptr, *slot = NULL;
    size_t mask = chunk->slots.len / sizeof *slots - 1;
    uint32_t hash = hash_bytes(bytes);
    for (size_t probe = 0; probe < MAX_PROBES && (slot = &slots[(hash + probe) & mask])->number; probe++) {
        if (slot->hash == hash && is_at_index(chunk, slot->number - 1, bytes, width)) {
            add_u32(&chunk->values, slot->number - 1);
            return false;
        }
    }
    add_to_dictionary(chunk, slot, hash, bytes);
    return true;
}

FOR_EACH_WIDTH void add_value(struct chunk_writer *chunk, unsigned repetition,
                              const struct parquet_value *value, struct slice bytes, unsigned width)
{
    add_entry(chunk, repetition, chunk->max_definition, width ?: sizeof(uint32_t) + bytes.len);
    chunk->page_values++;
    bool is_new = !chunk->uses_dictionary || add_index(chunk, bytes, width);
    if (!chunk->uses_dictionary)
        add_plain(&chunk->values, bytes, width);
    if (width && (chunk->physical == PHYSICAL_FLOAT || chunk->physical == PHYSICAL_DOUBLE) &&
        isnan(value->real))
        chunk->nans++;
    else if (is_new)
        widen_bounds(chunk, value);
}

static void add_boolean(struct chunk_writer *chunk, unsigned repetition, const struct parquet_value *value)
{
    add_entry(chunk, repetition, chunk->max_definition, 0);
    size_t bit = chunk->page_values++ % 8;
    if (!bit)
        buf_add_char(&chunk->values, 0);
    if (!chunk->values.failed)
        ((unsigned char *)chunk->values.ptr)[chunk->values.len - 1] |= (unsigned)value->integer << bit;
    if (!chunk->min.value.present || value->integer < chunk->min.value.integer ||
        value->integer > chunk->max.value.integer)
        widen_bounds(chunk, value);
}

void chunk_add_value(struct chunk_writer *chunk, unsigned repetition, const struct parquet_value *value)
{
    if (chunk->physical == PHYSICAL_BYTES) {
        add_value(chunk, repetition, value, value->bytes, 0);
    } else if (chunk->width == 8) {
        add_value(chunk, repetition, value, (struct slice){(const char *)&value->integer, 8}, 8);
    } else if (chunk->physical == PHYSICAL_BOOLEAN) {
        add_boolean(chunk, repetition, value);
    } else {
        union plain number = plain_number(chunk, value);
        add_value(chunk, repetition, value, (struct slice){number.bytes, chunk->width}, chunk->width);
    }
}

static void put_bound(const struct chunk_writer *chunk, struct thrift_writer *statistics, int id,
                      struct parquet_value value)
{
    if ((chunk->physical == PHYSICAL_FLOAT || chunk->physical == PHYSICAL_DOUBLE) && value.real == 0)
        value.real = id == STATISTICS_MIN ? -0.0 : 0.0;
    union plain number = plain_number(chunk, &value);
    struct slice bytes = {number.bytes, chunk->physical == PHYSICAL_BOOLEAN ? 1 : chunk->width};
    thrift_put_binary(statistics, id, chunk->physical == PHYSICAL_BYTES ? value.bytes : bytes);
}

void chunk_put_statistics(const struct chunk_writer *chunk, struct thrift_writer *column)
{
    struct thrift_writer statistics = thrift_put_struct(column, COLUMN_STATISTICS);
    thrift_put_i64(&statistics, STATISTICS_NULLS, (int64_t)chunk->nulls);
    /* Engines disagree on where NaN sorts, so with one there are no bounds. */
    if (chunk->min.value.present && !chunk->nans &&
        (chunk->physical != PHYSICAL_BYTES ||
         (chunk->min.value.bytes.len <= MAX_BOUND_BYTES && chunk->max.value.bytes.len <= MAX_BOUND_BYTES))) {
        put_bound(chunk, &statistics, STATISTICS_MAX, chunk->max.value);
        put_bound(chunk, &statistics, STATISTICS_MIN, chunk->min.value);
    }
    if (chunk->physical == PHYSICAL_FLOAT || chunk->physical == PHYSICAL_DOUBLE)
        thrift_put_i64(&statistics, STATISTICS_NANS, (int64_t)chunk->nans);
    thrift_end(&statistics);
}
