#include "lib/table/scalar.h"

#include <float.h>
#include <math.h>
#include <time.h>

#include "lib/base/encode.h"
#include "lib/schema/decimal.h"
#include "lib/schema/format.h"
#include "lib/table/real.h"

enum { DATE_BYTES = 10, CLOCK_END = 19, MICRO_DIGITS = 6, DAY_SECONDS = 86400 };

/* The years 1 to 9999, which are all that Delta and most clients have. */
enum { FIRST_DAY = -719162, LAST_DAY = 2932896 };

#define SECOND_US INT64_C(1000000)
#define DAY_US (DAY_SECONDS * SECOND_US)

/* The number times ten to `scale`, if that is whole and has at most `max_digits` digits. */
static bool scale_number(struct slice text, int scale, int max_digits, __int128 *out)
{
    struct decimal number = decimal_read(text);
    int64_t digits = number.sign ? number.magnitude + scale : 0;
    if (digits < (int64_t)number.count || digits > max_digits)
        return false;
    __int128 value = 0;
    for (size_t i = 0; i < number.digits.len; i++)
        if (number.digits.ptr[i] != '.')
            value = value * 10 + (number.digits.ptr[i] - '0');
    for (int64_t zeroes = digits - (int64_t)number.count; zeroes; zeroes--)
        value *= 10;
    *out = number.sign < 0 ? -value : value;
    return true;
}

static bool read_integer(struct slice text, int64_t max, int64_t *out)
{
    __int128 value;
    if (!scale_number(text, 0, DECIMAL_HEAD_DIGITS, &value) || value > max || value < -max - 1)
        return false;
    *out = (int64_t)value;
    return true;
}

/* A double counts as exact if its shortest spelling is the same number, as it is for 0.1. */
static bool read_double(struct slice text, struct parquet_value *value)
{
    value->present = real_parse(text.ptr, text.len, &value->real);
    if (value->present && text.len <= DBL_DIG && isnormal(value->real))
        return true;
    struct decimal sent = decimal_read(text);
    if (!value->present) {
        *value = (struct parquet_value){.present = sent.magnitude < 0};
        return false;
    }
    char shortest[REAL_MAX_BYTES];
    struct decimal kept = decimal_read((struct slice){shortest, real_format(value->real, shortest)});
    return decimal_compare(&sent, &kept) == 0;
}

static bool read_float(struct slice text, struct parquet_value *value)
{
    bool is_exact = read_double(text, value);
    double wide = value->real;
    value->present = value->present && fabs(wide) <= FLT_MAX;
    value->real = value->present ? (float)wide : 0;
    return is_exact && value->real == wide;
}

static int two_digits(const char *at)
{
    return (at[0] - '0') * 10 + (at[1] - '0');
}

/* Of a valid date. Years are counted from March, so that a leap day comes last, and from 400 years early. */
static int64_t days_of(const char *date)
{
    static const uint16_t since_march[] = {306, 337, 0, 31, 61, 92, 122, 153, 184, 214, 245, 275};
    int month = two_digits(date + 5), day_of_year = since_march[month - 1] + two_digits(date + 8) - 1;
    unsigned year = (unsigned)(two_digits(date) * 100 + two_digits(date + 2) + 400 - (month < 3));
    return (int)(year * 365 + year / 4 - year / 100 + year / 400) + day_of_year - 865565;
}

static bool read_timestamp(const struct column *column, struct slice text, struct parquet_value *value)
{
    bool has_offset = column->type == PARQUET_TIMESTAMP && is_date_time(text);
    bool takes_naive = column->assumes_utc || column->type == PARQUET_LOCAL_TIMESTAMP;
    if (!has_offset && !(takes_naive && is_naive_date_time(text)))
        return false;
    const char *clock = text.ptr + DATE_BYTES + 1, *at = text.ptr + CLOCK_END, *end = text.ptr + text.len;
    int64_t minutes = two_digits(clock) * 60 + two_digits(clock + 3), second = two_digits(clock + 6),
            micros = 0;
    bool is_exact = true;
    if (at < end && *at == '.') {
        at++;
        for (int i = 0; i < MICRO_DIGITS; i++)
            micros = micros * 10 + (at < end && is_digit(*at) ? *at++ - '0' : 0);
        for (; at < end && is_digit(*at); at++)
            is_exact &= *at == '0';
    }
    if (end - at > 1)
        minutes -= (*at == '-' ? -1 : 1) * (two_digits(at + 1) * 60 + two_digits(at + 4));
    value->integer = days_of(text.ptr) * DAY_US + (minutes * 60 + second) * SECOND_US + micros;
    value->present =
        second < 60 && value->integer >= FIRST_DAY * DAY_US && value->integer < (LAST_DAY + 1) * DAY_US;
    return value->present && is_exact;
}

