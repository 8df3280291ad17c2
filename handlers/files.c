/* GET /api/{table}/files and /api/{table}/files/{name} */
#include "lib/sink/files.h"
#include "handlers/audit.h"
#include "handlers/handlers.h"
#include "lib/base/clock.h"
#include "lib/base/encode.h"
#include "lib/config/document.h"
#include "lib/publish/publish.h"
#include "lib/sink/delta.h"
#include "lib/table/format.h"
#include "lib/usage/usage.h"

enum { DEFAULT_PAGE = 100, LARGEST_PAGE = 1000 };

/* Where a table's good records lie. */
struct incoming {
    struct store *store;
    const char *folder;
    bool is_delta;
    struct delta_view delta; /* whose files are then the only ones */
};

static bool find_incoming(struct request *request, struct incoming *out, struct error *err)
{
    struct sink *sink = table_file_sink(request->table);
    if (!sink)
        return fail(err, ERROR_NOT_FOUND, "table %s has no sink that keeps files", request->table->name);
    *out = (struct incoming){sink->store,
                             files_table_folder(sink, ZONE_INCOMING, request->table->name, &request->arena),
                             sink->delta != NULL};
    if (!sink->delta ||
        delta_view(sink_delta_table(sink, request->table->name), &request->arena, &out->delta, err))
        return true;
    err->kind = ERROR_UNAVAILABLE; /* its words are for the operator */
    return false;
}

/* Returns the first of them in the view. */
static const struct delta_live_file *list_live_files(const struct delta_view *view, struct listing *listing,
                                                     struct arena *arena)
{
    size_t first = 0;
    while (listing->cursor && first < view->count &&
           strcmp(view->files[first].entry.key, listing->cursor) <= 0)
        first++;
    listing->entries = arena_alloc(arena, listing->max * sizeof *listing->entries);
    for (; listing->count < listing->max && first + listing->count < view->count; listing->count++)
        listing->entries[listing->count] = view->files[first + listing->count].entry;
    listing->cursor = first + listing->count < view->count ? listing->entries[listing->count - 1].key : NULL;
    return listing->count ? &view->files[first] : NULL;
}

static bool is_live(const struct incoming *incoming, const char *key)
{
    for (size_t i = 0; i < incoming->delta.count; i++)
        if (strcmp(incoming->delta.files[i].entry.key, key) == 0)
            return true;
    return !incoming->is_delta;
}

/* Stricter than a store's own rule: Azure takes a backslash for a slash, and no landed name is hidden. */
static bool stays_inside(const char *name)
{
    return store_key_is_valid(name) && name[0] != '.' && !strstr(name, "/.") && !strchr(name, '\\');
}

/* A store's cursor may hold any character, so it travels in base64url. */
static bool read_cursor(struct request *request, const char **cursor, struct error *err)
{
    struct slice given = slice_of(request_query(request, "cursor"));
    SCOPED(buf_release) struct buf bytes = {0};
    if (!base64url_decode(&bytes, given) || strlen(buf_text(&bytes)) != bytes.len)
        return fail(err, ERROR_INVALID, "cursor must be the \"next\" of an earlier page");
    *cursor = bytes.len ? arena_text(&request->arena, buf_slice(&bytes)) : NULL;
    return true;
}

static json_t *write_cursor(const char *cursor)
{
    SCOPED(buf_release) struct buf text = {0};
    base64url_encode(&text, slice_of(cursor));
    return cursor ? json_string(buf_text(&text)) : json_null();
}

bool handle_files(struct request *request, struct error *err)
{
    struct incoming incoming;
    struct listing listing = {0};
    int64_t limit = DEFAULT_PAGE;
    if (!request_query_int(request, "limit", 1, LARGEST_PAGE, &limit, err) ||
        !read_cursor(request, &listing.cursor, err) || !find_incoming(request, &incoming, err))
        return false;
    listing.folder = incoming.folder;
    listing.max = (size_t)limit;
    const struct delta_live_file *live =
        incoming.is_delta ? list_live_files(&incoming.delta, &listing, &request->arena) : NULL;
    if (!incoming.is_delta && !store_list(incoming.store, &listing, &request->arena, err))
        return false;

    struct slice prefix = slice_of(arena_printf(&request->arena, "%s/", incoming.folder));
    json_t *files = json_array();
    for (size_t i = 0; i < listing.count; i++) {
        const struct store_entry *file = &listing.entries[i];
        /* The cursor is the caller's, so the store is not trusted to have stayed in the folder. */
        if (slice_starts_with(slice_of(file->key), prefix) && stays_inside(file->key + prefix.len))
            json_array_append_new(
                files, json_pack("{so, sI, ss, sO*}", "name", document_text(file->key + prefix.len), "bytes",
                                 (json_int_t)file->size, "modified", time_format(file->modified_ms).text,
                                 "partition", live ? live[i].partition : NULL));
    }
    return reply_json(request, 200,
                      json_pack("{so, so}", "files", files, "next", write_cursor(listing.cursor)));
}

