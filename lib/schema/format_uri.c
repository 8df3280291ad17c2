/* URIs (RFC 3986), IRIs (RFC 3987) and URI templates (RFC 6570). */
#include "lib/schema/format.h"

/* The parts in which a byte may stand unescaped. */
enum {
    IN_SCHEME = 1 << 0,
    IN_HOST = 1 << 1,
    IN_USER = 1 << 2,
    IN_FIRST_SEGMENT = 1 << 3, /* of a relative path, where a colon would make a scheme */
    IN_PATH = 1 << 4,          /* and in the query and the fragment */
    IN_LITERAL = 1 << 5,       /* of a template */
    IN_VARIABLE = 1 << 6,
    PLAIN = IN_HOST | IN_USER | IN_FIRST_SEGMENT | IN_PATH | IN_LITERAL,
};

static const uint8_t places[256] = {
    ['a' ... 'z'] = PLAIN | IN_SCHEME | IN_VARIABLE,
    ['A' ... 'Z'] = PLAIN | IN_SCHEME | IN_VARIABLE,
    ['0' ... '9'] = PLAIN | IN_SCHEME | IN_VARIABLE,
    ['_'] = PLAIN | IN_VARIABLE,
    ['+'] = PLAIN | IN_SCHEME,
    ['-'] = PLAIN | IN_SCHEME,
    ['.'] = PLAIN | IN_SCHEME,
    ['&' ... '*'] = PLAIN,
    ['!'] = PLAIN,
    ['$'] = PLAIN,
    [','] = PLAIN,
    [';'] = PLAIN,
    ['='] = PLAIN,
    ['~'] = PLAIN,
    [':'] = IN_USER | IN_PATH | IN_LITERAL,
    ['@'] = IN_FIRST_SEGMENT | IN_PATH | IN_LITERAL,
    ['/'] = IN_PATH | IN_LITERAL,
    ['?'] = IN_PATH | IN_LITERAL,
    ['#'] = IN_LITERAL,
    ['['] = IN_LITERAL,
    [']'] = IN_LITERAL,
};

struct scanner {
    const char *at, *end;
    bool unicode;
};

static inline unsigned places_of_four(const char *at)
{
    const unsigned char *bytes = (const unsigned char *)at;
    return places[bytes[0]] & places[bytes[1]] & places[bytes[2]] & places[bytes[3]];
}

/* Links are most of the bytes of many records, so this takes them eight at a time. */
static inline void skip_plain(struct scanner *s, unsigned place)
{
    const char *at = s->at;
    while (s->end - at >= 8 && (places_of_four(at) & places_of_four(at + 4) & place))
        at += 8;
    if (s->end - at < 8 && at > s->at && (places_of_four(s->end - 8) & places_of_four(s->end - 4) & place))
        at = s->end;
    while (at < s->end && (places[(unsigned char)*at] & place))
        at++;
    s->at = at;
}

/* Also passes over percent-escapes and, where they are allowed, characters beyond ASCII. */
static inline void skip(struct scanner *s, unsigned place)
{
    for (skip_plain(s, place); s->at < s->end; skip_plain(s, place)) {
        if (*s->at == '%' && s->end - s->at >= 3 && is_hex_digit(s->at[1]) && is_hex_digit(s->at[2]))
            s->at += 3;
        else if (s->unicode && !is_ascii(*s->at) && place != IN_VARIABLE)
            s->at++;
        else
            return;
    }
}

static inline bool accept(struct scanner *s, char c)
{
    bool found = s->at < s->end && *s->at == c;
    s->at += found;
    return found;
}

static size_t skip_digits(struct scanner *s)
{
    const char *start = s->at;
    while (s->at < s->end && is_digit(*s->at))
        s->at++;
    return (size_t)(s->at - start);
}

static inline bool at_end_of_part(const struct scanner *s)
{
    return s->at == s->end || *s->at == '/' || *s->at == '?' || *s->at == '#';
}

