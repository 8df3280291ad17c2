/* Temporary folders for the unit tests. */
#pragma once

#include <ftw.h>
#include <stdio.h>

static inline int scratch_remove_entry(const char *path, const struct stat *status, int type,
                                       struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

/* Removes the folder and all that it holds. Returns 0 if it could. */
static inline int scratch_remove(const char *folder)
{
    return nftw(folder, scratch_remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}
