/* The values of "format" that are checked. Every check takes UTF-8. */
#pragma once

#include "lib/base/slice.h"

struct format {
    const char *name;
    bool (*accepts)(struct slice text);
    const char *message;
    /* For times, which naive_times lets go without an offset. */
    bool (*accepts_naive)(struct slice text);
    /* What is wrong with a refused text that is right in some wider standard, or NULL. */
    const char *(*mistake)(struct slice text);
};

/* NULL for a format that is not checked. */
const struct format *format_named(struct slice name);

/* The format that the name is but for letter case, '-' and '_'; or NULL. */
const struct format *format_meant(struct slice name);

/* Whether the name is one that schema generators write as a mere note, such as "int64". */
bool format_is_note(struct slice name);

bool is_uuid(struct slice text);

/* format_time.c */
bool is_date(struct slice text);
bool is_time(struct slice text);
bool is_naive_time(struct slice text);
bool is_date_time(struct slice text);
bool is_naive_date_time(struct slice text);
bool is_duration(struct slice text);
const char *time_mistake(struct slice text);
const char *date_time_mistake(struct slice text);
const char *duration_mistake(struct slice text);

/* format_host.c */
bool is_ipv4(struct slice text);
bool is_ipv6(struct slice text);
bool is_hostname(struct slice text);
bool is_idn_hostname(struct slice text);
bool is_email(struct slice text);
bool is_idn_email(struct slice text);

/* format_uri.c */
bool is_uri(struct slice text);
bool is_uri_reference(struct slice text);
bool is_iri(struct slice text);
bool is_iri_reference(struct slice text);
bool is_uri_template(struct slice text);

/* Unlike <ctype.h>, these take a plain char, ignore the locale and cost no call. */
static inline bool is_digit(char c)
{
    return (unsigned char)(c - '0') < 10;
}

static inline bool is_letter(char c)
{
    return (unsigned char)((c | 0x20) - 'a') < 26;
}

static inline bool is_hex_digit(char c)
{
    return is_digit(c) | ((unsigned char)((c | 0x20) - 'a') < 6);
}

static inline bool is_ascii(char c)
{
    return (unsigned char)c < 0x80;
}
