/* Addresses, host names (RFC 1123 and IDNA 2008) and mailboxes (RFC 5321 and 6531). */
#include <arpa/inet.h>
#include <idn2.h>

#include "lib/base/alloc.h"
#include "lib/schema/format.h"

enum { MAX_LABEL_BYTES = 63, MAX_HOST_BYTES = 253, MAX_UNICODE_HOST_BYTES = 4 * MAX_HOST_BYTES };

/* False if the text does not fit, or would be cut short by a NUL. */
static bool copy_text(char *into, size_t size, struct slice text)
{
    if (text.len >= size || memchr(text.ptr, '\0', text.len))
        return false;
    memcpy(into, text.ptr, text.len);
    into[text.len] = '\0';
    return true;
}

static bool is_address(int family, struct slice text)
{
    char copy[INET6_ADDRSTRLEN];
    struct in6_addr address;
    return copy_text(copy, sizeof copy, text) && inet_pton(family, copy, &address) == 1;
}

bool is_ipv4(struct slice text)
{
    return is_address(AF_INET, text);
}

bool is_ipv6(struct slice text)
{
    return is_address(AF_INET6, text);
}

/* Registration, unlike look-up, applies every contextual rule. */
static bool is_punycode_label(struct slice label)
{
    char lower[MAX_LABEL_BYTES + 1] = "";
    for (size_t i = 0; i < label.len; i++)
        lower[i] = (char)(is_letter(label.ptr[i]) ? label.ptr[i] | 0x20 : label.ptr[i]);
    uint8_t *registered = NULL;
    int result = idn2_register_u8(NULL, (const uint8_t *)lower, &registered, 0);
    idn2_free(registered);
    return result == IDN2_OK;
}

static bool is_label(struct slice label)
{
    if (label.len == 0 || label.len > MAX_LABEL_BYTES || label.ptr[0] == '-' ||
        label.ptr[label.len - 1] == '-')
        return false;
    for (size_t i = 0; i < label.len; i++)
        if (!is_letter(label.ptr[i]) && !is_digit(label.ptr[i]) && label.ptr[i] != '-')
            return false;
    bool encoded = label.len > 4 && label.ptr[2] == '-' &&
                   slice_equal_nocase((struct slice){label.ptr, 4}, SLICE("xn--"));
    return !encoded || is_punycode_label(label);
}

bool is_hostname(struct slice text)
{
    if (text.len == 0 || text.len > MAX_HOST_BYTES || text.ptr[text.len - 1] == '.')
        return false;
    for (struct slice label; slice_split(&text, '.', &label);)
        if (!is_label(label))
            return false;
    return true;
}

bool is_idn_hostname(struct slice text)
{
    char copy[MAX_UNICODE_HOST_BYTES + 1];
    uint8_t *ascii = NULL;
    bool valid =
        copy_text(copy, sizeof copy, text) &&
        idn2_lookup_u8((const uint8_t *)copy, &ascii, IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL) == IDN2_OK &&
        is_hostname(slice_of((const char *)ascii));
    idn2_free(ascii);
    return valid;
}

static bool is_quoted_local_part(struct slice text, bool unicode)
{
    if (text.len < 2 || text.ptr[text.len - 1] != '"')
        return false;
    for (size_t i = 1; i < text.len - 1; i++) {
        if (text.ptr[i] == '"' || (text.ptr[i] == '\\' && ++i == text.len - 1))
            return false;
        if (is_ascii(text.ptr[i]) ? text.ptr[i] < ' ' || text.ptr[i] > '~' : !unicode)
            return false;
    }
    return true;
}

static bool is_local_part(struct slice text, bool unicode)
{
    if (slice_starts_with(text, SLICE("\"")))
        return is_quoted_local_part(text, unicode);
    char previous = '.';
    for (size_t i = 0; i < text.len; previous = text.ptr[i++]) {
        char c = text.ptr[i];
        if (is_letter(c) || is_digit(c) || (c == '.' && previous != '.'))
            continue;
        if (is_ascii(c) ? !c || !strchr("!#$%&'*+-/=?^_`{|}~", c) : !unicode)
            return false;
    }
    return previous != '.';
}

static bool is_mailbox(struct slice text, bool unicode)
{
    const char *at = memrchr(text.ptr, '@', text.len);
    if (!at || !is_local_part((struct slice){text.ptr, (size_t)(at - text.ptr)}, unicode))
        return false;
    struct slice domain = slice_after(text, (size_t)(at - text.ptr) + 1);
    if (!slice_starts_with(domain, SLICE("[")) || !slice_ends_with(domain, SLICE("]")))
        return unicode ? is_idn_hostname(domain) : is_hostname(domain);
    struct slice address = {domain.ptr + 1, domain.len - 2};
    if (address.len > 5 && slice_equal_nocase((struct slice){address.ptr, 5}, SLICE("IPv6:")))
        return is_ipv6(slice_after(address, 5));
    return is_ipv4(address);
}

bool is_email(struct slice text)
{
    return is_mailbox(text, false);
}

bool is_idn_email(struct slice text)
{
    return is_mailbox(text, true);
}
