#include "server/credential.h"

static struct slice header(const struct request *request, const char *name)
{
    return slice_trim(slice_of(request_header(request, name)));
}

/* Another scheme, such as a proxy's Basic, is no credential of ours. */
static struct slice bearer_token(const struct request *request)
{
    struct slice rest = header(request, "Authorization"), scheme;
    bool is_bearer = slice_split(&rest, ' ', &scheme) && slice_equal_nocase(scheme, SLICE("Bearer"));
    return is_bearer ? slice_trim(rest) : SLICE("");
}

/* Senders paste base64 keys into URLs unescaped, where a "+" reads as a space. No key holds a space. */
static struct slice parameter(struct request *request, const char *name)
{
    struct slice value = slice_of(request_query(request, name));
    if (!memchr(value.ptr, ' ', value.len))
        return value;
    char *key = arena_text(&request->arena, value);
    for (char *space = key; (space = strchr(space, ' '));)
        *space = '+';
    return slice_of(key);
}

static struct slice api_key(struct request *request)
{
    static const struct {
        const char *name;
        bool in_query;
    } places[] = {
        {"X-API-Key"},   {"x-functions-key"},     {"code", .in_query = true}, {"Ocp-Apim-Subscription-Key"},
        {"X-OP-APIKey"}, {"X-SDC-APPLICATION-ID"}};
    struct slice key = {0};
    for (size_t i = 0; i < COUNT_OF(places) && !key.len; i++)
        key = places[i].in_query ? parameter(request, places[i].name) : header(request, places[i].name);
    return key;
}

static struct slice forwarded_for(struct request *request)
{
    const char *hops = NULL;
    for (size_t i = 0; i < request->headers.count; i++) {
        const struct field *field = &request->headers.items[i];
        if (strcasecmp(field->name, "X-Forwarded-For") == 0)
            hops = hops ? arena_printf(&request->arena, "%s,%s", hops, field->value) : field->value;
    }
    return slice_of(hops);
}

void credential_find(struct request *request, struct attempt *attempt)
{
    struct slice token = bearer_token(request), key = api_key(request);
    attempt->secret = token.len ? token : key;
    attempt->spare_key = token.len ? key : SLICE("");
    attempt->kind = token.len ? CREDENTIAL_TOKEN : attempt->secret.len ? CREDENTIAL_KEY : CREDENTIAL_NONE;
    attempt->forwarded_for = forwarded_for(request);
}
