/* libavro holds the types and writes the bytes. It drops defaults and logical types, so the schema's own
 * text is walked beside it: each type's part of that text is its "declaration". */
#include "lib/sink/kafka/avro.h"

#include <avro.h>
#include <ctype.h>
#include <math.h>
#include <openssl/bn.h>

#include "lib/base/buf.h"
#include "lib/base/clock.h"
#include "lib/base/map.h"
#include "lib/base/thread.h"
#include "lib/record/node.h"
#include "lib/record/reader.h"
#include "lib/schema/shape.h"

struct avro_scalar {
    const struct node *json;
    const struct node *declaration; /* the type as the schema's text gives it */
    bool is_default;                /* a schema spells a decimal's default as bytes */
    struct buf *scratch;
};

enum {
    MAX_DEPTH = 256,
    /* Nested unions of records could otherwise try their branches for ever. */
    STEPS_A_NODE = 1000,
};

struct avro_codec {
    struct arena arena;
    const struct node *declaration;
    avro_schema_t schema;
    avro_value_iface_t *class;
    struct map named; /* from the address of a record or fixed type to its declaration */
};

struct avro_encoder {
    const struct avro_codec *codec;
    avro_value_t value;
    avro_writer_t writer;
    struct buf scratch;
    size_t steps_left;

    struct buf pointer;
    const char *message;
    unsigned misfit_depth;
};

/* A value and the way to it, from which a pointer is made only after a misfit. */
struct spot {
    const struct spot *parent;
    const struct node *json;
    struct slice key; /* with no pointer, this is item number `index` */
    size_t index;
    unsigned depth;
    bool is_default;
};

/* The records that hold a type directly, with no union, array or map between. */
struct holder {
    const struct holder *outer;
    avro_schema_t record;
};

/* libavro keeps one error message for all threads. Encoding makes no call that would set it. */
static pthread_mutex_t error_mutex = PTHREAD_MUTEX_INITIALIZER;

static bool index_types(struct avro_codec *codec, avro_schema_t schema, const struct node *declaration,
                        const struct holder *holder, struct error *err)
{
    if (is_avro_record(schema) || is_avro_fixed(schema)) {
        avro_schema_t *key = arena_alloc(&codec->arena, sizeof *key);
        *key = schema;
        map_put(&codec->named, ADDRESS_KEY(*key), (void *)declaration);
    }
    for (; is_avro_link(schema) && holder; holder = holder->outer)
        if (holder->record == avro_schema_link_target(schema))
            return fail(err, ERROR_CONFIG, "the Avro record %s holds itself",
                        avro_schema_name(holder->record));
    if (is_avro_array(schema))
        return index_types(codec, avro_schema_array_items(schema), node_member(declaration, SLICE("items")),
                           NULL, err);
    if (is_avro_map(schema))
        return index_types(codec, avro_schema_map_values(schema), node_member(declaration, SLICE("values")),
                           NULL, err);
    int index = 0;
    if (is_avro_union(schema)) {
        NODE_EACH_CHILD (branch, declaration)
            if (!index_types(codec, avro_schema_union_branch(schema, index++), branch, NULL, err))
                return false;
    } else if (is_avro_record(schema)) {
        const struct node *fields = node_member(declaration, SLICE("fields"));
        NODE_EACH_CHILD (field, fields)
            if (!index_types(codec, avro_schema_record_field_get_by_index(schema, index++),
                             node_member(field, SLICE("type")), &(struct holder){holder, schema}, err))
                return false;
    }
    return true;
}

static bool compile(struct avro_codec *codec, struct slice text, struct error *err)
{
    if (!(codec->declaration = node_parse(&codec->arena, text, MAX_DEPTH, err)))
        return fail_within(err, "the Avro schema");
    LOCKED(&error_mutex);
    avro_schema_t schema;
    if (avro_schema_from_json_length(text.ptr, text.len, &schema))
        return fail(err, ERROR_CONFIG, "the Avro schema: %s", avro_strerror());
    codec->schema = schema;
    if (!index_types(codec, schema, codec->declaration, NULL, err))
        return false;
    codec->class = avro_generic_class_from_schema(schema);
    return codec->class || fail(err, ERROR_CONFIG, "the Avro schema: %s", avro_strerror());
}