static bool read_number(const struct column *column, struct slice text, struct parquet_value *value)
{
    switch (column->type) {
    case PARQUET_INT8:
        return value->present = read_integer(text, INT8_MAX, &value->integer);
    case PARQUET_INT16:
        return value->present = read_integer(text, INT16_MAX, &value->integer);
    case PARQUET_INT32:
        return value->present = read_integer(text, INT32_MAX, &value->integer);
    case PARQUET_INT64:
        return value->present = read_integer(text, INT64_MAX, &value->integer);
    case PARQUET_DECIMAL:
        return value->present = scale_number(text, column->scale, column->precision, &value->decimal);
    case PARQUET_FLOAT:
        return read_float(text, value);
    default:
        return column->type == PARQUET_DOUBLE && read_double(text, value);
    }
}

static bool read_string(const struct column *column, struct slice text, struct parquet_value *value)
{
    switch (column->type) {
    case PARQUET_STRING:
        value->bytes = text;
        return value->present = true;
    case PARQUET_DATE:
        return value->present = is_date(text) && (value->integer = days_of(text.ptr)) >= FIRST_DAY;
    case PARQUET_TIMESTAMP:
    case PARQUET_LOCAL_TIMESTAMP:
        return read_timestamp(column, text, value);
    default:
        return false;
    }
}

bool scalar_from_node(const struct column *column, const struct node *node, struct parquet_value *value)
{
    *value = (struct parquet_value){0};
    switch (node->type) {
    case NODE_STRING:
        return read_string(column, node_text(node), value);
    case NODE_NUMBER:
        return read_number(column, node_text(node), value);
    case NODE_BOOLEAN:
        value->integer = node_is_true(node);
        return value->present = column->type == PARQUET_BOOLEAN;
    default:
        return node->type == NODE_NULL;
    }
}

static void write_decimal(struct buf *out, __int128 value, int scale)
{
    char text[48], *end = text + sizeof text, *at = end;
    unsigned __int128 rest = value < 0 ? -(unsigned __int128)value : (unsigned __int128)value;
    for (int place = 0; rest || place <= scale; place++, rest /= 10) {
        if (place && place == scale)
            *--at = '.';
        *--at = (char)('0' + (int)(rest % 10));
    }
    if (value < 0)
        *--at = '-';
    buf_add(out, (struct slice){at, (size_t)(end - at)});
}

static void write_real(struct buf *out, double value)
{
    char text[REAL_MAX_BYTES];
    if (isfinite(value))
        buf_add(out, (struct slice){text, real_format(value, text)});
    else
        buf_add_text(out, isnan(value) ? "\"NaN\"" : value < 0 ? "\"-Infinity\"" : "\"Infinity\"");
}

static void write_time(struct buf *out, enum parquet_type type, int64_t value)
{
    int micros = type == PARQUET_DATE ? 0 : (int)((value % SECOND_US + SECOND_US) % SECOND_US);
    time_t second = type == PARQUET_DATE ? value * DAY_SECONDS : value / SECOND_US - (value % SECOND_US < 0);
    struct tm fields = {0};
    gmtime_r(&second, &fields);
    buf_printf(out, "\"%04d-%02d-%02d", fields.tm_year + 1900, fields.tm_mon + 1, fields.tm_mday);
    if (type != PARQUET_DATE)
        buf_printf(out, "T%02d:%02d:%02d", fields.tm_hour, fields.tm_min, fields.tm_sec);
    if (micros)
        buf_printf(out, ".%0*d", micros % 1000 ? 6 : 3, micros % 1000 ? micros : micros / 1000);
    buf_add_text(out, type == PARQUET_TIMESTAMP ? "Z\"" : "\"");
}

void scalar_write(struct buf *out, const struct column *column, const struct parquet_value *value)
{
    switch (column->type) {
    case PARQUET_BOOLEAN:
        buf_add_text(out, value->integer ? "true" : "false");
        break;
    case PARQUET_DATE:
    case PARQUET_TIMESTAMP:
    case PARQUET_LOCAL_TIMESTAMP:
        write_time(out, column->type, value->integer);
        break;
    case PARQUET_FLOAT:
    case PARQUET_DOUBLE:
        write_real(out, value->real);
        break;
    case PARQUET_DECIMAL:
        write_decimal(out, value->decimal, column->scale);
        break;
    case PARQUET_STRING:
        json_quote(out, value->bytes);
        break;
    case PARQUET_BINARY:
        buf_add_char(out, '"');
        base64_encode(out, value->bytes);
        buf_add_char(out, '"');
        break;
    default:
        buf_add_int(out, value->integer);
    }
}
