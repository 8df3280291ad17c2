#include "lib/schema/ecma.h"

#include <ctype.h>
#include <unicode/uchar.h>

#include "lib/base/alloc.h"

#define SPACES "\\t-\\r \\u00a0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000\\ufeff"
#define NOT_SPACES \
    "\\u0000-\\u0008\\u000e-\\u001f!-\\u009f\\u00a1-\\u167f\\u1681-\\u1fff\\u200b-\\u2027\\u202a-\\u202e" \
    "\\u2030-\\u205e\\u2060-\\u2fff\\u3001-\\ufefe\\uff00-\\u{10ffff}"

struct translation {
    struct slice rest;
    struct buf *out;
    enum ecma_purpose purpose;
    bool in_class;
    bool foreign; /* met syntax that ECMA-262 lacks */
    bool dot_all; /* met (?s) */
};

static bool take(struct slice *rest, const char *prefix)
{
    bool found = slice_starts_with(*rest, slice_of(prefix));
    if (found)
        *rest = slice_after(*rest, strlen(prefix));
    return found;
}

static bool starts_with_any(struct slice text, const char *characters)
{
    return text.len && text.ptr[0] && strchr(characters, text.ptr[0]);
}

static void copy(struct translation *t, size_t count)
{
    count = count < t->rest.len ? count : t->rest.len;
    buf_add(t->out, (struct slice){t->rest.ptr, count});
    t->rest = slice_after(t->rest, count);
}

/* The value of a leading \uXXXX, or 0. */
static unsigned long code_unit(struct slice text)
{
    char digits[5] = "";
    if (!take(&text, "\\u") || text.len < 4)
        return 0;
    memcpy(digits, text.ptr, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtoul(digits, NULL, 16) : 0;
}

static bool translate_surrogate_pair(struct translation *t)
{
    unsigned long high = code_unit(t->rest);
    unsigned long low = high >> 10 == 0xd800 >> 10 ? code_unit(slice_after(t->rest, 6)) : 0;
    if (low >> 10 != 0xdc00 >> 10)
        return false;
    buf_printf(t->out, "\\u{%lx}", 0x10000 + ((high & 0x3ff) << 10) + (low & 0x3ff));
    t->rest = slice_after(t->rest, 12);
    return true;
}

/* PCRE2 knows the general categories by their short names only. ICU matches loosely, and ECMA-262 does not.
 */
static struct slice short_category(struct slice name)
{
    const UProperty property = UCHAR_GENERAL_CATEGORY_MASK;
    SCOPED(heap_release) char *text = must_printf("%.*s", SLICE_ARG(name));
    int32_t mask = u_getPropertyValueEnum(property, text);
    const char *alias;
    for (int choice = 0; (alias = u_getPropertyValueName(property, mask, choice)); choice++)
        if (slice_equal(name, slice_of(alias)))
            return slice_of(
                mask == U_GC_LC_MASK ? "L&" : u_getPropertyValueName(property, mask, U_SHORT_PROPERTY_NAME));
    return name;
}

static void translate_property(struct translation *t)
{
    copy(t, strlen("\\p{"));
    if (!take(&t->rest, "General_Category="))
        take(&t->rest, "gc=");
    const char *close = memchr(t->rest.ptr, '}', t->rest.len);
    struct slice name = {t->rest.ptr, close ? (size_t)(close - t->rest.ptr) : t->rest.len};
    t->rest = slice_after(t->rest, name.len);
    buf_add(t->out, short_category(name));
    copy(t, 1);
}

static bool starts_with_class_escape(struct slice text)
{
    return take(&text, "\\") && starts_with_any(text, "dDsSwWpP");
}

static void translate_escape(struct translation *t)
{
    bool is_class = starts_with_class_escape(t->rest);
    struct slice letter = slice_after(t->rest, 1);
    if (letter.len && isalpha((unsigned char)letter.ptr[0]) &&
        !starts_with_any(letter, "bBcdDfknpPrsStuvwWx"))
        t->foreign = true;
    if (take(&t->rest, "\\s"))
        buf_add_text(t->out, t->in_class ? SPACES : "[" SPACES "]");
    else if (take(&t->rest, "\\S"))
        buf_add_text(t->out, t->in_class ? NOT_SPACES : "[^" SPACES "]");
    else if (take(&t->rest, "\\v"))
        buf_add_text(t->out, "\\u000b");
    else if (slice_starts_with(letter, SLICE("p{")) || slice_starts_with(letter, SLICE("P{")))
        translate_property(t);
    else if (!translate_surrogate_pair(t))
        copy(t, 2);
    /* As in [\w-.], where the hyphen cannot make a range. */
    if (is_class && t->in_class && take(&t->rest, "-"))
        buf_add_text(t->out, "\\-");
}

static void translate_in_class(struct translation *t)
{
    char c = t->rest.ptr[0];
    /* PCRE2 would see a POSIX class in [[:alpha:]], and a range in [+-\d]. */
    if (c == '[' || (c == '-' && starts_with_class_escape(slice_after(t->rest, 1))))
        buf_add_char(t->out, '\\');
    t->in_class = c != ']';
    copy(t, 1);
}

static void translate_group(struct translation *t)
{
    /* PCRE2 refuses a lookbehind whose length varies, which ECMA-262 allows. */
    if (t->purpose == ECMA_TO_CHECK_ONLY && (take(&t->rest, "(?<=") || take(&t->rest, "(?<!"))) {
        buf_add_text(t->out, "(?=");
        return;
    }
    copy(t, 1);
    struct slice inside = t->rest;
    if (starts_with_any(inside, "*") || (take(&inside, "?") && !starts_with_any(inside, ":=!<")))
        t->foreign = true;
    for (inside = t->rest; starts_with_any(inside, "?imsx") && t->rest.ptr[0] == '?';
         inside = slice_after(inside, 1))
        t->dot_all |= inside.ptr[0] == 's';
}

static void translate_outside_class(struct translation *t)
{
    if (t->rest.ptr[0] == '(') {
        translate_group(t);
    } else if (!t->dot_all && take(&t->rest, ".")) {
        buf_add_text(t->out, "[^\\n\\r\\u2028\\u2029]");
    } else if (take(&t->rest, "[")) {
        t->in_class = true;
        buf_add_text(t->out, starts_with_any(t->rest, ":.=") ? "[\\" : "[");
    } else {
        t->foreign |= starts_with_any(t->rest, "*+?") && starts_with_any(slice_after(t->rest, 1), "+");
        copy(t, 1);
    }
}

bool ecma_translate(struct slice source, enum ecma_purpose purpose, struct buf *out)
{
    struct translation t = {.rest = source, .out = out, .purpose = purpose};
    while (t.rest.len) {
        if (t.rest.ptr[0] == '\\')
            translate_escape(&t);
        else if (t.in_class)
            translate_in_class(&t);
        else
            translate_outside_class(&t);
    }
    return !t.foreign;
}
