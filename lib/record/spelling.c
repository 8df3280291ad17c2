#include "lib/record/spelling.h"

#include <ctype.h>
#include <unicode/utf8.h>

#include "lib/base/encode.h"

/* The code unit of a \uXXXX at `at`, or -1. */
static int32_t unicode_escape(const char *at, const char *end)
{
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u')
        return -1;
    int32_t unit = 0;
    for (int i = 2; i < 6; i++) {
        if (!isxdigit((unsigned char)at[i]))
            return -1;
        unit = unit << 4 | (at[i] <= '9' ? at[i] - '0' : (at[i] | 0x20) - 'a' + 10);
    }
    return unit;
}

/* Decodes the escape at *at and moves both cursors past it. Returns NULL, or what is wrong with it. */
static const char *unescape_one(const char **at, const char *end, char **out)
{
    static const char meanings[256] = {['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
                                       ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t'};
    char meaning = meanings[(unsigned char)(*at)[1]];
    if (meaning) {
        *(*out)++ = meaning;
        *at += 2;
        return NULL;
    }
    int32_t code = unicode_escape(*at, end);
    if (code < 0)
        return "an invalid escape in a string; write a backslash as \\\\";
    if (code >= 0xd800 && code <= 0xdfff) {
        int32_t low = unicode_escape(*at + 6, end);
        if (code >= 0xdc00 || low < 0xdc00 || low > 0xdfff)
            return "a lone surrogate escape in a string is not a character";
        code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
        *at += 6;
    }
    size_t length = 0;
    U8_APPEND_UNSAFE(*out, length, code);
    *out += length;
    *at += 6;
    return NULL;
}

bool string_unescape(struct slice escaped, char *out, size_t *length, struct flaw *flaw)
{
    const char *at = escaped.ptr, *end = at + escaped.len;
    char *next = out;
    for (const char *backslash; (backslash = memchr(at, '\\', (size_t)(end - at)));) {
        next = mempcpy(next, at, (size_t)(backslash - at));
        at = backslash;
        const char *cause = unescape_one(&at, end, &next);
        if (cause) {
            *flaw = (struct flaw){backslash, cause};
            return false;
        }
    }
    next = mempcpy(next, at, (size_t)(end - at));
    *length = (size_t)(next - out);
    return true;
}

struct mistake {
    struct slice start;
    const char *cause;
};

static const char *find_mistake(const struct mistake *mistakes, size_t count, struct slice text)
{
    for (size_t i = 0; i < count; i++)
        if (slice_starts_with(text, mistakes[i].start))
            return mistakes[i].cause;
    return NULL;
}

const char *token_mistake(struct slice token)
{
    const struct mistake mistakes[] = {
        {SLICE("NaN"), "NaN is not a JSON value; send null"},
        {SLICE("Infinity"), "Infinity is not a JSON value; send null"},
        {SLICE("-Infinity"), "-Infinity is not a JSON value; send null"},
        {SLICE("undefined"), "undefined is not a JSON value; send null"},
        {SLICE("None"), "None is spelled null in JSON"},
        {SLICE("True"), "True is spelled true in JSON"},
        {SLICE("False"), "False is spelled false in JSON"},
        {SLICE("#"), "a comment is not allowed in JSON"},
        {SLICE("```"), "a Markdown code fence; send only what is inside it"},
        {SLICE("'"), "single quotes; JSON takes double quotes"},
        {SLICE("\u201c"), "curly quotes; JSON takes straight double quotes"},
        {SLICE("\u201d"), "curly quotes; JSON takes straight double quotes"},
        {SLICE("\ufeff"), "a byte-order mark inside a value"},
    };
    if (!token.len || token.ptr[0] == '"')
        return NULL;
    if (token.ptr && (memmem(token.ptr, token.len, "//", 2) || memmem(token.ptr, token.len, "/*", 2)))
        return token.ptr[0] == '\'' ? "single quotes; JSON takes double quotes"
                                    : "a comment is not allowed in JSON";
    if (memmem(token.ptr, token.len, "\u00a0", 2))
        return "a no-break space (U+00A0); JSON takes plain spaces";
    if (!utf8_char_length(token))
        return BAD_UTF8;
    if ((unsigned char)token.ptr[0] < ' ')
        return token.ptr[0] ? "a control character outside a string" : "a NUL byte outside a string";
    return find_mistake(mistakes, COUNT_OF(mistakes), token);
}

static const char csv_mistake[] = "this looks like CSV, which needs Content-Type: text/csv";

/* Judged by the first line: no JSON has such a line. */
static const char *other_format(struct slice text)
{
    enum { MAX_BYTES = 4096 };
    text.len = text.len < MAX_BYTES ? text.len : MAX_BYTES;
    /* With records below it, this is one bad line. */
    if (!text.len || !text.ptr || memmem(text.ptr, text.len, "\n{", 2) ||
        memmem(text.ptr, text.len, "\n[", 2) ||
        (text.ptr[0] != '"' && !isalnum((unsigned char)text.ptr[0]) && !(text.ptr[0] & 0x80)))
        return NULL;
    bool is_quoted = false, has_word = false, has_separator = false;
    for (const char *at = text.ptr; at < text.ptr + text.len && *at != '\n' && *at != '\r'; at++) {
        is_quoted ^= *at == '"';
        at += is_quoted && *at == '\\';
        if (is_quoted)
            continue;
        if (*at == '=' && !slice_starts_with(text, SLICE("sep=")))
            return memchr(text.ptr, ' ', (size_t)(at - text.ptr))
                       ? NULL
                       : "this is form encoding (name=value), not JSON; send the JSON itself as the body";
        if (*at == '{' || (*at == ':' && at[-1] == '"'))
            return NULL;
        has_word |= isalpha((unsigned char)*at) && !strchr("truefalsnE", *at);
        has_separator |= *at == ',' || *at == ';' || (*at == '\t' && has_word);
    }
    return has_separator ? csv_mistake : NULL;
}

bool text_looks_like_csv(struct slice text)
{
    return other_format(text) == csv_mistake;
}

const char *bytes_mistake(struct slice text)
{
    static const char utf16[] = "the text is UTF-16; save it as UTF-8, or declare charset=utf-16";
    static const char utf32[] = "the text is UTF-32; save it as UTF-8, or declare charset=utf-32";
    const struct mistake mistakes[] = {
        {SLICE("\xff\xfe\0\0"), utf32},
        {SLICE("\0\0\xfe\xff"), utf32},
        {SLICE("\xff\xfe"), utf16},
        {SLICE("\xfe\xff"), utf16},
        {SLICE("\x1f\x8b"), "this is gzip data; send it with Content-Encoding: gzip"},
        {SLICE("\x28\xb5\x2f\xfd"), "this is zstd data; send it with Content-Encoding: zstd"},
        {SLICE("PK\3\4"), "this is a zip archive; unpack it, and send each file"},
    };
    const char *cause = find_mistake(mistakes, COUNT_OF(mistakes), text);
    if (!cause && text.len >= 2 && !text.ptr[0] != !text.ptr[1])
        return text.ptr[0] ? "the text is UTF-16LE; save it as UTF-8, or declare charset=utf-16le"
                           : "the text is UTF-16BE; save it as UTF-8, or declare charset=utf-16be";
    return cause;
}

const char *text_mistake(struct slice text)
{
    if (slice_starts_with(text, SLICE("<")))
        return "this is not JSON; XML needs Content-Type: application/xml";
    const char *cause = bytes_mistake(text);
    return cause ? cause : other_format(text);
}
