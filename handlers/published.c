/* GET /published/{name}: an extract, for whoever holds its signed link. */
#include "handlers/handlers.h"

#include "lib/publish/publish.h"

struct extract_stream {
    struct stream stream;
    struct store *store;
    const char *key;
};

static bool read_extract(struct stream *stream, uint64_t offset, size_t max, struct buf *out,
                         struct error *err)
{
    const struct extract_stream *extract = CONTAINER_OF(stream, struct extract_stream, stream);
    struct byte_range range = {offset, stream->size - offset < max ? stream->size - offset : max};
    size_t before = out->len;
    return store_read(extract->store, extract->key, range, out, err) &&
           (out->len > before || fail(err, ERROR_UNAVAILABLE, "%s changed while it was read", extract->key));
}

bool handle_published(struct request *request, struct error *err)
{
    struct signed_link link = {request->name, request_query(request, "expires"),
                               request_query(request, "signature")};
    struct store_entry file;
    struct store *store = publisher_follow(request->app->publisher, &link, &request->arena, &file, err);
    if (!store)
        return false;
    struct extract_stream *extract = arena_alloc(&request->arena, sizeof *extract);
    *extract = (struct extract_stream){{.size = file.size, .read = read_extract}, store, file.key};
    request->reply.status = 200;
    request->reply.content_type = "text/csv; charset=utf-8; header=present";
    request->reply.stream = &extract->stream;
    reply_header(request, "Cache-Control", "no-store"); /* or a cache would outlast the link */
    reply_header(request, "Content-Disposition", "attachment");
    reply_header(request, "Access-Control-Allow-Origin", "*"); /* for the portal's previews */
    return true;
}
