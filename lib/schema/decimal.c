#include "lib/schema/decimal.h"

typedef unsigned __int128 wide;

static int64_t read_exponent(const char *at, const char *end)
{
    const int64_t max = 10 * DECIMAL_MAX_MAGNITUDE;
    bool negative = *at == '-';
    int64_t exponent = 0;
    for (at += *at == '-' || *at == '+'; at < end && exponent < max; at++)
        exponent = exponent * 10 + (*at - '0');
    if (exponent > max)
        exponent = max;
    return negative ? -exponent : exponent;
}

static uint64_t read_head(struct slice digits)
{
    static const uint64_t powers[DECIMAL_HEAD_DIGITS] = {
        1,
        10,
        100,
        1000,
        10000,
        100000,
        1000000,
        10000000,
        100000000,
        1000000000,
        10000000000,
        100000000000,
        1000000000000,
        10000000000000,
        100000000000000,
        1000000000000000,
        10000000000000000,
        100000000000000000,
        1000000000000000000,
    };
    uint64_t head = (uint64_t)(digits.ptr[0] - '0');
    size_t missing = DECIMAL_HEAD_DIGITS - 1;
    for (size_t i = 1; i < digits.len && missing; i++) {
        if (digits.ptr[i] != '.') {
            head = head * 10 + (uint64_t)(digits.ptr[i] - '0');
            missing--;
        }
    }
    return head * powers[missing];
}

struct decimal decimal_read(struct slice text)
{
    const char *end = text.ptr + text.len;
    const char *first = NULL, *last = NULL, *point = NULL;
    const char *at = text.ptr;
    for (; at < end && *at <= '9'; at++) {
        if (*at > '0') {
            first = first ? first : at;
            last = at;
        } else if (*at == '.') {
            point = at;
        }
    }
    if (!first)
        return (struct decimal){0};
    point = point ? point : at;
    struct slice digits = {first, (size_t)(last - first) + 1};
    return (struct decimal){
        .sign = text.ptr[0] == '-' ? -1 : 1,
        .magnitude = point - first + (first > point) + (at < end ? read_exponent(at + 1, end) : 0),
        .head = read_head(digits),
        .digits = digits,
        .count = digits.len - (first < point && point < last),
    };
}

static int compare_digits(const struct decimal *a, const struct decimal *b)
{
    if (a->head != b->head)
        return a->head < b->head ? -1 : 1;
    size_t shared = a->count < b->count ? a->count : b->count;
    const char *left = a->digits.ptr, *right = b->digits.ptr;
    for (size_t i = 0; shared > DECIMAL_HEAD_DIGITS && i < shared; i++, left++, right++) {
        left += *left == '.';
        right += *right == '.';
        if (*left != *right)
            return *left < *right ? -1 : 1;
    }
    return (a->count > b->count) - (a->count < b->count);
}

int decimal_compare(const struct decimal *a, const struct decimal *b)
{
    if (a->sign != b->sign)
        return a->sign < b->sign ? -1 : 1;
    if (a->magnitude != b->magnitude)
        return a->magnitude < b->magnitude ? -a->sign : a->sign;
    return a->sign * compare_digits(a, b);
}

/* Division is slow, so it waits until another digit might not fit. */
static wide append_digit(wide value, int digit, wide modulus)
{
    const wide max = (~(wide)0 - 9) / 10;
    return (value > max ? value % modulus : value) * 10 + (unsigned)digit;
}

static wide digits_modulo(struct slice digits, wide modulus)
{
    wide value = 0;
    for (size_t i = 0; i < digits.len; i++)
        if (digits.ptr[i] != '.')
            value = append_digit(value, digits.ptr[i] - '0', modulus);
    return value;
}

bool decimal_is_multiple(const struct decimal *value, const struct decimal *divisor)
{
    /* Zeroes after the digits only bring factors of 2 and 5, and no divisor has more of them than this. */
    enum { USEFUL_ZEROES = 128 };
    if (value->sign == 0)
        return true;
    int64_t zeroes =
        (value->magnitude - (int64_t)value->count) - (divisor->magnitude - (int64_t)divisor->count);
    if (zeroes < 0)
        return false;
    wide modulus = digits_modulo(divisor->digits, ~(wide)0);
    if (modulus <= 1)
        return true;
    wide rest = digits_modulo(value->digits, modulus);
    for (int64_t i = 0; i < zeroes && i < USEFUL_ZEROES; i++)
        rest = append_digit(rest, 0, modulus);
    return rest % modulus == 0;
}

bool number_is_integer(struct slice text)
{
    struct decimal value = decimal_read(text);
    return decimal_is_integer(&value);
}