struct avro_codec *avro_codec_new(struct slice schema, struct error *err)
{
    struct avro_codec *codec = must_alloc(sizeof *codec);
    if (compile(codec, schema, err))
        return codec;
    err->kind = ERROR_CONFIG;
    avro_codec_free(codec);
    return NULL;
}

void avro_codec_free(struct avro_codec *codec)
{
    if (!codec)
        return;
    if (codec->class)
        avro_value_iface_decref(codec->class);
    if (codec->schema)
        avro_schema_decref(codec->schema);
    map_release(&codec->named);
    arena_release(&codec->arena);
    free(codec);
}

enum { MAX_DIGITS = 1000 };

#define NO_MEMORY "is too large to convert to Avro"

static bool is_logical(const struct node *declaration, const char *name)
{
    const struct node *type = node_member(declaration, SLICE("logicalType"));
    return type && type->type == NODE_STRING && slice_equal(node_text(type), slice_of(name));
}

static int64_t attribute(const struct node *declaration, struct slice name)
{
    const struct node *member = node_member(declaration, name);
    int64_t number;
    bool usable = member && member->type == NODE_NUMBER && slice_to_int(node_text(member), &number);
    return usable && number > 0 && number <= INT32_MAX ? number : 0;
}

/* Writes number * 10^scale in plain digits, with its sign. False unless that is a whole number. */
static bool scale_exactly(struct slice number, int64_t scale, struct buf *out)
{
    bool negative = slice_starts_with(number, SLICE("-")), in_fraction = false, has_digit = false;
    buf_add_text(out, negative ? "-" : "");
    size_t start = out->len, i = negative;
    for (;
         i < number.len && (isdigit((unsigned char)number.ptr[i]) || (number.ptr[i] == '.' && !in_fraction));
         i++) {
        if (number.ptr[i] == '.') {
            in_fraction = true;
            continue;
        }
        has_digit = true;
        scale -= in_fraction;
        if (out->len > start || number.ptr[i] != '0')
            buf_add_char(out, number.ptr[i]);
    }
    int64_t exponent = 0;
    if (i < number.len) {
        struct slice rest = slice_after(number, i + 1);
        if (tolower((unsigned char)number.ptr[i]) != 'e' ||
            !slice_to_int(slice_after(rest, slice_starts_with(rest, SLICE("+"))), &exponent))
            return false;
    }
    if (out->len == start) {
        buf_add_char(out, '0');
        return has_digit;
    }
    if (__builtin_add_overflow(scale, exponent, &scale) || scale > MAX_DIGITS)
        return false;
    for (; scale < 0 && out->ptr[out->len - 1] == '0'; scale++)
        out->len--;
    for (; scale > 0; scale--)
        buf_add_char(out, '0');
    return scale == 0 && out->len <= MAX_DIGITS && !out->failed;
}

