#include "lib/erase/mention.h"

#include <ctype.h>
#include <sys/param.h>
#include <unicode/utf8.h>

#include "lib/base/encode.h"
#include "lib/decode/compression.h"
#include "lib/decode/recoder.h"
#include "lib/record/spelling.h"

enum { MAX_LAYERS = 4, MIN_BASE64_BYTES = 12, MAX_INFLATED_BYTES = 256 << 20, MAX_PACKED_STARTS = 64 };

/* In a message, a number with fewer digits than this is not taken for a subject. */
enum { MIN_DIGITS_IN_MESSAGE = 6 };

struct search {
    const struct subjects *subjects;
    size_t min_digits;
};

/* Of the characters past ASCII only the alphabets count, so that curly quotes end a value as others do. */
static bool is_letter_at(struct slice text, size_t at)
{
    if (at >= text.len)
        return false;
    unsigned char c = (unsigned char)text.ptr[at];
    if (U8_IS_TRAIL(c) && at)
        c = (unsigned char)text.ptr[at - 1] & 0x80 ? (unsigned char)text.ptr[at - 1] : 0;
    return isalnum(c) || (c >= 0xc3 && c <= 0xdf);
}

/* A letter, or a mark that joins two, as in "a.b@c" and "10:30". An index that has wrapped is past the end.
 */
static bool is_in_value(struct slice text, size_t at)
{
    if (is_letter_at(text, at))
        return true;
    if (!is_letter_at(text, at - 1) || !is_letter_at(text, at + 1))
        return false;
    char c = text.ptr[at];
    return (c && strchr("-_.@+", c)) ||
           (c == ':' && isdigit((unsigned char)text.ptr[at - 1]) && isdigit((unsigned char)text.ptr[at + 1]));
}

static bool is_too_short(const struct search *search, struct slice value)
{
    return value.len < search->min_digits &&
           skip_digits(value.ptr, value.ptr + value.len) == value.ptr + value.len;
}

static bool is_spelt_out(const struct search *search, struct slice text)
{
    const struct subjects *subjects = search->subjects;
    for (size_t start = 0; start < text.len; start++) {
        if (is_in_value(text, start - 1))
            continue;
        for (size_t i = 0; i < subjects->length_count && subjects->lengths[i] <= text.len - start; i++) {
            struct slice value = {text.ptr + start, subjects->lengths[i]};
            if (!is_in_value(text, start + value.len) && !is_too_short(search, value) &&
                subjects_have(subjects, value))
                return true;
        }
    }
    return false;
}

static void add_code_point(struct buf *out, unsigned long code)
{
    if (code <= 0x10ffff && buf_reserve(out, U8_MAX_LENGTH))
        U8_APPEND_UNSAFE(out->ptr, out->len, code);
}

/* Each of these appends what the start of the text stands for, and returns its length, or else 0. */

static size_t undo_backslash(struct slice text, struct buf *out)
{
    static const size_t lengths[] = {2, sizeof "\\u0000" - 1, sizeof "\\ud800\\udc00" - 1};
    for (size_t i = 0; i < COUNT_OF(lengths) && lengths[i] <= text.len; i++) {
        char escape[16] = "", meaning[16];
        size_t length;
        memcpy(escape, text.ptr, lengths[i]);
        if (string_unescape((struct slice){escape, lengths[i]}, meaning, &length, &(struct flaw){0})) {
            buf_add(out, (struct slice){meaning, length});
            return lengths[i];
        }
    }
    return 0;
}

static size_t undo_entity(struct slice text, struct buf *out)
{
    static const char *const named[] = {"&&amp;", "<&lt;", ">&gt;", "\"&quot;", "'&apos;"};
    for (size_t i = 0; i < COUNT_OF(named); i++) {
        if (slice_starts_with(text, slice_of(named[i] + 1))) {
            buf_add_char(out, named[i][0]);
            return strlen(named[i] + 1);
        }
    }
    struct slice rest = text;
    bool is_hex = slice_take(&rest, SLICE("&#x"));
    if (!is_hex && !slice_take(&rest, SLICE("&#")))
        return 0;
    struct slice digits = slice_take_while(&rest, is_hex ? isxdigit : isdigit);
    if (!digits.len || !slice_take(&rest, SLICE(";")))
        return 0;
    add_code_point(out, strtoul(digits.ptr, NULL, is_hex ? 16 : 10));
    return text.len - rest.len;
}

static size_t undo_escape(struct slice text, struct buf *out)
{
    switch (text.ptr[0]) {
    case '\\':
        return undo_backslash(text, out);
    case '&':
        return undo_entity(text, out);
    case '%':
        return text.len >= 3 && hex_decode(out, (struct slice){text.ptr + 1, 2}) ? 3 : 0;
    case '~': /* in a JSON Pointer */
        if (text.len < 2 || (text.ptr[1] != '0' && text.ptr[1] != '1'))
            return 0;
        buf_add_char(out, text.ptr[1] == '0' ? '~' : '/');
        return 2;
    default:
        return text.ptr[0] == '\0'; /* the padding of wide characters */
    }
}

static void undo_escapes(struct slice text, struct buf *out)
{
    for (size_t length; text.len; text = slice_after(text, length)) {
        if ((length = undo_escape(text, out)))
            continue;
        length = utf8_char_length(text);
        if (length)
            buf_add(out, (struct slice){text.ptr, length});
        else
            add_code_point(out, (unsigned char)text.ptr[length++]);
    }
}

static bool search_layers(const struct search *search, struct slice data, unsigned layers);

