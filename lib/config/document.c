#include "lib/config/document.h"

#include "lib/base/clock.h"
#include "lib/base/encode.h"
#include "lib/base/file.h"

json_t *document_parse(struct slice text, const char *name, struct error *err)
{
    slice_take(&text, SLICE("\xef\xbb\xbf"));
    if (slice_starts_with(text, SLICE("\xff\xfe")) || slice_starts_with(text, SLICE("\xfe\xff")))
        return fail_null(err, ERROR_CONFIG, "%s: is UTF-16; save it as UTF-8", name);
    json_error_t why;
    json_t *json = json_loadb(text.ptr, text.len, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &why);
    if (!json) {
        char *quotation = strstr(why.text, " near '");
        if (quotation)
            *quotation = '\0';
        fail(err, ERROR_CONFIG, "%s:%d:%d: invalid JSON: %s", name, why.line, why.column,
             json_error_code(&why) == json_error_invalid_utf8 ? "not UTF-8" : why.text);
    }
    return json;
}

json_t *document_load(const char *path, struct error *err)
{
    SCOPED(buf_release) struct buf text = {0};
    json_t *json = file_read(path, &text, err) ? document_parse(buf_slice(&text), path, err) : NULL;
    if (!json || json_is_object(json))
        return json;
    json_decref(json);
    return fail_null(err, ERROR_CONFIG, "%s: must hold a JSON object", path);
}

static void drop_reference(void *json)
{
    json_decref(json);
}

json_t *document_keep(struct arena *arena, json_t *json)
{
    arena_defer(arena, drop_reference, json);
    return json;
}

const char *document_string(const json_t *object, const char *key)
{
    return slice_of(json_string_value(json_object_get(object, key))).ptr;
}

static int append(const char *bytes, size_t size, void *out)
{
    buf_add(out, (struct slice){bytes, size});
    return 0;
}

void document_write(struct buf *out, const json_t *json)
{
    if (json_dump_callback(json, append, out, JSON_COMPACT | JSON_ENCODE_ANY) != 0)
        out->failed = true;
}

json_t *document_text(const char *text)
{
    json_t *json = text ? json_string(text) : json_null();
    if (json)
        return json;
    SCOPED(buf_release) struct buf quoted = {0};
    json_quote(&quoted, slice_of(text));
    return json_loads(buf_text(&quoted), JSON_DECODE_ANY, NULL);
}

json_t *document_time(int64_t time_ms)
{
    return time_ms ? json_string(time_format(time_ms).text) : json_null();
}

json_t *document_of_fields(struct fields fields)
{
    json_t *object = fields.count ? must_have(json_object()) : NULL;
    for (size_t i = 0; i < fields.count; i++)
        json_object_set_new(object, fields.items[i].name, document_text(fields.items[i].value));
    return object;
}

struct fields document_fields(json_t *object, struct arena *arena)
{
    struct fields fields = {arena_alloc(arena, (json_object_size(object) + 1) * sizeof *fields.items)};
    const char *name;
    json_t *value;
    json_object_foreach (object, name, value)
        fields.items[fields.count++] = (struct field){name, slice_of(json_string_value(value)).ptr};
    return fields;
}