static inline bool accept_scheme(struct scanner *s)
{
    if (s->end - s->at >= 6 && memcmp(s->at, "https:", 6) == 0) {
        s->at += 6;
        return true;
    }
    struct scanner ahead = *s;
    skip_plain(&ahead, IN_SCHEME);
    if (!accept(&ahead, ':') || !is_letter(*s->at))
        return false;
    *s = ahead;
    return true;
}

/* What stands between brackets: IPv6, or "v", a version, a dot and an address of that version. */
static bool is_ip_literal(struct slice text)
{
    struct scanner s = {text.ptr, text.ptr + text.len};
    if (!accept(&s, 'v') && !accept(&s, 'V'))
        return is_ipv6(text);
    while (s.at < s.end && is_hex_digit(*s.at))
        s.at++;
    if (s.at == text.ptr + 1 || !accept(&s, '.') || s.at == s.end)
        return false;
    skip_plain(&s, IN_USER);
    return s.at == s.end;
}

static bool accept_full_authority(struct scanner *s)
{
    const char *start = s->at;
    skip(s, IN_USER);
    if (!accept(s, '@'))
        s->at = start;
    if (accept(s, '[')) {
        const char *close = memchr(s->at, ']', (size_t)(s->end - s->at));
        if (!close || !is_ip_literal((struct slice){s->at, (size_t)(close - s->at)}))
            return false;
        s->at = close + 1;
    } else {
        skip(s, IN_HOST);
    }
    if (accept(s, ':'))
        skip_digits(s);
    return at_end_of_part(s);
}

static inline bool accept_authority(struct scanner *s)
{
    struct scanner ahead = *s;
    skip_plain(&ahead, IN_HOST);
    if (!at_end_of_part(&ahead))
        return accept_full_authority(s);
    *s = ahead;
    return true;
}

static bool check_uri(struct slice text, bool absolute, bool unicode)
{
    struct scanner s = {text.ptr, text.ptr + text.len, unicode};
    bool has_scheme = accept_scheme(&s);
    if (absolute && !has_scheme)
        return false;
    if (s.end - s.at >= 2 && s.at[0] == '/' && s.at[1] == '/') {
        s.at += 2;
        if (!accept_authority(&s))
            return false;
    } else if (!has_scheme) {
        skip(&s, IN_FIRST_SEGMENT);
        if (!at_end_of_part(&s))
            return false;
    }
    skip(&s, IN_PATH);
    if (accept(&s, '#'))
        skip(&s, IN_PATH);
    return s.at == s.end;
}

bool is_uri(struct slice text)
{
    return check_uri(text, true, false);
}

bool is_uri_reference(struct slice text)
{
    return check_uri(text, false, false);
}

bool is_iri(struct slice text)
{
    return check_uri(text, true, true);
}

bool is_iri_reference(struct slice text)
{
    return check_uri(text, false, true);
}

static bool accept_variable(struct scanner *s)
{
    do {
        const char *start = s->at;
        skip(s, IN_VARIABLE);
        if (s->at == start)
            return false;
    } while (accept(s, '.'));
    if (accept(s, '*') || !accept(s, ':'))
        return true;
    size_t digits = accept(s, '0') ? 0 : skip_digits(s);
    return digits >= 1 && digits <= 4;
}

bool is_uri_template(struct slice text)
{
    static const char operators[] = "+#./;?&=,!@|";
    struct scanner s = {text.ptr, text.ptr + text.len, .unicode = true};
    for (skip(&s, IN_LITERAL); accept(&s, '{'); skip(&s, IN_LITERAL)) {
        if (s.at < s.end && memchr(operators, *s.at, sizeof operators - 1))
            s.at++;
        do {
            if (!accept_variable(&s))
                return false;
        } while (accept(&s, ','));
        if (!accept(&s, '}'))
            return false;
    }
    return s.at == s.end;
}
