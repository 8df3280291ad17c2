#include "lib/schema/format.h"

#include "lib/base/alloc.h"
#include "lib/base/typo.h"
#include "lib/record/node.h"
#include "lib/schema/pattern.h"

bool is_uuid(struct slice text)
{
    if (text.len != 36)
        return false;
    /* Counting has no branch to mispredict on random digits. */
    unsigned char digits = 0;
    for (size_t i = 0; i < 32; i++)
        digits += is_hex_digit(text.ptr[i]);
    for (size_t i = 32; i < 36; i++)
        digits += is_hex_digit(text.ptr[i]);
    return digits == 32 && text.ptr[8] == '-' && text.ptr[13] == '-' && text.ptr[18] == '-' &&
           text.ptr[23] == '-';
}

static bool is_relative_pointer(struct slice text)
{
    size_t digits = 0;
    while (digits < text.len && is_digit(text.ptr[digits]))
        digits++;
    if (digits == 0 || (digits > 1 && text.ptr[0] == '0'))
        return false;
    struct slice rest = slice_after(text, digits);
    return slice_equal(rest, SLICE("#")) || pointer_is_valid(rest);
}

static const struct format formats[] = {
    {"date-time", is_date_time, "must be a date-time such as 2026-01-31T08:15:00Z", is_naive_date_time,
     date_time_mistake},
    {"date", is_date, "must be a date such as 2026-01-31"},
    {"time", is_time, "must be a time such as 08:15:00Z", is_naive_time, time_mistake},
    {"duration", is_duration, "must be a duration such as P1DT12H", NULL, duration_mistake},
    {"email", is_email, "must be an email address"},
    {"idn-email", is_idn_email, "must be an email address"},
    {"hostname", is_hostname, "must be a host name"},
    {"idn-hostname", is_idn_hostname, "must be a host name"},
    {"ipv4", is_ipv4, "must be an IPv4 address"},
    {"ipv6", is_ipv6, "must be an IPv6 address"},
    {"uri", is_uri, "must be an absolute URI, with spaces and other special characters percent-encoded"},
    {"uri-reference", is_uri_reference, "must be a URI reference"},
    {"iri", is_iri, "must be an absolute IRI"},
    {"iri-reference", is_iri_reference, "must be an IRI reference"},
    {"uri-template", is_uri_template, "must be a URI template"},
    {"uuid", is_uuid, "must be a UUID, as hexadecimal digits in groups of 8-4-4-4-12"},
    {"json-pointer", pointer_is_valid, "must be a JSON Pointer"},
    {"relative-json-pointer", is_relative_pointer, "must be a relative JSON Pointer"},
    {"regex", pattern_is_well_formed, "must be an ECMA-262 regular expression"},
};

const struct format *format_named(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (slice_equal(name, slice_of(formats[i].name)))
            return &formats[i];
    return NULL;
}

const struct format *format_meant(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (typo_same_letters(name, slice_of(formats[i].name)))
            return &formats[i];
    /* A slip from a short name is often another tool's format: "url", "guid", "uuid4". */
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (strlen(formats[i].name) >= strlen("email") && typo_of(name, slice_of(formats[i].name)))
            return &formats[i];
    return NULL;
}

bool format_is_note(struct slice name)
{
    return slice_in_words(name, "int32 int64 float double decimal byte binary password", slice_equal);
}