/* Only Avro's timestamps are instants. Its other times are what a clock on the wall said. */
static const char *read_time(const struct avro_scalar *scalar, int64_t *out)
{
    static const struct {
        const char *name, *prefix;
        int64_t unit_us;
        const char *misfit;
    } kinds[] = {
        {"date", "", DAY_MS * 1000, "must be a date, such as 2026-03-01"},
        {"time-millis", "1970-01-01T", 1000, "must be a time of day, such as 08:15:00"},
        {"time-micros", "1970-01-01T", 1, "must be a time of day, such as 08:15:00"},
        {"timestamp-millis", "", 1000, "must be a time, such as 2026-03-01T08:15:00Z"},
        {"timestamp-micros", "", 1, "must be a time, such as 2026-03-01T08:15:00Z"},
        {"local-timestamp-millis", "", 1000, "must be a time, such as 2026-03-01T08:15:00"},
        {"local-timestamp-micros", "", 1, "must be a time, such as 2026-03-01T08:15:00"},
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (!is_logical(scalar->declaration, kinds[i].name))
            continue;
        buf_add_text(scalar->scratch, kinds[i].prefix);
        buf_add(scalar->scratch, node_text(scalar->json));
        int64_t ms;
        struct slice text = buf_slice(scalar->scratch);
        /* Once the text is known to be valid, this is all of it before any offset. */
        struct slice local = {text.ptr, strlen("2026-03-01")};
        while (local.len < text.len && !strchr("Zz+-", text.ptr[local.len]))
            local.len++;
        bool is_instant = slice_starts_with(slice_of(kinds[i].name), SLICE("timestamp"));
        if (!time_parse(text, &ms) || (!is_instant && !time_parse(local, &ms)) ||
            (*kinds[i].prefix && ms >= DAY_MS) || (kinds[i].unit_us > 1000 && ms % DAY_MS))
            return kinds[i].misfit;
        *out = ms * 1000 / kinds[i].unit_us;
        /* time_parse() stops at milliseconds, so the next three digits of the fraction are read here. */
        struct slice whole;
        slice_split(&text, '.', &whole);
        struct slice fraction = slice_take_while(&text, isdigit);
        for (size_t at = 3, scale = 100; kinds[i].unit_us == 1 && at < fraction.len && scale;
             at++, scale /= 10)
            *out += (fraction.ptr[at] - '0') * (int64_t)scale;
        return NULL;
    }
    return "must be an integer in Avro";
}

static const char *set_integer(avro_value_t *value, const struct avro_scalar *scalar)
{
    bool is_long = avro_value_get_type(value) == AVRO_INT64;
    const char *misfit = is_long ? "must be an integer that fits Avro's long (64 bits)"
                                 : "must be an integer that fits Avro's int (32 bits)";
    int64_t number = 0;
    if (scalar->json->type == NODE_STRING) {
        const char *not_a_time = read_time(scalar, &number);
        if (not_a_time)
            return not_a_time;
    } else if (scalar->json->type != NODE_NUMBER ||
               !scale_exactly(node_text(scalar->json), 0, scalar->scratch) ||
               !slice_to_int(buf_slice(scalar->scratch), &number)) {
        return misfit;
    }
    if (!is_long && number != (int32_t)number)
        return misfit;
    return (is_long ? avro_value_set_long(value, number) : avro_value_set_int(value, (int32_t)number))
               ? misfit
               : NULL;
}

static const char *set_real(avro_value_t *value, const struct avro_scalar *scalar)
{
    if (scalar->json->type != NODE_NUMBER)
        return "must be a number in Avro";
    buf_add(scalar->scratch, node_text(scalar->json));
    if (avro_value_get_type(value) == AVRO_FLOAT) {
        float number = strtof(buf_text(scalar->scratch), NULL);
        return isinf(number) || avro_value_set_float(value, number) ? "is too large for Avro's float" : NULL;
    }
    double number = strtod(buf_text(scalar->scratch), NULL);
    return isinf(number) || avro_value_set_double(value, number) ? "is too large for Avro's double" : NULL;
}

static void bignum_release(BIGNUM **number)
{
    BN_free(*number);
}

/* The unscaled number in two's complement, in `size` bytes or, for 0, as few as it needs. */
static const char *read_decimal(const struct avro_scalar *scalar, size_t size)
{
    struct buf *out = scalar->scratch;
    if ((scalar->json->type != NODE_NUMBER && scalar->json->type != NODE_STRING) ||
        !scale_exactly(node_text(scalar->json), attribute(scalar->declaration, SLICE("scale")), out) ||
        out->failed)
        return "must be a number with no more decimal places than the Avro decimal's scale";
    SCOPED(bignum_release) BIGNUM *number = NULL;
    int digits = BN_dec2bn(&number, buf_text(out)) - (out->ptr[0] == '-');
    if (!number)
        return NO_MEMORY;
    /* A negative number is the complement of one less than its magnitude. */
    bool negative = BN_is_negative(number);
    BN_set_negative(number, false);
    BN_sub_word(number, negative);
    size_t needed = (size_t)BN_num_bits(number) / 8 + 1;
    if (digits > attribute(scalar->declaration, SLICE("precision")) || (size && needed > size))
        return "has more digits than the Avro decimal's precision";
    size = size ? size : needed;
    if (!buf_reserve(out, size))
        return NO_MEMORY;
    out->len = (size_t)BN_bn2binpad(number, (unsigned char *)out->ptr, (int)size);
    for (size_t i = 0; negative && i < out->len; i++)
        out->ptr[i] = (char)~out->ptr[i];
    return NULL;
}

