#include "lib/buffer/column_files.h"

#include "lib/base/file.h"

#define ENDING ".v1.columns"

static char *path_of(const char *log_folder, const char *id)
{
    return must_printf("%s/%s" ENDING, log_folder, id);
}

bool column_files_save(const char *log_folder, const struct columns *columns, struct error *err)
{
    SCOPED(heap_release) char *path = path_of(log_folder, columns->id.text);
    SCOPED(buf_release) struct buf text = {0};
    return (file_read(path, &text, err) && slice_equal(buf_slice(&text), columns->text)) ||
           file_replace(path, columns->text, 0666, err);
}

struct columns *column_files_load(const char *log_folder, const char *id, struct error *err)
{
    SCOPED(heap_release) char *path = path_of(log_folder, id);
    SCOPED(buf_release) struct buf text = {0};
    if (!file_read(path, &text, err))
        return NULL;
    if (strcmp(columns_id_of(buf_slice(&text)).text, id) == 0)
        return columns_parse(buf_slice(&text), err);
    error_set(err, ERROR_NOT_FOUND, "%s is damaged", path);
    return NULL;
}

void column_files_clear(const char *log_folder)
{
    SCOPED(arena_release) struct arena arena = {0};
    struct strings names = {0};
    struct error ignored;
    folder_list(log_folder, &arena, &names, &ignored);
    for (size_t i = 0; i < names.count; i++)
        if (slice_ends_with(slice_of(names.items[i]), SLICE(ENDING)))
            unlink(path_join(&arena, log_folder, names.items[i]));
}
