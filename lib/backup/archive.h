/* A backup's file: a SQLite database of named files in checksummed pieces, and of facts about the whole. */
#pragma once

#include <jansson.h>

#include "lib/base/file.h"
#include "lib/state/db.h"

/* Begins one in a folder of the caller's. Ownership: db_release() it. */
struct db *archive_begin(const char *folder, struct error *err);

/* As much as the file holds at the call. Adds that to *bytes. */
bool archive_add(struct db *archive, const char *name, int fd, uint64_t *bytes, struct error *err);

/* Closes it, and moves it durably from that folder to `path`. */
bool archive_finish(struct db **archive, const json_t *facts, const char *folder, const char *path,
                    struct error *err);

/* Whether the file is a backup, of any version. */
bool archive_is_at(const char *path);

/* Writes its files into `folder`, durably, and gives its facts. Ownership: the caller's. */
json_t *archive_unpack(const char *path, const char *folder, struct error *err);

/* Removes a file, or a folder with all that it holds. One that is not there is fine. */
bool tree_remove(const char *path, struct error *err);