/* What cannot be searched for want of memory may hold anyone. */
static bool search_within(const struct search *search, const struct buf *inner, unsigned layers)
{
    return inner->failed || search_layers(search, buf_slice(inner), layers - 1);
}

static bool is_escaped_in(const struct search *search, struct slice data, unsigned layers)
{
    SCOPED(buf_release) struct buf plain = {0};
    undo_escapes(data, &plain);
    return !slice_equal(buf_slice(&plain), data) && search_within(search, &plain, layers);
}

static bool is_wide_in(const struct search *search, struct slice data, unsigned layers)
{
    bool is_marked = slice_starts_with(data, SLICE("\xff\xfe")) || slice_starts_with(data, SLICE("\xfe\xff"));
    if (!is_marked && (data.len < 2 || !data.ptr[0] == !data.ptr[1]))
        return false;
    SCOPED(recoder_close) struct recoder recoder = {0};
    SCOPED(buf_release) struct buf text = {0};
    struct error ignored;
    if (recoder_open(&recoder, data.ptr[0] ? "utf-16le" : "utf-16be", data, &ignored))
        recoder_add(&recoder, data, true, &text, &ignored);
    return search_within(search, &text, layers);
}

static const struct {
    const char *magic;
    enum body_encoding encoding;
} packings[] = {{"\x1f\x8b\x08", ENCODING_GZIP}, {"\x28\xb5\x2f\xfd", ENCODING_ZSTD}};

static bool is_packed_in(const struct search *search, struct slice data, unsigned layers)
{
    const char *end = data.ptr + data.len;
    for (size_t i = 0; i < COUNT_OF(packings); i++) {
        struct slice magic = slice_of(packings[i].magic);
        const char *at = data.ptr;
        for (int tries = 0;
             tries < MAX_PACKED_STARTS && (at = memmem(at, (size_t)(end - at), magic.ptr, magic.len));
             tries++, at++) {
            SCOPED(buf_release) struct buf text = {0};
            body_inflate((struct slice){at, (size_t)(end - at)}, packings[i].encoding, MAX_INFLATED_BYTES,
                         &text, &(struct error){0});
            if (search_within(search, &text, layers))
                return true;
        }
    }
    return false;
}

static int is_base64(int c)
{
    return isalnum(c) || c == '+' || c == '/';
}

/* Any long word decodes to something, in which a short value would sooner or later be found. */
static bool looks_meant(struct slice data)
{
    for (size_t i = 0; i < COUNT_OF(packings); i++)
        if (slice_starts_with(data, slice_of(packings[i].magic)))
            return true;
    for (size_t i = 0; i < MIN(data.len, 8); i++)
        if (!isprint((unsigned char)data.ptr[i]) && !isspace((unsigned char)data.ptr[i]))
            return false;
    return true;
}

static bool is_base64_in(const struct search *search, struct slice data, unsigned layers)
{
    SCOPED(buf_release) struct buf padded = {0};
    SCOPED(buf_release) struct buf decoded = {0};
    while (data.len) {
        struct slice run = slice_take_while(&data, is_base64);
        data = slice_after(data, data.len > 0);
        if (run.len < MIN_BASE64_BYTES)
            continue;
        padded.len = decoded.len = 0;
        buf_add(&padded, run);
        buf_add(&padded, (struct slice){"AAA", -run.len % 4});
        if (base64_decode(&decoded, buf_slice(&padded)) && looks_meant(buf_slice(&decoded))) {
            decoded.len = MIN(decoded.len, run.len * 3 / 4);
            if (search_within(search, &decoded, layers))
                return true;
        }
    }
    return false;
}

static bool search_layers(const struct search *search, struct slice data, unsigned layers)
{
    return is_spelt_out(search, data) ||
           (layers && data.len &&
            (is_packed_in(search, data, layers) || is_wide_in(search, data, layers) ||
             is_base64_in(search, data, layers) || is_escaped_in(search, data, layers)));
}

bool mentions(const struct subjects *subjects, struct slice data)
{
    return search_layers(&(struct search){subjects}, data, MAX_LAYERS);
}

bool message_mentions(const struct subjects *subjects, struct slice message)
{
    return search_layers(&(struct search){subjects, MIN_DIGITS_IN_MESSAGE}, message, MAX_LAYERS);
}

/* A plan keeps its answer as text. */
static bool mask_inner_document(const struct subjects *subjects, json_t *string)
{
    json_auto_t *inner = json_loads(json_string_value(string), JSON_ALLOW_NUL, NULL);
    if (!mask_mentions(subjects, inner))
        return false;
    SCOPED(heap_release) char *text = must_have(json_dumps(inner, JSON_COMPACT));
    json_string_set(string, text);
    return true;
}

static bool mask_member(const struct subjects *subjects, struct slice key, json_t *value)
{
    if (!json_is_string(value))
        return mask_mentions(subjects, value);
    if (slice_equal(key, SLICE("answer")))
        return mask_inner_document(subjects, value);
    if (!slice_in_words(key, "pointer message detail", slice_equal) ||
        !message_mentions(subjects, (struct slice){json_string_value(value), json_string_length(value)}))
        return false;
    json_string_set(value, slice_equal(key, SLICE("pointer")) ? "/*" : ERASED_MESSAGE);
    return true;
}

bool mask_mentions(const struct subjects *subjects, json_t *document)
{
    bool found = false;
    const char *key;
    json_t *value;
    json_object_foreach (document, key, value)
        found |= mask_member(subjects, slice_of(key), value);
    for (size_t i = 0; i < json_array_size(document); i++)
        found |= mask_mentions(subjects, json_array_get(document, i));
    return found;
}
