#include "lib/policy/address.h"

#include <arpa/inet.h>

struct network {
    struct address base;
    unsigned prefix_bits;
};

static struct address from_ipv4(const void *bytes)
{
    struct address address = {.family = AF_INET};
    memcpy(address.bytes, bytes, sizeof(struct in_addr));
    return address;
}

static struct address from_ipv6(const struct in6_addr *ipv6)
{
    if (IN6_IS_ADDR_V4MAPPED(ipv6))
        return from_ipv4(ipv6->s6_addr + 12);
    struct address address = {.family = AF_INET6};
    memcpy(address.bytes, ipv6, sizeof *ipv6);
    return address;
}

static struct address from_text(struct slice text)
{
    char terminated[INET6_ADDRSTRLEN] = "";
    struct in6_addr parsed;
    if (text.len && text.len < sizeof terminated)
        memcpy(terminated, text.ptr, text.len);
    if (inet_pton(AF_INET, terminated, &parsed) == 1)
        return from_ipv4(&parsed);
    return inet_pton(AF_INET6, terminated, &parsed) == 1 ? from_ipv6(&parsed) : (struct address){0};
}

static struct address from_socket(const struct sockaddr *peer)
{
    if (peer && peer->sa_family == AF_INET)
        return from_ipv4(&((const struct sockaddr_in *)(const void *)peer)->sin_addr);
    if (peer && peer->sa_family == AF_INET6)
        return from_ipv6(&((const struct sockaddr_in6 *)(const void *)peer)->sin6_addr);
    return (struct address){0};
}

/* Some proxies add the port, as in "192.0.2.1:4711" and "[2001:db8::1]:4711". */
static struct address from_hop(struct slice hop)
{
    struct slice host = hop;
    if (slice_take(&hop, SLICE("[")))
        slice_split(&hop, ']', &host);
    else if (memchr(hop.ptr, ':', hop.len) == memrchr(hop.ptr, ':', hop.len))
        slice_split(&hop, ':', &host);
    return from_text(host);
}

static bool parse_network(struct slice text, struct network *out)
{
    bool has_prefix = memchr(text.ptr, '/', text.len);
    struct slice base;
    if (!slice_split(&text, '/', &base))
        return false;
    out->base = from_text(base);
    int64_t width = out->base.family == AF_INET ? 32 : 128;
    int64_t bits = width;
    if (has_prefix && !slice_to_int(text, &bits))
        return false;
    if (has_prefix && out->base.family == AF_INET && memchr(base.ptr, ':', base.len))
        bits = bits < 96 ? -1 : bits - 96; /* ::ffff:192.0.2.0/120 */
    out->prefix_bits = (unsigned)bits;
    return out->base.family != AF_UNSPEC && bits >= 0 && bits <= width;
}

bool networks_read(const struct option_scope *scope, const char *key, struct strings texts,
                   struct networks *out, struct error *err)
{
    *out = (struct networks){arena_alloc(scope->arena, texts.count * sizeof *out->items), texts.count};
    for (size_t i = 0; i < texts.count; i++)
        if (!parse_network(slice_trim(slice_of(texts.items[i])), &out->items[i]))
            return option_fail(scope, key, err, "\"%s\" is not an address, or a range such as 192.0.2.0/24",
                               texts.items[i]);
    return true;
}

bool networks_contain(const struct networks *networks, const struct address *address)
{
    for (size_t i = 0; i < networks->count; i++) {
        const struct address *base = &networks->items[i].base;
        unsigned whole = networks->items[i].prefix_bits / 8, spare = networks->items[i].prefix_bits % 8;
        if (base->family == address->family && memcmp(base->bytes, address->bytes, whole) == 0 &&
            (spare == 0 || (base->bytes[whole] ^ address->bytes[whole]) >> (8 - spare) == 0))
            return true;
    }
    return false;
}

struct address address_of_caller(const struct sockaddr *peer, struct slice forwarded_for,
                                 const struct networks *proxies)
{
    /* Each proxy appends whom it heard from, so whatever stands left of the first stranger is hearsay. */
    struct address address = from_socket(peer);
    while (forwarded_for.len && networks_contain(proxies, &address)) {
        const char *comma = memrchr(forwarded_for.ptr, ',', forwarded_for.len);
        size_t before = comma ? (size_t)(comma - forwarded_for.ptr) : 0;
        struct slice hop = slice_trim(slice_after(forwarded_for, comma ? before + 1 : 0));
        if (hop.len)
            address = from_hop(hop);
        forwarded_for.len = before;
    }
    return address;
}

uint64_t address_hash(const struct address *address)
{
    /* One IPv6 host commonly has a whole /64. */
    return slice_hash((struct slice){(const char *)address->bytes, 8});
}

void address_format(const struct address *address, char text[static INET6_ADDRSTRLEN])
{
    if (!inet_ntop(address->family, address->bytes, text, INET6_ADDRSTRLEN))
        memcpy(text, "unknown", sizeof "unknown");
}