/* As in Avro's own JSON, each character from U+0000 to U+00FF stands for one byte. */
static const char *read_bytes(const struct avro_scalar *scalar)
{
    if (scalar->json->type != NODE_STRING)
        return "must be a string, for Avro's bytes";
    const unsigned char *text = (const unsigned char *)scalar->json->text;
    for (size_t i = 0; i < scalar->json->length; i++) {
        unsigned code = text[i];
        if (code > 0xC3)
            return "must hold only characters up to U+00FF, for Avro's bytes";
        buf_add_char(scalar->scratch, (char)(code < 0x80 ? code : code << 6 | (text[++i] & 0x3F)));
    }
    return scalar->scratch->failed ? NO_MEMORY : NULL;
}

static const char *set_bytes(avro_value_t *value, const struct avro_scalar *scalar)
{
    bool is_fixed = avro_value_get_type(value) == AVRO_FIXED;
    size_t size = is_fixed ? (size_t)avro_schema_fixed_size(avro_value_get_schema(value)) : 0;
    bool is_decimal = is_logical(scalar->declaration, "decimal") &&
                      !(scalar->is_default && scalar->json->type == NODE_STRING);
    const char *misfit = is_decimal ? read_decimal(scalar, size) : read_bytes(scalar);
    if (misfit)
        return misfit;
    struct slice bytes = buf_slice(scalar->scratch);
    if (is_fixed && bytes.len != size)
        return "must have the length of the Avro fixed type";
    void *data = (void *)bytes.ptr;
    return (is_fixed ? avro_value_set_fixed(value, data, size) : avro_value_set_bytes(value, data, bytes.len))
               ? NO_MEMORY
               : NULL;
}

static const char *set_string(avro_value_t *value, const struct avro_scalar *scalar)
{
    if (scalar->json->type != NODE_STRING)
        return "must be a string in Avro";
    /* libavro counts a final NUL. */
    buf_add(scalar->scratch, node_text(scalar->json));
    buf_add_char(scalar->scratch, '\0');
    return scalar->scratch->failed ||
                   avro_value_set_string_len(value, scalar->scratch->ptr, scalar->scratch->len)
               ? NO_MEMORY
               : NULL;
}

static const char *set_symbol(avro_value_t *value, const struct avro_scalar *scalar)
{
    avro_schema_t schema = avro_value_get_schema(value);
    int count = scalar->json->type == NODE_STRING ? avro_schema_enum_number_of_symbols(schema) : 0;
    for (int i = 0; i < count; i++)
        if (slice_equal(slice_of(avro_schema_enum_get(schema, i)), node_text(scalar->json)))
            return avro_value_set_enum(value, i) ? NO_MEMORY : NULL;
    return "must be one of the Avro enum's symbols";
}

/* Sets a value that is no record, array, map or union. Returns NULL, or else why it does not fit. */
static const char *avro_scalar_set(avro_value_t *value, const struct avro_scalar *scalar)
{
    scalar->scratch->len = 0;
    switch (avro_value_get_type(value)) {
    case AVRO_BOOLEAN:
        return scalar->json->type != NODE_BOOLEAN || avro_value_set_boolean(value, node_is_true(scalar->json))
                   ? "must be true or false in Avro"
                   : NULL;
    case AVRO_INT32:
    case AVRO_INT64:
        return set_integer(value, scalar);
    case AVRO_FLOAT:
    case AVRO_DOUBLE:
        return set_real(value, scalar);
    case AVRO_BYTES:
    case AVRO_FIXED:
        return set_bytes(value, scalar);
    case AVRO_STRING:
        return set_string(value, scalar);
    case AVRO_ENUM:
        return set_symbol(value, scalar);
    default:
        return scalar->json->type == NODE_NULL ? NULL : "must be null in Avro";
    }
}

