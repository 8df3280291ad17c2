#include "lib/ingest/xml_element.h"

#include <stdio.h>

#include "lib/base/encode.h"
#include "lib/base/map.h"
#include "lib/record/spelling.h"

enum { TYPE_SCALAR = TYPE_BOOLEAN | TYPE_NUMBER | TYPE_STRING, FEW_KEYS = 24 };

struct writer {
    struct arena *scratch;
    struct buf *out;
};

struct xml_element *xml_first_element(const struct xml_element *parent)
{
    struct xml_element *child = parent->first;
    while (child && child->is_attribute)
        child = child->next;
    return child;
}

static bool has_text(const struct xml_element *element)
{
    return slice_trim(element->text).len > 0;
}

/* The other name that a schema may use: "@name" for an attribute, "prefix:name" for an element. */
static struct slice long_name(const struct xml_element *element, char (*room)[256])
{
    if (!element->is_attribute && !element->prefix)
        return slice_of(element->name);
    snprintf(*room, sizeof *room, "%s%s%s%s", element->is_attribute ? "@" : "",
             element->prefix ? element->prefix : "", element->prefix ? ":" : "", element->name);
    return slice_of(*room);
}

static bool is_declared(const struct xml_element *element, const struct shape *shape)
{
    char room[256];
    return shape_declares(shape, slice_of(element->name)) || shape_declares(shape, long_name(element, &room));
}

static bool has_declared_child(const struct xml_element *parent, const struct shape *shape)
{
    for (const struct xml_element *child = parent->first; child; child = child->next)
        if (is_declared(child, shape))
            return true;
    return false;
}

static bool has_declared_attribute(const struct xml_element *element, const struct shape *shape)
{
    for (const struct xml_element *child = element->first; child && child->is_attribute; child = child->next)
        if (is_declared(child, shape))
            return true;
    return false;
}

/* An element with parts is not the field of its name if that field is plain, as in <items><item><item>. */
static bool is_field(const struct xml_element *element, struct shape *shape)
{
    if (!is_declared(element, shape))
        return false;
    unsigned types = shape_types(shape_of_member(shape, slice_of(element->name)));
    return !element->first || has_text(element) || types & (TYPE_OBJECT | TYPE_ARRAY);
}

bool xml_wraps_records(const struct xml_element *root, bool first_repeats, struct shape *shape)
{
    const struct xml_element *first = xml_first_element(root);
    if (!(shape_types(shape) & TYPE_OBJECT))
        return !(shape_types(shape) & TYPE_ARRAY);
    if (is_field(first, shape) || (has_text(first) && !has_declared_child(first, shape)))
        return false;
    if (first_repeats)
        return true;
    bool is_plural = slice_starts_with(slice_of(root->name), slice_of(first->name));
    return is_plural || (has_declared_child(first, shape) && !has_declared_attribute(root, shape));
}

/* XML Schema also allows +5, 007, .5 and 5. Writes nothing if `text` is no number. */
static bool write_number(struct buf *out, struct slice text)
{
    const char *end = text.ptr + text.len;
    const char *whole = text.ptr + (text.len && (text.ptr[0] == '-' || text.ptr[0] == '+'));
    const char *point = skip_digits(whole, end);
    const char *exponent = point < end && *point == '.' ? skip_digits(point + 1, end) : point;
    bool has_fraction = exponent > point + 1;
    if (point == whole && !has_fraction)
        return false;
    while (whole < point && *whole == '0')
        whole++;
    size_t start = out->len;
    buf_add_text(out, text.ptr[0] == '-' ? "-" : "");
    buf_add(out, whole < point ? (struct slice){whole, (size_t)(point - whole)} : SLICE("0"));
    const char *rest = has_fraction ? point : exponent;
    buf_add(out, (struct slice){rest, (size_t)(end - rest)});
    if ((exponent == end || (*exponent | 0x20) == 'e') && is_json_number(slice_after(buf_slice(out), start)))
        return true;
    out->len = start;
    return false;
}

static const char *boolean_of(struct slice text, bool digits_count)
{
    if (slice_equal_nocase(text, SLICE("true")) || (digits_count && slice_equal(text, SLICE("1"))))
        return "true";
    if (slice_equal_nocase(text, SLICE("false")) || (digits_count && slice_equal(text, SLICE("0"))))
        return "false";
    return NULL;
}

/* Text that fits no type stays a string, for the validator to refuse with the field's name. */
static void write_text(struct buf *out, struct slice text, unsigned types)
{
    struct slice word = slice_trim(text);
    if (types == TYPE_ANY)
        types = TYPE_STRING;
    bool may_be_string = types & TYPE_STRING;
    if (types & TYPE_NUMBER && (!may_be_string || is_json_number(text)) && write_number(out, word))
        return;
    const char *literal = types & TYPE_BOOLEAN ? boolean_of(word, !may_be_string) : NULL;
    if (!word.len && !may_be_string)
        literal = types & TYPE_ARRAY ? "[]" : types & TYPE_NULL ? "null" : types & TYPE_OBJECT ? "{}" : NULL;
    if (literal)
        buf_add_text(out, literal);
    else
        json_quote(out, text);
}

