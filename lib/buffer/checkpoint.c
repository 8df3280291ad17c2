#include "lib/buffer/checkpoint.h"

#include <sys/param.h>

#include "lib/base/log.h"
#include "lib/config/document.h"

enum { FORMAT_VERSION = 1 };

static const char file_name[] = "checkpoint.json";

static bool read_plan(json_t *files, struct checkpoint *out)
{
    out->has_plan = true;
    out->file_count = json_array_size(files);
    out->files = arena_alloc(&out->arena, out->file_count * sizeof *out->files);
    for (size_t i = 0; i < out->file_count; i++) {
        struct planned_file *file = &out->files[i];
        int gzip, written, refused;
        if (json_unpack(json_array_get(files, i), "{s:s, s:b, s:o, s:b, s:b}", "key", &file->key, "gzip",
                        &gzip, "routes", &file->routes, "written", &written, "refused", &refused) < 0)
            return false;
        file->gzip = gzip;
        file->state = refused ? FILE_REFUSED : written ? FILE_WRITTEN : FILE_PENDING;
    }
    return true;
}

/* False if it is malformed. One that is about a segment since removed leaves *out alone. */
static bool read_document(json_t *document, struct checkpoint *out)
{
    const char *name;
    json_int_t end, delivered;
    json_t *files = NULL;
    if (json_unpack(document, "{s:s, s:I, s:I, s?o}", "segment", &name, "end", &end, "delivered", &delivered,
                    "files", &files) < 0 ||
        delivered < 0 || delivered > end)
        return false;
    if (strcmp(name, segment_name(&out->segment).text) != 0)
        return true;
    if (files)
        out->segment.size = MIN(out->segment.size, (uint64_t)end);
    out->delivered = MIN(out->segment.size, (uint64_t)delivered);
    return !files || read_plan(files, out);
}

bool checkpoint_load(const char *folder, const struct segment *segment, struct checkpoint *out,
                     struct error *err)
{
    *out = (struct checkpoint){.segment = *segment};
    const char *path = path_join(&out->arena, folder, file_name);
    SCOPED(buf_release) struct buf text = {0};
    if (!file_read(path, &text, err))
        return err->kind == ERROR_NOT_FOUND;
    json_t *document = document_keep(&out->arena, document_parse(buf_slice(&text), path, err));
    json_int_t version = json_integer_value(json_object_get(document, "version"));
    if (version > FORMAT_VERSION)
        return fail(err, ERROR_CONFIG, "%s has format version %lld, and this release reads up to %d", path,
                    version, FORMAT_VERSION);
    if (!read_document(document, out)) {
        /* Starting over loses nothing, and with unchanged settings gives the files the same names. */
        log_event(LOG_WARNING, "buffer_checkpoint_unreadable", LOG_TEXT("file", path));
        unlink(path);
        *out = (struct checkpoint){.arena = out->arena, .segment = *segment};
    }
    return true;
}

static json_t *plan_to_json(const struct checkpoint *checkpoint)
{
    json_t *files = json_array();
    for (size_t i = 0; i < checkpoint->file_count; i++) {
        const struct planned_file *file = &checkpoint->files[i];
        json_array_append_new(
            files, must_have(json_pack("{s:o, s:b, s:O, s:b, s:b}", "key", document_text(file->key), "gzip",
                                       file->gzip, "routes", file->routes, "written",
                                       file->state == FILE_WRITTEN, "refused", file->state == FILE_REFUSED)));
    }
    return files;
}

bool checkpoint_save(const char *folder, const struct checkpoint *checkpoint, struct error *err)
{
    json_auto_t *document = must_have(json_pack(
        "{s:i, s:s, s:I, s:I, s:o*}", "version", FORMAT_VERSION, "segment",
        segment_name(&checkpoint->segment).text, "end", (json_int_t)checkpoint->segment.size, "delivered",
        (json_int_t)checkpoint->delivered, "files", checkpoint->has_plan ? plan_to_json(checkpoint) : NULL));
    SCOPED(buf_release) struct buf text = {0};
    document_write(&text, document);
    SCOPED(heap_release) char *path = must_printf("%s/%s", folder, file_name);
    return buf_check(&text, err) && file_replace(path, buf_slice(&text), 0666, err);
}

void checkpoint_release(struct checkpoint *checkpoint)
{
    arena_release(&checkpoint->arena);
    *checkpoint = (struct checkpoint){0};
}