static void write_pointer(struct buf *out, const struct spot *spot)
{
    if (!spot->parent)
        return;
    write_pointer(out, spot->parent);
    if (spot->key.ptr)
        pointer_add_key(out, spot->key);
    else
        buf_printf(out, "/%zu", spot->index);
}

/* Among a union's branches, the one that came closest is reported. Returns false. */
static bool misfit_at(struct avro_encoder *encoder, const struct spot *spot, const char *message)
{
    if (!encoder->message || spot->depth > encoder->misfit_depth) {
        encoder->message = message;
        encoder->misfit_depth = spot->depth;
        encoder->pointer.len = 0;
        write_pointer(&encoder->pointer, spot);
    }
    return false;
}

static struct spot spot_within(const struct spot *parent, const struct node *json, struct slice key,
                               size_t index)
{
    return (struct spot){parent, json, key, index, parent->depth + 1, parent->is_default};
}

static bool fill(struct avro_encoder *encoder, avro_value_t *value, const struct node *declaration,
                 const struct spot *spot);

static bool takes_null(avro_schema_t schema)
{
    for (size_t i = 0; is_avro_union(schema) && i < avro_schema_union_size(schema); i++)
        if (takes_null(avro_schema_union_branch(schema, (int)i)))
            return true;
    return is_avro_null(schema);
}

static bool fill_record(struct avro_encoder *encoder, avro_value_t *value, const struct node *declaration,
                        const struct spot *spot)
{
    static const struct node null = {.text = "null", .length = 4, .span = 1, .type = NODE_NULL};
    if (spot->json->type != NODE_OBJECT)
        return misfit_at(encoder, spot, "must be an object, for an Avro record");
    const struct node *fields = node_member(declaration, SLICE("fields"));
    size_t index = 0, used = 0;
    NODE_EACH_CHILD (field, fields) {
        struct slice name = node_text(node_member(field, SLICE("name")));
        struct spot inner = spot_within(spot, node_member(spot->json, name), name, 0);
        avro_value_t child;
        if (avro_value_get_by_index(value, index++, &child, NULL))
            return misfit_at(encoder, &inner, "cannot be converted to Avro");
        used += inner.json != NULL;
        if (!inner.json) {
            inner.is_default = true;
            inner.json = node_member(field, SLICE("default"));
        }
        if (!inner.json && !takes_null(avro_value_get_schema(&child)))
            return misfit_at(encoder, &inner, "is required by the Avro schema");
        inner.json = inner.json ? inner.json : &null;
        if (!fill(encoder, &child, node_member(field, SLICE("type")), &inner))
            return false;
    }
    if (used == spot->json->length)
        return true;
    NODE_EACH_CHILD (member, spot->json) {
        struct spot inner = spot_within(spot, member, node_key(member), 0);
        bool is_declared = false;
        NODE_EACH_CHILD (field, fields)
            is_declared = is_declared || slice_equal(node_text(node_member(field, SLICE("name"))), inner.key);
        if (!is_declared)
            return misfit_at(encoder, &inner, "is not in the Avro schema, and would be lost");
    }
    return true;
}

static bool fill_array(struct avro_encoder *encoder, avro_value_t *value, const struct node *declaration,
                       const struct spot *spot)
{
    if (spot->json->type != NODE_ARRAY)
        return misfit_at(encoder, spot, "must be an array in Avro");
    const struct node *items = node_member(declaration, SLICE("items"));
    size_t index = 0;
    NODE_EACH_CHILD (item, spot->json) {
        struct spot inner = spot_within(spot, item, (struct slice){0}, index++);
        avro_value_t child;
        if (avro_value_append(value, &child, NULL))
            return misfit_at(encoder, spot, "is too large to convert to Avro");
        if (!fill(encoder, &child, items, &inner))
            return false;
    }
    return true;
}

