#include "lib/decode/xml_element.h"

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

static bool is_count(const struct xml_element *attribute)
{
    return !attribute->prefix && !attribute->wrapper && strcasecmp(attribute->name, "count") == 0;
}

int64_t xml_stated_count(const struct xml_element *wrapper, const struct shape *item)
{
    int64_t count;
    for (const struct xml_element *child = wrapper->first; child && child->is_attribute; child = child->next)
        if (is_count(child) && !is_declared(child, item) && slice_to_int(slice_trim(child->text), &count))
            return count < 0 ? -1 : count;
    return -1;
}

/* Hands down the attributes in a run of the parent's children. */
static void copy_attributes(struct xml_element *item, const struct xml_element *first, bool skips_count,
                            struct arena *scratch, struct buf *out)
{
    for (const struct xml_element *each = first; each && each->is_attribute; each = each->next) {
        if (skips_count && is_count(each)) {
            skips_count = false;
            continue;
        }
        struct xml_element *copy = out->failed ? NULL : arena_try(scratch, sizeof *copy);
        if (!copy) {
            out->failed = true;
            return;
        }
        *copy = (struct xml_element){.name = each->name,
                                     .prefix = each->prefix,
                                     .text = each->text,
                                     .is_attribute = true,
                                     .wrapper = each->wrapper ? each->wrapper : item->parent->name};
        item->last = *(item->last ? &item->last->next : &item->first) = copy;
        item->first_handed_down = item->first_handed_down ? item->first_handed_down : copy;
    }
}

