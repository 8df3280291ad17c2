/* Reads the XML and JSON that cloud services answer in. All results live in the arena. Threads: any. */
#pragma once

#include <jansson.h>
#include <libxml/tree.h>

#include "lib/base/arena.h"
#include "lib/net/http.h"

/* The root, or NULL if the body is something else. */
const xmlNode *store_reply_xml(const struct http_response *response, struct arena *arena);
const json_t *store_reply_json(const struct http_response *response, struct arena *arena);

/* Namespaces are ignored. A NULL node is fine, and gives false or NULL, as a missing or empty child does. */
bool element_is(const xmlNode *node, const char *name);
const xmlNode *element_child(const xmlNode *parent, const char *name);
const char *element_text(const xmlNode *parent, const char *name, struct arena *arena);

/* NULL unless the member is a string with something in it. */
const char *member_text(const json_t *object, const char *name);

/* A service's own account of a failure, in whichever of the usual forms it came. */
struct reason {
    const char *code, *message; /* "" if absent */
};

struct reason store_reply_reason(const struct http_response *response, struct arena *arena);

/* "403 AccessDenied: Access Denied.", less any of the secrets that the service echoed. NULLs are skipped. */
const char *reason_text(long status, struct reason reason, const char *const *secrets, size_t secret_count,
                        struct arena *arena);