static bool fill_map(struct avro_encoder *encoder, avro_value_t *value, const struct node *declaration,
                     const struct spot *spot)
{
    if (spot->json->type != NODE_OBJECT)
        return misfit_at(encoder, spot, "must be an object, for an Avro map");
    const struct node *values = node_member(declaration, SLICE("values"));
    NODE_EACH_CHILD (member, spot->json) {
        struct spot inner = spot_within(spot, member, node_key(member), 0);
        encoder->scratch.len = 0;
        buf_add(&encoder->scratch, inner.key);
        const char *key = buf_text(&encoder->scratch);
        avro_value_t child;
        if (strlen(key) != inner.key.len || avro_value_add(value, key, &child, NULL, NULL))
            return misfit_at(encoder, &inner, "cannot be the key of an Avro map");
        if (!fill(encoder, &child, values, &inner))
            return false;
    }
    return true;
}

/* The first branch that fits wins, except that those which may round a number come last. */
static int branch_turn(avro_schema_t branch, const struct node *json)
{
    if (is_avro_null(branch) && json->type != NODE_NULL)
        return 3;
    return is_avro_float(branch) ? 2 : is_avro_double(branch) ? 1 : 0;
}

static bool fill_union(struct avro_encoder *encoder, avro_value_t *value, const struct node *declaration,
                       const struct spot *spot)
{
    avro_schema_t schema = avro_value_get_schema(value);
    const char *earlier = encoder->message;
    for (int turn = 0; turn < 3; turn++) {
        int index = 0;
        NODE_EACH_CHILD (branch, declaration) {
            avro_value_t child;
            if (branch_turn(avro_schema_union_branch(schema, index), spot->json) == turn &&
                avro_value_set_branch(value, index, &child) == 0 && fill(encoder, &child, branch, spot)) {
                encoder->message = earlier ? encoder->message : NULL;
                return true;
            }
            index++;
        }
    }
    return misfit_at(encoder, spot, "fits no branch of the Avro union");
}

static bool fill(struct avro_encoder *encoder, avro_value_t *value, const struct node *declaration,
                 const struct spot *spot)
{
    if (spot->depth > MAX_DEPTH || encoder->steps_left == 0)
        return misfit_at(encoder, spot, "is nested too deeply to convert to Avro");
    encoder->steps_left--;
    avro_type_t type = avro_value_get_type(value);
    if (type == AVRO_RECORD || type == AVRO_FIXED) {
        avro_schema_t schema = avro_value_get_schema(value);
        declaration = map_get(&encoder->codec->named, ADDRESS_KEY(schema));
    }
    switch (type) {
    case AVRO_RECORD:
        return fill_record(encoder, value, declaration, spot);
    case AVRO_ARRAY:
        return fill_array(encoder, value, declaration, spot);
    case AVRO_MAP:
        return fill_map(encoder, value, declaration, spot);
    case AVRO_UNION:
        return fill_union(encoder, value, declaration, spot);
    default: {
        struct avro_scalar scalar = {spot->json, declaration, spot->is_default, &encoder->scratch};
        const char *message = avro_scalar_set(value, &scalar);
        return !message || misfit_at(encoder, spot, message);
    }
    }
}

struct avro_encoder *avro_encoder_new(const struct avro_codec *codec)
{
    struct avro_encoder *encoder = must_alloc(sizeof *encoder);
    encoder->codec = codec;
    encoder->writer = must_have(avro_writer_memory(NULL, 0));
    avro_generic_value_new(codec->class, &encoder->value);
    must_have(encoder->value.self);
    return encoder;
}

void avro_encoder_release(struct avro_encoder **encoder)
{
    if (!*encoder)
        return;
    avro_value_decref(&(*encoder)->value);
    avro_writer_free((*encoder)->writer);
    buf_release(&(*encoder)->scratch);
    buf_release(&(*encoder)->pointer);
    free(*encoder);
}

