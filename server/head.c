#include "server/head.h"

#include <strings.h>

#include "lib/base/encode.h"

const char *head_decode(struct arena *arena, struct slice text)
{
    if (!memchr(text.ptr, '%', text.len))
        return arena_text(arena, text);
    SCOPED(buf_release) struct buf decoded = {0};
    if (!percent_decode(&decoded, text) || strlen(buf_text(&decoded)) != decoded.len)
        return NULL;
    return arena_text(arena, buf_slice(&decoded));
}

static const char no_value[] = "";

static enum MHD_Result add_field(void *context, enum MHD_ValueKind kind, const char *name, const char *value)
{
    (void)kind;
    struct fields *fields = context;
    fields->items[fields->count++] = (struct field){name, value ? value : no_value};
    return MHD_YES;
}

static struct fields read_fields(struct exchange *exchange, enum MHD_ValueKind kind)
{
    int count = MHD_get_connection_values(exchange->connection->mhd, kind, NULL, NULL);
    struct fields fields = {0};
    if (count > 0) {
        fields.items = arena_alloc(&exchange->request.arena, (size_t)count * sizeof *fields.items);
        MHD_get_connection_values(exchange->connection->mhd, kind, add_field, &fields);
    }
    return fields;
}

static bool tidy_headers(struct request *request, struct error *err)
{
    static const char *const single[] = {
        "Host",         "Authorization",    "Content-Length", "Transfer-Encoding",
        "Content-Type", "Content-Encoding", "Idempotency-Key"};
    bool seen[COUNT_OF(single)] = {0};
    for (size_t at = 0; at < request->headers.count; at++) {
        struct field *header = &request->headers.items[at];
        if (!header->name[0] || strpbrk(header->name, " \t\r"))
            return fail(err, ERROR_INVALID, "a header's name is empty or holds a space");
        /* Older versions of the library add a folded line to the name, and so move it past the value. */
        if (header->value != no_value && (uintptr_t)header->value < (uintptr_t)header->name)
            return fail(err, ERROR_INVALID, "a header is folded over several lines; send each on one");
        struct slice value = slice_trim(slice_of(header->value));
        if (value.ptr[value.len] || value.ptr != header->value)
            header->value = arena_text(&request->arena, value);
        for (size_t i = 0; i < COUNT_OF(single); i++) {
            if ((header->name[0] & ~0x20) != single[i][0] || strcasecmp(header->name, single[i]) != 0)
                continue;
            if (seen[i])
                return fail(err, ERROR_INVALID, "the %s header is repeated", single[i]);
            seen[i] = true;
        }
    }
    return true;
}

static bool read_framing(struct exchange *exchange, const char *version, struct error *err)
{
    const struct request *request = &exchange->request;
    const char *length = request_header(request, "Content-Length"),
               *coding = request_header(request, "Transfer-Encoding");
    bool is_old = strcmp(version, MHD_HTTP_VERSION_1_0) == 0;
    int64_t declared = 0;
    if (!is_old && !request_header(request, "Host"))
        return fail(err, ERROR_INVALID, "the Host header is missing");
    if (length && coding)
        return fail(err, ERROR_INVALID, "Content-Length and Transfer-Encoding cannot both be given");
    if (coding && (is_old || strcasecmp(coding, "chunked") != 0))
        return fail(err, ERROR_INVALID,
                    "the only Transfer-Encoding is chunked; name compression in Content-Encoding");
    if (length && (!*length || length[strspn(length, "0123456789")]))
        return fail(err, ERROR_INVALID, "Content-Length is not a number");
    exchange->declared_bytes =
        !length || slice_to_int(slice_of(length), &declared) ? (uint64_t)declared : UINT64_MAX;
    exchange->has_body = coding || exchange->declared_bytes;
    return true;
}

static bool decode_query(struct request *request, struct error *err)
{
    for (size_t i = 0; i < request->query.count; i++) {
        struct field *field = &request->query.items[i];
        field->name = head_decode(&request->arena, slice_of(field->name));
        field->value = head_decode(&request->arena, slice_of(field->value));
        if (!field->name || !field->value) {
            request->query.count = 0;
            return fail(err, ERROR_INVALID, "the query holds a malformed %%-escape or a NUL");
        }
    }
    return true;
}

bool head_read(struct exchange *exchange, const char *version, struct error *err)
{
    struct request *request = &exchange->request;
    exchange->has_body = true; /* until the framing is known to be sound, the connection cannot go on */
    request->headers = read_fields(exchange, MHD_HEADER_KIND);
    request->query = read_fields(exchange, MHD_GET_ARGUMENT_KIND);
    return tidy_headers(request, err) && read_framing(exchange, version, err) && decode_query(request, err);
}
