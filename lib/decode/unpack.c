#include "lib/decode/unpack.h"

#include <strings.h>

#include "lib/decode/body.h"
#include "lib/decode/multipart.h"

#define MULTIPART_TYPE "multipart/form-data"
enum { MAX_PART_HEADER_BYTES = 1024 };

static bool is_form(const char *content_type)
{
    return content_type && (content_type[0] | 0x20) == 'm' &&
           strncasecmp(content_type, MULTIPART_TYPE, strlen(MULTIPART_TYPE)) == 0;
}

bool package_is_packed(const struct package *package)
{
    return package->content_encoding || is_form(package->content_type);
}

static void release_room(void *room)
{
    buf_release(room);
}

static bool decompress(struct package *package, size_t max_bytes, struct arena *arena, struct error *err)
{
    enum body_encoding encoding;
    if (!body_encoding_parse(package->content_encoding, &encoding, err))
        return false;
    if (encoding != ENCODING_NONE) {
        struct buf *room = arena_alloc(arena, sizeof *room);
        room->reservation = arena->reservation;
        arena_defer(arena, release_room, room);
        if (!body_inflate(package->bytes, encoding, max_bytes, room, err))
            return false;
        package->bytes = buf_slice(room);
    }
    package->content_encoding = NULL;
    return true;
}

void package_name(struct package *package, const char *file_name, struct arena *arena)
{
    if (!package->content_encoding)
        package->content_encoding = body_encoding_of_file(file_name);
    const struct body_format *named = body_format_named(file_name);
    struct media given;
    struct error ignored; /* it is met again when the body is read */
    if (!media_parse(package->content_type, &given, &ignored) || is_form(package->content_type) ||
        given.format->type_endings)
        return;
    const char *type = named ? named->content_type : UNLABELLED_TYPE;
    package->content_type =
        given.charset[0] ? arena_printf(arena, "%s; charset=%s", type, given.charset) : type;
}

static const char *text_end(struct arena *arena, struct slice text)
{
    return arena_text(
        arena, slice_after(text, text.len > MAX_PART_HEADER_BYTES ? text.len - MAX_PART_HEADER_BYTES : 0));
}

bool package_unpack(struct package *package, size_t max_bytes, struct arena *arena, struct error *err)
{
    if (package->content_encoding && !decompress(package, max_bytes, arena, err))
        return false;
    if (!is_form(package->content_type))
        return true;
    struct form_file file;
    if (!multipart_file(slice_of(package->content_type), package->bytes, &file, err))
        return false;
    *package = (struct package){file.content, text_end(arena, file.type)};
    if (is_form(package->content_type))
        return fail(err, ERROR_UNSUPPORTED, "the file is itself a form");
    package_name(package, text_end(arena, file.name), arena);
    return decompress(package, max_bytes, arena, err);
}
