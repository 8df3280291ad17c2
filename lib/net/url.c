#include "lib/net/url.h"

#include <curl/curl.h>

#include "lib/base/encode.h"

static void handle_release(CURLU **handle)
{
    curl_url_cleanup(*handle);
}

static char *part_of(CURLU *handle, CURLUPart part, struct arena *arena)
{
    char *text = NULL;
    if (curl_url_get(handle, part, &text, CURLU_NO_DEFAULT_PORT) != CURLUE_OK)
        return NULL;
    char *copy = arena_text(arena, slice_of(text));
    curl_free(text);
    return copy;
}

bool url_parse(const char *text, struct arena *arena, struct url *out)
{
    SCOPED(handle_release) CURLU *handle = must_have(curl_url());
    if (curl_url_set(handle, CURLUPART_URL, text, CURLU_DEFAULT_SCHEME) != CURLUE_OK)
        return false;
    const char *scheme = part_of(handle, CURLUPART_SCHEME, arena);
    const char *host = part_of(handle, CURLUPART_HOST, arena);
    const char *port = part_of(handle, CURLUPART_PORT, arena);
    if (!scheme || !host || (strcmp(scheme, "http") != 0 && strcmp(scheme, "https") != 0))
        return false;
    struct slice path = slice_strip_end(slice_of(part_of(handle, CURLUPART_PATH, arena)), "/");
    *out = (struct url){
        .scheme = scheme,
        .host = port ? arena_printf(arena, "%s:%s", host, port) : host,
        .path = arena_text(arena, path),
        .query = part_of(handle, CURLUPART_QUERY, arena),
        .has_user = part_of(handle, CURLUPART_USER, arena) != NULL,
    };
    return true;
}

void query_add(struct buf *query, const char *name, const char *value)
{
    if (value) {
        buf_printf(query, "%s%s=", query->len ? "&" : "", name);
        percent_encode(query, slice_of(value));
    }
}
