/* Keeps chosen tables current on a CKAN portal. Threads: any. All but publisher_open() may block. */
#pragma once

#include "lib/catalog/gateway.h"

/* Reads the "publish" setting, which may be absent, and touches no file or network. `public_url` is where
 * the gateway's own links point; it may be NULL, for the settings' own. */
struct publisher *publisher_open(struct gateway *gateway, const char *public_url, struct error *err);

/* For the server: publishes new and edited datasets, follows the schedule, and renews links. */
bool publisher_start(struct publisher *publisher, struct error *err);
void publisher_close(struct publisher *publisher); /* NULL is fine */
