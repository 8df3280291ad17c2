#include "lib/base/encode.h"

#include <ctype.h>
#include <unicode/utf8.h>

static const char base64_alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
static const char base64url_alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

void hex_encode(struct buf *out, struct slice bytes)
{
    for (size_t i = 0; i < bytes.len; i++) {
        buf_add_char(out, "0123456789abcdef"[(unsigned char)bytes.ptr[i] >> 4]);
        buf_add_char(out, "0123456789abcdef"[bytes.ptr[i] & 15]);
    }
}

static bool decode_hex_pair(struct buf *out, struct slice text)
{
    if (text.len < 2 || !isxdigit((unsigned char)text.ptr[0]) || !isxdigit((unsigned char)text.ptr[1]))
        return false;
    buf_add_char(out, (char)strtol((char[]){text.ptr[0], text.ptr[1], '\0'}, NULL, 16));
    return true;
}

bool hex_decode(struct buf *out, struct slice text)
{
    for (; text.len; text = slice_after(text, 2))
        if (!decode_hex_pair(out, text))
            return false;
    return true;
}

static void encode_sextets(struct buf *out, struct slice bytes, const char *alphabet)
{
    unsigned bits = 0, held = 0;
    for (size_t i = 0; i < bytes.len; i++) {
        bits = bits << 8 | (unsigned char)bytes.ptr[i];
        for (held += 8; held >= 6; held -= 6)
            buf_add_char(out, alphabet[bits >> (held - 6) & 63]);
    }
    if (held)
        buf_add_char(out, alphabet[bits << (6 - held) & 63]);
}

static bool decode_sextets(struct buf *out, struct slice text, const char *alphabet)
{
    unsigned bits = 0, held = 0;
    for (size_t i = 0; i < text.len; i++) {
        const char *found = memchr(alphabet, text.ptr[i], 64);
        if (!found)
            return false;
        bits = bits << 6 | (unsigned)(found - alphabet);
        held += 6;
        if (held >= 8) {
            held -= 8;
            buf_add_char(out, (char)(bits >> held));
        }
    }
    /* Spare bits must be zero, or two spellings would decode alike. */
    return held < 6 && (bits & ((1U << held) - 1)) == 0;
}

void base64_encode(struct buf *out, struct slice bytes)
{
    encode_sextets(out, bytes, base64_alphabet);
    buf_add(out, (struct slice){"==", (3 - bytes.len % 3) % 3});
}

bool base64_decode(struct buf *out, struct slice text)
{
    for (int i = 0; i < 2 && slice_ends_with(text, SLICE("=")); i++)
        text.len--;
    return decode_sextets(out, text, base64_alphabet);
}

void base64url_encode(struct buf *out, struct slice bytes)
{
    encode_sextets(out, bytes, base64url_alphabet);
}

bool base64url_decode(struct buf *out, struct slice text)
{
    return decode_sextets(out, text, base64url_alphabet);
}

static void percent_encode_but(struct buf *out, struct slice bytes, const char *kept)
{
    for (size_t i = 0; i < bytes.len; i++) {
        unsigned char c = (unsigned char)bytes.ptr[i];
        if (isalnum(c) || (c && strchr(kept, c)))
            buf_add_char(out, (char)c);
        else
            buf_printf(out, "%%%02X", c);
    }
}

void percent_encode(struct buf *out, struct slice bytes)
{
    percent_encode_but(out, bytes, "-_.~");
}

void percent_encode_path(struct buf *out, struct slice path)
{
    percent_encode_but(out, path, "-_.~/");
}

bool percent_decode(struct buf *out, struct slice text)
{
    while (text.len) {
        bool escaped = text.ptr[0] == '%';
        if (!escaped)
            buf_add_char(out, text.ptr[0]);
        else if (!decode_hex_pair(out, slice_after(text, 1)))
            return false;
        text = slice_after(text, escaped ? 3 : 1);
    }
    return true;
}

size_t utf8_char_length(struct slice text)
{
    int32_t length = 0, available = text.len < U8_MAX_LENGTH ? (int32_t)text.len : U8_MAX_LENGTH;
    UChar32 code = U_SENTINEL;
    if (available)
        U8_NEXT(text.ptr, length, available, code);
    return code < 0 ? 0 : (size_t)length;
}

/* How many leading bytes can stand in a JSON string as they are. */
static size_t plain_run(struct slice text)
{
    size_t at = 0;
    while (at < text.len) {
        unsigned char c = (unsigned char)text.ptr[at];
        size_t length =
            c >= 0x80 ? utf8_char_length(slice_after(text, at)) : c >= ' ' && c != '"' && c != '\\';
        if (!length)
            break;
        at += length;
    }
    return at;
}

void json_quote(struct buf *out, struct slice text)
{
    static const char *const short_escapes[0x80] = {
        ['"'] = "\\\"", ['\\'] = "\\\\", ['\n'] = "\\n", ['\r'] = "\\r", ['\t'] = "\\t",
    };
    buf_add_char(out, '"');
    for (;;) {
        size_t plain = plain_run(text);
        buf_add(out, (struct slice){text.ptr, plain});
        if (plain == text.len)
            break;
        unsigned char c = (unsigned char)text.ptr[plain];
        if (c < 0x80 && short_escapes[c])
            buf_add_text(out, short_escapes[c]);
        else
            buf_printf(out, "\\u%04x", c < 0x80 ? c : 0xfffd);
        text = slice_after(text, plain + 1);
    }
    buf_add_char(out, '"');
}

void json_add_key(struct buf *out, struct slice key)
{
    if (out->len && out->ptr[out->len - 1] != '{')
        buf_add_char(out, ',');
    json_quote(out, key);
    buf_add_char(out, ':');
}

/* Such as -12.50, +1,200 or -1e-3, which a spreadsheet reads as a value. */
static bool is_signed_number(struct slice text)
{
    size_t at = 1, digits = 0;
    for (; at < text.len &&
           (isdigit((unsigned char)text.ptr[at]) || text.ptr[at] == '.' || text.ptr[at] == ',');
         at++)
        digits += isdigit((unsigned char)text.ptr[at]) != 0;
    if (digits && at < text.len && tolower((unsigned char)text.ptr[at]) == 'e') {
        at += at + 1 < text.len && (text.ptr[at + 1] == '-' || text.ptr[at + 1] == '+') ? 2 : 1;
        for (digits = 0; at < text.len && isdigit((unsigned char)text.ptr[at]); at++)
            digits++;
    }
    return digits && at == text.len && (text.ptr[0] == '-' || text.ptr[0] == '+');
}

void csv_quote(struct buf *out, struct slice text)
{
    bool formula = text.len && text.ptr[0] && strchr("=+-@\t\r", text.ptr[0]) && !is_signed_number(text);
    bool quoted = formula || text.len == 0; /* quotes tell an empty text from NULL */
    for (size_t i = 0; i < text.len && !quoted; i++)
        quoted = text.ptr[i] && strchr("\",;\t\r\n", text.ptr[i]);
    if (!quoted) {
        buf_add(out, text);
        return;
    }
    buf_add_text(out, formula ? "\"'" : "\"");
    for (size_t i = 0; i < text.len; i++) {
        if (text.ptr[i] == '"')
            buf_add_char(out, '"');
        buf_add_char(out, text.ptr[i]);
    }
    buf_add_char(out, '"');
}