static void write_element(struct writer *writer, struct xml_element *element, struct shape *shape);

static void write_list(struct writer *writer, struct xml_element *first, bool only_alike, struct shape *shape)
{
    size_t index = 0;
    buf_add_char(writer->out, '[');
    for (struct xml_element *item = first; item; item = only_alike ? item->next_alike : item->next) {
        if (index)
            buf_add_char(writer->out, ',');
        write_element(writer, item, shape_of_item(shape, index++));
    }
    buf_add_char(writer->out, ']');
}

static bool holds_only_elements(const struct xml_element *element)
{
    return element->first && !element->first->is_attribute && !has_text(element);
}

/* Whether this is <tags> in <tags><tag>red</tag></tags>, and not itself the list's only item. */
static bool wraps_items(const struct xml_element *element, struct shape *item)
{
    const struct xml_element *first = element->first;
    if (!first)
        return !has_text(element);
    if (!holds_only_elements(element) || is_field(first, item))
        return false;
    for (const struct xml_element *child = first; child; child = child->next)
        if (strcmp(child->name, first->name) != 0)
            return false;
    return first->first || !has_text(first) || shape_types(item) & TYPE_SCALAR;
}

static void write_member(struct writer *writer, struct xml_element *first, struct shape *shape)
{
    unsigned types = shape_types(shape);
    bool must_be_list = (types & ~TYPE_NULL) == TYPE_ARRAY;
    if (first->next_alike || (must_be_list && !first->is_nil && !wraps_items(first, shape_of_item(shape, 0))))
        write_list(writer, first, true, shape);
    else
        write_element(writer, first, shape);
}

static struct slice key_of(struct writer *writer, const struct xml_element *child, const struct shape *shape)
{
    char room[256];
    if (child->is_attribute || child->prefix) {
        struct slice name = long_name(child, &room);
        if (shape_declares(shape, name)) {
            char *kept = arena_try(writer->scratch, name.len);
            if (kept)
                return (struct slice){memcpy(kept, name.ptr, name.len), name.len};
            writer->out->failed = true;
        }
    }
    return slice_of(child->name);
}

/* Chains children that share a key. Only the first of each chain is left with a `last_alike`. */
static void gather_children(struct writer *writer, struct xml_element *parent, const struct shape *shape)
{
    struct xml_element *few[FEW_KEYS];
    size_t count = 0;
    SCOPED(map_release) struct map more = {0};
    for (struct xml_element *child = parent->first; child; child = child->next) {
        child->key = key_of(writer, child, shape);
        struct xml_element *head = more.count ? map_get(&more, child->key) : NULL;
        for (size_t i = 0; i < count && !head; i++)
            head = slice_equal(few[i]->key, child->key) ? few[i] : NULL;
        if (head) {
            head->last_alike = head->last_alike->next_alike = child;
            continue;
        }
        child->last_alike = child;
        if (count < FEW_KEYS)
            few[count++] = child;
        else
            map_put(&more, child->key, child);
    }
}

static void write_object(struct writer *writer, struct xml_element *element, struct shape *shape)
{
    gather_children(writer, element, shape);
    bool value_is_free = shape_declares(shape, SLICE("value")) && !shape_declares(shape, SLICE("#text"));
    char separator = '{';
    for (struct xml_element *child = element->first; child; child = child->next) {
        if (!child->last_alike)
            continue;
        buf_add_char(writer->out, separator);
        separator = ',';
        json_quote(writer->out, child->key);
        buf_add_char(writer->out, ':');
        write_member(writer, child, shape_of_member(shape, child->key));
        value_is_free &= !slice_equal(child->key, SLICE("value"));
    }
    if (has_text(element)) {
        struct slice key = value_is_free ? SLICE("value") : SLICE("#text");
        buf_printf(writer->out, "%c\"%.*s\":", separator, SLICE_ARG(key));
        write_text(writer->out, element->text, shape_types(shape_of_member(shape, key)));
    }
    buf_add_char(writer->out, '}');
}

static void write_element(struct writer *writer, struct xml_element *element, struct shape *shape)
{
    unsigned types = shape_types(shape);
    bool is_object = (types & ~TYPE_NULL) == TYPE_OBJECT && has_text(element) &&
                     (shape_declares(shape, SLICE("value")) || shape_declares(shape, SLICE("#text")));
    if (element->is_nil && !has_text(element) && !xml_first_element(element))
        buf_add_text(writer->out, "null");
    else if (types & TYPE_ARRAY && !(types & TYPE_OBJECT) && holds_only_elements(element))
        write_list(writer, element->first, false, shape);
    else if (element->first || is_object)
        write_object(writer, element, shape);
    else
        write_text(writer->out, element->text, types);
}

void xml_element_write(struct xml_element *element, struct shape *shape, struct arena *scratch,
                       struct buf *out)
{
    write_element(&(struct writer){scratch, out}, element, shape);
}
