#include "lib/buffer/checkpoint.h"

#include <errno.h>
#include <sys/param.h>

#include "lib/base/digest.h"
#include "lib/config/document.h"

enum { FORMAT_VERSION = 2 };

/* Of the document as it is written, less the checksum itself. */
static json_int_t checksum_of(const json_t *document)
{
    SCOPED(heap_release) char *text = must_have(json_dumps(document, JSON_COMPACT | JSON_SORT_KEYS));
    return crc32_of(0, slice_of(text));
}

/* Version 1 had no checksum. */
static bool is_intact(json_t *document, json_int_t version)
{
    json_auto_t *stated = json_incref(json_object_get(document, "checksum"));
    if (!stated)
        return version == 1;
    json_object_del(document, "checksum");
    return json_integer_value(stated) == checksum_of(document);
}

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
    json_t *files = NULL, *behind = NULL;
    if (json_unpack(document, "{s:s, s:I, s:I, s?o, s?o}", "segment", &name, "end", &end, "delivered",
                    &delivered, "files", &files, "behind", &behind) < 0 ||
        delivered < 0 || delivered > end)
        return false;
    if (strcmp(name, segment_name(&out->segment).text) != 0)
        return true;
    /* Only a write that failed can have left anything past the end of a plan. */
    if (files)
        out->segment.size = MAX(out->segment.acknowledged, MIN(out->segment.size, (uint64_t)end));
    json_object_update(out->behind, behind);
    out->delivered = MIN(out->segment.size, (uint64_t)delivered);
    return !files || read_plan(files, out);
}

bool checkpoint_load(const char *folder, const struct segment *segment, bool is_oldest,
                     struct checkpoint *out, struct error *err)
{
    *out = (struct checkpoint){.segment = *segment};
    out->behind = document_keep(&out->arena, must_have(json_object()));
    SCOPED(heap_release) char *own = segment_side_path(folder, segment, CHECKPOINT_ENDING);
    out->path = is_oldest && access(own, F_OK) < 0 ? path_join(&out->arena, folder, "checkpoint.json")
                                                   : arena_text(&out->arena, slice_of(own));
    SCOPED(buf_release) struct buf text = {0};
    if (!file_read(out->path, &text, err)) {
        out->was_damaged = errno == EIO;
        return err->kind == ERROR_NOT_FOUND || out->was_damaged;
    }
    json_t *document = document_keep(&out->arena, document_parse(buf_slice(&text), out->path, err));
    json_int_t version = json_integer_value(json_object_get(document, "version"));
    if (version > FORMAT_VERSION)
        return fail(err, ERROR_CONFIG, "%s has format version %lld, and this release reads up to %d",
                    out->path, version, FORMAT_VERSION);
    /* Starting over loses nothing, and with unchanged settings gives the files the same names. */
    if (!is_intact(document, version) || !read_document(document, out)) {
        json_object_clear(out->behind);
        *out =
            (struct checkpoint){out->arena, *segment, .behind = out->behind, out->path, .was_damaged = true};
    }
    return true;
}

uint64_t checkpoint_floor(const struct checkpoint *checkpoint, const json_t *except)
{
    uint64_t floor = checkpoint->delivered;
    const char *table;
    json_t *offset;
    json_object_foreach (checkpoint->behind, table, offset)
        if (!json_object_get(except, table))
            floor = MIN(floor, (uint64_t)json_integer_value(offset));
    return floor;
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

bool checkpoint_save(const struct checkpoint *checkpoint, struct error *err)
{
    json_auto_t *document = must_have(
        json_pack("{s:i, s:s, s:I, s:I, s:O, s:o*}", "version", FORMAT_VERSION, "segment",
                  segment_name(&checkpoint->segment).text, "end", (json_int_t)checkpoint->segment.size,
                  "delivered", (json_int_t)checkpoint->delivered, "behind", checkpoint->behind, "files",
                  checkpoint->has_plan ? plan_to_json(checkpoint) : NULL));
    json_object_set_new(document, "checksum", json_integer(checksum_of(document)));
    SCOPED(buf_release) struct buf text = {0};
    document_write(&text, document);
    return buf_check(&text, err) && file_replace(checkpoint->path, buf_slice(&text), 0666, err);
}

void checkpoint_release(struct checkpoint *checkpoint)
{
    arena_release(&checkpoint->arena);
    *checkpoint = (struct checkpoint){0};
}
