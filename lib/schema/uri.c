#include "lib/schema/uri.h"

#include "lib/base/encode.h"

/* Each part keeps its punctuation, so that joining them gives the URI back. */
struct parts {
    struct slice scheme, authority, path, query;
};

static size_t span_until(struct slice text, size_t from, const char *stops)
{
    while (from < text.len && !(text.ptr[from] && strchr(stops, text.ptr[from])))
        from++;
    return from;
}

static struct slice take_bytes(struct slice *text, size_t count)
{
    struct slice taken = {text->ptr, count};
    *text = slice_after(*text, count);
    return taken;
}

static struct parts split(struct slice uri)
{
    struct parts parts;
    size_t colon = span_until(uri, 0, ":/?");
    parts.scheme = take_bytes(&uri, colon > 0 && colon < uri.len && uri.ptr[colon] == ':' ? colon + 1 : 0);
    parts.authority = take_bytes(&uri, slice_starts_with(uri, SLICE("//")) ? span_until(uri, 2, "/?") : 0);
    parts.path = take_bytes(&uri, span_until(uri, 0, "?"));
    parts.query = uri;
    return parts;
}

bool uri_is_absolute(struct slice uri)
{
    return split(uri).scheme.len > 0;
}

static void add_without_dot_segments(struct buf *out, struct slice path)
{
    size_t root = out->len;
    while (path.len) {
        struct slice segment = take_bytes(&path, span_until(path, 1, "/"));
        bool up = slice_equal(segment, SLICE("/.."));
        if (!up && !slice_equal(segment, SLICE("/."))) {
            buf_add(out, segment);
            continue;
        }
        while (up && out->len > root)
            up = out->ptr[--out->len] != '/';
        if (path.len == 0)
            buf_add_char(out, '/');
    }
}

static struct slice merge_paths(struct arena *arena, const struct parts *base, struct slice relative)
{
    const char *slash = memrchr(base->path.ptr, '/', base->path.len);
    struct slice folder = {base->path.ptr, slash ? (size_t)(slash - base->path.ptr) + 1 : 0};
    if (!slash && base->authority.len)
        folder = SLICE("/");
    return slice_of(arena_printf(arena, "%.*s%.*s", SLICE_ARG(folder), SLICE_ARG(relative)));
}

const char *uri_resolve(struct arena *arena, const char *base, struct slice reference)
{
    struct parts from = split(slice_of(base)), to = split(reference);
    if (!to.scheme.len && !to.authority.len) {
        to.authority = from.authority;
        if (!to.path.len && !to.query.len)
            to.query = from.query;
        if (!slice_starts_with(to.path, SLICE("/")))
            to.path = to.path.len ? merge_paths(arena, &from, to.path) : from.path;
    }
    SCOPED(buf_release) struct buf uri = {0};
    buf_add(&uri, to.scheme.len ? to.scheme : from.scheme);
    buf_add(&uri, to.authority);
    add_without_dot_segments(&uri, to.path);
    buf_add(&uri, to.query);
    return arena_text(arena, buf_slice(&uri));
}

struct slice uri_decode(struct arena *arena, struct slice text)
{
    SCOPED(buf_release) struct buf decoded = {0};
    if (percent_decode(&decoded, text))
        text = buf_slice(&decoded);
    return (struct slice){arena_text(arena, text), text.len};
}

struct slice uri_take_fragment(struct arena *arena, struct slice *uri)
{
    struct slice rest = *uri;
    *uri = take_bytes(&rest, span_until(rest, 0, "#"));
    return rest.len ? uri_decode(arena, slice_after(rest, 1)) : rest;
}

const char *uri_of_path(struct arena *arena, const char *path)
{
    SCOPED(heap_release) char *folder = path[0] == '/' ? NULL : getcwd(NULL, 0);
    SCOPED(buf_release) struct buf uri = {0};
    buf_add_text(&uri, "file://");
    if (path[0] != '/') {
        percent_encode_path(&uri, slice_of(folder));
        if (!slice_equal(slice_of(folder), SLICE("/")))
            buf_add_char(&uri, '/');
    }
    percent_encode_path(&uri, slice_of(path));
    return uri_resolve(arena, "", buf_slice(&uri));
}
