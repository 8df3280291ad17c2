#include "lib/record/subject.h"

#include <ctype.h>

/* `number` is a JSON number. */
static struct slice plain_decimal(struct slice number, struct subject_room *room)
{
    const int64_t most = (int64_t)sizeof room->text - 3; /* less "-0." */
    struct slice rest = number;
    bool is_negative = slice_take(&rest, SLICE("-"));
    struct slice whole = slice_take_while(&rest, isdigit);
    if (!rest.len && !is_negative)
        return number;
    struct slice fraction = slice_take(&rest, SLICE(".")) ? slice_take_while(&rest, isdigit) : SLICE("");
    int64_t exponent = 0;
    if (rest.len) {
        rest = slice_after(rest, 1);
        slice_take(&rest, SLICE("+"));
        if (!slice_to_int(rest, &exponent) || exponent > most || exponent < -most)
            return number;
    }

    char all[sizeof room->text];
    fraction = slice_strip_end(fraction, "0");
    if (whole.len + fraction.len > sizeof all)
        return number;
    memcpy(mempcpy(all, whole.ptr, whole.len), fraction.ptr, fraction.len);
    struct slice digits = {all, whole.len + fraction.len};
    int64_t point = (int64_t)whole.len + exponent; /* how many of the digits stand before it */
    while (slice_take(&digits, SLICE("0")))
        point--;
    int64_t count = (int64_t)slice_strip_end(digits, "0").len;
    if (!count)
        return SLICE("0");

    int64_t first = point > 0 ? 0 : point - 1, end = point > count ? point : count;
    if (end - first > most)
        return number;
    char *out = room->text;
    if (is_negative)
        *out++ = '-';
    for (int64_t i = first; i < end; i++) {
        if (i == point)
            *out++ = '.';
        *out++ = (char)(i >= 0 && i < count ? digits.ptr[i] : '0');
    }
    return (struct slice){room->text, (size_t)(out - room->text)};
}

struct slice subject_spelling(const struct node *value, struct subject_room *room)
{
    if (value && value->type == NODE_NUMBER)
        return plain_decimal(node_text(value), room);
    return value && value->type == NODE_STRING ? node_text(value) : SLICE("");
}
