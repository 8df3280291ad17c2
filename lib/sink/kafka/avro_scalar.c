#include "lib/sink/kafka/avro_scalar.h"

#include <ctype.h>
#include <math.h>
#include <openssl/bn.h>

#include "lib/base/clock.h"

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

/* RFC 3339 text that is known to be valid, up to any offset. */
static struct slice without_offset(struct slice text)
{
    size_t end = strlen("2026-03-01");
    while (end < text.len && !strchr("Zz+-", text.ptr[end]))
        end++;
    return (struct slice){text.ptr, end};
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
        bool is_instant = slice_starts_with(slice_of(kinds[i].name), SLICE("timestamp"));
        if (!time_parse(text, &ms) || (!is_instant && !time_parse(without_offset(text), &ms)) ||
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

const char *avro_scalar_set(avro_value_t *value, const struct avro_scalar *scalar)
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
