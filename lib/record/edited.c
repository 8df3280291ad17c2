#include "lib/record/edited.h"

#include "lib/base/file.h"
#include "lib/record/reader.h"

enum { MAX_DEPTH = 512 };

json_t *edited_parse(struct slice text, const char *name, struct error *err)
{
    json_t *json = document_parse(text, name, err);
    if (json_is_object(json))
        return json;
    SCOPED(arena_release) struct arena arena = {0};
    struct error plain;
    if (json)
        error_set(err, ERROR_CONFIG, "%s: must hold a JSON object", name);
    else if (memchr(text.ptr, '\0', text.len < 4 ? text.len : 4))
        error_set(err, ERROR_CONFIG, "%s: is UTF-16 or UTF-32; save it as UTF-8", name);
    else if (!node_parse(&arena, text, MAX_DEPTH, &plain))
        error_set(err, ERROR_CONFIG, "%s: %s", name, plain.message);
    json_decref(json);
    return NULL;
}

json_t *edited_load(const char *path, struct error *err)
{
    SCOPED(buf_release) struct buf text = {0};
    return file_read(path, &text, err) ? edited_parse(buf_slice(&text), path, err) : NULL;
}