struct download {
    struct stream stream;
    struct request *request;
    struct store *store;
    const char *key;
    bool is_json_lines;
    size_t bytes, lines; /* read so far */
};

static size_t count_lines(struct slice text)
{
    size_t count = 0;
    for (size_t i = 0; i < text.len; i++)
        count += text.ptr[i] == '\n';
    return count;
}

static bool read_download(struct stream *stream, uint64_t offset, size_t max, struct buf *out,
                          struct error *err)
{
    struct download *download = CONTAINER_OF(stream, struct download, stream);
    struct byte_range range = {offset, stream->size - offset < max ? stream->size - offset : max};
    size_t before = out->len;
    if (!store_read(download->store, download->key, range, out, err))
        return false;
    struct slice piece = slice_after(buf_slice(out), before);
    download->bytes += piece.len;
    download->lines += download->is_json_lines ? count_lines(piece) : 0;
    return piece.len == range.length ||
           fail(err, ERROR_UNAVAILABLE, "%s changed while it was read", download->key);
}

static void end_download(struct stream *stream, bool whole)
{
    const struct download *download = CONTAINER_OF(stream, struct download, stream);
    const struct request *request = download->request;
    if (whole && download->bytes < stream->size)
        return; /* a HEAD */
    usage_record(request->app->usage, &(struct usage_event){
                                          .id = request->id,
                                          .time_ms = request->time_ms,
                                          .table = request->table->name,
                                          .client = client_name(request->caller.client),
                                          .action = USAGE_DOWNLOAD,
                                          .outcome = whole ? USAGE_OK : USAGE_FAILED,
                                          .records = download->lines,
                                          .bytes = download->bytes,
                                      });
}

static const char *attachment(struct request *request, const char *key)
{
    SCOPED(buf_release) struct buf name = {0};
    percent_encode(&name, slice_of(strrchr(key, '/') + 1));
    return arena_printf(&request->arena, "attachment; filename=\"%s\"", buf_text(&name));
}

static bool no_such_file(const struct request *request, struct error *err)
{
    return fail(err, ERROR_NOT_FOUND, "table %s has no file of that name", request->table->name);
}

static bool enter_download(struct request *request, enum audit_action action, const char *object,
                           const struct store_entry *file, struct error *err)
{
    return request->is_head || audit_enter(request->app->gateway->audit,
                                           &(struct audit_event){request_actor(request), action, object},
                                           json_pack("{sI}", "bytes", (json_int_t)file->size), err);
}

bool handle_file(struct request *request, struct error *err)
{
    struct incoming incoming;
    if (!find_incoming(request, &incoming, err))
        return false;
    if (!stays_inside(request->name))
        return no_such_file(request, err);
    const char *key = arena_printf(&request->arena, "%s/%s", incoming.folder, request->name);
    struct store_entry file;
    if (!is_live(&incoming, key))
        return no_such_file(request, err);
    if (!store_stat(incoming.store, key, &file, err))
        return err->kind != ERROR_UNAVAILABLE &&
               no_such_file(request, err); /* the store's words hold a path */

    /* Without its folders, which another engine may have named for a value in its records. */
    const char *object = arena_printf(&request->arena, "%s/%s", request->table->name, basename(key));
    if (!enter_download(request, AUDIT_FILE_DOWNLOAD, object, &file, err))
        return false;

    const struct file_format *format = file_format_of(key);
    struct download *download = arena_alloc(&request->arena, sizeof *download);
    *download = (struct download){
        .stream = {.size = file.size, .read = read_download, .end = end_download},
        .request = request,
        .store = incoming.store,
        .key = key,
        .is_json_lines = format == &jsonl_format,
    };
    request->reply.status = 200;
    request->reply.content_type = format ? format->content_type : "application/octet-stream";
    request->reply.stream = &download->stream;
    reply_header(request, "Content-Disposition", attachment(request, key));
    return true;
}

/* GET /published/{name}: an extract, for whoever holds its signed link. */
bool handle_published(struct request *request, struct error *err)
{
    struct signed_link link = {request->name, request_query(request, "expires"),
                               request_query(request, "signature")};
    struct store_entry file;
    struct store *store = publisher_follow(request->app->publisher, &link, &request->arena, &file, err);
    if (!store || !enter_download(request, AUDIT_EXTRACT_DOWNLOAD, request->name, &file, err))
        return false;
    struct download *extract = arena_alloc(&request->arena, sizeof *extract);
    *extract = (struct download){{.size = file.size, .read = read_download}, request, store, file.key};
    request->reply.status = 200;
    request->reply.content_type = "text/csv; charset=utf-8; header=present";
    request->reply.stream = &extract->stream;
    reply_header(request, "Cache-Control", "no-store"); /* or a cache would outlast the link */
    reply_header(request, "Content-Disposition", "attachment");
    reply_header(request, "Access-Control-Allow-Origin", "*"); /* for the portal's previews */
    return true;
}