void xml_hand_down(struct xml_element *item, bool skips_count, struct arena *scratch, struct buf *out)
{
    const struct xml_element *wrapper = item->parent;
    copy_attributes(item, wrapper->first, skips_count, scratch, out);
    copy_attributes(item, wrapper->first_handed_down, false, scratch, out);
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

/* The elements that share a key. */
static void write_repeats(struct writer *writer, struct xml_element *first, struct shape *shape)
{
    size_t index = 0;
    for (struct xml_element *item = first; item; item = item->next_alike) {
        buf_add_char(writer->out, index ? ',' : '[');
        write_element(writer, item, shape_of_item(shape, index++));
    }
    buf_add_char(writer->out, ']');
}

/* A count that is right says nothing that the list does not. */
static bool has_true_count(const struct xml_element *wrapper, const struct shape *item)
{
    int64_t count = 0;
    for (const struct xml_element *child = wrapper->first; child; child = child->next)
        count += !child->is_attribute;
    return xml_stated_count(wrapper, item) == count;
}

static void write_items(struct writer *writer, struct xml_element *wrapper, struct shape *shape)
{
    bool skips_count = has_true_count(wrapper, shape_of_item(shape, 0));
    size_t index = 0;
    buf_add_char(writer->out, '[');
    for (struct xml_element *item = xml_first_element(wrapper); item && !item->is_attribute;
         item = item->next) {
        if (index)
            buf_add_char(writer->out, ',');
        xml_hand_down(item, skips_count, writer->scratch, writer->out);
        write_element(writer, item, shape_of_item(shape, index++));
    }
    buf_add_char(writer->out, ']');
}

static bool has_attributes_besides_count(const struct xml_element *element, const struct shape *item)
{
    const struct xml_element *first = element->first;
    if (first && first->is_attribute && is_count(first) && has_true_count(element, item))
        first = first->next;
    return first && first->is_attribute;
}

/* Whether its children can be written as a list with nothing left over. */
static bool is_list(const struct xml_element *element, const struct shape *item)
{
    return !has_text(element) && element->first &&
           (xml_first_element(element) || !has_attributes_besides_count(element, item));
}

/* Whether some child looks like an item, and none like an item's field. */
static bool holds_items(const struct xml_element *element, struct shape *item)
{
    bool found = false;
    for (const struct xml_element *child = xml_first_element(element); child; child = child->next) {
        if (is_field(child, item))
            return false;
        found = found || has_declared_child(child, item);
    }
    return found;
}

/* Whether this is <tags> in <tags><tag>red</tag></tags>, and not itself the list's only item. */
static bool wraps_items(const struct xml_element *element, struct shape *item)
{
    const struct xml_element *first = xml_first_element(element);
    bool has_attributes = has_attributes_besides_count(element, item);
    if (!first)
        return !has_text(element) && !has_attributes;
    if (has_text(element) || is_field(first, item))
        return false;
    for (const struct xml_element *child = first; child; child = child->next)
        if (strcmp(child->name, first->name) != 0)
            return false;
    if (has_attributes && shape_types(item) & TYPE_OBJECT)
        return holds_items(element, item) || (first->first && !has_declared_attribute(element, item));
    return first->first || !has_text(first) || shape_types(item) & TYPE_SCALAR;
}

static bool any_wraps_items(const struct xml_element *first, struct shape *item)
{
    for (const struct xml_element *each = first; each; each = each->next_alike)
        if (holds_items(each, item) && wraps_items(each, item))
            return true;
    return false;
}

/* A wrapper that repeats, as a list of lists. */
static void write_lists(struct writer *writer, struct xml_element *first, struct shape *shape)
{
    struct shape *item = shape_of_item(shape, 0);
    for (struct xml_element *each = first; each; each = each->next_alike) {
        buf_add_char(writer->out, each == first ? '[' : ',');
        write_element(writer, each, wraps_items(each, item) ? shape : item);
    }
    buf_add_char(writer->out, ']');
}

static void write_object(struct writer *writer, struct xml_element *element, struct shape *shape);

static void write_member(struct writer *writer, struct xml_element *first, struct shape *shape)
{
    bool must_be_list = (shape_types(shape) & ~TYPE_NULL) == TYPE_ARRAY && !first->is_nil;
    struct shape *item = must_be_list ? shape_of_item(shape, 0) : NULL;
    if (!first->next_alike && (!must_be_list || wraps_items(first, item)))
        write_element(writer, first, shape);
    else if (!first->next_alike && holds_items(first, item))
        write_object(writer, first, NULL); /* to be refused: as one item, those in it would go unchecked */
    else if (must_be_list && !(shape_types(item) & TYPE_ARRAY) && any_wraps_items(first, item))
        write_lists(writer, first, shape); /* likewise */
    else
        write_repeats(writer, first, shape);
}

static struct slice keep_key(struct writer *writer, struct slice prefix, struct slice name)
{
    char *kept = arena_try(writer->scratch, prefix.len + name.len);
    if (!kept) {
        writer->out->failed = true;
        return SLICE("");
    }
    memcpy(mempcpy(kept, prefix.ptr, prefix.len), name.ptr, name.len);
    return (struct slice){kept, prefix.len + name.len};
}

static struct slice key_of(struct writer *writer, const struct xml_element *child, const struct shape *shape)
{
    char room[256];
    if (child->is_attribute || child->prefix) {
        struct slice name = long_name(child, &room);
        if (shape_declares(shape, name))
            return keep_key(writer, SLICE(""), name);
    }
    return slice_of(child->name);
}

/* The first child under each key. */
struct heads {
    struct xml_element *few[FEW_KEYS];
    size_t count;
    struct map more;
};

static struct xml_element *head_of(const struct heads *heads, struct slice key)
{
    for (size_t i = 0; i < heads->count; i++)
        if (slice_equal(heads->few[i]->key, key))
            return heads->few[i];
    return heads->more.count ? map_get(&heads->more, key) : NULL;
}

/* Chains children that share a key. Only the first of each chain is left with a `last_alike`. */
static void gather_children(struct writer *writer, struct xml_element *parent, const struct shape *shape)
{
    struct heads heads = {.count = 0};
    for (struct xml_element *child = parent->first; child; child = child->next) {
        child->key = key_of(writer, child, shape);
        struct xml_element *head = head_of(&heads, child->key);
        if (head && child->wrapper) { /* the item's own field keeps the name */
            if (!head->first && slice_equal(head->text, child->text))
                continue;
            char room[256];
            child->key = keep_key(writer, slice_of(child->wrapper), long_name(child, &room));
            head = head_of(&heads, child->key);
        }
        if (head) {
            head->last_alike = head->last_alike->next_alike = child;
            continue;
        }
        child->last_alike = child;
        if (heads.count < FEW_KEYS)
            heads.few[heads.count++] = child;
        else
            map_put(&heads.more, child->key, child);
    }
    map_release(&heads.more);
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
    if (element->type.len) {
        buf_printf(writer->out, "%c\"xsi:type\":", separator);
        separator = ',';
        json_quote(writer->out, element->type);
    }
    /* Where a plain value is wanted, "#text" lets the refusal tell that attributes are in the way. */
    bool is_leaf = !xml_first_element(element), is_nil = element->is_nil && is_leaf && !has_text(element);
    if (has_text(element) || is_nil || (is_leaf && !(shape_types(shape) & TYPE_OBJECT))) {
        struct slice key = value_is_free ? SLICE("value") : SLICE("#text");
        buf_printf(writer->out, "%c\"%.*s\":", separator, SLICE_ARG(key));
        if (is_nil)
            buf_add_text(writer->out, "null");
        else
            write_text(writer->out, element->text, shape_types(shape_of_member(shape, key)));
    }
    buf_add_char(writer->out, '}');
}

static void write_element(struct writer *writer, struct xml_element *element, struct shape *shape)
{
    unsigned types = shape_types(shape);
    bool is_object =
        (types & ~TYPE_NULL) == TYPE_OBJECT &&
        (has_text(element) ? shape_declares(shape, SLICE("value")) || shape_declares(shape, SLICE("#text"))
                           : element->type.len > 0);
    if (element->is_nil && !has_text(element) && !element->first)
        buf_add_text(writer->out, "null");
    else if (types & TYPE_ARRAY && !(types & TYPE_OBJECT) && is_list(element, shape_of_item(shape, 0)))
        write_items(writer, element, shape);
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
