/* The policies/ folder, read into a set that never changes. */
#pragma once

#include "lib/base/digest.h"
#include <jansson.h>

#include "lib/base/error.h"
#include "lib/base/slice.h"

enum grant { GRANT_WRITE = 1, GRANT_READ = 2, GRANT_DOWNLOAD = 4 };
/* ["write", "read"] for those bits. Ownership: the caller's. */
json_t *grants_describe(unsigned bits);

/* Never fails: a broken file is reported and holds up no other. `previous`, which may be NULL, supplies
 * last good versions and is what changes are logged against. */
struct policy_set *policy_set_load(const char *folder, const struct policy_set *previous,
                                   struct reporter *reporter);

/* Threads: any, for everything below. A client lasts as long as its set. */
struct policy_set *policy_set_ref(struct policy_set *set);
void policy_set_unref(struct policy_set *set); /* NULL is fine */

/* Whether to load again though the folder is unchanged: a key or secret file that a policy names has changed,
 * or a read failed that may work now. Blocks. */
bool policy_set_is_stale(const struct policy_set *set);

/* For a gateway that asks for none: reports each policy that admits a client certificate. */
void policy_set_report_certificates(const struct policy_set *set, struct reporter *reporter);

/* Equal for sets that were read from equal files. */
struct digest policy_set_digest(const struct policy_set *set);

size_t policy_set_count(const struct policy_set *set);
const struct client *policy_set_client(const struct policy_set *set, size_t index); /* sorted by name */

const char *client_name(const struct client *client);
bool client_is_admin(const struct client *client);

/* The enum grant bits that the client has on a table, by name or through "*". An admin has them all. */
unsigned client_grants(const struct client *client, struct slice table);
bool client_has_wildcard(const struct client *client);
