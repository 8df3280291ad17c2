/* Any bytes as a form and as zstd, under a Content-Type that is their first line. */
#include "lib/decode/body.h"
#include "lib/decode/unpack.h"

enum { MAX_BYTES = 1 << 20 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void unpack(struct package package, struct arena *arena)
{
    struct error err;
    struct media media;
    size_t sent = package.bytes.len;
    if (!package_unpack(&package, MAX_BYTES, arena, &err))
        return;
    if (package.content_encoding || (package.bytes.len > MAX_BYTES && package.bytes.len > sent))
        abort();
    if (media_parse(package.content_type, &media, &err))
        media_inspect(&media, package.bytes, &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct slice body = {(const char *)data, size}, type;
    if (!slice_split(&body, '\n', &type))
        return 0;
    unpack((struct package){body, arena_text(&arena, type)}, &arena);
    unpack((struct package){body, arena_text(&arena, type), "zstd"}, &arena);
    return 0;
}
