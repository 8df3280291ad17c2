#include "lib/store/reply.h"

#include <libxml/parser.h>

#include "lib/base/encode.h"
#include "lib/config/document.h"

static void free_document(void *document)
{
    xmlFreeDoc(document);
}

const xmlNode *store_reply_xml(const struct http_response *response, struct arena *arena)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, xmlInitParser);
    struct slice body = buf_slice(&response->body);
    xmlDoc *document = xmlReadMemory(body.ptr, (int)body.len, NULL, NULL,
                                     XML_PARSE_NONET | XML_PARSE_NOERROR | XML_PARSE_NOWARNING);
    if (!document)
        return NULL;
    arena_defer(arena, free_document, document);
    /* No service sends a DOCTYPE, and without one there are no entities to expand. */
    return document->intSubset ? NULL : xmlDocGetRootElement(document);
}

const json_t *store_reply_json(const struct http_response *response, struct arena *arena)
{
    struct error ignored;
    return document_keep(arena, document_parse(buf_slice(&response->body), "the reply", &ignored));
}

bool element_is(const xmlNode *node, const char *name)
{
    return node && node->type == XML_ELEMENT_NODE && strcmp((const char *)node->name, name) == 0;
}

const xmlNode *element_child(const xmlNode *parent, const char *name)
{
    const xmlNode *child = parent ? parent->children : NULL;
    while (child && !element_is(child, name))
        child = child->next;
    return child;
}

const char *element_text(const xmlNode *parent, const char *name, struct arena *arena)
{
    xmlChar *content = xmlNodeGetContent(element_child(parent, name));
    const char *text = content && *content ? arena_text(arena, slice_of((const char *)content)) : NULL;
    xmlFree(content);
    return text;
}

const char *member_text(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));
    return text && *text ? text : NULL;
}

static const char *first_member(const json_t *object, const char *const *names)
{
    const char *text = NULL;
    while (!text && *names)
        text = member_text(object, *names++);
    return text ?: "";
}

struct reason store_reply_reason(const struct http_response *response, struct arena *arena)
{
    static const char *const codes[] = {"error_code", "error", "Code", "code", NULL};
    static const char *const messages[] = {"message", "error_description", "Message", NULL};
    const json_t *json = store_reply_json(response, arena);
    if (json)
        return (struct reason){first_member(json, codes), first_member(json, messages)};
    const xmlNode *root = store_reply_xml(response, arena);
    const xmlNode *error = element_child(root, "Error") ?: root;
    /* The header is all that Azure's reply to a HEAD has. */
    const char *code = element_text(error, "Code", arena)
                           ?: arena_text(arena, http_response_header(response, "x-ms-error-code"));
    return (struct reason){code, element_text(error, "Message", arena) ?: ""};
}

static void blot_out(char *text, const char *secret)
{
    size_t length = strlen(secret);
    for (char *found = text; length && (found = strstr(found, secret)); found += length)
        memset(found, '*', length);
}

const char *reason_text(long status, struct reason reason, const char *const *secrets, size_t secret_count,
                        struct arena *arena)
{
    char *text = arena_printf(arena, "%ld%s%s%s%s", status, *reason.code ? " " : "", reason.code,
                              *reason.message ? ": " : "", reason.message);
    for (size_t i = 0; i < secret_count; i++) {
        SCOPED(buf_release) struct buf encoded = {0};
        percent_encode(&encoded, slice_of(secrets[i]));
        blot_out(text, secrets[i] ?: "");
        blot_out(text, buf_text(&encoded));
    }
    text[strcspn(text, "\r\n")] = '\0'; /* further lines hold trace ids and times */
    return text;
}
