/* Values as databases spell them, brought into one form for each type. */
#include <ctype.h>

#include "lib/base/encode.h"
#include "lib/record/reader.h"
#include "lib/source/driver.h"

enum { JSON_MAX_DEPTH = 128 };

/* Takes text of that shape off the front, where '9' stands for any digit. */
static bool take_shape(struct slice *rest, const char *shape)
{
    size_t at = 0;
    for (; shape[at]; at++)
        if (at == rest->len ||
            (shape[at] == '9' ? (unsigned)(rest->ptr[at] - '0') > 9 : rest->ptr[at] != shape[at]))
            return false;
    *rest = slice_after(*rest, at);
    return true;
}

static struct slice take_digits(struct slice *rest)
{
    struct slice digits = {rest->ptr, 0};
    while (take_shape(rest, "9"))
        digits.len++;
    return digits;
}

/* MariaDB's driver gives a BIT as the byte itself. */
static bool standardise_boolean(struct slice *text)
{
    static const struct slice words[] = {{"false", 5}, {"true", 4}, {"0", 1},  {"1", 1},
                                         {"f", 1},     {"t", 1},    {"\0", 1}, {"\1", 1}};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (slice_equal_nocase(*text, words[i])) {
            *text = words[i % 2];
            return true;
        }
    return false;
}

/* Some drivers write a half as ".5", or pad with zeros, and JSON allows neither. */
static bool standardise_number(struct slice *text, struct buf *room)
{
    struct slice rest = *text;
    bool negative = take_shape(&rest, "-");
    size_t padded_length = rest.len;
    while (take_shape(&(struct slice){rest.ptr, rest.len}, "09"))
        rest = slice_after(rest, 1);
    struct slice magnitude = rest, whole = take_digits(&rest);
    if (!(take_shape(&rest, ".") ? take_digits(&rest) : whole).len)
        return false;
    if (take_shape(&rest, "e") || take_shape(&rest, "E")) {
        if (!take_shape(&rest, "-"))
            take_shape(&rest, "+");
        if (!take_digits(&rest).len)
            return false;
    }
    if (rest.len)
        return false;
    if (!whole.len || magnitude.len < padded_length) {
        buf_add_text(room, negative ? "-" : "");
        buf_add_text(room, whole.len ? "" : "0");
        buf_add(room, magnitude);
        *text = buf_slice(room);
    }
    return true;
}

static bool standardise_timestamp(struct value *value, struct buf *room)
{
    struct slice rest = value->text;
    if (!take_shape(&rest, "9999-99-99 99:99:99") && !take_shape(&rest, "9999-99-99T99:99:99"))
        return false;
    if (take_shape(&rest, "."))
        take_digits(&rest);
    buf_add(room, (struct slice){value->text.ptr, value->text.len - rest.len});
    if (!room->failed)
        room->ptr[sizeof "9999-99-99" - 1] = 'T';

    struct slice zone = rest = slice_trim(rest);
    if (slice_equal(zone, SLICE("Z")) || slice_equal(zone, SLICE("+00")) ||
        slice_equal(zone, SLICE("+00:00"))) {
        buf_add_char(room, 'Z');
    } else if (zone.len) {
        if (!(take_shape(&rest, "+99") || take_shape(&rest, "-99")) ||
            (rest.len && (!take_shape(&rest, ":99") || rest.len)))
            return false;
        buf_add(room, zone);
        buf_add_text(room, zone.len == 3 ? ":00" : "");
    }
    *value = (struct value){zone.len ? VALUE_INSTANT : VALUE_TIMESTAMP, buf_slice(room)};
    return true;
}

/* Parsed, and not just trusted: pasted into a row as it is, a cell such as 1,"admin":true would add to it. */
static bool standardise_json(struct slice *text, struct buf *room)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct error ignored;
    const struct node *root = node_parse(&arena, *text, JSON_MAX_DEPTH, &ignored);
    if (root) {
        node_write(room, root);
        *text = buf_slice(room);
    }
    return root;
}

static bool fits_type(struct value *value, struct buf *room)
{
    struct slice rest = value->text;
    switch (value->type) {
    case VALUE_NULL:
        return true;
    case VALUE_TEXT:
        return false;
    case VALUE_BOOLEAN:
        return standardise_boolean(&value->text);
    case VALUE_INTEGER:
    case VALUE_DECIMAL:
    case VALUE_FLOAT:
        return standardise_number(&value->text, room);
    case VALUE_DATE:
        return take_shape(&rest, "9999-99-99") && !rest.len;
    case VALUE_TIME:
        return take_shape(&rest, "99:99:99") && (!take_shape(&rest, ".") || take_digits(&rest).len) &&
               !rest.len;
    case VALUE_TIMESTAMP:
    case VALUE_INSTANT:
        return standardise_timestamp(value, room);
    case VALUE_BINARY:
        for (size_t i = 0; i < rest.len; i++)
            buf_add_char(room, (char)tolower((unsigned char)rest.ptr[i]));
        value->text = buf_slice(room);
        return true;
    case VALUE_JSON:
        return standardise_json(&value->text, room);
    }
    return false;
}

/* Most text is ASCII, which is passed over a word at a time. */
static bool is_utf8(struct slice text)
{
    for (size_t length; text.len; text = slice_after(text, length)) {
        uint64_t word = UINT64_MAX;
        if (text.len >= sizeof word)
            memcpy(&word, text.ptr, sizeof word);
        if (!(word & UINT64_C(0x8080808080808080)))
            length = sizeof word;
        else
            length = (unsigned char)text.ptr[0] < 0x80 ? 1 : utf8_char_length(text);
        if (!length)
            return false;
    }
    return true;
}

bool value_standardise(struct value *value, struct buf *room)
{
    room->len = 0;
    if (fits_type(value, room))
        return true;
    value->type = VALUE_TEXT;
    return is_utf8(value->text);
}

void value_write_json(struct buf *out, struct value value)
{
    switch (value.type) {
    case VALUE_NULL:
        buf_add(out, SLICE("null"));
        break;
    case VALUE_BOOLEAN:
    case VALUE_INTEGER:
    case VALUE_DECIMAL:
    case VALUE_FLOAT:
    case VALUE_JSON:
        buf_add(out, value.text);
        break;
    case VALUE_DATE:
    case VALUE_TIME:
    case VALUE_TIMESTAMP:
    case VALUE_INSTANT: /* their forms hold nothing to escape */
        buf_add_char(out, '"');
        buf_add(out, value.text);
        buf_add_char(out, '"');
        break;
    default:
        json_quote(out, value.text);
    }
}
