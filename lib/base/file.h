/* File-system calls that check what the bare ones leave to the caller. Failures are ERROR_UNAVAILABLE and
 * name the path; a file that is not there to read is ERROR_NOT_FOUND. All of these block. */
#pragma once

#include <sys/types.h>

#include "lib/base/arena.h"
#include "lib/base/buf.h"

struct strings {
    const char **items;
    size_t count;
};

/* Appends the whole file. */
bool file_read(const char *path, struct buf *out, struct error *err);

/* Carry on through short transfers and signals, and leave the cause in errno. Reading past the end is EIO. */
bool fd_write(int fd, struct slice bytes);
bool fd_read_at(int fd, void *into, size_t size, uint64_t offset);

/* Durably and atomically replaces or creates a file, by way of a hidden name beside it. */
bool file_replace(const char *path, struct slice content, mode_t mode, struct error *err);

/* Removes the hidden files that a crash left there. Nobody else may be replacing a file in the folder. */
void file_sweep_replacements(const char *folder);

/* Makes a folder and its missing parents, durably. */
bool folder_make(const char *path, struct error *err);
bool folder_sync(const char *path, struct error *err);

/* The names in a folder, sorted, without those that start with a dot. */
bool folder_list(const char *path, struct arena *arena, struct strings *out, struct error *err);

/* `path` if it is absolute, and otherwise `path` under `folder`. */
const char *path_join(struct arena *arena, const char *folder, const char *path);
const char *path_parent(struct arena *arena, const char *path);
