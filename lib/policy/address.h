/* IP addresses, the networks that hold them, and the caller's address behind proxies. */
#pragma once

#include <netinet/in.h>

#include "lib/config/options.h"

/* An IPv4 address that came mapped into IPv6 is held as IPv4. */
struct address {
    sa_family_t family; /* AF_UNSPEC when unknown, which is in no network */
    unsigned char bytes[16];
};

struct networks {
    struct network *items;
    size_t count;
};

/* Reads the setting `key`: addresses, and ranges such as "192.0.2.0/24". The scope's arena holds *out. */
bool networks_read(const struct option_scope *scope, const char *key, struct strings texts,
                   struct networks *out, struct error *err);
bool networks_contain(const struct networks *networks, const struct address *address);

/* The peer, unless that is a trusted proxy: then the last hop in `forwarded_for` that is not one. */
struct address address_of_caller(const struct sockaddr *peer, struct slice forwarded_for,
                                 const struct networks *proxies);

/* The same for all of one host's addresses, as far as that can be told. Never store it. */
uint64_t address_hash(const struct address *address);

void address_format(const struct address *address, char text[static INET6_ADDRSTRLEN]);