bool avro_encode(struct avro_encoder *encoder, const struct node *record, struct buf *out,
                 struct avro_misfit *misfit)
{
    const struct node *declaration = encoder->codec->declaration;
    encoder->message = NULL;
    encoder->steps_left = (size_t)record->span * STEPS_A_NODE + declaration->span;
    avro_value_reset(&encoder->value);
    if (!fill(encoder, &encoder->value, declaration, &(struct spot){.json = record})) {
        *misfit = (struct avro_misfit){buf_slice(&encoder->pointer), encoder->message};
        return false;
    }
    size_t size = 0;
    if (avro_value_sizeof(&encoder->value, &size) == 0 && buf_reserve(out, size)) {
        avro_writer_memory_set_dest(encoder->writer, out->ptr + out->len, (int64_t)size);
        if (avro_value_write(encoder->writer, &encoder->value) == 0) {
            out->len += size;
            return true;
        }
    }
    out->failed = true;
    return true;
}

/* The records that are being compared, so that recursion ends. */
struct comparison {
    const struct comparison *outer;
    avro_schema_t record;
    const struct shape *shape;
};

/* On failure, `pointer` is left at the property that has no field. */
static bool has_fields(avro_schema_t type, struct shape *shape, const struct transform *transform,
                       const struct comparison *outer, struct buf *pointer)
{
    size_t length = pointer->len;
    if (is_avro_link(type))
        type = avro_schema_link_target(type);
    bool has_misfit = false;
    for (size_t i = 0; is_avro_union(type) && i < avro_schema_union_size(type); i++) {
        avro_schema_t branch = avro_schema_union_branch(type, (int)i);
        if (is_avro_null(branch))
            continue;
        pointer->len = length;
        if (!(has_misfit = !has_fields(branch, shape, transform, outer, pointer)))
            break;
    }
    if (is_avro_array(type) && shape) {
        pointer_add_key(pointer, SLICE("*"));
        return has_fields(avro_schema_array_items(type), shape_of_item(shape, SIZE_MAX), transform, outer,
                          pointer);
    }
    for (const struct comparison *open = outer; open; open = open->outer)
        if (open->record == type && open->shape == shape)
            return true;
    struct slice key;
    for (size_t i = 0; is_avro_record(type) && (key = shape_declared_key(shape, i)).ptr; i++) {
        pointer->len = length;
        pointer_add_key(pointer, key);
        SCOPED(heap_release) char *name = must_printf("%.*s", SLICE_ARG(key));
        int index = avro_schema_record_field_get_index(type, name);
        if (!transform_drops(transform, buf_slice(pointer)) &&
            (index < 0 ||
             !has_fields(avro_schema_record_field_get_by_index(type, index), shape_of_member(shape, key),
                         transform, &(struct comparison){outer, type, shape}, pointer)))
            return false;
    }
    return !has_misfit;
}

static bool has_added_fields(avro_schema_t type, const struct transform *transform, struct buf *pointer)
{
    for (size_t i = 0; is_avro_record(type) && transform && i < transform->addition_count; i++) {
        struct slice name = transform->additions[i].name;
        pointer->len = 0;
        pointer_add_key(pointer, name);
        if (!transform_drops(transform, buf_slice(pointer)) &&
            avro_schema_record_field_get_index(type, name.ptr) < 0)
            return false;
    }
    return true;
}

bool avro_has_fields_for(const struct avro_codec *codec, const struct schema *schema,
                         const struct transform *transform, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(buf_release) struct buf pointer = {0};
    LOCKED(&error_mutex);
    return (has_fields(codec->schema, shape_of_schema(schema, &arena), transform, NULL, &pointer) &&
            has_added_fields(codec->schema, transform, &pointer)) ||
           fail(err, ERROR_INVALID, "the Avro schema has no field for %s; add it there first",
                buf_text(&pointer));
}
