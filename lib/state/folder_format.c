#include "lib/state/folder_format.h"

#include "lib/base/file.h"

static bool check(const char *path, int version, bool *is_marked, struct error *err)
{
    SCOPED(buf_release) struct buf text = {0};
    int64_t found = 0;
    *is_marked = file_read(path, &text, err);
    if (!*is_marked)
        return err->kind == ERROR_NOT_FOUND;
    if (!slice_to_int(slice_trim(buf_slice(&text)), &found))
        return fail(err, ERROR_CONFIG, "%s must hold a format version, such as %d", path, version);
    return found == version ||
           fail(err, ERROR_CONFIG, "%s says format version %lld, and this release reads %d", path,
                (long long)found, version);
}

bool folder_format_check(const char *folder, int version, struct error *err)
{
    SCOPED(heap_release) char *path = must_printf("%s/" FOLDER_FORMAT_FILE, folder);
    return check(path, version, &(bool){false}, err);
}

bool folder_format_make(const char *folder, int version, struct error *err)
{
    SCOPED(heap_release) char *path = must_printf("%s/" FOLDER_FORMAT_FILE, folder);
    SCOPED(heap_release) char *mark = must_printf("%d\n", version);
    bool is_marked = false;
    return check(path, version, &is_marked, err) &&
           (is_marked || (folder_make(folder, err) && file_replace(path, slice_of(mark), 0666, err)));
}
