#include "lib/policy/subject.h"

#include <ctype.h>

#include "lib/base/encode.h"

enum { MAX_ATTRIBUTES = 32 };

static int is_in_name(int c)
{
    return isalnum(c) || c == '.';
}

static bool add_name(struct buf *out, struct slice *text)
{
    slice_take_while(text, isspace);
    struct slice name = slice_take_while(text, is_in_name);
    slice_take_while(text, isspace);
    if (slice_in_words(name, "E emailAddress", slice_equal_nocase))
        name = SLICE("email");
    for (size_t i = 0; i < name.len; i++)
        buf_add_char(out, (char)tolower((unsigned char)name.ptr[i]));
    buf_add_char(out, '=');
    return name.len && slice_take(text, SLICE("="));
}

/* Reads up to and over the next separator. Spaces at either end count only if escaped or quoted. */
static bool add_value(struct buf *out, struct slice *text, char separator)
{
    slice_take_while(text, isspace);
    size_t start = out->len, end = start;
    bool quoted = false;
    while (text->len) {
        char c = text->ptr[0];
        *text = slice_after(*text, 1);
        if (!quoted && (c == separator || c == '+'))
            break;
        if (c == '"') {
            quoted = !quoted;
        } else if (c != '\\' || !text->len) {
            buf_add_char(out, c);
        } else if (text->len >= 2 && hex_decode(out, (struct slice){text->ptr, 2})) {
            *text = slice_after(*text, 2);
        } else {
            buf_add_char(out, text->ptr[0]);
            *text = slice_after(*text, 1);
        }
        end = quoted || c != ' ' ? out->len : end;
    }
    out->len = end;
    return !quoted && end > start;
}

static int compare_digests(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct digest));
}

bool subject_digest(struct slice text, struct digest *out)
{
    slice_take_while(&text, isspace);
    slice_take(&text, SLICE("subject="));
    char separator = slice_take(&text, SLICE("/")) ? '/' : ',';
    struct digest attributes[MAX_ATTRIBUTES];
    size_t count = 0;
    SCOPED(buf_release) struct buf attribute = {0};
    for (; text.len; attribute.len = 0) {
        if (count == MAX_ATTRIBUTES || !add_name(&attribute, &text) ||
            !add_value(&attribute, &text, separator) || attribute.failed)
            return false;
        attributes[count++] = sha256(buf_slice(&attribute));
    }
    qsort(attributes, count, sizeof *attributes, compare_digests);
    *out =
        hmac_sha256(SLICE("subject"), (struct slice){(const char *)attributes, count * sizeof *attributes});
    return count > 0;
}
