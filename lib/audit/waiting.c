/* Drafts that wait in the state folder. */
#include "lib/audit/private.h"

#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/config/document.h"
#include "lib/state/owner.h"

#define SUFFIX ".json"

bool waiting_save(struct audit *audit, const json_t *drafts, struct error *err)
{
    SCOPED(heap_release)
    char *path = must_printf("%s/%s" SUFFIX, audit->waiting_folder, uuid_new(clock_now_ms()).text);
    json_auto_t *file = json_pack("{si sO}", "format", AUDIT_FORMAT, "drafts", drafts);
    SCOPED(buf_release) struct buf text = {0};
    document_write(&text, file);
    if (!buf_check(&text, err) || !owner_make_folder(audit->state->folder, err) ||
        !folder_make(audit->waiting_folder, err) || !file_replace(path, buf_slice(&text), 0666, err))
        return false;
    owner_give(audit->state->folder, basename(audit->waiting_folder));
    return true;
}

static bool are_drafts(const json_t *drafts)
{
    bool ok = json_is_array(drafts);
    for (size_t i = 0; i < json_array_size(drafts); i++)
        ok &= time_parse(slice_of(document_string(json_array_get(drafts, i), "time")), &(int64_t){0});
    return ok;
}

/* One bad file must not close the trail, and with it every download. */
static void set_aside(const char *path)
{
    SCOPED(heap_release) char *aside = must_printf("%s.damaged", path);
    SCOPED(heap_release) char *message = must_printf("%s holds no audit entries that can be read", aside);
    if (rename(path, aside) == 0)
        log_event(LOG_ERROR, "audit_damaged", LOG_TEXT("message", message));
}

bool waiting_load(struct audit *audit, json_t *drafts, struct arena *arena, struct strings *paths,
                  struct error *err)
{
    struct strings names;
    if (!folder_list(audit->waiting_folder, arena, &names, err))
        return err->kind == ERROR_NOT_FOUND;
    *paths = (struct strings){names.items};
    for (size_t i = 0; i < names.count; i++) {
        const char *path = path_join(arena, audit->waiting_folder, names.items[i]);
        SCOPED(buf_release) struct buf text = {0};
        if (!slice_ends_with(slice_of(path), SLICE(SUFFIX)))
            continue;
        if (!file_read(path, &text, err)) {
            if (err->kind == ERROR_NOT_FOUND) /* another process has entered them */
                continue;
            return false;
        }
        json_auto_t *file = document_parse(buf_slice(&text), path, err);
        json_int_t format = json_integer_value(json_object_get(file, "format"));
        if (format > AUDIT_FORMAT)
            return fail(err, ERROR_CONFIG, "%s has format version %lld, and this release reads up to %d",
                        path, format, AUDIT_FORMAT);
        if (are_drafts(json_object_get(file, "drafts"))) {
            json_array_extend(drafts, json_object_get(file, "drafts"));
            paths->items[paths->count++] = path;
        } else {
            set_aside(path);
        }
    }
    return true;
}
