#include "lib/state/owner.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "lib/base/file.h"

static bool find_other_owner(const char *folder, struct stat *owner)
{
    return geteuid() == 0 && stat(folder, owner) == 0 && owner->st_uid != 0;
}

bool owner_is_another(const char *folder)
{
    return find_other_owner(folder, &(struct stat){0});
}

/* By descriptors, and never through a link, since that user could make one lead anywhere. */
static void give(int folder, const char *name, const struct stat *owner)
{
    SCOPED(arena_release) struct arena arena = {0};
    SCOPED(fd_release) int fd = openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct strings names = {0};
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0 || (!S_ISDIR(status.st_mode) && status.st_nlink > 1))
        return;
    if (S_ISDIR(status.st_mode))
        folder_list(arena_printf(&arena, "/proc/self/fd/%d", fd), &arena, &names, &(struct error){0});
    for (size_t i = 0; i < names.count; i++)
        give(fd, names.items[i], owner);
    if (status.st_uid == 0 && fchownat(fd, "", owner->st_uid, owner->st_gid, AT_EMPTY_PATH) != 0)
        return; /* a file system that has no owners */
}

void owner_give(const char *folder, const char *name)
{
    struct stat owner;
    if (!find_other_owner(folder, &owner))
        return;
    SCOPED(fd_release) int fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    give(fd, name, &owner);
}

bool owner_make_folder(const char *folder, struct error *err)
{
    SCOPED(arena_release) struct arena arena = {0};
    bool is_new = access(folder, F_OK) != 0;
    if (!folder_make(folder, err))
        return false;
    if (is_new)
        owner_give(path_parent(&arena, folder),
                   basename(arena_text(&arena, slice_strip_end(slice_of(folder), "/"))));
    return true;
}
